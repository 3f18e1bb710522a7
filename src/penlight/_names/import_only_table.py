"""The import-only names, by module. After a change, `make coverage` writes docs/coverage.md again."""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from penlight import _C

# Functions that raise when called, and classes that raise when instantiated. Each misleads a `hasattr`, so a
# name belongs here only if a real library imports it, or tests `isinstance` with it, and does not use it.
REFUSED = {
    "": "DeviceObjType Graph Node TensorType Value",
    "_C": "Graph Value",
    "_C._distributed_rpc": "PyRRef",
    "_higher_order_ops.out_dtype": "out_dtype",
    "_ops": "HigherOrderOperator",
    "_prims_common": "suggest_memory_format",
    "_subclasses": "FakeTensor",
    "_subclasses.fake_tensor": "FakeTensor",
    "amp.grad_scaler": "OptState",
    "ao.quantization": "FakeQuantizeBase",
    "classes": "load_library",
    "cuda": "CUDAGraph _lazy_call graph",
    "cuda.comm": "",
    "distributed._composable.fsdp": "FSDPModule fully_shard",
    "distributed._functional_collectives": "AsyncCollectiveTensor",
    "distributed._tensor": "DTensor",
    "distributed._tensor.experimental": "implicit_replication",
    "distributed.algorithms.ddp_comm_hooks.post_localSGD_hook": "PostLocalSGDState",
    "distributed.distributed_c10d": "_new_process_group_helper",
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
    "nn.functional": "ScalingType scaled_grouped_mm",
    "onnx.symbolic_opset11": "",
    "quantization": "FakeQuantizeBase",
    "sparse": "SparseSemiStructuredTensorCUSPARSELT",
    "sparse._triton_ops_meta": "get_meta minimize update",
    "utils.cpp_extension": "BuildExtension CUDAExtension CppExtension _get_build_directory load",
    "utils.data": "IterDataPipe MapDataPipe",
    "utils.data.dataloader": "_sharding_worker_init_fn",
    "utils.data.datapipes.datapipe": "_IterDataPipeSerializationWrapper _MapDataPipeSerializationWrapper",
    "utils.data.graph_settings": "apply_random_seed",
}

# Ops that raise when called. Tensor subclasses, such as torchao's, list them in their tables as they load.
REFUSED_OPS = {
    "_c10d_functional": "_wrap_tensor_autograd all_gather_into_tensor wait_tensor",
    "c10d": "scatter_",
    "c10d_functional": "all_gather_into_tensor wait_tensor",
}

# Marks for a compiler or a tracer, with or without arguments. They return the function or class as it is.
DECORATORS = {
    "": "_disable_dynamo",
    "_dynamo": "allow_in_graph assume_constant_result disable dont_skip_tracing nonstrict_trace",
    "distributed.elastic.multiprocessing.errors": "record",
}

# Advice to parts of PyTorch that penlight does not have. They do nothing, and return None.
HINTS = {
    "": "set_vital",
    "_C": """
        _jit_override_can_fuse_on_cpu _jit_override_can_fuse_on_gpu
        _jit_set_profiling_executor _jit_set_profiling_mode _jit_set_texpr_fuser_enabled _log_api_usage_once
    """,
    "jit": "enable_onednn_fusion set_fusion_strategy",
    "_dynamo": """
        graph_break mark_dynamic mark_static mark_static_address maybe_mark_dynamic reset reset_code_caches
    """,
    "_inductor": "cudagraph_mark_step_begin",
    "utils.data._utils.signal_handling": """
        _remove_worker_pids _set_SIGCHLD_handler _set_worker_pids _set_worker_signal_handlers
    """,
}


class _Placement:
    """Says how a DTensor would be split. Libraries make some as they load; whatever would use one raises."""

    def __init__(self, dim: Any = None, **options: Any) -> None:
        self.dim = dim


_PLACEMENTS = {
    name: type(name, (_Placement,), {}) for name in ("Partial", "Replicate", "Shard", "_StridedShard")
} | {"Placement": _Placement}


class _Tags:
    """Stands for `Tag`, which must not load with the native module."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module("penlight").Tag, name)


VALUES: dict[str, dict[str, Any]] = {
    "_C": {
        "DispatchKey": SimpleNamespace(
            **{f"Autocast{kind}": f"Autocast{kind}" for kind in ("CPU", "CUDA", "XPU")}
        ),
        "DispatchKeySet": lambda key: frozenset([key]),
        "Tag": _Tags(),
        "_get_tracing_state": lambda: import_module("penlight._dispatch.exporting").state.scopes,
        "_has_xpu": False,
        "_is_tracing": lambda: import_module("penlight.jit").is_tracing(),
        "_set_tracing_state": lambda state: import_module("penlight._dispatch.exporting").set_tracing_state(
            state
        ),
    },
    "_dynamo": {"is_compiling": lambda: False},
    "jit": {
        "_get_trace_graph": lambda *args, **kwargs: import_module(
            "penlight._compat.op_listing"
        ).get_trace_graph(*args, **kwargs),
        "onednn_fusion_enabled": lambda: False,
        "optimized_execution": nullcontext,
    },
    "_dynamo._trace_wrapped_higher_order_op": {"TransformGetItemToIndex": nullcontext},
    "_dynamo.utils": {
        "warn_once": lambda msg, stacklevel=1: warnings.warn(msg, stacklevel=stacklevel + 1),
        "is_compile_supported": lambda device_type: device_type == "cpu",
    },
    "_guards": {"active_fake_mode": lambda: None},
    "_inductor.decomposition": {"register_decomposition": lambda ops: lambda fn: fn},
    "autograd": {"_profiler_enabled": lambda: _C.get_tracer() is not None},
    "distributed.tensor": _PLACEMENTS,
    "distributed.tensor.placement_types": _PLACEMENTS,
    "fx.experimental.symbolic_shapes": dict.fromkeys(
        ("guard_or_false", "guard_or_true", "statically_known_true"), bool
    ),
    "onnx.symbolic_helper": {"parse_args": lambda *descriptors: lambda fn: fn},
    "utils._triton": {"has_triton": lambda: False},
    "utils.cpp_extension": {"CUDA_HOME": None, "ROCM_HOME": None},
}

# Not import-only, since `hasattr` is false for them: asking for one says that penlight lacks it.
MISSING_FROM_TENSOR = """
    eig hash_tensor index ipu lstsq mtia reinforce resize resize_as
    resize_as_sparse_ slice_inverse smm solve sparse_resize_ sparse_resize_and_clear_ sspaddmm
    symeig to_mkldnn to_padded_tensor to_sparse_bsc to_sparse_bsr volatile
"""
