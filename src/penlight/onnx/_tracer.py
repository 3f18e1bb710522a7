"""The mode that turns each call of an op into nodes, while it runs the op on the example."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import penlight
from penlight import _C, Tensor
from penlight._core.generator import default_states
from penlight._dispatch.overrides import DisableTorchFunctionSubclass, TorchFunctionMode
from penlight._dispatch.registry import OPS
from penlight._dispatch.spellings import call_respelt
from penlight._dispatch.writes import store_in_out, store_in_place
from penlight.onnx._arguments import bound, is_primitive, leaves, mapped, tensors
from penlight.onnx._graph import Graph, Unsupported, Value, require_real
from penlight.onnx._guards import Guards, Origin
from penlight.onnx._lowering import Lowering, widened
from penlight.onnx._memory import Memories
from penlight.onnx._rules import DEFINITIONS, MAY_COPY, RESHAPES, RULES
from penlight.onnx._symbols import Atom, Symbol, hint
from penlight.onnx._traced import Memory, Record, Traced, for_example
from penlight.onnx.errors import OnnxExporterError, UnsupportedOperatorError

_FUNCTIONS = {op.definition: op for op in OPS.values()}
# With any of these arguments, an op that is not tagged so writes to a tensor.
_WRITE_WITH = {"inplace", "running_mean", "max_norm"}
_UNINITIALISED = {"empty_like", "new_empty", "new"}
_SLACK = 0.05  # of a result's largest element; far above rounding, even in bfloat16


def _may_write(op: _C.Op, args: Sequence[Any]) -> bool:
    flags = (value for name, value in zip(op.parameters, args) if name in _WRITE_WITH)
    return "writes" in op.facts.tags or any(flag is not None and flag is not False for flag in flags)


def _differ(found: Tensor, expected: Tensor) -> bool:
    if found.shape != expected.shape or not found.numel():
        return found.shape != expected.shape
    usable = expected.isfinite()
    found, expected = found.double().where(usable, 0), expected.double().where(usable, 0)
    return not ((found - expected).abs() <= _SLACK * (1e-2 + expected.abs().max())).all()


def _is_transparent(cls: Any) -> bool:
    """Whether ops mean for this class what they mean for a tensor or a number."""
    handler = getattr(cls.__torch_function__, "__func__", None)
    return issubclass(cls, Traced | Symbol) or handler is Tensor.__torch_function__.__func__  # type: ignore[attr-defined]


class Tracer(TorchFunctionMode):
    sees_only_ops = True

    def __init__(self, graph: Graph, guards: Guards, state: Mapping[str, Tensor], state_varies: bool) -> None:
        self.graph, self.guards = graph, guards
        self.memories = Memories(self.graph, self.guards, state, state_varies)
        self._made: weakref.WeakValueDictionary[int, Traced] = weakref.WeakValueDictionary()

    def close(self) -> None:
        self.guards.active = False
        self.memories.restore()
        for traced in list(self._made.values()):
            traced.release()

    def tensor(self, real: Tensor, value: Value | None = None, varies: bool = False) -> Traced:
        """A new tensor of the trace; without a value, a constant."""
        shape = tuple(real.shape) if value is None else value.shape
        return self._traced(Record(real, shape, Memory(real, value, varies), self.guards))

    def _traced(self, record: Record) -> Traced:
        traced = Traced.of(record)
        self._made[id(traced)] = traced
        self.memories.note(traced)
        return traced

    def __torch_function__(
        self, func: Any, types: Sequence[type], args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if not hasattr(func, "definition") and all(map(_is_transparent, types)):  # a function made of ops
            with self, DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        outer, self.guards.op = self.guards.op, self.guards.op or func.__name__
        try:
            if strangers := [cls for cls in types if not _is_transparent(cls)]:
                raise Unsupported(f"{strangers[0].__name__} has a __torch_function__ of its own")
            with self:
                result = call_respelt(func, tuple(args), kwargs)
            if result is not NotImplemented:
                return result
            return self._call(func, args, kwargs)
        except Unsupported as reason:
            if outer is not None:
                reason.__dict__.setdefault("within", func.__name__)
                raise
            inner = getattr(reason, "within", None)
            name = func.__name__ + (f" (by way of {inner})" if inner else "")
            problem = f"cannot export {name}: {reason}"
        finally:
            self.guards.op = outer
        self.guards.fail(problem, UnsupportedOperatorError)

    def _call(self, form: _C.Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        op = _FUNCTIONS.get(form.definition, form)
        out = None if "out" in op.parameters else kwargs.pop("out", None)
        args, kwargs = bound(op, args, kwargs, self.number_of)
        writes = form.writes_to_input
        if op.definition in RULES and dict(zip(op.parameters, args)).get("inplace"):
            at = op.parameters.index("inplace")
            writes, args = True, (*args[:at], False, *args[at + 1 :])
        if out is not None and kwargs.get("dtype", False) is None:
            kwargs["dtype"] = getattr(out, "dtype", None)
        result = self._apply(op, args, kwargs)
        if out is not None:
            store_in_out(mapped(lambda target: self.record(target).real.clone(), out), for_example(result))
            for target, value in zip(tensors(out), tensors(result)):
                shapes = {self.record(each).real.shape for each in (target, value)}
                self._store(target, value, reshapes=len(shapes) > 1)
            return out
        if writes:
            target, record = args[0], self.record(result)
            is_view = record.memory is self.record(target).memory
            if not is_view:
                store_in_place(self.record(target).real.clone(), record.real, op.__name__)
            if record is not self.record(target):
                self._store(target, result, reshapes=is_view)
            return target
        return result

    def _store(self, target: Tensor, value: Tensor, reshapes: bool) -> None:
        with self:
            value = value.to(target.dtype)
        if not reshapes:
            self.memories.write(self.record(target), self.record(value))
        elif isinstance(target, Traced) and id(target) in self._made:
            target.become(self.record(value))
        else:
            raise Unsupported("it changes the shape of a tensor that is older than the export")

    def record(self, tensor: Tensor) -> Record:
        return self.memories.record(tensor)

    def number_of(self, tensor: Tensor) -> Any:
        """For a tensor of one element that is given in the place of a number."""
        record = self.record(tensor)
        if not record.varies:
            return record.real.item()
        if tensor.is_floating_point() or tensor.dtype is penlight.bool:
            raise Unsupported("it takes a number where it is given a tensor that depends on the inputs")
        origins, value = frozenset([Origin("data", "", self.guards)]), record.value(self.graph)
        limits = -math.inf, math.inf
        return Atom(self.graph.size_name(), "Item", (value,), record.real.item(), limits, origins).symbol()

    def _apply(self, op: _C.Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The op's function form: as a constant, by its rule, or else as the ops that it is made of."""
        if op.__name__ in ("getitem", "setitem"):
            args = args[0], self._with_numeric_slices(args[1]), *args[2:]
        given = leaves((args, kwargs))
        records = [self.record(leaf) for leaf in given if isinstance(leaf, Tensor)]
        writes = _may_write(op, args)
        example = mapped(lambda leaf: self._for_example(leaf, copy=writes), (args, kwargs))
        drawn, draws = default_states(), self.graph.draws
        expected = op(*example[0], **example[1])
        is_random = not all(map(penlight.equal, drawn, default_states()))
        if any(isinstance(leaf, penlight.Generator) for leaf in given):
            raise Unsupported("a graph cannot draw from a Generator")
        varies = (
            is_random or any(isinstance(leaf, Symbol) for leaf in given) or any(r.varies for r in records)
        )
        viewed = any(_C.same_storage(part, record.real) for part in tensors(expected) for record in records)
        may_fold = not (varies or writes or viewed)
        if may_fold and all(record.is_constant for record in records):
            return self._constants(expected)
        try:
            if isinstance(expected, Tensor) and varies:
                require_real(expected.dtype)
            if (result := self._lower(op, (*args, *kwargs.values()), expected, varies)) is not None:
                return result
            is_repeatable = not (is_random or op.__name__ in _UNINITIALISED)
            result = self._descend(op, args, kwargs, expected if is_repeatable else None)
            if is_random and draws == self.graph.draws:
                raise Unsupported("ONNX has no op that draws these random numbers")
            return result
        except Unsupported:
            if not may_fold:
                raise
            return self._constants(expected)  # an op on weights alone, whose result will do

    def _for_example(self, leaf: Any, copy: bool) -> Any:
        if not isinstance(leaf, Tensor):
            return hint(leaf)
        return self.record(leaf).real.clone() if copy else self.record(leaf).real

    def _constants(self, results: Any) -> Any:
        return mapped(lambda leaf: self.tensor(leaf) if isinstance(leaf, Tensor) else leaf, results)

    def _with_numeric_slices(self, index: Any) -> Any:
        if isinstance(index, slice):
            return mapped(lambda end: self.number_of(end) if isinstance(end, Tensor) else end, index)
        return tuple(map(self._with_numeric_slices, index)) if isinstance(index, tuple) else index

    def _descend(self, op: _C.Op, args: tuple[Any, ...], kwargs: dict[str, Any], expected: Any) -> Any:
        """Traces a definition, and holds it to what the op gave, in case part of it escaped the trace."""
        definition = DEFINITIONS.get(op.definition)
        if definition is None and is_primitive(op):
            raise Unsupported("ONNX has no such op")
        try:
            with self:
                result = definition(*args, **kwargs) if definition else NotImplemented
                if result is NotImplemented:
                    result = op.definition(*args, **kwargs)
                elif isinstance(expected, Tensor):
                    result = result.to(expected.dtype)
        except OnnxExporterError:
            raise
        except (TypeError, RuntimeError) as error:  # the example has shown that the call itself is sound
            raise Unsupported(f"it computes in a way that the trace cannot follow ({error})") from error
        for found, wanted in zip(tensors(result), tensors(expected)):
            if _differ(self.record(found).real, wanted):
                raise Unsupported("it computes in a way that the trace cannot follow")
        return result

    def _lower(self, op: _C.Op, args: tuple[Any, ...], expected: Any, varies: bool) -> Any:
        """The result by the op's rule. None if it has none, or that declines."""
        if op.definition not in RULES:
            return None
        graph, reals, records = self.graph, tensors(expected), list(map(self.record, tensors(args)))
        for real in (*reals, *(record.real for record in records)):
            require_real(real.dtype)
        given = [leaf for leaf in leaves(args) if isinstance(leaf, Symbol)]
        sizes = [size for record in records for size in record.shape if isinstance(size, Symbol)]
        lowering = Lowering(graph, self.guards, RULES[op.definition], expected, given + sizes)

        def operand(leaf: Any) -> Any:
            return widened(graph, self.record(leaf).value(graph)) if isinstance(leaf, Tensor) else leaf

        if not (isinstance(args[0], Tensor) and _C.same_storage(reals[0], records[0].real)):
            values = lowering.run(mapped(operand, args), [real.dtype for real in reals])
            pairs = iter(zip(reals, values or ()))
            return values and mapped(lambda _: self.tensor(*next(pairs), varies), expected)
        parent = records[0]
        is_by_chance = (  # a size of 1 makes any stride contiguous
            op.definition in MAY_COPY and not parent.only_reshapes and 1 in map(hint, sizes)
        )
        if expected is parent.real and not is_by_chance:
            return args[0]
        view = Record(expected, tuple(expected.shape), parent.memory, self.guards, parent)
        view.step = partial(lowering.view, mapped(operand, args[1:]))
        view.only_reshapes = parent.only_reshapes and op.definition in RESHAPES
        view.side = object() if is_by_chance else parent.side
        if is_by_chance and parent.memory.writers is None:
            parent.memory.writers = set()
        view.moves = parent.moves or bool(given) or any(record.varies for record in records[1:])
        if not view.is_constant:
            view.shape = view.value(graph).shape
        return self._traced(view)
