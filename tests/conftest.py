import contextlib
import faulthandler
import multiprocessing
import signal
import sys
import traceback

import psutil
import pytest

import penlight as torch

# These need what only Linux has. platforms/ has their subjects for every system.
if torch._C.platform_name() != "Linux":
    collect_ignore = [
        "cases/test_sharing.py",
        "checkpoints/test_saving_over.py",
        "data",
        "faults",
        "resources",
        *(["distributed"] if sys.platform == "win32" else []),
    ]


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux") and torch._C.platform_name() != "Linux":
        pytest.skip("only Linux has what this needs")
    if sys.platform == "win32" and (item.get_closest_marker("posix") or "in_child" in item.fixturenames):
        pytest.skip("Windows lacks what this needs")


@pytest.fixture(autouse=True)
def repeatable_random_numbers():
    torch.manual_seed(0)


def _child_main(body, pipe):
    import resource

    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        body()
    except BaseException:
        pipe.send(traceback.format_exc()[-4000:])
    else:
        pipe.send(None)


def _run_in_child(body, timeout=4.0):
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_child_main, args=(body, writer))
    child.start()
    writer.close()
    try:
        if not reader.poll(timeout):
            pytest.fail(f"still running after {timeout} s", pytrace=False)
        try:
            failure = reader.recv()
        except EOFError:
            child.join(1)
            code = child.exitcode
            how = signal.Signals(-code).name if code and code < 0 else code
            failure = f"the process died: {how}"
        if failure is not None:
            pytest.fail(failure, pytrace=False)
        child.join(0.5)
    finally:
        reader.close()
        if child.is_alive():
            for process in psutil.Process(child.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            child.kill()
        child.join()


@pytest.fixture
def in_child():
    """Run a function in a forked process; an exception, crash or hang fails the test."""
    return _run_in_child
