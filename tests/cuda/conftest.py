"""These tests run on the GPU if there is one, and otherwise on the simulated device."""

import os

import cupy
import pytest

import penlight as torch
from tests.cuda import simulated

os.environ["PENLIGHT_CUDA"] = "1"
IS_SIMULATED = not cupy.cuda.is_available()
if IS_SIMULATED:
    simulated.install()


def pytest_report_header():
    return f"device: {torch.cuda.get_device_name()}"


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    yield
    torch.cuda.synchronize()


@pytest.fixture
def library_calls(monkeypatch):
    """Gathers the name and the arguments of each call of cuBLAS and cuDNN, with addresses for tensors."""
    torch.cuda.init()
    from penlight._backends.cuda import libraries

    calls, plain = [], libraries.call_with_memory

    def watched(function, arguments):
        def note(*values):
            calls.append((function.__name__, values))
            return function(*values)

        return plain(note, arguments)

    monkeypatch.setattr(libraries, "call_with_memory", watched)
    return calls
