import numpy as np
import pytest

import penlight as torch


@pytest.fixture(autouse=True, scope="session")
def libraries():
    for path in ("torchvision/_C.so", "torchvision/image.so", "torchaudio/lib/libtorchaudio.abi3.so"):
        torch.ops.load_library(f"site-packages/{path}")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
