"""The mode that turns each call of an op into a node, while it runs the op on the example."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, cast

from penlight import _C
from penlight._aten.custom import CustomOverload
from penlight._aten.modes import TorchDispatchMode, with_stack
from penlight._aten.overloads import OpOverload, OpOverloadPacket
from penlight._aten.table import aten
from penlight._core.generator import Generator, default_states, restore_default_states
from penlight._core.tensor import Tensor
from penlight._core.value_types import META
from penlight._dispatch.facts import AUTOCAST_BITS
from penlight._dispatch.overrides import DisableTorchFunctionSubclass, TorchFunctionMode
from penlight._dispatch.registry import OPS, Op
from penlight._dispatch.spellings import call_respelt
from penlight._dispatch.writes import store_in_out, store_in_place
from penlight._graph import shapes
from penlight._graph.arguments import bound, is_matched, is_open, leaves, mapped, tensors
from penlight._graph.definitions import scattered
from penlight._graph.guards import CaptureError, Guards, Origin, Unsupported, UnsupportedOp, frames, user_line
from penlight._graph.memory import Older
from penlight._graph.node import Node
from penlight._graph.scope import Scope
from penlight._graph.symbols import ANY, Symbol, SymBool, SymFloat, hint, leaf, origins_of
from penlight._graph.traced import Memory, Record, Traced, Varies, described, hollow, unwatched
from penlight._graph.verifier import differ
from penlight._graph.vocabulary import Call, Vocabulary
from penlight._transforms import autocast
from penlight.autograd.function import Function

_RESHAPES = frozenset(
    [
        "view",
        "_view",
        "reshape",
        "flatten",
        "unflatten",
        "squeeze",
        "unsqueeze",
        "detach",
        "view_as",
        "reshape_as",
    ]
)
_MAY_COPY = frozenset(("reshape", "reshape_as", "flatten", "ravel", "contiguous"))
_SLICES = frozenset(("_slice", "narrow", "split", "split_with_sizes", "chunk", "tensor_split"))
_LONGEST_FORMULA = 300  # characters; a longer one is measured instead
_SLACK = 0.05  # of a result's largest element; far above rounding, even in bfloat16


def _is_transparent(cls: Any) -> bool:
    """Whether ops mean for this class what they mean for a tensor or a number."""
    handler = getattr(cls.__torch_function__, "__func__", None)
    return issubclass(cls, Traced | Symbol) or handler is Tensor.__torch_function__.__func__  # type: ignore[attr-defined]


def _has_drawn(before: tuple[Tensor, ...]) -> bool:
    return not all(map(Tensor.equal, before, default_states()))


def _base(record: Record) -> Record:
    while record.parent is not None:
        record = record.parent
    return record


class _Reads(TorchDispatchMode):
    """`item()` is no op, so only a dispatch mode sees it called on a plain tensor, such as a buffer."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten._local_scalar_dense.default and self._recorder.is_watching:
            return self._recorder.item(*args)
        if isinstance(func, CustomOverload) and self._recorder.is_watching:  # which is being taken apart
            with self._recorder.watching():
                return func._run_kernel(func.bind(args, kwargs or {}))
        return func(*args, **(kwargs or {}))


class Recorder(TorchFunctionMode):
    sees_only_ops = True

    def __init__(
        self, vocabulary: Vocabulary, guards: Guards, state: Mapping[str, Tensor], varies: Varies
    ) -> None:
        self.vocabulary, self.guards, self.older = vocabulary, guards, Older(state, varies)
        self.root = self.scope = Scope()
        self.attributes: dict[str, Any] = {}  # what the graph's get_attr nodes read
        self.keeps_gradients = _C.is_grad_enabled()
        self.is_watching = False
        self.is_repeatable = True  # whether the example's values must be those of a plain run
        self.reads_empty = False
        self.has_misfit = False  # whether an op has refused its arguments
        self._stops_gradients = False
        self._viewing: Memory | None = None  # of which a view is being made anew
        self._made: weakref.WeakValueDictionary[int, Traced] = weakref.WeakValueDictionary()
        self._reads = _Reads(self)
        guards.on_guard = lambda guard: self.scope.check(guard)

    def close(self) -> None:
        self.guards.active, self.guards.on_guard = False, None
        self.older.restore()
        for traced in list(self._made.values()):
            traced.release()

    @contextmanager
    def watching(self) -> Iterator[None]:
        before, self.is_watching = self.is_watching, True
        try:
            with self, with_stack((self._reads,)):
                yield
        finally:
            self.is_watching = before

    # Tensors, their records and their nodes.

    def traced(self, record: Record) -> Traced:
        traced = _C.alias_as(hollow(record), Traced)
        traced._record, traced._recorder = record, self
        self._made[id(traced)] = traced
        self.older.note(traced)
        return traced

    def fresh(
        self, real: Tensor, shape: Sequence[Any], node: Node, varies: Varies, has_history: bool
    ) -> Record:
        """The record of a tensor with memory of its own."""
        node.meta |= {"val": described(shape, real.dtype, real.device), "varies": varies}
        memory = Memory(varies, node=node, scope=self.scope)
        return Record(
            real, tuple(shape), memory, node, has_history and (real.is_floating_point() or real.is_complex())
        )

    def record(self, tensor: Tensor) -> Record:
        if not isinstance(tensor, Traced):
            return self.older.record(tensor)
        if tensor._recorder is not self:
            raise Unsupported("a tensor belongs to another capture")
        return tensor._record

    def can_vary(self, record: Record) -> bool:
        return record.varies > (Varies.WITH_STATE if self.vocabulary.stores_state else Varies.NEVER)

    def for_example(self, value: Any, copy: bool = False) -> Any:
        def concrete(part: Any) -> Any:
            if not isinstance(part, Tensor):
                return hint(part)
            return self.record(part).real.clone() if copy else self.record(part).real

        with unwatched():
            return mapped(concrete, value)

    def node(self, record: Record) -> Node:
        """For the tensor's present values."""
        memory = record.memory
        if record.node is None:
            self._read_attribute(record)
        if not self.vocabulary.functional:
            return self.scope.local(cast(Node, record.node))
        if (memory.writers or set()) - {record.side} and memory is not self._viewing:
            self.guards.fail(
                "this reads what was written through contiguous() or reshape(), which may copy at other "
                "sizes than the example's, so the graph could be wrong; use an example with larger sizes"
            )
        for twin, pairs in memory.twins:
            for left, right in pairs if twin.is_written else ():
                shapes.holds(left == right)
        if record.parent is None or record.step is None:
            return self.scope.local(cast(Node, memory.node))
        if record.seen is memory.node:
            return self.scope.local(cast(Node, record.node))
        outer, self._viewing = self._viewing, memory
        try:
            with self.watching():
                node = self.node(self.record(record.step(self.traced(record.parent))))
        finally:
            self._viewing = outer
        if self.scope is memory.scope or self.scope is self.root:
            record.node, record.seen = node, memory.node
        return node

    def _read_attribute(self, record: Record) -> None:
        memory, count = record.memory, 0
        while (name := memory.name) is None:
            name, count = f"lifted_tensor_{count}", count + 1
            if name not in self.attributes and name not in self.older.state:
                break
        self.attributes[name] = memory.outside[0]
        node = record.node = memory.node = memory.first = self.root.graph.get_attr(name)
        node.meta |= {
            "val": described(record.shape, record.real.dtype, record.real.device),
            "varies": memory.varies,
        }
        memory.scope = self.root
        if type(memory.outside[0]) is Tensor:
            self.older.back_up(record)  # an op such as batch_norm writes without saying so

    def argument(self, part: Any) -> Any:
        if not isinstance(part, Tensor):
            return self.scope.number(part)
        record = self.record(part)
        node = self.node(record)
        if self._stops_gradients and record.has_history:
            node = self.scope.call(aten.detach.default, node, value=node.meta["val"])
        return node

    def measured(self, node: Node, dim: int, value: int, by_data: bool) -> Any:
        """A size that is read off a node's value."""
        origin = Origin("data" if by_data else "measured", self.guards.fresh_name("size"), self.guards)
        return leaf(origin, "Shape", (node, dim), value, (0, math.inf), 0 if by_data else min(value, 1))

    def item(self, tensor: Tensor) -> Any:
        with unwatched():
            record = self.record(tensor)
            value = record.real.item()
            if not self.can_vary(record):
                return value
            if isinstance(value, complex):
                self.guards.fail("a complex number that depends on the inputs cannot leave its tensor")
            node = self.scope.call(aten.item.default, self.node(record))
        kind: Any = "data" if record.varies is Varies.WITH_INPUTS else "state"
        origin = Origin(kind, self.guards.fresh_name("item"), self.guards)
        if type(value) is int:
            number = leaf(origin, "Node", (node,), value, ANY)
        else:
            number = (SymBool if type(value) is bool else SymFloat)("Node", (node,), value, origin)
        node.meta |= {"val": number, "stack_trace": user_line()}
        return number

    def fix_layout(self, tensor: Traced) -> None:
        """Ops ask for strides only to choose a layout. A program might compute with the answer."""
        if self.guards.op is None:
            for size in (*_base(tensor._record).shape, *tensor.shape):
                int(size)
            if not self.vocabulary.functional:
                strides = list(tensor._record.real.stride())
                self.scope.call(
                    aten._assert_tensor_metadata.default, self.node(tensor._record), None, strides
                )

    # Calls.

    def for_each_slice(
        self,
        call: Callable[[list[Any]], Any],
        values: list[Any],
        dims: list[Any],
        count: int,
        randomness: str,
    ) -> list[Any]:
        """A vmap, as one call for each slice."""
        first = len(self.scope.graph.nodes)
        results = [
            call([x if dim is None else x.select(dim, at) for x, dim in zip(values, dims)])
            for at in range(count)
        ]
        if any(node.meta.get("draws") for node in islice(self.scope.graph.nodes, first, None)):
            self.is_repeatable = False
            if randomness != "different":
                self.guards.fail(
                    f"cannot export a vmap that draws with randomness={randomness!r}", UnsupportedOp
                )
        return results

    def __torch_function__(self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None) -> Any:
        kwargs, strangers = dict(kwargs or {}), [cls for cls in types if not _is_transparent(cls)]
        if not hasattr(func, "function_form") and not strangers:  # a function that is made of ops
            with self, DisableTorchFunctionSubclass():
                return _unfolded(func, args, kwargs)
        outer, self.guards.op = self.guards.op, self.guards.op or func.__name__
        was_watching, self.is_watching = self.is_watching, False
        records, infers = _C.set_grad_enabled(False), _C.set_inference_mode(False)
        if outer is None:
            self._stops_gradients = self.keeps_gradients and not records and not _is_in_function()
        try:
            if strangers:
                raise Unsupported(f"{strangers[0].__name__} has a __torch_function__ of its own")
            with self.watching():
                result = call_respelt(func, tuple(args), kwargs)
            if result is not NotImplemented:
                return result
            with with_stack(()):
                return self._call(func, args, kwargs, outer is None)
        except Unsupported as reason:
            if outer is not None:
                reason.__dict__.setdefault("within", func.__name__)
                raise
            inner = getattr(reason, "within", None)
            problem = f"cannot export {func.__name__}{f' (by way of {inner})' if inner else ''}: {reason}"
        finally:
            self.guards.op, self.is_watching = outer, was_watching
            self._stops_gradients &= outer is not None
            _C.set_inference_mode(infers)
            _C.set_grad_enabled(records)
        self.guards.fail(problem, UnsupportedOp)

    def _call(self, form: Op, args: Sequence[Any], kwargs: dict[str, Any], is_outermost: bool) -> Any:
        op = form.function_form
        out = None if "out" in op.parameters else kwargs.pop("out", None)
        args, kwargs = bound(op, args, kwargs, self.item)
        args, kwargs = mapped(lambda part: bool(part) if isinstance(part, SymBool) else part, (args, kwargs))
        if any(isinstance(part, Generator) for part in leaves((args, kwargs))):
            raise Unsupported("a graph cannot draw from a Generator")
        if kwargs.get("requires_grad"):
            kwargs["requires_grad"] = False
        in_place = form.writes_to_input
        if dict(zip(op.parameters, args)).get("inplace"):
            in_place, args = True, _with_flag(op, args, False)
        if out is not None and kwargs.get("dtype", False) is None:
            kwargs["dtype"] = getattr(out, "dtype", None)
        devices = _C.set_autocast(0)
        try:
            if in_place:
                return self._in_place(op, args, kwargs, is_outermost)
            if out is not None:
                return self._into(out, self._apply(op, args, kwargs, is_outermost))
            for kind, policy in op.facts.autocast.items() if devices else ():
                if devices & AUTOCAST_BITS[kind]:
                    policy = policy if isinstance(policy, str) else policy(kind, *args, *kwargs.values())
                    if policy == "parts" and "::" not in op.__name__:
                        _C.set_autocast(devices)
                        return self._descend(op, args, kwargs, False)
                    if policy and policy != "parts":
                        args, kwargs = self._cast(op, policy, kind, args, kwargs)
            return self._apply(op, args, kwargs, is_outermost)
        finally:
            _C.set_autocast(devices)

    def _cast(self, op: Op, policy: str, kind: str, args: Any, kwargs: Any) -> Any:
        """Autocast's casts become nodes."""
        caches, autocast.settings.caches = autocast.settings.caches, False
        try:
            with self.watching():
                return autocast._cast_all(op, policy, kind, args, kwargs)
        finally:
            autocast.settings.caches = caches

    def _apply(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], is_outermost: bool) -> Any:
        """The op's function form: as a node, or else as the ops that it is made of."""
        if "reshapes" in op.facts.tags:
            raise Unsupported("it gives a tensor other memory or strides, which a graph cannot follow")
        is_allowed = not (self.vocabulary.functional and "writes" in op.facts.tags)
        if is_allowed and (call := self.vocabulary.spell(op, args, kwargs, False)):
            if decomposition := self.vocabulary.decompositions.get(call.target):
                with self.watching():
                    if (result := decomposition(*call.args, **call.kwargs)) is not NotImplemented:
                        return result
            return self._keep(op, args, kwargs, call, "writes" in op.facts.tags)
        return self._descend(op, args, kwargs, is_outermost)

    def _descend(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], is_outermost: bool) -> Any:
        definition = self.vocabulary.definitions.get(op.unique_name)
        if not is_matched(op, args, kwargs) and not is_open(op):
            self._run(op, *self.for_example((args, kwargs), copy=True))  # which says what is wrong
        is_drawn = definition is None and "draws" in op.facts.tags
        if is_drawn:
            raise Unsupported("the graph has no op that draws these random numbers")
        is_lowered = self.vocabulary.stores_state and op.unique_name not in ("getitem", "setitem", "tensor")
        expected = None
        if is_lowered and (is_outermost or definition):
            drawn = default_states()
            expected = self._run(op, *self.for_example((args, kwargs), copy=True))
            is_drawn = _has_drawn(drawn)
            self.is_repeatable &= not is_drawn
        try:
            with self.watching():
                result = definition(*args, **kwargs) if definition else NotImplemented
                if result is not NotImplemented and isinstance(expected, Tensor):
                    result = result.to(expected.dtype)
                if result is NotImplemented and op.is_composite and "whole" not in op.facts.tags:
                    result = op.definition(*args, **kwargs)
        except CaptureError:
            raise
        except (Unsupported, TypeError, RuntimeError) as error:
            return self._after_failure(op, args, kwargs, error)
        if result is NotImplemented:
            return self._keep(op, args, kwargs, Call(op, args, kwargs), False)
        if not (is_drawn or "empty" in op.__name__ or op.__name__ == "new"):
            self._hold_to(result, expected, args)
        self.reads_empty |= "empty" in op.__name__
        return result

    def _hold_to(self, result: Any, expected: Any, args: Any) -> None:
        """Compares a definition's values with the op's, and goes on with those, so no rounding adds up."""
        given = [self.record(tensor).memory for tensor in tensors(args)]
        for record, wanted in zip(map(self.record, tensors(result)), tensors(expected)):
            if differ(record.real, wanted, _SLACK):
                self.has_misfit = True
                raise Unsupported("it computes in a way that the trace cannot follow")
            if (
                record.memory not in given
                and not record.memory.outside
                and not record.real._overlaps_itself()
            ):
                record.real.copy_(wanted)

    def _after_failure(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], error: Exception) -> Any:
        """A definition has raised. Either the call is wrong, or the definition goes round the dispatcher."""
        if self.guards.reversed and not isinstance(error, Unsupported):
            raise error
        drawn = default_states()
        self._run(op, *self.for_example((args, kwargs), copy=True))
        given = leaves((args, kwargs))
        records = [self.record(part) for part in given if isinstance(part, Tensor)]
        if not (
            _has_drawn(drawn)
            or origins_of(*given)
            or any(map(self.can_vary, records))
            or "writes" in op.facts.tags
        ):
            return self._keep(op, args, kwargs, Call(op, args, kwargs), False)
        for size in (*given, *(size for record in records for size in record.shape)):
            if isinstance(size, Symbol) and all(origin.kind == "auto" for origin in size.origins):
                size.fixed()  # it may do better with static sizes
        if isinstance(error, Unsupported):
            raise error
        raise Unsupported(f"it computes in a way that the trace cannot follow ({error})") from error

    def _run(self, op: Any, args: Any, kwargs: Any) -> Any:
        try:
            return op(*args, **kwargs)
        except Exception:
            self.has_misfit = True
            raise

    def _keep(self, op: Op, args: Any, kwargs: Any, call: Call, writes: bool, in_place: bool = False) -> Any:
        """Runs the op, and makes its node."""
        given = leaves((args, kwargs))
        records = [self.record(part) for part in given if isinstance(part, Tensor)]
        node_args, node_kwargs = mapped(self.argument, (call.args, call.kwargs))
        for record in records if writes and "::" in op.__name__ else records[:writes]:
            if record.memory.outside:
                self.older.back_up(_base(record))
        versions, drawn = [record.real._version for record in records], default_states()
        example = self.for_example((args, kwargs))
        result = self._run(op.in_place if in_place else op, *example)
        is_random, reals = _has_drawn(drawn), tensors(result)
        if len(reals) != len(leaves(result)) and result is not None:
            raise Unsupported("it gives something other than tensors")
        varies = max([Varies.NEVER, *(record.varies for record in records)])
        varies = Varies.WITH_INPUTS if is_random or origins_of(*given) else varies
        has_history = (
            not self._stops_gradients and op is not OPS["detach"] and any(r.has_history for r in records)
        )
        written = [record for record, version in zip(records, versions) if record.real._version != version]
        written += records[:1] if writes and not written and "::" not in op.__name__ else []
        if written and self.vocabulary.functional:
            raise Unsupported("it writes to one of its arguments")
        is_target = writes and len(reals) == 1 and reals[0] is records[0].real
        found = [] if is_target else self._shapes(op, args, kwargs, records, example, reals, varies)
        if (
            not records and len(reals) == 1
        ):  # a factory does not follow the defaults of whoever runs the graph
            names = (
                {argument.name for argument in call.target._schema.arguments} if call.target is not op else ()
            )
            node_kwargs |= {name: getattr(reals[0], name) for name in ("dtype", "device") if name in names}
        node = self.scope.call(call.target, *node_args, kwargs=node_kwargs)
        node.meta |= {
            "stack_trace": user_line(),
            "source_op": self.guards.op,
            "varies": varies,
            "draws": is_random,
        }
        node._is_statement = bool(written) or (is_random and not self.vocabulary.functional)
        self.reads_empty |= "empty" in op.__name__
        for record in written:
            self._mark_written(record, varies)
            record.has_history |= has_history
        if is_target:
            node.meta["val"] = described(records[0].shape, reals[0].dtype, reals[0].device)
            if not self._stops_gradients and records[0].node.graph is node.graph:  # type: ignore[union-attr]
                records[0].node = node
            return args[0]
        by_data = any(
            origin.kind == "data" for origin in origins_of(*given, *(s for r in records for s in r.shape))
        )
        made = []
        for at, (real, shape) in enumerate(zip(reals, found)):
            part = node if isinstance(result, Tensor) else self.scope.call(operator.getitem, node, at)
            sizes = [
                self.measured(part, dim, real.shape[dim], by_data or size is shapes.BY_DATA)
                if size is None or size is shapes.BY_DATA
                else size
                for dim, size in enumerate(shape)
            ]
            made.append(self.fresh(real, sizes, part, varies, has_history))
            self._note_view(made[-1], op, args, kwargs, records, None if part is node else at)
        if reals and not isinstance(result, Tensor):
            node.meta["val"] = [record.node.meta["val"] for record in made]  # type: ignore[union-attr]
        results = map(self.traced, made)
        return mapped(lambda _: next(results), result) if reals else result

    def _shapes(
        self,
        op: Op,
        args: Any,
        kwargs: Any,
        records: list[Record],
        example: Any,
        reals: list[Tensor],
        varies: Varies,
    ) -> list[Sequence[Any]]:
        """Of each result. A size that the op's rule leaves open is None or BY_DATA."""
        static: list[Sequence[Any]] = [real.shape for real in reals]
        if varies is Varies.NEVER or (varies is Varies.WITH_STATE and self.vocabulary.stores_state):
            return static
        rule = shapes.rule_for(op)
        found = rule(*args, *kwargs.values()) if rule else None
        found = [found] * len(reals) if isinstance(found, tuple) else found

        def fits(shape: Sequence[Any], real: Tensor) -> bool:
            pairs = zip(shape, real.shape)
            return len(shape) == real.ndim and all(not isinstance(s, int) or hint(s) == n for s, n in pairs)

        if found is not None and len(found) == len(reals) and all(map(fits, found, reals)):
            return [
                [size if size is shapes.BY_DATA or _is_short(size) else None for size in shape]
                for shape in found
            ]
        if not _has_shape_without_values(op, example):
            return [[shapes.BY_DATA] * real.ndim for real in reals]
        is_dynamic = origins_of(
            *leaves((args, kwargs)), *(size for record in records for size in record.shape)
        )
        return [[None] * real.ndim for real in reals] if is_dynamic else static

    def _note_view(
        self, made: Record, op: Op, args: Any, kwargs: Any, records: list[Record], at: int | None
    ) -> None:
        parent = next((record for record in records if _C.same_storage(made.real, record.real)), None)
        may_copy = op.unique_name in _MAY_COPY and self.vocabulary.functional
        pairs = records[0].coincidences() if may_copy else []
        if parent is None:
            if pairs:
                made.memory.twins.append((records[0].memory, pairs))
                records[0].memory.twins.append((made.memory, pairs))
            return
        made.moves, made.memory, made.parent, made.seen = (
            made.memory.varies,
            parent.memory,
            parent,
            parent.memory.node,
        )
        made.only_reshapes = parent.only_reshapes and (
            op.unique_name in _RESHAPES or made.real is parent.real
        )
        made.side, made.is_slice = parent.side, op.unique_name in _SLICES
        if not parent.only_reshapes and any(hint(left) == hint(right) for left, right in pairs):
            made.side, parent.memory.writers = object(), parent.memory.writers or set()

        def step(source: Tensor) -> Tensor:
            if made.real is parent.real and not _differs_in_form(made.shape, parent.shape):
                return source  # as to() does here; the source may be positions, which must stay integers
            if "strided" in op.unique_name or made.real.dtype is not parent.real.dtype:
                raise Unsupported(f"it writes to memory that {op.__name__} views")
            swapped = mapped(lambda x: source if x is viewed else x, args)
            return op(*swapped, **kwargs) if at is None else op(*swapped, **kwargs)[at]

        viewed = tensors((args, kwargs))[records.index(parent)]
        made.step = step

    # Writes.

    def _mark_written(self, record: Record, varies: Varies) -> None:
        memory = record.memory
        if self.scope is not self.root and memory.scope is not self.scope:
            raise Unsupported("a branch of cond() writes to a tensor from outside it")
        memory.is_written, memory.varies = True, max(memory.varies, varies)
        if memory.outside:
            self.older.written(_base(record), self)

    def _in_place(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], is_outermost: bool) -> Tensor:
        target = args[0]
        if not (op.is_primitive or op.is_composite):  # as unsqueeze_
            self._reshape(target, self._apply(op, args, kwargs, is_outermost))
        elif not self.vocabulary.functional and (call := self.vocabulary.spell(op, args, kwargs, True)):
            if "inplace" in op.parameters:
                self._keep(op, _with_flag(op, args, True), kwargs, call, True)
            else:
                self._keep(op, args, kwargs, call, True, True)
        else:
            value = self._apply(op, args, kwargs, is_outermost)
            if self.record(value).memory is not self.record(target).memory:
                self._run(
                    store_in_place,
                    (self.record(target).real.clone(), self.record(value).real, op.__name__),
                    {},
                )
                self.store(target, value)
        return target

    def _into(self, out: Any, result: Any) -> Any:
        self._run(store_in_out, (self.for_example(out, copy=True), self.for_example(result)), {})
        for target, value in zip(tensors(out), tensors(result)):
            if self.record(target).real.shape == self.record(value).real.shape:
                self.store(target, value)
            else:
                with self.watching():
                    self._reshape(target, value.to(target.dtype))
        return out

    def _reshape(self, target: Tensor, value: Tensor) -> None:
        if not (isinstance(target, Traced) and id(target) in self._made):
            raise Unsupported("it changes the shape of a tensor that is older than the export")
        target.become(self.record(value))

    def store(self, target: Tensor, value: Tensor) -> None:
        """Puts a value over a tensor of its shape."""
        with self.watching():
            if not self.vocabulary.functional:
                target.copy_(value)
                return
            record, value = self.record(target), value.to(target.dtype)
            base, memory = _base(record), record.memory
            if base.node is None:
                self._read_attribute(base)
            if record.only_reshapes:
                whole = (
                    value
                    if record is base and not _differs_in_form(value.shape, base.shape)
                    else value.reshape(base.shape)
                )
            else:
                whole = scattered(self.traced(base), lambda places: _viewed(record, places), value)
        if memory.outside:
            self.older.back_up(base)
        node = self.node(self.record(whole))
        record.real.copy_(self.record(value).real)
        memory.varies = self.record(whole).varies
        self._mark_written(record, memory.varies)
        memory.node, base.has_history = node, self.record(whole).has_history
        if memory.writers is not None:
            memory.writers.add(record.side)


def _with_flag(op: Op, args: tuple[Any, ...], inplace: bool) -> tuple[Any, ...]:
    return tuple(inplace if name == "inplace" else value for name, value in zip(op.parameters, args))


def _viewed(record: Record, whole: Tensor) -> Tensor:
    """The same view of another tensor."""
    return (
        whole if record.parent is None or record.step is None else record.step(_viewed(record.parent, whole))
    )


def _differs_in_form(left: Sequence[Any], right: Sequence[Any]) -> bool:
    return list(map(repr, left)) != list(map(repr, right))


def _is_short(size: Any) -> bool:
    return isinstance(size, int) and len(repr(size)) <= _LONGEST_FORMULA


def _has_shape_without_values(op: Op, example: Any) -> bool:
    def without_values(part: Any) -> Any:
        return _C.empty(part.shape, None, part.dtype, META) if isinstance(part, Tensor) else part

    args, kwargs = mapped(without_values, example)
    drawn = default_states()
    try:
        op(*args, **kwargs)
    except Exception:  # whatever an op makes of the meta device
        return False
    finally:
        restore_default_states(drawn)
    return True


def _is_in_function() -> bool:
    """Whether gradients are off only because an autograd.Function runs. A graph keeps its forward pass."""
    apply = Function.apply.__func__.__code__  # type: ignore[attr-defined]
    return any(frame.f_code is apply and frame.f_locals.get("recording") for frame in frames())


def _unfolded(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls a function. An overload goes round its conversions of arguments, which would fix sizes."""
    overloads = func.op_overloads() if type(func) is OpOverloadPacket else [func]
    for overload in overloads if origins_of(*leaves((args, kwargs))) else ():
        if isinstance(overload, OpOverload):
            try:
                values = OpOverload.bind(overload, args, kwargs)
            except RuntimeError:
                if overload is overloads[-1]:
                    raise
            else:
                return overload.run(values)
    return func(*args, **kwargs)
