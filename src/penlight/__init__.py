"""PyTorch, pocket-sized: `import penlight as torch`."""

import importlib
from math import e, inf, nan, pi
from typing import Any

from penlight import _C, _ops, autograd
from penlight._backends import cpu as _cpu_kernels
from penlight._core.defaults import (
    OutOfMemoryError,
    get_default_device,
    get_default_dtype,
    get_num_threads,
    set_default_device,
    set_default_dtype,
    set_num_threads,
)
from penlight._core.dtypes import (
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
)
from penlight._core.generator import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from penlight._core.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from penlight._core.interop import from_numpy
from penlight._core.limits import finfo, iinfo
from penlight._core.storage import (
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
)
from penlight._core.tensor import Tensor, is_tensor
from penlight._core.value_types import (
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
from penlight._dispatch import registry as _registry
from penlight._names import discovery as _discovery
from penlight._names import import_only as _import_only
from penlight._names import pickled as _pickled
from penlight._platform import forking as _forking
from penlight._platform import quotas as _quotas
from penlight.autograd.anomaly_mode import (
    is_anomaly_check_nan_enabled,
    is_anomaly_enabled,
    set_anomaly_enabled,
)

newaxis = None
torch = importlib.import_module(__name__)  # `torch.torch.Tensor` is a slip that works in PyTorch
Storage = FloatStorage

_quotas.apply()
_import_only.install(_C, Tensor)
_pickled.adopt(__name__, globals().values())

globals().update(_registry.EXPORTS["torch"])

# Names that load their module on first use, to keep the start quick. Submodules do so without being listed.
# Type checkers read __init__.pyi instead, which `make stubs` writes from this file.
_LAZY = {
    "load": "penlight.serialization",
    "save": "penlight.serialization",
    "install_as_torch": "penlight._compat.alias",
    "set_printoptions": "penlight._core.printing",
    "__version__": "penlight.torch_version",
    "compile": "penlight.compiler",
    "Tag": "penlight._aten.tags",
    "quantize_weights": "penlight.ao.low_bit",
    "Stream": "penlight.cuda",
    **dict.fromkeys(("autocast", "GradScaler"), "penlight.amp"),
    **dict.fromkeys(("from_dlpack", "to_dlpack"), "penlight._core.dlpack"),
    **dict.fromkeys(("set_default_tensor_type", "typename"), "penlight._ops.creation.legacy_types"),
    **{
        f"{stem}Tensor": "penlight._ops.creation.legacy_types"
        for stem in ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")
    },
}


_LAZY_FAMILIES = {
    "penlight.func": "vmap",
    "penlight.futures": "Future",
    "penlight.jit": "ScriptModule",
    "penlight._compat.records": "PyTorchFileReader",
    "penlight._aten.functions.products": "_int_mm",
    "penlight._aten.functions.segments": """
        _convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo _segment_reduce segment_reduce
    """,
    "penlight.amp._state": """
        autocast_decrement_nesting autocast_increment_nesting clear_autocast_cache get_autocast_cpu_dtype
        get_autocast_dtype get_autocast_gpu_dtype is_autocast_cache_enabled is_autocast_cpu_enabled
        is_autocast_enabled set_autocast_cache_enabled set_autocast_dtype set_autocast_enabled
    """,
    "penlight._core.switches": """
        are_deterministic_algorithms_enabled get_deterministic_debug_mode get_float32_matmul_precision
        get_num_interop_threads is_deterministic_algorithms_warn_only_enabled set_deterministic_debug_mode
        set_float32_matmul_precision set_flush_denormal set_num_interop_threads use_deterministic_algorithms
    """,
    "penlight._core.absent_types": """
        chalf complex32 float4_e2m1fn_x2 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
        float8_e8m0fnu jagged legacy_contiguous_format quint2x4 quint4x2 sparse_bsc sparse_bsr sparse_coo
        sparse_csc sparse_csr int1 int2 int3 int4 int5 int6 int7 uint1 uint2 uint3 uint4 uint5 uint6 uint7
    """,
    "penlight._quantized.kinds": """
        QInt8Storage QInt32Storage QUInt8Storage ScriptObject per_channel_affine
        per_channel_affine_float_qparams per_channel_symmetric per_tensor_affine per_tensor_symmetric qint8
        qint32 qscheme quint8
    """,
    "penlight._quantized.functions": """
        _make_per_channel_quantized_tensor _make_per_tensor_quantized_tensor dequantize int_repr
        q_per_channel_axis q_per_channel_scales q_per_channel_zero_points q_scale q_zero_point
        quantize_per_channel quantize_per_tensor quantize_per_tensor_dynamic
    """,
    "penlight.sparse._construction": """
        sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor
    """,
    "penlight.sparse._lobpcg": "lobpcg",
    "penlight.sparse._products": "dsmm hspmm spmm",
    "penlight._compat.older_ops": "_standard_gamma batch_norm_update_stats frobenius_norm nuclear_norm",
    "penlight._compat.helpers": """
        _assert _assert_async _check _check_is_size _check_tensor_all _check_tensor_all_with _check_with
        StorageBase _has_compatible_shallow_copy_type _sample_dirichlet
        _shape_as_tensor _softmax_backward_data get_device get_device_module
    """,
    "penlight._graph.control_flow": "cond",
    "penlight._graph.symbols": """
        SymBool SymFloat SymInt sym_float sym_int sym_ite sym_max sym_min sym_not sym_sqrt sym_sum
    """,
}
_LAZY |= {name: module for module, names in _LAZY_FAMILIES.items() for name in names.split()}


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


def __getattr__(name: str) -> Any:
    home = "penlight._aten.functions.foreach" if name.startswith("_foreach_") else _LAZY.get(name)
    if home:
        found = getattr(importlib.import_module(home), name)
        _pickled.adopt("penlight", [found])  # under the alias, `__name__` is "torch"
        return globals().setdefault(name, found)
    return _discovery.submodule("penlight", name)
