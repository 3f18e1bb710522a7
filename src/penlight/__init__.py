"""PyTorch, pocket-sized: `import penlight as torch`."""

import importlib
from typing import TYPE_CHECKING, Any

from penlight import _C, _backends, _discovery, _ops, autograd, overrides
from penlight._defaults import (
    get_default_device,
    get_default_dtype,
    get_num_threads,
    set_default_device,
    set_default_dtype,
    set_num_threads,
)
from penlight._dtypes import (
    bfloat16,
    bool,
    cdouble,
    cfloat,
    complex64,
    complex128,
    double,
    dtype,
    float,
    float16,
    float32,
    float64,
    half,
    int,
    int8,
    int16,
    int32,
    int64,
    long,
    short,
    uint8,
    uint16,
    uint32,
    uint64,
)  # fmt: skip
from penlight._interop import from_numpy
from penlight._limits import finfo, iinfo
from penlight._tensor import Tensor, is_tensor
from penlight._types import (
    Size,
    channels_last,
    channels_last_3d,
    contiguous_format,
    device,
    layout,
    memory_format,
    preserve_format,
    strided,
)
from penlight.autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from penlight.random import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from penlight.storage import (
    BFloat16Storage,
    BoolStorage,
    ByteStorage,
    CharStorage,
    ComplexDoubleStorage,
    ComplexFloatStorage,
    DoubleStorage,
    FloatStorage,
    HalfStorage,
    IntStorage,
    LongStorage,
    ShortStorage,
    TypedStorage,
    UntypedStorage,
    is_storage,
)  # fmt: skip

__version__ = "0.1.0"

_discovery.import_all("penlight._ops")
_discovery.import_all("penlight._backends.cpu")

if TYPE_CHECKING:
    from penlight import nn, optim
    from penlight._compat.alias import install_as_torch
    from penlight._printing import set_printoptions
    from penlight._stubs.torch import *
    from penlight.serialization import load, save
else:
    globals().update(_ops.registry.EXPORTS["torch"])

# Names that load their module on first use, to keep the start quick. Submodules do so without being listed.
_LAZY = {
    "load": "penlight.serialization",
    "save": "penlight.serialization",
    "install_as_torch": "penlight._compat.alias",
    "set_printoptions": "penlight._printing",
    **dict.fromkeys(("from_dlpack", "to_dlpack"), "penlight.utils.dlpack"),
    **dict.fromkeys(("set_default_tensor_type", "typename"), "penlight._legacy_types"),
    **{
        f"{stem}Tensor": "penlight._legacy_types"
        for stem in ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")
    },
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    return _discovery.submodule(__name__, name)
