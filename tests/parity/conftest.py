import os

import pytest

from tests.parity.side_by_side import Peer


@pytest.fixture(scope="session")
def peer():
    """The path of a Python that has PyTorch."""
    if "PENLIGHT_PEER" not in os.environ:
        pytest.skip("PENLIGHT_PEER does not name a Python with PyTorch; `make parity` sets one up")
    return os.environ["PENLIGHT_PEER"]


@pytest.fixture(scope="session")
def pytorch(peer):
    """Compares one-line programs with PyTorch; see side_by_side.py."""
    process = Peer(peer)
    yield process
    process.close()
