"""Decides which ops run while a model is traced, and which become nodes.

An op without a proxy runs, and its result is a constant. That would be wrong for a random draw, for a write
to the module's state, and for a use of a tensor that the graph writes to, so those are recorded too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from penlight import Tensor
from penlight._dispatch.overrides import TorchFunctionMode
from penlight._graph.node import RANDOM, Node, map_aggregate
from penlight.fx._calls import as_node, written_by
from penlight.fx.proxy import Proxy, TraceError, proxies_in

if TYPE_CHECKING:
    from penlight.fx._symbolic_trace import Tracer

_FILLS = (
    "bernoulli_",
    "cauchy_",
    "exponential_",
    "geometric_",
    "log_normal_",
    "normal_",
    "random_",
    "uniform_",
)


def _tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_aggregate(value, lambda item: found.append(item) if isinstance(item, Tensor) else None)
    return found


def _memory(tensor: Tensor) -> object:
    """What aliases have in common."""
    return (
        tensor.untyped_storage()
        if type(tensor).__name__ in ("Tensor", "Parameter") and not tensor.is_sparse
        else tensor
    )


class RealTensors(TorchFunctionMode):
    """The tables are by the id of a memory, and hold on to it."""

    sees_only_ops = True

    def __init__(self, tracer: Tracer, state: list[Tensor]) -> None:
        self._tracer = tracer
        self._state = {id(memory): memory for memory in map(_memory, state)}
        self._held: dict[int, object] = {}  # what nodes read
        self._folded: dict[int, object] = {}  # state from which a constant was computed
        self._written: dict[int, tuple[object, Tensor, Node | None]] = {}  # with the copy that is written to

    def is_state(self, tensor: Tensor) -> bool:
        return id(_memory(tensor)) in self._state

    def copy_of(self, tensor: Tensor) -> Node | None:
        """Notes that a node reads this tensor. Gives the node of its copy, if the graph writes to one."""
        memory = _memory(tensor)
        self._held[id(memory)] = memory
        _, written, copy = self._written.get(id(memory), (None, tensor, None))
        if copy is not None and written is not tensor:
            raise TraceError(
                "a traced value was written to a constant tensor, and another view of that is used; make the "
                "tensor from an input, as with x.new_zeros(...)"
            )
        return copy

    def _note_write(self, tensor: Tensor) -> None:
        memory = _memory(tensor)
        if id(memory) in self._folded:
            raise TraceError(
                "forward writes to a tensor of the module after computing a constant from it; set the "
                "tracer's proxy_buffer_attributes to True"
            )
        if id(memory) not in self._written:  # each call of the graph must start from the same constant
            is_state = self.is_state(tensor)
            copy = None if is_state else self._tracer.create_proxy("call_method", "clone", (tensor,), {}).node
            self._written[id(memory)] = memory, tensor, copy

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        proxies, name = proxies_in((args, kwargs)), getattr(func, "__name__", "")
        memories = {id(memory): memory for memory in map(_memory, _tensors_in((args, kwargs)))}
        targets = _tensors_in(written_by(func, args, kwargs))
        is_kept = [id(memory) in self._state or id(memory) in self._held for memory in map(_memory, targets)]
        draws = f"torch.{name}" in RANDOM or name in _FILLS
        if not (proxies or draws or any(is_kept) or memories.keys() & self._written.keys()):
            result = func(*args, **kwargs)
            if any(id(_memory(made)) not in memories for made in _tensors_in(result)):
                self._folded |= {key: memories[key] for key in memories.keys() & self._state.keys()}
            return result
        for target in targets:
            self._note_write(target)
        if proxies:
            result = type(proxies[0]).__torch_function__(func, types, args, kwargs)
        else:
            result = self._tracer.create_proxy(*as_node(func, args, kwargs))
        if len(targets) == 1 and isinstance(result, Proxy):
            result.node._is_statement = True
            return targets[0]  # as the op does, so that `self.count += 1` keeps its buffer
        return result
