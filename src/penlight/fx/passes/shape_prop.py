"""Records the shape and type of each node's value, by running the graph."""

from __future__ import annotations

from typing import Any, NamedTuple

import penlight
from penlight import Tensor
from penlight._graph.node import Node, map_aggregate
from penlight.fx.graph_module import GraphModule
from penlight.fx.interpreter import Interpreter

_FORMATS = (penlight.contiguous_format, penlight.channels_last, penlight.channels_last_3d)


class TensorMetadata(NamedTuple):
    shape: penlight.Size
    dtype: penlight.dtype
    requires_grad: bool
    stride: tuple[int, ...]
    memory_format: penlight.memory_format | None
    is_quantized: bool
    qparams: dict[str, Any]


def _quantization(tensor: Any) -> dict[str, Any]:
    if tensor.qscheme() in (penlight.per_tensor_affine, penlight.per_tensor_symmetric):
        return {"qscheme": tensor.qscheme(), "scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
    scales, zeros = tensor.q_per_channel_scales().tolist(), tensor.q_per_channel_zero_points().tolist()
    return {
        "qscheme": tensor.qscheme(),
        "scale": scales,
        "zero_point": zeros,
        "axis": tensor.q_per_channel_axis(),
    }


def _extract_tensor_metadata(result: Tensor, include_contiguity: bool = True) -> TensorMetadata:
    is_dense = result.layout is penlight.strided
    formats = _FORMATS if is_dense and include_contiguity else ()
    return TensorMetadata(
        result.shape,
        result.dtype,
        result.requires_grad,
        result.stride() if is_dense else (),
        next((each for each in formats if result.is_contiguous(memory_format=each)), None),
        result.is_quantized,
        _quantization(result) if result.is_quantized else {},
    )


class ShapeProp(Interpreter):
    """Sets `meta["type"]` of each node, and `meta["tensor_meta"]` of those whose values hold tensors."""

    def __init__(self, gm: GraphModule, fake_mode: None = None) -> None:
        if fake_mode is not None:
            raise NotImplementedError("penlight has no fake_mode; give ShapeProp tensors on the meta device")
        super().__init__(gm)

    def run_node(self, n: Node) -> Any:
        try:
            result = super().run_node(n)
        except Exception as error:
            raise RuntimeError(f"ShapeProp could not run the node {n}: {error}") from error

        def describe(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            found.append(_extract_tensor_metadata(value))
            return found[-1]

        found: list[TensorMetadata] = []
        described = map_aggregate(result, describe)
        if found:
            n.meta["tensor_meta"] = described
        n.meta["type"] = type(result)
        return result

    def propagate(self, *args: Any) -> Any:
        """Runs the graph on these inputs, and returns its result."""
        return self.run(*args)
