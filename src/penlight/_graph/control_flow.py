"""`cond`, and the ops under `ops.higher_order`, which take graphs as arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from penlight._aten.overloads import OpOverloadPacket, namespace
from penlight._core.grad_mode import set_grad_enabled
from penlight._core.pytree import tree_flatten, tree_leaves, tree_unflatten
from penlight._core.tensor import Tensor
from penlight._dispatch.exporting import state
from penlight._dispatch.registry import OPS
from penlight._graph.guards import Unsupported
from penlight._graph.scope import Scope
from penlight._graph.symbols import SymBool, hint, origins_of, same
from penlight._graph.traced import Record, Varies, unwatched
from penlight._names import upcalls

Branch = Callable[..., Any]


def cond(pred: Any, true_fn: Branch, false_fn: Branch, operands: Sequence[Any] = ()) -> Any:
    """`true_fn(*operands)` if `pred`, and otherwise `false_fn(*operands)`. An export keeps both.

    There the two must return tensors of the same dtypes and ranks, and write to none from outside.
    """
    if not (callable(true_fn) and callable(false_fn)):
        raise RuntimeError("cond needs a function for each of its two branches")
    if not isinstance(operands, tuple | list):
        raise RuntimeError(f"cond needs its operands in a tuple or a list, not a {type(operands).__name__}")
    recorder = state.recorder
    if recorder is not None and recorder.is_watching:
        with unwatched():
            varies = isinstance(pred, Tensor) and recorder.can_vary(recorder.record(pred))
        if varies or isinstance(pred, SymBool):
            try:
                return _record(recorder, pred, (true_fn, false_fn), operands)
            except Unsupported as reason:
                recorder.guards.fail(f"cannot export cond: {reason}")
    return (true_fn if pred else false_fn)(*operands)


def _branch(recorder: Any, function: Branch, operands: Sequence[Any]) -> tuple[Scope, list[Record], Any]:
    outer = recorder.scope
    scope = recorder.scope = Scope(outer)
    try:
        results, structure = tree_flatten(function(*operands))
        if not all(isinstance(result, Tensor) for result in results):
            raise Unsupported("a branch returns something other than tensors")
        records: list[Record] = []
        for result in results:
            with unwatched():
                memory = recorder.record(result).memory
            is_shared = memory.scope is not scope or any(memory is record.memory for record in records)
            records.append(recorder.record(result.clone() if is_shared else result))
        with unwatched():
            scope.graph.output(tuple(map(recorder.node, records)))
    finally:
        recorder.scope = outer
    return scope, records, structure


def _record(recorder: Any, pred: Any, functions: Sequence[Branch], operands: Sequence[Any]) -> Any:
    with unwatched():
        is_true, test = bool(recorder.for_example(pred)), recorder.argument(pred)
    scopes, results, structures = zip(*(_branch(recorder, function, operands) for function in functions))
    kinds = [[(record.real.dtype, record.real.ndim) for record in records] for records in results]
    if structures[0] != structures[1] or kinds[0] != kinds[1]:
        raise Unsupported(
            f"its branches return different structures, dtypes or ranks: {kinds[0]} and {kinds[1]}"
        )
    outer, graphs = recorder.scope, []
    used = list(dict.fromkeys(node for scope in scopes for node in scope.lifted))
    for scope, side in zip(scopes, ("true", "false")):
        for placeholder in reversed(list(map(scope.local, used))):
            scope.graph._root.append(placeholder)
        count = sum(name.startswith(f"{side}_graph_") for name in recorder.attributes)
        recorder.attributes[f"{side}_graph_{count}"] = scope.graph
        graphs.append(outer.graph.get_attr(f"{side}_graph_{count}"))
    node = outer.call(HIGHER_ORDER["cond"], test, *graphs, tuple(used))
    made = []
    for at, (one, other) in enumerate(zip(*results)):
        part, real = outer.call(operator.getitem, node, at), (one if is_true else other).real
        sizes = [
            size
            if same(size, alternative) and all(origin.is_axis for origin in origins_of(size))
            else recorder.measured(part, dim, hint(real.shape[dim]), True)
            for dim, (size, alternative) in enumerate(zip(one.shape, other.shape))
        ]
        made.append(
            recorder.fresh(real, sizes, part, Varies.WITH_INPUTS, one.has_history or other.has_history)
        )
    node.meta |= {"val": [record.node.meta["val"] for record in made], "varies": Varies.WITH_INPUTS}
    return tree_unflatten(map(recorder.traced, made), structures[0])


class HigherOrderOperator(OpOverloadPacket):
    """An op that takes functions. It has no overloads."""

    def __init__(self, name: str, function: Branch) -> None:
        super().__init__("higher_order", name)
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> Any:
        return _named, (self.__name__,)


def _named(name: str) -> HigherOrderOperator:
    return HIGHER_ORDER[name]


def _with_grad_mode(enabled: bool, function: Branch, *args: Any) -> Any:
    with set_grad_enabled(enabled):
        return function(*args)


def _with_autocast(kind: str, dtype: Any, enabled: bool, caches: Any, function: Branch, *args: Any) -> Any:
    with upcalls.autocast(kind, dtype, enabled, caches):
        return function(*args)


def _while_loop(test: Branch, body: Branch, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    while tree_leaves(test(*carried, *others))[0]:
        carried = body(*carried, *others)
    return tuple(carried)


def _map(function: Branch, mapped: Sequence[Tensor], others: Sequence[Any]) -> Any:
    return [OPS["stack"](column) for column in zip(*(function(*row, *others) for row in zip(*mapped)))]


HIGHER_ORDER = {
    name: HigherOrderOperator(name, function)  # type: ignore[arg-type]
    for name, function in {
        "cond": cond,
        "map_impl": _map,
        "while_loop": _while_loop,
        "wrap_with_autocast": _with_autocast,
        "wrap_with_set_grad_enabled": _with_grad_mode,
    }.items()
}
namespace("higher_order")._packets.update(HIGHER_ORDER)
