"""Runs a flat graph as a native loop over its kernels, with one arena and without the GIL.

The second call with inputs of one geometry records a tape (csrc/core/recorder.h), and later ones replay it.
That is right because a graph of ATen's ops has no state but its tensors. The rest runs as Python.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from penlight import _C
from penlight._aten.overloads import OpOverload
from penlight._core.defaults import get_default_device, get_default_dtype
from penlight._core.grad_mode import is_grad_enabled
from penlight._core.switches import get_float32_matmul_precision
from penlight._core.tensor import Tensor
from penlight._graph.graph import Graph
from penlight._graph.node import Node, map_aggregate, map_arg

MOST_TAPES = 32
MOST_CONSTANT_BYTES = 16 << 20  # of what follows from the weights alone, over all tapes
_MOST_KEYS = 1024
_PLAIN = (type(None), bool, int, float, str)
# These see more of a tensor than its values, or of the world than their arguments.
_UNREPEATABLE = (
    "as_strided",
    "_as_strided",
    "set",
    "resize",
    "is_set_to",
    "_print",
    "from_file",
    "_reshape_alias",
    "requires_grad",
)


def _is_repeatable(line: _Line) -> bool:
    target = line.target
    if line.op != "call_function":
        return line.op in ("placeholder", "get_attr", "output")
    if isinstance(target, OpOverload):
        name = target._opname
        is_own = target.namespace == "aten" and not target.kernels
        return is_own and not name.startswith(_UNREPEATABLE) and "storage" not in name
    home = getattr(target, "__module__", None) or ""
    return home in ("_operator", "math") or getattr(target, "is_arithmetic_on_sizes", False)


class _Skeleton:
    """A nest of values with its tensors taken out, so that others can be put in."""

    def __init__(self, nest: Any) -> None:
        self.holds_numbers = False
        self._tensors: list[Tensor] = []
        holes: dict[int, _Hole] = {}  # a tensor that is there twice stays one tensor

        def take(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                if id(leaf) not in holes:
                    holes[id(leaf)] = _Hole(len(self._tensors))
                    self._tensors.append(leaf)
                return holes[id(leaf)]
            self.holds_numbers |= leaf is not None
            return leaf

        self._nest = map_aggregate(nest, take)

    def taken(self) -> tuple[Tensor, ...]:
        """The tensors, which it then forgets."""
        tensors, self._tensors = self._tensors, []
        return tuple(tensors)

    def filled(self, tensors: Sequence[Tensor]) -> Any:
        return map_aggregate(self._nest, lambda leaf: tensors[leaf.index] if type(leaf) is _Hole else leaf)


class _Hole:
    def __init__(self, index: int) -> None:
        self.index = index


def _tensors_of_call(target: Any, arguments: _Skeleton, *tensors: Tensor) -> tuple[Tensor, ...]:
    args, kwargs = arguments.filled(tensors)
    return _Skeleton(target(*args, **kwargs)).taken()


def _recorded_call(target: Any, args: Any, kwargs: Any) -> Any:
    """If a kernel that is not on the tape has read the values, the op runs again, as a step of its own."""
    result = target(*args, **kwargs)
    if not _C.take_miss():
        return result
    form = _Skeleton(result)
    if form.holds_numbers or not isinstance(target, OpOverload) or target._schema.is_mutable:
        _C.spoil_tape()
        return result
    arguments = _Skeleton((args, kwargs))
    return form.filled(_C.call_as_step(partial(_tensors_of_call, target, arguments), arguments.taken()))


class _Tape(NamedTuple):
    native: Any
    outputs: _Skeleton
    constant_bytes: int
    gives_views: bool  # of other outputs. A replay's share memory, but autograd does not know that they do


class _Line(NamedTuple):
    """A node as it was, whatever edits come later."""

    node: Node
    op: str
    target: Any
    arguments: tuple[Any, Any]
    reads: list[Node]


class Replay:
    """For a graph as it is now. `run(states, inputs)` is the graph's own code.

    `states` are the values of its `get_attr` nodes, in order, and `inputs` those of its placeholders.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._lines = [
            _Line(node, node.op, node.target, (node.args, node.kwargs), node.all_input_nodes)
            for node in graph.nodes
        ]
        self._tapes: dict[Any, _Tape] = {}
        self._seen: dict[Any, bool] = {}  # by key, whether a tape is worth trying

    def __reduce__(self) -> Any:
        return Replay, (self._graph,)

    @cached_property
    def _is_repeatable(self) -> bool:
        return all(map(_is_repeatable, self._lines))

    def __call__(self, states: tuple[Any, ...], inputs: Sequence[Any], run: Callable[[], Any]) -> Any:
        key = self._key(inputs) if self._is_repeatable else None
        if key is None:
            return run()
        tensors = (*states, *[each for each in inputs if isinstance(each, Tensor)])
        if tape := self._tapes.get(key):
            if tape.gives_views and is_grad_enabled():
                return run()
            outputs = _C.replay_tape(tape.native, tensors)
            if outputs is NotImplemented:
                return run()
            if type(outputs) is tuple:
                return tape.outputs.filled(outputs)
            # The weights have changed, or else these values need other kernels or give other sizes.
            self._tapes.pop(key, None)
            self._seen[key] = outputs is None
        elif key not in self._seen:
            if len(self._seen) >= _MOST_KEYS:
                self._seen.clear()
            self._seen[key] = True
        elif self._seen.get(key) and len(self._tapes) < MOST_TAPES:
            return self._record(key, states, inputs, tensors, run)
        return run()

    @staticmethod
    def _key(inputs: Sequence[Any]) -> Any:
        key: list[Any] = [get_default_dtype(), get_default_device(), get_float32_matmul_precision()]
        for each in inputs:
            if type(each) in _PLAIN:
                key.append(repr(each))  # which tells 1 from True, and 0.0 from -0.0
            elif _C.is_plain_tensor(each):
                key.append((each.shape, each.stride(), each.dtype))
            else:
                return None
        return tuple(key)

    def _record(
        self,
        key: Any,
        states: Sequence[Any],
        inputs: Sequence[Any],
        tensors: tuple[Any, ...],
        run: Callable[[], Any],
    ) -> Any:
        forms = []

        def walk() -> tuple[Tensor, ...]:
            forms.append(_Skeleton(self._walk(states, inputs)))
            return forms[0].taken()

        recorded = _C.record_tape(walk, tensors, len(states))
        if recorded is NotImplemented:
            return run()
        outputs, native = recorded
        size = _C.describe_tape(native)[-1] if native else 0
        if (
            native
            and size + sum(each.constant_bytes for each in [*self._tapes.values()]) <= MOST_CONSTANT_BYTES
        ):
            bases = {id(each if each._base is None else each._base) for each in outputs}
            self._tapes[key] = _Tape(native, forms[0], size, len(bases) < len(outputs))
        else:
            self._seen[key] = False
        return forms[0].filled(outputs)

    def _walk(self, states: Sequence[Any], inputs: Sequence[Any]) -> Any:
        """Each value is dropped after its last use, so that a window need not store it."""
        last_users = {each: line.node for line in self._lines for each in (line.node, *line.reads)}
        sources = {"get_attr": iter(states), "placeholder": iter(inputs)}
        values: dict[Node, Any] = {}
        for node, op, target, arguments, reads in self._lines[:-1]:
            if op in sources:
                values[node] = next(sources[op])
            else:
                values[node] = _recorded_call(target, *map_arg(arguments, values.__getitem__))
            for each in (node, *reads):
                if last_users[each] is node:
                    del values[each]
        return map_arg(self._lines[-1].arguments[0][0], values.__getitem__)
