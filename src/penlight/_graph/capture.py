"""Turns a module or a function, with example inputs, into a graph. `capture` is the way in."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Literal

from penlight import _C
from penlight._aten.table import aten
from penlight._core.grad_mode import inference_mode, no_grad, set_grad_enabled
from penlight._core.pytree import leaves_of, map_leaves
from penlight._core.tensor import Tensor
from penlight._dispatch.exporting import state
from penlight._graph import symbolic_calls, verifier
from penlight._graph.arguments import leaves, mapped
from penlight._graph.aten_names import ATEN
from penlight._graph.axes import Axis, DynamicInt, Sizes
from penlight._graph.borrowing import named_tensors, owner_of, untouched
from penlight._graph.equivalence import Pins, axis_held_at_one, is_settled, meaning, pinned, pins_where_false
from penlight._graph.graph import Graph
from penlight._graph.guards import CaptureError, Guard, Guards, Unsupported, UnsupportedOp
from penlight._graph.names import follow
from penlight._graph.node import Node
from penlight._graph.recorder import Recorder
from penlight._graph.scope import NUMBER_FUNCTIONS
from penlight._graph.symbols import Symbol, SymInt, atom_of, hint
from penlight._graph.traced import Traced, Varies, unwatched
from penlight._graph.vocabulary import Vocabulary

# To learn what a test decides, the program runs again with the other answer.
_MOST_TESTS_OF_SIZES, _MOST_TESTS_OF_VALUES, _MOST_IDLE = 16, 64, 3


@dataclass
class Captured:
    """A graph, and what it needs.

    `graph` has a placeholder for each tensor among the arguments, from the left. Its output is the
    program's result, with nodes for tensors and dynamic sizes. Its calls are of:

    - ATen overloads and custom ops, and `operator.getitem` for each part of a result that has several;
    - `aten.sym_size.int`, `aten.item.default` and `scope.NUMBER_FUNCTIONS`, which compute numbers;
    - `aten._assert_scalar.default` and `aten._assert_tensor_metadata.default`, which check the `guards`;
    - `higher_order.cond`;
    - a penlight op itself, in the rare case that ATen has no name for it. No file can hold such a node.

    A node's `meta["val"]` has the dtype and symbolic shape of its value, or is a symbol. `attributes` has
    what each get_attr node names: a parameter, buffer or other tensor under its path in the module (a tied
    one under its first), any other tensor as `lifted_tensor_N`, and the `Graph` of each branch of a
    `cond`. `changed` names the attributes that the program writes to or replaces.
    """

    graph: Graph
    attributes: dict[str, Any]
    guards: Guards
    changed: list[str]
    roots: dict[str, Any]  # the symbol for each name of an axis
    results: list[Any]  # the leaves of the example's result
    is_repeatable: bool = True
    reads_empty: bool = False
    written: list[Tensor] = field(default_factory=list)

    def graphs(self) -> list[Graph]:
        return [self.graph, *(held for held in self.attributes.values() if isinstance(held, Graph))]

    def __call__(self, *inputs: Any) -> Any:
        """Runs the graph, one node at a time, on a value for each placeholder."""
        return verifier.run(self.graph, self.attributes, *inputs)


def capture(
    function: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    owner: Any = None,
    names: Sequence[str] | None = None,
    axes: Sequence[Mapping[int, Axis]] | None = None,
    purpose: Literal["trace", "export", "onnx"] = "trace",
    vocabulary: Vocabulary = ATEN,
    state_is_input: bool = False,
) -> Captured:
    """Records what `function(*args, **kwargs)` does, and leaves the model and the arguments as they were.

    Tensors within tuples, lists and dicts become inputs, called `names`. Other arguments are constants.
    `axes` has the dynamic axes of each input; by default all are. `owner` is the module whose tensors keep
    their names; by default `function` itself, or the module of which it is a method.

    Whatever the program's path assumed becomes a guard, which the graph checks. For a `trace` that is all:
    `int(x.size(0))` or `if x.sum() > 0` gives a graph that raises where the answer differs, and
    `Guard.reads_data` tells which guards deserve a warning. An `export` refuses guards on values, and leaves
    the check of its inputs' shapes to the caller.

    The program runs several times: recorded, plainly to compare the results, and once for each of its
    tests. Raises CaptureError, with the program's line, if no graph does what the program does.
    """
    if state.purpose is not None:
        raise RuntimeError("a capture cannot start within a model that is being exported or traced")
    arguments = tuple(args), dict(kwargs or {})
    inputs = leaves_of(Tensor | DynamicInt, arguments)
    names = [f"input_{at}" for at in range(len(inputs))] if names is None else names
    if axes is None:
        axes = [{dim: Axis(f"{name}_dim{dim}") for dim in range(x.ndim)} for name, x in zip(names, inputs)]

    def call(given: Sequence[Any]) -> Any:
        parts = iter(given)
        args, kwargs = map_leaves(Tensor | DynamicInt, lambda _: next(parts), arguments)
        return function(*args, **kwargs)

    owner = owner_of(function) if owner is None else owner
    job = _Job(call, owner, inputs, names, axes, purpose, vocabulary, state_is_input)
    records = _C.is_grad_enabled()
    with inference_mode(False), set_grad_enabled(records):
        return job.capture()


def _pins_an_axis(guard: Guard) -> bool:
    condition = guard.condition
    if condition.op != "==":
        return False
    gap = condition.operands[0] - condition.operands[1]
    atoms = {atom for product in gap.terms for atom in product} if isinstance(gap, SymInt) else ()
    return len(atoms) == 1 and all(atom.text == origin.name for atom in atoms for origin in atom.origins)


def is_fixed(guard: Guard) -> bool:
    return guard.kind == "fixed"


@dataclass
class _Job:
    call: Callable[[Sequence[Any]], Any]
    owner: Any
    inputs: Sequence[Any]
    names: Sequence[str]
    axes: Sequence[Mapping[int, Axis]]
    purpose: str
    vocabulary: Vocabulary
    state_is_input: bool
    static: frozenset[str] = frozenset()  # the `auto` axes that the program fixes
    has_misfit: bool = False  # of the last run
    bindings: dict[Any, symbolic_calls.Binding] = field(default_factory=dict)

    def capture(self) -> Captured:
        while True:
            guards = Guards()
            try:
                first = self._once(guards)
            except CaptureError:
                if self._binds_more(guards):
                    continue
                if not (fixed := guards.axes_to_fix(is_fixed)):
                    raise
            else:
                if self._binds_more(guards):
                    continue
                if self.purpose != "trace":
                    guards.refuse_data("fixed")
                if not (fixed := guards.axes_to_fix(is_fixed if self.purpose == "onnx" else _fixes)):
                    captured = self._most_general(first)
                    pins = self.purpose == "export"
                    if not (pins and (fixed := captured.guards.axes_to_fix(_pins_an_axis))):
                        break
            self.static |= fixed
        if self.purpose != "trace":
            captured.guards.refuse_data("branch")
        for guard in captured.guards if self.purpose == "onnx" else ():
            if guard.reads_data and guard.always_raises:
                captured.guards.drop(guard)  # it is costly there, and the model has no result where it fails
        for graph in captured.graphs():
            graph.eliminate_dead_code(_must_stay)
            verifier.verify(graph)
        used = {node.target for graph in captured.graphs() for node in graph.find_nodes(op="get_attr")}
        captured.attributes = {name: held for name, held in captured.attributes.items() if name in used}
        self._compare(first, captured)
        return captured

    def _binds_more(self, guards: Guards) -> bool:
        count = len(self.bindings)
        if self.purpose != "trace":
            self.bindings |= symbolic_calls.bindings_for(guards.callers.values())
        return len(self.bindings) > count

    @contextmanager
    def _running(self, written: Sequence[Tensor] = (), recorder: Recorder | None = None) -> Any:
        with untouched(self.owner, written):
            state.purpose, state.recorder = self.purpose, recorder
            try:
                yield
            finally:
                state.purpose = state.recorder = None
                if recorder is not None:
                    recorder.close()

    def _copies(self) -> list[Any]:
        return [each.value if isinstance(each, DynamicInt) else each.detach().clone() for each in self.inputs]

    def _compare(self, first: Captured, captured: Captured) -> None:
        """With a plain run, which shows whether the program has noticed that it was recorded."""
        named = named_tensors(self.owner)
        buffers = [] if self.owner is None else [x for x in self.owner.buffers() if type(x) is Tensor]
        written = list({id(x): x for x in (*first.written, *buffers) if not x.is_inference()}.values())
        changed = [] if self.vocabulary.functional else [name for name in captured.changed if name in named]
        with self._running(written), no_grad(), warnings.catch_warnings(action="ignore"):
            expected = leaves(self.call(self._copies()))
            expected += [follow(self.owner, name).clone() for name in changed]
        found = first.results
        if not self.vocabulary.stores_state:
            with untouched(self.owner, written), no_grad(), unwatched():
                found = [*leaves(captured(*self._copies())), *(named[name].clone() for name in changed)]
        problem = verifier.disagreement(found, expected, first.is_repeatable)
        if problem and not (first.reads_empty and not verifier.disagreement(found, expected, False)):
            raise CaptureError(
                f"on the example, the graph disagrees with the model: {problem}. The model may depend on "
                "Python's own state or random numbers, or test the exact type of a dynamic size"
            )
        captured.results = expected[: len(first.results)]

    # What the program's tests decide.

    def _most_general(self, captured: Captured) -> Captured:
        """If a guard holds an axis at 1, a larger example may do without it."""
        self._sort_tests(captured)
        tests = [guard for guard in captured.guards if guard.kind in ("branch", "rank")]
        ones = {guard.text: atom for guard in tests if (atom := axis_held_at_one(guard.condition))}
        if not ones:
            return captured
        try:
            larger = self._resized(dict.fromkeys(ones.values(), 2), captured)
            with warnings.catch_warnings(action="ignore"):
                other = larger._once(Guards())
        except Exception:  # the program may refuse the larger example
            return captured
        larger._sort_tests(other)
        allowed = captured.guards.found.keys() - ones.keys()
        is_better = all(guard.text in allowed or guard.text.endswith(">= 1") for guard in other.guards)
        return other if is_better else captured

    def _sort_tests(self, captured: Captured) -> None:
        """Finds the tests that only decide whether to raise, and drops those that decide nothing."""
        tests = [guard for guard in captured.guards if guard.kind == "branch"]
        of_values = [guard for guard in tests if guard.reads_data]
        of_sizes = [guard for guard in tests if not guard.reads_data]
        idle: list[Guard] = []
        for guard in of_sizes * (len(of_sizes) <= _MOST_TESTS_OF_SIZES) + of_values[:_MOST_TESTS_OF_VALUES]:
            outcome = self._outcome(captured, [guard])
            others = (chosen for count in range(len(idle)) for chosen in combinations(idle, count + 1))
            if outcome == "raises":
                guard.kind = "precondition"
            elif outcome == "same" and len(idle) < _MOST_IDLE:
                idle += [guard] * all(self._outcome(captured, [guard, *rest]) == "same" for rest in others)
            if guard.reads_data and guard.kind == "branch" and guard not in idle and self.purpose != "trace":
                break  # the capture will be refused
        for guard in idle:
            captured.guards.drop(guard)

    def _outcome(self, captured: Captured, failing: Sequence[Guard]) -> str:
        """What the program does where these guards fail: it `raises`, or does the `same`, or `differs`."""
        outcome = self._tried(captured, failing, {})
        pins = pins_where_false(guard.condition for guard in failing)
        if pins and outcome != "same" and (at_pins := self._tried(captured, failing, pins)) != "differs":
            return at_pins
        return outcome

    def _tried(
        self, captured: Captured, failing: Sequence[Guard], pins: Pins, later: Sequence[str] = ()
    ) -> str:
        """With an example of the pinned sizes. `later` are tests that come only then, and are to fail too."""
        unsettled = (guard.text for guard in failing if not is_settled(guard.condition, pins))
        guards, job = Guards(frozenset((*unsettled, *later))), None
        try:
            job = self._resized(pins, captured)
            with warnings.catch_warnings(action="ignore"):
                other = job._once(guards)
        except Exception as error:  # whatever the program makes of an answer that does not fit the example
            if later or job is None or job.has_misfit or isinstance(error, CaptureError):
                return "differs"
            asked = {guard.text for guard in guards if guard.kind != "given"}
            failing[0].always_raises |= len(failing) == 1 and asked <= captured.guards.found.keys()
            return "raises"
        new = []
        for guard in guards:
            known = captured.guards.found.get(guard.text)
            is_kept = known is not None and (known.kind != "branch" or guard.kind == "branch")
            if not is_kept and not is_settled(guard.condition, pins):
                if guard.kind != "branch" or guard.reads_data:
                    return "differs"
                new += [guard.text] * (guard.text not in later)
        if len(failing) + len(later) + len(new) > _MOST_IDLE:
            return "differs"
        table: dict[Any, int] = {}
        named = named_tensors(self.owner)
        with unwatched():
            ours, theirs = (
                meaning(each.graph, each.attributes, named, pins, table) for each in (captured, other)
            )
        further = (self._tried(captured, failing, pins, (*later, text)) for text in new)
        return "same" if ours == theirs and all(each == "same" for each in further) else "differs"

    def _resized(self, pins: Pins, captured: Captured) -> _Job:
        """The same job, with an example that has the pinned sizes. Only a size of 1 can grow."""
        examples = []
        for example, node in zip(self.inputs, captured.graph.find_nodes(op="placeholder")):
            for dim, size in enumerate(node.meta["val"].shape if isinstance(example, Tensor) else ()):
                if (wanted := hint(pinned(size, pins))) != example.size(dim):
                    example = example.repeat_interleave(wanted, dim) if example.size(dim) == 1 else example
                    example = example.narrow(dim, 0, wanted)
            examples.append(example)
        return replace(self, inputs=examples)

    # One recorded run.

    def _once(self, guards: Guards) -> Captured:
        varies = Varies.WITH_INPUTS if self.state_is_input else Varies.WITH_STATE
        named = named_tensors(self.owner)
        recorder = Recorder(self.vocabulary, guards, named, varies)
        try:
            with self._running(recorder=recorder), symbolic_calls.bound(self.bindings.values()):
                return self._record(recorder, named)
        except Unsupported as reason:
            raise UnsupportedOp(f"cannot export an input or an output: {reason}") from None
        finally:
            self.has_misfit = recorder.has_misfit

    def _input(
        self, recorder: Recorder, sizes: Sizes, example: Any, name: str, axes: Mapping[int, Axis]
    ) -> Any:
        node = recorder.root.graph.placeholder(name)
        if isinstance(example, DynamicInt):
            is_static = example.axis.name in self.static
            node.meta["val"] = (
                example.value if is_static else sizes.size(node, None, example.value, example.axis)
            )
            return node.meta["val"]
        if example.is_meta or _C.dispatches(example) or example.layout is not Tensor.layout:
            raise Unsupported(f"{name} is on the meta device, is sparse, or wraps other tensors")
        shape = [
            sizes.size(node, dim, size, axes[dim])
            if dim in axes and axes[dim].name not in self.static
            else size
            for dim, size in enumerate(example.shape)
        ]
        record = recorder.fresh(
            _C.alias_as(example.data, Tensor).clone(), shape, node, Varies.WITH_INPUTS, True
        )
        record.memory.first = node
        return recorder.traced(record)

    def _record(self, recorder: Recorder, named: Mapping[str, Tensor]) -> Captured:
        guards, scope, sizes = recorder.guards, recorder.root, Sizes(recorder.guards)
        inputs = [self._input(recorder, sizes, *each) for each in zip(self.inputs, self.names, self.axes)]
        records = [each._record for each in inputs if isinstance(each, Traced)]
        for record in records if self.purpose == "trace" else ():
            rank = scope.call(aten.dim.default, record.node, value=record.real.ndim)
            is_same = scope.call(NUMBER_FUNCTIONS["=="], rank, record.real.ndim, value=True)
            text = f"this graph was traced only for {record.real.ndim} dimensions of {record.node.target}"  # type: ignore[union-attr]
            scope.call(aten._assert_scalar.default, is_same, text)
        for condition in sizes.conditions:
            # Whoever runs an exported program checks its inputs, but PyTorch not the derived sizes.
            if self.purpose != "export" or (condition.op == "==" and not atom_of(condition.operands[1])):
                condition.decided("given")
        with recorder.watching():
            result = self.call(inputs)
        if guards.failure is not None:
            raise guards.failure
        with no_grad(), unwatched():
            output = mapped(recorder.argument, _plain(result))
            results = leaves(recorder.for_example(result, copy=True))
            changed = self._write_back(recorder, named, records)
        scope.graph.output(output)
        written = [tensor for record in recorder.older.changed() for tensor in record.memory.outside[:1]]
        facts = recorder.is_repeatable, recorder.reads_empty, written
        return Captured(scope.graph, recorder.attributes, guards, changed, sizes.roots, results, *facts)

    def _write_back(
        self, recorder: Recorder, named: Mapping[str, Tensor], inputs: Sequence[Any]
    ) -> list[str]:
        """Has the graph leave the state and the inputs as the program does. Names what changes."""
        values: dict[Any, Any] = {}
        changed = []
        for record in (*recorder.older.changed(), *inputs):
            memory = record.memory
            if memory.outside and memory.name is None and self.purpose != "onnx":
                raise CaptureError(
                    "the model writes to a tensor that is neither an input nor one of its own, and so would "
                    "differ in the next run; make it a buffer, or clone() it first"
                )
            changed += [memory.name] if memory.name else []
            if self.vocabulary.functional and memory.is_written:
                values[record] = memory.node
        for name, now in named_tensors(self.owner).items():
            before = recorder.older.state.get(name)
            if before is None or before.node is None or before.memory.name != name:
                continue
            if (record := recorder.record(now)) is not before:
                if self.purpose != "onnx" and (repr(record.shape), record.real.dtype) != (
                    repr(before.shape),
                    before.real.dtype,
                ):
                    raise CaptureError(
                        f"the model replaces its {name} with a tensor of another shape or dtype"
                    )
                values[before] = recorder.node(record)
                changed.append(name)
                recorder.older.back_up(before)
                before.memory.is_written = True
        for record, value in values.items() if self.purpose != "onnx" else ():
            target = record.memory.first
            if record.has_history and record.memory.outside:
                target, value = (
                    recorder.root.call(aten.detach.default, x, value=x.meta["val"]) for x in (target, value)
                )
            recorder.root.call(
                aten.copy_.default, target, value, value=target.meta["val"]
            )._is_statement = True
        return list(dict.fromkeys(changed))


def _fixes(guard: Guard) -> bool:
    return is_fixed(guard) and _pins_an_axis(guard)


def _must_stay(node: Node) -> bool:
    return (
        node.op in ("placeholder", "output")
        or node._is_statement
        or (node.op == "call_function" and node.meta.get("val") is None)
    )


def _plain(result: Any) -> Any:
    """The result in containers that a node can hold. Raises if a tensor is within any other object."""
    if isinstance(result, Mapping):
        return {key: _plain(value) for key, value in result.items()}
    if isinstance(result, tuple | list):
        items = map(_plain, result)
        return list(items) if isinstance(result, list) else getattr(result, "_make", tuple)(items)
    if not isinstance(result, Tensor | Symbol | int | float | complex | str | None):
        raise CaptureError(f"the model returns a {type(result).__name__}, which a graph cannot hold")
    return result
