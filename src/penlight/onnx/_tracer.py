"""The mode that turns each call of an op into nodes, while it runs the op on the example."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import penlight
from penlight import _C, Tensor
from penlight._ops._spellings import call_respelt
from penlight._ops.registry import OPS
from penlight._ops.writes import store_in_out, store_in_place
from penlight.onnx._arguments import bound, is_primitive, leaves, mapped, tensors
from penlight.onnx._graph import Graph, Unsupported, Value, require_real
from penlight.onnx._guards import Guards, Origin
from penlight.onnx._memory import Memories
from penlight.onnx._rules import DEFINITIONS, RESHAPES, RULES
from penlight.onnx._symbols import Atom, Symbol, at_least, hint, origins_of
from penlight.onnx._traced import Memory, Record, Traced, for_example
from penlight.onnx.errors import OnnxExporterError, UnsupportedOperatorError
from penlight.overrides import TorchFunctionMode

_FUNCTIONS = {op.definition: op for op in OPS.values()}
# With any of these arguments, an op that is not named as in-place writes to a tensor.
_WRITE_WITH = {"inplace", "running_mean", "max_norm"}
_UNINITIALISED = {"empty_like", "new_empty", "new"}
_SLACK = 0.05  # of a result's largest element; far above rounding, even in bfloat16


def _may_write(op: _C.Op, args: Sequence[Any]) -> bool:
    flags = (value for name, value in zip(op.parameters, args) if name in _WRITE_WITH)
    named = op.__name__.endswith("_") or op.__name__ == "setitem"
    return named or any(flag is not None and flag is not False for flag in flags)


def _differ(found: Tensor, expected: Tensor) -> bool:
    if found.shape != expected.shape or not found.numel():
        return found.shape != expected.shape
    usable = expected.isfinite()
    found, expected = found.double().where(usable, 0), expected.double().where(usable, 0)
    return bool(((found - expected).abs() > _SLACK * (1e-2 + expected.abs().max())).any())


def _is_transparent(cls: Any) -> bool:
    """Whether ops mean for this class what they mean for a tensor or a number."""
    handler = getattr(cls.__torch_function__, "__func__", None)
    return issubclass(cls, Traced | Symbol) or handler is Tensor.__torch_function__.__func__  # type: ignore[attr-defined]


class Tracer(TorchFunctionMode):
    sees_only_ops = True

    def __init__(self, opset: int, state: Mapping[str, Tensor], state_varies: bool) -> None:
        self.graph, self.guards = Graph(opset), Guards()
        self.memories = Memories(self.graph, self.guards, state, state_varies)
        self._made: weakref.WeakValueDictionary[int, Traced] = weakref.WeakValueDictionary()
        self._depth = self._sizes = 0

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
        return traced

    def __torch_function__(
        self, func: Any, types: Sequence[type], args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        self._depth += 1
        try:
            if strangers := [cls for cls in types if not _is_transparent(cls)]:
                raise Unsupported(f"{strangers[0].__name__} has a __torch_function__ of its own")
            with self:
                result = call_respelt(func, tuple(args), kwargs)
            if result is not NotImplemented:
                return result
            return self._call(func, args, kwargs)
        except Unsupported as reason:
            if self._depth > 1:
                reason.__dict__.setdefault("within", func.__name__)
                raise
            inner = getattr(reason, "within", None)
            name = func.__name__ + (f" (by way of {inner})" if inner else "")
            problem = f"cannot export {name}: {reason}"
        finally:
            self._depth -= 1
        self.guards.fail(problem, UnsupportedOperatorError)

    def _call(self, form: _C.Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        op = _FUNCTIONS.get(form.definition, form)
        out = None if "out" in op.parameters else kwargs.pop("out", None)
        args, kwargs = bound(op, args, kwargs, self.number_of)
        writes = form.writes_to_input
        if op.definition in RULES and dict(zip(op.parameters, args)).get("inplace"):
            writes, args = (
                True,
                tuple(
                    value and False if name == "inplace" else value
                    for name, value in zip(op.parameters, args)
                ),
            )
        if out is not None and kwargs.get("dtype", False) is None:
            kwargs["dtype"] = getattr(out, "dtype", None)
        result = self._apply(op, args, kwargs)
        if out is not None:
            store_in_out(mapped(lambda target: self.record(target).real.clone(), out), for_example(result))
            for target, value in zip(tensors(out), tensors(result)):
                self._store(
                    target, value, reshapes=self.record(target).real.shape != value._record.real.shape
                )  # type: ignore[attr-defined]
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
        name, origins = self._size_name(), frozenset([Origin("data", "", self.guards)])
        return Atom(
            name, "Item", (record.value(self.graph),), record.real.item(), (-math.inf, math.inf), origins
        ).symbol()

    def _size_name(self) -> str:
        self._sizes += 1
        return f"size#{self._sizes}"

    def _apply(self, op: _C.Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The op's function form: as a constant, by its rule, or else as the ops that it is made of."""
        if op.__name__ in ("getitem", "setitem"):
            args = args[0], self._with_numeric_slices(args[1]), *args[2:]
        given = leaves((args, kwargs))
        records = [self.record(leaf) for leaf in given if isinstance(leaf, Tensor)]
        writes, rule = _may_write(op, args), RULES.get(op.definition)
        example = mapped(lambda leaf: self._for_example(leaf, copy=writes), (args, kwargs))
        drawn, draws = penlight.get_rng_state(), self.graph.draws
        expected = op(*example[0], **example[1])
        is_random = not penlight.equal(drawn, penlight.get_rng_state())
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
            if (
                rule is not None
                and (result := self._lower(op, rule, args, kwargs, expected, varies)) is not None
            ):
                return result
            result = self._descend(
                op, args, kwargs, None if is_random or op.__name__ in _UNINITIALISED else expected
            )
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

    def _lower(
        self, op: _C.Op, rule: Callable[..., Any], args: Any, kwargs: Any, expected: Any, varies: bool
    ) -> Any:
        """Runs a rule. None if it declines."""
        graph, given, reals = self.graph, leaves((args, kwargs)), tensors(expected)
        for real in (*reals, *for_example(tensors(given))):
            require_real(real.dtype)
        first = self.record(args[0]) if args and isinstance(args[0], Tensor) else None
        sizes = [size for tensor in tensors(given) for size in self.record(tensor).shape]

        def operand(leaf: Any) -> Any:
            return self._widened(self.record(leaf).value(graph)) if isinstance(leaf, Tensor) else leaf

        def run(*operands: Any, dtypes: Sequence[penlight.dtype]) -> list[Value] | None:
            graph.result, graph.sized_by_data = expected, False
            graph.dtype = penlight.float32 if dtypes[0] is penlight.bfloat16 else dtypes[0]
            values = rule(graph, *operands)
            if values is NotImplemented:
                return None
            values = [graph.cast(value, dtype) for value, dtype in zip(leaves(values), dtypes, strict=True)]
            for value, real in zip(values, reals):
                self._settle_shape(value, real, [*sizes, *given])
            return values

        if first is None or not _C.same_storage(reals[0], first.real):
            values = run(*mapped(operand, (*args, *kwargs.values())), dtypes=[real.dtype for real in reals])
            pairs = iter(zip(reals, values or ()))
            return values and mapped(lambda _: self.tensor(*next(pairs), varies), expected)

        rest = mapped(operand, (*args[1:], *kwargs.values()))

        def step(parent: Value) -> Value:
            values = run(self._widened(parent), *rest, dtypes=[parent.dtype])
            assert values is not None, "the rule of a view never declines"
            return values[0]

        if expected is first.real:
            return args[0]
        moves = (
            first.moves
            or any(isinstance(leaf, Symbol) for leaf in given)
            or any(self.record(t).varies for t in tensors(given)[1:])
        )
        only_reshapes = first.only_reshapes and op.definition in RESHAPES
        view = Record(
            expected, tuple(expected.shape), first.memory, self.guards, first, step, only_reshapes, moves
        )
        if not view.is_constant:
            view.shape = view.value(graph).shape
        return self._traced(view)

    def _widened(self, value: Value) -> Value:
        """Few runtimes have kernels for bfloat16, and penlight too computes it in float32."""
        return self.graph.cast(value, penlight.float32) if value.dtype is penlight.bfloat16 else value

    def _settle_shape(self, value: Value, real: Tensor, sources: Sequence[Any]) -> None:
        """Names the sizes that the rule left open, and holds the others to the example."""
        origins = origins_of(*sources)
        if self.graph.sized_by_data:
            origins |= {Origin("data", "", self.guards)}
        never_empty = all(at_least(size, 1) for size in sources if isinstance(size, Symbol))
        bounds = int(never_empty and not self.graph.sized_by_data and real.numel() > 0), math.inf
        shape = list(value.shape)
        for dim, (size, actual) in enumerate(zip(shape, real.shape)):
            if size is None and origins:
                shape[dim] = Atom(self._size_name(), "Shape", (value, dim), actual, bounds, origins).symbol()
            elif size is None:
                shape[dim] = actual
        if tuple(map(hint, shape)) != real.shape:
            raise Unsupported(f"ONNX would give the shape {tuple(map(hint, shape))}, not {tuple(real.shape)}")
        value.shape = tuple(shape)
