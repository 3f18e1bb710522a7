"""Everything that a layer calls in a higher one, which loads on first use: `upcalls.backward(...)`.

A tensor's methods reach autograd and pickling in this way, and no lower layer imports a higher one.
"""

from importlib import import_module
from itertools import accumulate
from typing import Any

_HOMES = {
    "": "backends func jit",
    "_dispatch.overrides": "call_for_subclass disabled_torch_function offer_data",
    "_core.defaults": "resolve_device",
    "_dispatch.rules": "format_strides",
    "_ops.creation.factories": "empty_like",
    "_ops.creation.from_data": "construct",
    "_backends.cuda": "gpu_absence is_gpu_started start_gpu",
    "_backends.cuda.memory": "is_pinned pinned_bytes synchronize_gpu",
    "autograd.engine": "backward",
    "autograd.graph": "add_accumulation_hook add_tensor_hook hooks_on retain_gradient set_hooks_on",
    "autograd.saved": "keeping_tables",
    "autograd.views": "BeyondInput",
    "_transforms.autocast": "is_eligible",
    "_transforms.crossings": "run_pass settled",
    "_transforms.draws": "draw_under_vmap",
    "_transforms.functions": "run_forward",
    "_dispatch.levels": "all_slices",
    "_aten.modes": "no_dispatch",
    "_aten.overloads": "OpOverload OpOverloadPacket",
    "amp._state": "is_autocast_enabled",
    "amp.autocast_mode": "autocast",
    "_core.absent_types": "complex32 sparse_csc sparse_csr",
    "_narrow.handlers": "call_narrow",
    "_narrow.tensors": "rebuild_narrow",
    "sparse._construction": "sparse_zeros to_sparse",
    "sparse._copies": "sparse_mask",
    "sparse._lookups": "SparseEmbedding sparse_gather_gradient",
    "_utils": """
        _rebuild_parameter _rebuild_parameter_with_state _rebuild_qtensor _rebuild_sparse_tensor
        deep_copy_tensor reduce_tensor restore_state
    """,
    "nn.parameter": "Parameter",
    "serialization._legacy": "storage_bytes",
    "serialization._load": "load",
    "multiprocessing.reductions": "reduce_segment reduce_shared",
    "compiler": "compile",
    "onnx._packing": "pack run_layer unpack",
}


def __getattr__(name: str) -> Any:
    home = next((module for module, names in _HOMES.items() if name in names.split()), None)
    if home is None:
        raise AttributeError(f"{__name__} has no {name!r}")
    # Each package before its member, or Python's import locks could cross those of another thread.
    path = accumulate(filter(None, home.split(".")), "{}.{}".format, initial="penlight")
    *_, module = map(import_module, path)
    return globals().setdefault(name, getattr(module, name))
