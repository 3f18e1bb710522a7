"""The import-only names, by module. After a change, `make coverage` writes docs/coverage.md again."""

from __future__ import annotations

from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from penlight import _C

# Functions that raise when called, and classes that raise when instantiated. Each misleads a `hasattr`, so a
# name belongs here only if a real library imports it, or tests `isinstance` with it, and does not use it.
REFUSED = {
    "": "TensorType",
    "_C": "Graph Value",
    "_C._distributed_rpc": "PyRRef",
    "_ops": "HigherOrderOperator",
    "_subclasses": "FakeTensor",
    "_subclasses.fake_tensor": "FakeTensor",
    "ao.quantization": "FakeQuantizeBase",
    "classes": "load_library",
    "cuda": "CUDAGraph graph",
    "distributed._composable.fsdp": "FSDPModule fully_shard",
    "distributed._tensor.experimental": "implicit_replication",
    "distributed.algorithms.ddp_comm_hooks.post_localSGD_hook": "PostLocalSGDState",
    "distributed.fsdp": """
        CPUOffloadPolicy FSDPModule FullyShardedDataParallel MixedPrecisionPolicy fully_shard
    """,
    "distributed.fsdp.api": """
        FullStateDictConfig LocalOptimStateDictConfig LocalStateDictConfig OptimStateDictConfig
        ShardedOptimStateDictConfig ShardedStateDictConfig ShardingStrategy StateDictConfig StateDictSettings
        StateDictType
    """,
    "distributed.fsdp.fully_sharded_data_parallel": """
        BackwardPrefetch CPUOffload FullOptimStateDictConfig FullyShardedDataParallel MixedPrecision
    """,
    "distributed.optim": "ZeroRedundancyOptimizer",
    "distributed.tensor": "DTensor distribute_tensor",
    "distributed.tensor._utils": "compute_local_shape_and_global_offset",
    "onnx.symbolic_opset11": "",
    "quantization": "FakeQuantizeBase",
    "utils.cpp_extension": "BuildExtension CUDAExtension CppExtension load",
}

# Marks for a compiler or a tracer, with or without arguments. They return the function or class as it is.
DECORATORS = {
    "_dynamo": "allow_in_graph assume_constant_result disable dont_skip_tracing nonstrict_trace",
    "distributed.elastic.multiprocessing.errors": "record",
}

# Advice to parts of PyTorch that penlight does not have. They do nothing, and return None.
HINTS = {
    "_C": """
        _get_tracing_state _jit_override_can_fuse_on_cpu _jit_override_can_fuse_on_gpu
        _jit_set_profiling_executor _jit_set_profiling_mode _jit_set_texpr_fuser_enabled _log_api_usage_once
    """,
    "jit": "enable_onednn_fusion set_fusion_strategy",
    "_dynamo": """
        graph_break mark_dynamic mark_static mark_static_address maybe_mark_dynamic reset reset_code_caches
    """,
    "_inductor": "cudagraph_mark_step_begin",
    "onnx": "register_custom_op_symbolic",
}


class _Placement:
    """Says how a DTensor would be split. Libraries make some as they load; whatever would use one raises."""

    def __init__(self, dim: Any = None, **options: Any) -> None:
        self.dim = dim


_PLACEMENTS = {
    name: type(name, (_Placement,), {}) for name in ("Partial", "Replicate", "Shard", "_StridedShard")
}

VALUES: dict[str, dict[str, Any]] = {
    "_C": {
        "DispatchKey": SimpleNamespace(
            **{f"Autocast{kind}": f"Autocast{kind}" for kind in ("CPU", "CUDA", "XPU")}
        ),
        "DispatchKeySet": lambda key: frozenset([key]),
        "_is_tracing": lambda: import_module("penlight.jit").is_tracing(),
    },
    "_dynamo": {"is_compiling": lambda: False},
    "jit": {"onednn_fusion_enabled": lambda: False, "optimized_execution": nullcontext},
    "_dynamo._trace_wrapped_higher_order_op": {"TransformGetItemToIndex": nullcontext},
    "_dynamo.utils": {"is_compile_supported": lambda device_type: device_type == "cpu"},
    "_guards": {"active_fake_mode": lambda: None},
    "autograd": {"_profiler_enabled": lambda: _C.get_tracer() is not None},
    "distributed.tensor": _PLACEMENTS,
    "distributed.tensor.placement_types": _PLACEMENTS,
    "fx.experimental.symbolic_shapes": dict.fromkeys(
        ("guard_or_false", "guard_or_true", "statically_known_true"), bool
    ),
    "onnx.symbolic_helper": {"parse_args": lambda *descriptors: lambda fn: fn},
    "utils.cpp_extension": {"CUDA_HOME": None, "ROCM_HOME": None},
}

# Not import-only, since `hasattr` is false for them: asking for one says that penlight lacks it.
MISSING_FROM_TENSOR = """
    eig hash_tensor index ipu lstsq mtia reinforce resize resize_as
    resize_as_sparse_ slice_inverse smm solve sparse_resize_ sparse_resize_and_clear_ sspaddmm
    symeig to_mkldnn to_padded_tensor to_sparse_bsc to_sparse_bsr volatile
"""
