"""What the back end believes of cuBLAS and cuDNN, against their own headers."""

import pytest

import penlight as torch
from tests.cuda import headers


@pytest.fixture(params=["cublas", "cudnn"])
def library(request):
    torch.cuda.init()
    from penlight._backends.cuda.cudnn.library import cudnn
    from penlight._backends.cuda.products import cublas

    return {"cublas": cublas, "cudnn": cudnn}[request.param]


def test_signatures(library):
    from penlight._backends.cuda.libraries import PARAMETER_TYPES

    for name, letters in library.signatures.items():
        declared = headers.parameter_types(library.name, library.name + name)
        assert [PARAMETER_TYPES[letter] for letter in letters] == declared, name


def test_constants(library):
    declared = headers.constants(library.name)
    assert library.constants == {name: declared[name] for name in library.constants}


def test_element_types_of_cublas():
    torch.cuda.init()
    from penlight._backends.cuda.products import DATA_TYPES

    names = {torch.float32: "32F", torch.float64: "64F", torch.float16: "16F", torch.bfloat16: "16BF"}
    declared = {kind: headers.constants("cublas")[f"CUDA_R_{name}"] for kind, name in names.items()}
    assert declared == DATA_TYPES
