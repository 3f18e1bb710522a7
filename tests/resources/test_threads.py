"""How many threads there are, when they sleep, and the stack that they need."""

import pytest

from penlight import _C
from penlight._platform.quotas import quotas
from tests.resources.processes import in_fresh_process


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"MKL_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "3"}, 3),
        ({"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "2"}, 1),
        ({"MKL_NUM_THREADS": "", "OMP_NUM_THREADS": "3"}, 3),
    ],
    ids=str,
)
def test_the_environment_sets_the_number_of_threads(settings, count):
    assert int(in_fresh_process("print(torch.get_num_threads())", **settings)) == count


def test_a_quota_bounds_the_number_of_threads():
    assert in_fresh_process("torch._C.set_quotas(1, 0); print(torch.get_num_threads())") == "1"


@pytest.mark.parametrize(
    ("groups", "mount", "files", "expected"),
    [
        (
            "0::/job/step",
            "/ {} rw shared:4 - cgroup2 cgroup2 rw",
            {
                "job/cpu.max": "250000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "max",
                "job/step/memory.max": "4096",
                "other/cpu.max": "100000 100000",
            },
            (3, 4096),
        ),
        ("0::/", "/ {} rw - cgroup2 cgroup2 rw", {"cpu.max": "50000 100000"}, (1, 0)),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/pod/box/inner",
            "/pod/box {} ro - cgroup cgroup rw,cpu,cpuacct",
            {
                "cpu.cfs_quota_us": "-1",
                "cpu.cfs_period_us": "100000",
                "inner/cpu.cfs_quota_us": "400000",
                "inner/cpu.cfs_period_us": "100000",
            },
            (4, 0),
        ),
        ("0::/job", "/ {} rw - tmpfs tmpfs rw", {"job/cpu.max": "100000 100000"}, (0, 0)),
    ],
    ids=["nested", "a container's root", "version 1", "not mounted"],
)
def test_quotas_are_the_least_of_all_enclosing_groups(tmp_path, groups, mount, files, expected):
    files = files | {"cgroup": groups, "mountinfo": "30 20 0:26 " + mount.format(tmp_path)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert quotas(str(tmp_path)) == expected


def test_retired_threads_sleep_until_they_are_wanted_again():
    answers = in_fresh_process("""
        def wakes_for_each_op(tensor):
            tensor @ tensor; time.sleep(0.1)
            before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
            for _ in range(50):
                tensor @ tensor; time.sleep(0.002)
            return (resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before) // 50
        large, small = torch.ones(1 << 22), torch.ones(256, 256)
        torch.set_num_threads(32); large + large
        torch.set_num_threads(2); print(wakes_for_each_op(small))
        torch.set_num_threads(32); print(wakes_for_each_op(small))
    """)
    retired, recalled = map(int, answers.split())
    assert retired < 8 <= recalled


def test_workers_fit_a_small_default_stack():
    """musl gives a new thread 128 KiB."""
    answer = in_fresh_process("""
        import ctypes
        libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(128)
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(128 << 10))
        libc.pthread_setattr_default_np(attributes)
        torch.set_num_threads(2)
        x = torch.ones(1024, 1024)
        for _ in range(20):
            x + x, x.exp(), x.sum(0), x.softmax(0)
        print("alive")
    """)
    assert answer == "alive"


def test_kernels_fit_a_programs_own_small_thread():
    answer = in_fresh_process("""
        import threading
        F = torch.nn.functional
        def work():
            x, images = torch.ones(512, 512, requires_grad=True), torch.ones(2, 64, 16, 16)
            results = [x + x.t(), x.double().exp(), x.sum(0), x.softmax(0), x @ x, x.sort()[0], x.var(0)]
            results += [F.layer_norm(x, (512,)), F.dropout(x), torch.randn(512, 512)]
            results += [F.conv2d(images, torch.ones(64, 64, 3, 3)), torch.nn.BatchNorm2d(64)(images)]
            sum(result.sum() for result in results).backward()
            print("alive")
        threading.stack_size(128 << 10)
        threading.Thread(target=work).start()
    """)
    assert answer == "alive"


def test_threads_of_one_core_count_once(tmp_path):
    for processor, siblings in enumerate(["0,2", "1,3", "0,2", "1,3", "4-5", "4-5"]):
        (folder := tmp_path / f"cpu{processor}/topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(siblings + "\n")
    counts = [
        _C.physical_cores(str(tmp_path), each) for each in ([0, 1, 2, 3, 4, 5], [0, 2], [2, 3], [5, 8, 9])
    ]
    assert counts == [3, 1, 2, 3]


def test_many_callers_get_their_own_results():
    answer = in_fresh_process("""
        import threading
        torch.set_num_threads(6)
        wrong = []
        def work(factor):
            x = torch.full((256, 256), float(factor))
            wrong.extend(factor for _ in range(40) if (x @ x).unique().tolist() != [256 * factor**2])
        threads = [threading.Thread(target=work, args=(factor,)) for factor in range(5)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(wrong)
    """)
    assert answer == "[]"
