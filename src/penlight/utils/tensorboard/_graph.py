"""Draws one run of a model: its ops, grouped by the modules that called them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from penlight import Tensor, nn, no_grad
from penlight._dispatch.overrides import TorchFunctionMode
from penlight._graph.names import name_for
from penlight.fx._calls import written_by
from penlight.fx._watching import Watch

_PRODUCER = 22  # the version of the format


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


class _Drawing(TorchFunctionMode):
    """To a Watch it is a tracer for which every module runs. Unlike a capture, it refuses no model."""

    sees_only_ops = True

    def __init__(self, model: nn.Module) -> None:
        self.graph = GraphDef(versions={"producer": _PRODUCER})
        self._scope = type(model).__name__
        self._paths = {module: path for path, module in model.named_modules()}
        self._members = {tensor: path for path, tensor in (*model.named_parameters(), *model.named_buffers())}
        self._sources: dict[Tensor, str] = {}
        self._counts: Counter[str] = Counter()

    def add(self, name: str, op: str, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        sources = [self._source(tensor) for tensor in inputs]
        stem = name
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 0
        node = self.graph.node.add(name=name, op=op, input=sources)
        for at, tensor in enumerate(outputs):
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in tensor.shape])
            self._sources[tensor] = f"{name}:{at}" if at else name

    def _source(self, tensor: Tensor) -> str:
        if tensor not in self._sources:
            path = self._members.get(tensor)
            name = "constant" if path is None else path.rpartition(".")[2]
            self.add(f"{self._scope}/{name}", "prim::GetAttr" if path else "prim::Constant", [], [tensor])
        return self._sources[tensor]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if outputs := _tensors(result) or _tensors(written_by(func, args, kwargs or {})):
            name = name_for(func).lstrip("_")
            self.add(f"{self._scope}/{name}", name, _tensors((args, kwargs)), outputs)
        return result

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer = self._scope
        if path := self._paths.get(m):
            self._scope += f"/{type(m).__name__}[{path.rpartition('.')[2]}]"
        try:
            return forward(*args, **kwargs)
        finally:
            self._scope = outer

    def getattr(self, attr: str, attr_val: Any, cache: Any) -> Any:
        return attr_val


def draw(model: nn.Module, example: Any) -> GraphDef:
    """The model runs in evaluation mode, so that its statistics stay as they are."""
    if not isinstance(model, nn.Module) or example is None:
        raise TypeError("add_graph needs a Module, and an example of its input or a tuple of its inputs")
    args = example if isinstance(example, tuple | list) else (example,)
    drawing, modes = _Drawing(model), {module: module.training for module in model.modules()}
    for tensor in _tensors(args):
        drawing.add("input/input", "IO Node", [], [tensor])
    try:
        model.eval()
        with no_grad(), Watch(drawing, (), ()) as watch, drawing:
            watch.start()
            result = model(*args)
    finally:
        for module, mode in modes.items():
            module.training = mode
    for tensor in _tensors(result):
        drawing.add("output/output", "IO Node", [tensor], [tensor.detach()])
    return drawing.graph
