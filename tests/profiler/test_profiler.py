import gzip
import inspect
import json
import subprocess
import sys
import threading

import pytest

import penlight as torch
from penlight import nn
from penlight.profiler import ProfilerAction, profile, record_function, schedule, tensorboard_trace_handler


def rows(profiler, **options):
    return {row.key: row for row in profiler.key_averages(**options)}


def test_a_training_step_is_recorded_whole():
    model = nn.Linear(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with profile(record_shapes=True, with_flops=True) as profiler, record_function("step"):
        for _ in range(2):
            model(torch.ones(5, 4)).tanh().sum().backward()
            optimizer.step()
    found = rows(profiler, group_by_input_shape=True)
    names = ("step", "aten::linear", "TanhBackward0", "Optimizer.step#SGD.step")
    assert [found[name].count for name in names] == [1, 2, 2, 2]
    assert found["aten::linear"].input_shapes == [[5, 4], [3, 4], [3]]
    assert found["aten::linear"].flops == 2 * 2 * 5 * 4 * 3
    events = profiler.events()
    assert events.self_cpu_time_total == pytest.approx(found["step"].cpu_time_total)
    assert all(event in event.cpu_parent.cpu_children for event in events[1:])


def test_table_is_sorted_and_cut():
    with profile() as profiler:
        for _ in range(3):
            torch.ones(2).exp()
        torch.ones(2).neg()
    lines = profiler.key_averages().table(sort_by="count", row_limit=2).splitlines()
    assert lines[1].split()[:4] == ["Name", "Self", "CPU", "%"]
    assert [(line.split()[0], line.split()[-1]) for line in lines[3:5]] == [
        ("aten::ones", "4"),
        ("aten::exp", "3"),
    ]
    assert lines[6].startswith("Self CPU time total: ")


def test_memory_is_counted():
    with profile(profile_memory=True) as profiler:
        kept = torch.empty(1000)
    assert rows(profiler)["aten::empty"].cpu_memory_usage == kept.nbytes


def test_hidden_copies_are_listed_with_their_line():
    x, weight = torch.ones(2, 3, 8, 8).transpose(2, 3), torch.ones(4, 3, 3, 3)
    with profile() as profiler:
        first = inspect.currentframe().f_lineno + 1
        nn.functional.conv2d(x, weight)
        x[0].reshape(-1), x[1].reshape(-1)
        x.contiguous(), x.clone(), x + 1, weight.reshape(-1)
    found = [(c.file, c.line - first, c.op, c.count, c.bytes, c.strides) for c in profiler.layout_copies()]
    assert found == [
        (__file__, 0, "aten::conv2d", 1, x.nbytes, x.stride()),
        (__file__, 1, "aten::reshape", 2, x.nbytes, x[0].stride()),
    ]
    assert f"{__file__}:{first}" in profiler.key_averages().table()


def test_an_error_closes_its_event():
    with profile() as profiler:
        with pytest.raises(RuntimeError, match="broadcast"):
            torch.ones(2) + torch.ones(3)
        torch.ones(2).exp()
    assert next(event for event in profiler.events() if event.name == "aten::exp").cpu_parent is None


def test_threads_and_nested_profiles_keep_apart():
    with profile() as outer, record_function("main"):
        with profile() as inner:
            thread = threading.Thread(target=torch.ones(1).exp)
            thread.start()
            thread.join()
        torch.ones(1).neg()
    assert "aten::neg" in rows(outer) and "aten::neg" not in rows(inner)
    assert next(event for event in inner.events() if event.name == "aten::exp").cpu_parent is None
    assert torch._C.get_tracer() is None


def test_schedule():
    action = schedule(wait=2, warmup=1, active=2, repeat=2, skip_first=1, skip_first_wait=1)
    assert [action(step) for step in range(12)] == [
        ProfilerAction(n) for n in (0, 1, 2, 3, 0, 0, 1, 2, 3, 0, 0, 0)
    ]


def test_each_cycle_writes_a_chrome_trace(tmp_path):
    handler = tensorboard_trace_handler(tmp_path, use_gzip=True)
    with profile(schedule=schedule(wait=1, warmup=1, active=2, repeat=2), on_trace_ready=handler) as profiler:
        for _ in range(10):
            torch.ones(1)
            profiler.step()
    traces = [json.loads(gzip.decompress(path.read_bytes())) for path in sorted(tmp_path.iterdir())]
    steps = [[e["name"] for e in trace["traceEvents"] if e["cat"] == "user_annotation"] for trace in traces]
    assert steps == [["ProfilerStep#2", "ProfilerStep#3"], ["ProfilerStep#6", "ProfilerStep#7"]]


def test_older_interface_and_decorator():
    @torch.autograd.profiler.record_function("countdown")
    def countdown(n):
        return n and countdown(n - 1)

    with torch.autograd.profiler.profile() as profiler:
        countdown(2)
    assert [event.name for event in profiler.function_events] == ["countdown"] * 3


@pytest.mark.parametrize("program", [["job.py"], ["-u", "-m", "job"]])
def test_run_prints_both_reports(tmp_path, program):
    (tmp_path / "job.py").write_text(
        "import sys, torch\ntorch.ones(3, 4).t().flatten()\nprint(__name__, sys.argv[1:])\nsys.exit(3)"
    )
    command = [sys.executable, "-m", "penlight", "run", "--profile", *program, "-x"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 3, result.stderr
    assert result.stdout.startswith("__main__ ['-x']")
    assert all(part in result.stdout for part in ("aten::flatten", "Hidden layout copies: 48 B", "job.py:2"))
