import os

import pytest


@pytest.fixture(scope="session")
def peer():
    """The path of a Python that has PyTorch."""
    if "PENLIGHT_PEER" not in os.environ:
        pytest.skip("PENLIGHT_PEER does not name a Python with PyTorch; `make parity` sets one up")
    return os.environ["PENLIGHT_PEER"]
