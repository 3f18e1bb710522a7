"""A fork or a Ctrl-C can come at any moment."""

import pytest

from tests.resources.processes import in_fresh_process


@pytest.mark.parametrize(
    "use",
    [
        "torch.nn.Linear(2, 2)",
        "__import__('penlight.distributions').distributions.Normal",
        "torch.isin(torch.ones(3), torch.ones(2))",
    ],
    ids=["by attribute", "by statement", "numpy"],
)
@pytest.mark.parametrize("delay", [0, 0.01])
def test_fork_while_a_thread_loads_a_part_of_the_library(use, delay):
    status = in_fresh_process(f"""
        import signal, threading
        threading.Thread(target=lambda: {use}).start()
        if {delay}: time.sleep({delay})
        if os.fork() == 0:
            signal.alarm(10)
            torch.nn.ReLU(), {use}
            os._exit(0)
        print(os.wait()[1])
    """)
    assert status == "0"


def test_fork_while_a_thread_loads_scipy_for_an_op():
    pytest.importorskip("scipy")
    status = in_fresh_process("""
        import logging, signal, sys, threading
        use = lambda: torch.special.zeta(torch.ones(1), torch.ones(1))
        reached = threading.Event()
        def pause(event, arguments):
            if event == "import" and arguments[0].startswith("scipy.special.") and not reached.is_set():
                reached.set(), time.sleep(0.2)
        sys.addaudithook(pause)
        threading.Thread(target=use).start()
        reached.wait()
        if os.fork() == 0:
            signal.alarm(10)
            use()
            os._exit(0)
        print(os.wait()[1])
    """)
    assert status == "0"


def test_a_child_loads_anew_what_the_fork_could_not_wait_for():
    status = in_fresh_process("""
        import signal, sys, threading
        torch._forking._MOST_SECONDS = 0
        parent, reached, forked = os.getpid(), threading.Event(), threading.Event()
        def pause(event, arguments):
            if event == "import" and arguments[0].endswith("modules.loss") and os.getpid() == parent:
                reached.set(), forked.wait()
        sys.addaudithook(pause)
        threading.Thread(target=lambda: torch.nn).start()
        reached.wait()
        if os.fork() == 0:
            signal.alarm(10)
            torch.nn.MSELoss(), torch.nn.modules.conv.Conv2d
            os._exit(0)
        forked.set()
        print(os.wait()[1])
    """)
    assert status == "0"


def test_fork_beside_threads_that_convolve():
    """Forking never deadlocks against a thread that is preparing or freeing weights."""
    body = """
        import threading
        conv = torch.nn.functional.conv2d
        def work(channels, side):
            weight, x = torch.randn(channels, channels, 3, 3), torch.randn(2, channels, side, side)
            weight.add_(0), conv(x, weight), conv(x, weight)
            return weight, x
        def forever():
            weight, x = work(48, 12)
            while True:
                weight.add_(0), conv(x, weight), conv(x, weight)
        torch.set_num_threads(1)
        kept = work(16, 4)
        for _ in range(3):
            threading.Thread(target=forever, daemon=True).start()
        end = time.time() + 8
        while time.time() < end:
            if not os.fork():
                work(48, 12)
                os._exit(0)
            assert os.wait()[1] == 0
        print("done", flush=True)
        os._exit(0)
    """
    assert in_fresh_process(body, timeout=30) == "done"


@pytest.mark.parametrize(
    ("package", "interrupted"),
    [
        ("nn", "nn.modules.transformer"),
        ("nn", "nn.parallel"),
        ("amp", "amp.grad_scaler"),
        ("distributions", "distributions.gamma"),
        ("multiprocessing", "multiprocessing.spawn"),
        ("utils.data", "utils.data.dataloader"),
    ],
)
def test_submodules_survive_an_interrupted_first_use(package, interrupted):
    missing = in_fresh_process(f"""
        import sys
        class Interrupt:
            def find_spec(self, name, path=None, target=None):
                if name == "penlight.{interrupted}":
                    sys.meta_path.remove(self)
                    raise KeyboardInterrupt
        sys.meta_path.insert(0, Interrupt())
        try: torch.{package}
        except KeyboardInterrupt: torch.{package}
        else: raise AssertionError("nothing was interrupted")
        names = [name.rpartition(".") for name in sys.modules if name.startswith("penlight.{package}.")]
        print([name for home, _, name in names if name[0] != "_" and not hasattr(sys.modules[home], name)])
    """)
    assert missing == "[]"


@pytest.mark.parametrize("interrupted", ["autograd.engine", "_ops.reductions"])
def test_the_package_works_after_an_interrupted_import(interrupted):
    body = f"""
        import sys
        class Interrupt:
            def find_spec(self, name, path=None, target=None):
                if name == "penlight.{interrupted}":
                    sys.meta_path.remove(self)
                    raise KeyboardInterrupt
        sys.meta_path.insert(0, Interrupt())
        try: import penlight
        except KeyboardInterrupt: import penlight as torch
        x = torch.ones(1, 1, 2, 2, requires_grad=True)
        torch.nn.functional.adaptive_avg_pool2d(x, 1).sum().backward()
        print(x.grad.sum().item())
    """
    assert in_fresh_process(body, prelude="") == "1.0"


def test_a_first_training_step_loads_nothing_heavy():
    loaded = in_fresh_process("""
        import sys
        model = torch.nn.Linear(2, 2)
        model(torch.ones(2)).sum().backward()
        torch.optim.Adam(model.parameters()).step()
        heavy = {"dataclasses", "inspect", "numpy", "penlight._aten", "penlight._transforms"}
        print(sorted(heavy & {*sys.modules}))
    """)
    assert loaded == "[]"
