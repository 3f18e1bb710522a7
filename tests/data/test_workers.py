"""A DataLoader with workers: order, seeds, memory, and every way for a pass to end."""

import copy
import os
import random
import signal
import threading
import time

import numpy as np
import psutil
import pytest

import penlight as torch
import penlight.multiprocessing as mp
from penlight.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate, get_worker_info
from tests.data.helpers import (
    START_METHODS,
    Items,
    all_end,
    allow_descriptors,
    is_running,
    output_of,
    program,
    shared_mappings,
    takes_every_descriptor,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*compete for")
FORK = mp.get_context("fork")
LARGE = 20_000  # elements: enough to go by shared memory


def loader_of(dataset, batch_size=1, **options):
    return DataLoader(dataset, batch_size, **{"num_workers": 2, "multiprocessing_context": FORK, **options})


def filled(index):
    return torch.full((LARGE,), index)


def values_of(batches):
    return [batch.unique().item() for batch in batches]


def pids_of(iterator):
    return [process.pid for process in iterator._workers]


@pytest.mark.parametrize("method", START_METHODS)
def test_workers_give_the_batches_that_one_process_gives(tmp_path, method):
    source = """
        import sys
        import penlight as torch
        from penlight.utils.data import DataLoader, TensorDataset

        if __name__ == "__main__":
            dataset, passes = TensorDataset(torch.randn(21, 3, 32, 32), torch.arange(21)), []
            for options in ({}, {"num_workers": 1, "multiprocessing_context": sys.argv[1]}):
                torch.manual_seed(0)
                passes.append([each for batch in DataLoader(dataset, 4, True, **options) for each in batch])
            print(len(passes[1]), all(map(torch.equal, *passes)))
    """
    assert output_of(tmp_path, source, method) == "12 True"


def test_workers_have_their_own_seeds_and_one_thread():
    def draws(index):
        info = get_worker_info()
        assert (info.num_workers, len(info.dataset), info.seed) == (2, 2, torch.initial_seed())
        assert (os.environ["STARTED"], torch.get_num_threads()) == (str(info.id), 1)
        return torch.rand(()).item(), random.random(), np.random.rand()

    loader = loader_of(Items(2, draws), None, worker_init_fn=lambda id: os.environ.update(STARTED=str(id)))
    torch.manual_seed(1)
    first, second = list(loader), list(loader)
    torch.manual_seed(1)
    assert list(loader) == first
    assert len({value for sample in first + second for value in sample}) == 12
    assert get_worker_info() is None


@pytest.mark.parametrize("persistent", [False, True])
def test_streams_of_unequal_length_take_turns(persistent):
    class Shard(IterableDataset):
        def __iter__(self):
            return iter([range(7), range(10, 13)][get_worker_info().id])

    loader = loader_of(Shard(), 2, persistent_workers=persistent)
    for _ in range(2):
        assert [batch.tolist() for batch in loader] == [[0, 1], [10, 11], [2, 3], [12], [4, 5], [6]]


def test_out_of_order_a_slow_worker_holds_nobody_up():
    gate = FORK.Event()
    dataset = Items(8, lambda index: index if index or gate.wait(10) else None)
    batches = iter(loader_of(dataset, None, in_order=False, prefetch_factor=1))
    assert [next(batches) for _ in range(7)] == list(range(1, 8))
    gate.set()
    assert list(batches) == [0]


def test_no_more_is_prefetched_than_asked():
    keys = iter(range(100))
    batches = iter(loader_of(range(100), None, sampler=keys, prefetch_factor=3))
    assert (next(batches), next(keys)) == (0, 7)


def test_persistent_workers_start_each_epoch_afresh():
    loader = loader_of(Items(9, filled), persistent_workers=True)
    abandoned = iter(loader)
    pids, first = pids_of(abandoned), next(abandoned)
    assert values_of(loader) == values_of(copy.deepcopy(loader)) == list(range(9))
    assert pids_of(iter(loader)) == pids and values_of([first]) == [0]
    del loader, abandoned
    assert not any(map(is_running, pids))


def test_an_abandoned_pass_leaves_nothing():
    def resources():
        return psutil.Process().num_fds(), shared_mappings(), threading.active_count()

    before = resources()
    batches = iter(loader_of(Items(100, filled)))
    pids = pids_of(batches)
    next(batches)
    del batches
    assert resources() == before and not any(map(is_running, pids))


def test_workers_may_outlive_the_thread_that_started_them():
    made = []
    starter = threading.Thread(target=lambda: made.append(iter(loader_of(Items(20, filled)))))
    starter.start()
    starter.join()
    assert values_of(made[0]) == list(range(20))


def test_memory_is_reused_but_never_under_a_view_or_an_array():
    def sample(index):
        return filled(index), np.full(LARGE, index)

    kept, addresses = [], set()
    for index, (tensor, array) in enumerate(loader_of(Items(60, sample), None, collate_fn=lambda pair: pair)):
        assert values_of([tensor]) == [array[0]] == [array[-1]] == [index] and array.flags.writeable
        addresses.add(tensor.data_ptr())
        if index < 3:
            kept.append((tensor[5:], tensor.numpy()[::2], array[1:])[index])
    assert [set(each.tolist()) for each in kept] == [{0}, {1}, {2}]
    assert len(addresses) < 30


def test_memory_is_not_reused_under_a_fork_or_a_workers_cache():
    cache = []

    def remember(samples):
        cache.append(default_collate(samples))
        assert values_of(cache) == list(range(len(cache)))
        return cache[-1], cache[0]

    for index, pair in enumerate(loader_of(Items(8, filled), num_workers=1, collate_fn=remember)):
        assert values_of(pair) == [index, 0]
    batches, gate = iter(loader_of(Items(12, filled), num_workers=1)), FORK.Event()
    held = [next(batches)]
    reader = FORK.Process(target=lambda: gate.wait(10) and os._exit(held[0].max().item()))
    reader.start()
    held.clear()
    assert [batch.max().item() for batch in batches] == list(range(1, 12))
    gate.set()
    reader.join()
    assert reader.exitcode == 0


def test_memory_that_falls_idle_is_freed():
    before, batches = shared_mappings(), iter(loader_of(Items(80, filled), num_workers=1))
    kept = [next(batches) for _ in range(30)]
    assert shared_mappings() >= before + 30 and values_of(kept) == list(range(30))
    del kept
    for _ in range(40):
        next(batches)
    assert shared_mappings() < before + 10


def test_kept_batches_of_many_large_tensors_need_few_descriptors(in_child):
    def body():
        allow_descriptors(12)
        batches = list(loader_of(Items(120, filled), 60, num_workers=1, collate_fn=list))
        assert values_of(batches[0] + batches[1]) == list(range(120))

    in_child(body, timeout=20)


@takes_every_descriptor
@pytest.mark.parametrize("method", START_METHODS)
def test_a_worker_without_descriptors_still_delivers(tmp_path, method):
    source = """
        import contextlib, os, resource, sys
        import penlight as torch

        def use_all(id):
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            with contextlib.suppress(OSError):
                while True:
                    os.dup(1)

        if __name__ == "__main__":  # a program of its own, so that the worker has imported nothing by luck
            rows = torch.utils.data.TensorDataset(torch.arange(4).repeat(50_000, 1).t())
            options = {"num_workers": 2, "worker_init_fn": use_all, "multiprocessing_context": sys.argv[1]}
            print([batch.unique().item() for (batch,) in torch.utils.data.DataLoader(rows, **options)])
    """
    assert output_of(tmp_path, source, method) == "[0, 1, 2, 3]"


def test_long_keys_and_long_answers_do_not_block_each_other():
    keys = [str(index) * 1_000_000 for index in range(5)]
    assert list(loader_of(Items(0, str), None, sampler=keys, num_workers=1)) == keys


def test_batches_keep_layouts_aliases_and_shared_memory():
    table, counts = torch.arange(400_000.0).view(4, -1), torch.zeros(4, LARGE).share_memory_()

    def sample(index):
        own = torch.arange(LARGE).view(2, -1)
        return table[index], counts[index], own.t(), own[1], torch.empty(0), torch.ones(1, requires_grad=True)

    for index, (row, count, turned, half, empty, leaf) in enumerate(loader_of(Items(4, sample), None)):
        assert torch.equal(row, table[index]) and row.untyped_storage().nbytes() == row.nbytes
        assert turned.stride() == (1, LARGE // 2) and turned.untyped_storage() is half.untyped_storage()
        assert empty.shape == (0,) and leaf.requires_grad
        count.fill_(index)
    assert values_of(counts) == [0, 1, 2, 3]


def test_a_batch_can_be_sent_on_and_a_collate_fn_can_share_its_own():
    def into_shared(samples):
        return torch.stack(samples, out=samples[0].new(samples[0].storage()._new_shared(LARGE)).view(1, -1))

    reader, writer = FORK.Pipe(duplex=False)
    for batch in loader_of(Items(9, filled)):
        writer.send(batch)
    assert values_of(reader.recv() for _ in range(9)) == list(range(9))
    before = psutil.Process().num_fds()
    kept = list(loader_of(Items(9, filled), collate_fn=into_shared))
    assert values_of(kept) == list(range(9)) and psutil.Process().num_fds() == before


def test_keys_may_be_tensors():
    dataset = TensorDataset(torch.arange(6) * 2)
    assert [batch.tolist() for (batch,) in loader_of(dataset, 2, sampler=torch.tensor([5, 0, 3]))] == [
        [10, 0],
        [6],
    ]


class Rewording(Exception):
    def __init__(self, path):
        super().__init__(f"bad file {path}")
        self.path = path


def local_error():
    class Local(Exception):
        pass

    return Local("no way back")


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (FileNotFoundError(2, "missing", "a.png"), FileNotFoundError, "[Errno 2] missing: 'a.png'"),
        (Rewording("a.png"), Rewording, "bad file a.png"),
        (ValueError(threading.Lock()), ValueError, "<unlocked"),
        (local_error(), RuntimeError, "Local: no way back"),
    ],
)
def test_a_samples_error_comes_in_its_turn_and_the_pass_goes_on(error, kind, message):
    def broken_sample(index):
        if index == 1:
            raise error
        return index

    batches = iter(loader_of(Items(4, broken_sample), None))
    assert next(batches) == 0
    with pytest.raises(kind) as caught:
        next(batches)
    assert str(caught.value).startswith(message)
    assert "worker process 1" in caught.value.__notes__[0] and "broken_sample" in caught.value.__notes__[0]
    assert list(batches) == [2, 3]


def test_errors_at_the_start_and_in_transit_are_raised():
    class Unloadable:
        def __reduce__(self):
            return int, ("x",)

    with pytest.raises(ZeroDivisionError):
        list(loader_of(range(2), worker_init_fn=lambda id: 1 / 0))
    with pytest.raises(TypeError, match="could not send"):
        list(loader_of(Items(2, lambda index: (filled(0), threading.Lock())), None))
    with pytest.raises(ValueError, match="unpickled"):
        list(loader_of([Unloadable()], None))
    with pytest.raises((AttributeError, mp.reducer.pickle.PicklingError)):
        iter(loader_of(Items(2, lambda index: index), multiprocessing_context="spawn"))


@pytest.mark.parametrize(
    ("die", "cause"), [(lambda: os._exit(0), "code 0"), (lambda: signal.raise_signal(9), "SIGKILL")]
)
def test_a_death_is_noticed_while_another_worker_is_awaited(die, cause):
    is_fatal = torch.ones(()).share_memory_()

    def sample(index):
        if is_fatal:
            die() if index else time.sleep(60)
        return index

    loader = loader_of(Items(2, sample), None, persistent_workers=True)
    batches = iter(loader)
    pids = pids_of(batches)
    with pytest.raises(RuntimeError, match=f"worker 1 .* {cause}"):
        next(batches)
    with pytest.raises(RuntimeError, match="lost its workers"):
        next(batches)
    is_fatal.zero_()
    assert not any(map(is_running, pids)) and list(loader) == [0, 1]


def test_a_pass_can_go_on_after_a_timeout():
    gate = FORK.Event()
    batches = iter(loader_of(Items(1, lambda index: gate.wait(10)), None, timeout=0.05))
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    gate.set()
    assert all_end(pids_of(batches)) and list(batches) == [True]


STUCK = """
    import os, sys, time
    from penlight.utils.data import DataLoader

    def stuck(samples):
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(60)

    if __name__ == "__main__":
        __import__("signal").signal(2, __import__("signal").default_int_handler)
        __import__("warnings").simplefilter("ignore")
        list(DataLoader(range(9), num_workers=2, collate_fn=stuck, multiprocessing_context=sys.argv[1]))
"""


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_busy_workers_die_with_a_killed_parent(tmp_path, method):
    with program(tmp_path, STUCK, method) as process:
        pids = [int(process.stdout.readline()) for _ in range(2)]
        process.kill()
        assert all_end(pids)


def test_ctrl_c_gives_one_traceback_and_ends_the_workers(tmp_path):
    with program(tmp_path, STUCK, "fork") as process:
        pids = [int(process.stdout.readline()) for _ in range(2)]
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
        assert errors.count("Traceback") == 1 and errors.endswith("KeyboardInterrupt\n")
        assert not any(map(is_running, pids))


def test_persistent_workers_survive_ctrl_c():
    loader = loader_of(range(4), None, persistent_workers=True)
    assert list(loader) == [0, 1, 2, 3]
    for pid in pids_of(iter(loader)):
        os.kill(pid, signal.SIGINT)
    assert list(loader) == [0, 1, 2, 3]
