"""The rules of layout, autograd and recurrent layers, with the GPU as the default device."""

import pytest

import penlight as torch
from tests.cases.test_autograd import *  # noqa: F403
from tests.cases.test_layout import *  # noqa: F403
from tests.cases.test_rnn import *  # noqa: F403


@pytest.fixture(autouse=True)
def on_the_device():
    with torch.device("cuda"):
        yield


@pytest.fixture
def in_child():
    """A forked child cannot use the GPU, so what could crash runs here."""
    return lambda body: body()
