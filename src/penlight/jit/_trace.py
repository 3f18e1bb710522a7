"""`trace`: a module or a function as the flat graph of ops that an example runs."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from penlight import Tensor
from penlight._core.grad_mode import no_grad
from penlight._core.pytree import leaves_of, map_leaves
from penlight._graph import verifier
from penlight._graph.arguments import leaves
from penlight._graph.borrowing import owner_of, untouched
from penlight._graph.capture import capture
from penlight._graph.graph import Graph
from penlight._graph.replay import Replay
from penlight.jit import TracerWarning
from penlight.jit._script import ScriptFunction, ScriptModule
from penlight.nn import Module


class TracingCheckError(Exception):
    """A trace cannot serve one of the `check_inputs`."""


class TracedModule(ScriptModule):
    """It has the original's tensors under the same names. Only the root of the tree has methods."""

    def __init__(self, original: Module | None, made: dict[Module, TracedModule]) -> None:
        super().__init__()
        self.original_name = getattr(original, "original_name", type(original).__name__)
        if original is not None:
            made[original], self.training = self, original.training
            self._parameters.update(original._parameters)
            self._buffers.update(original._buffers)
            self._non_persistent_buffers_set.update(original._non_persistent_buffers_set)
            for name, child in original._modules.items():
                if child is not None:
                    self._modules[name] = made[child] if child in made else TracedModule(child, made)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"this {self.original_name} has no forward of its own; trace it by itself")

    def _get_name(self) -> str:
        return self.original_name

    def _written_methods(self, unit: Any) -> dict[str, list[str]]:
        methods = (each for each in vars(self).values() if isinstance(each, TracedMethod))
        return {each.name: each.written(unit, is_method=True) for each in methods}


TopLevelTracedModule = TracedModule


def _form_of(example: Any, name: str) -> Any:
    """The containers around an input's tensors."""
    if isinstance(example, dict) and all(isinstance(key, str) for key in example):
        return {key: _form_of(item, name) for key, item in example.items()}
    if isinstance(example, tuple | list):
        return (list if isinstance(example, list) else tuple)(_form_of(item, name) for item in example)
    if not isinstance(example, Tensor):
        kind = type(example).__name__
        raise RuntimeError(
            f"a trace takes tensors, alone or in tuples, lists and dicts, but {name} has a {kind}"
        )
    return None


def _tensors_in(value: Any, form: Any, name: str) -> list[Tensor]:
    if form is None and isinstance(value, Tensor):
        return [value]
    if isinstance(form, dict) and isinstance(value, Mapping) and form.keys() <= value.keys():
        return [tensor for key in form for tensor in _tensors_in(value[key], form[key], name)]
    if isinstance(form, tuple | list) and isinstance(value, tuple | list) and len(value) == len(form):
        return [tensor for item, part in zip(value, form) for tensor in _tensors_in(item, part, name)]
    raise RuntimeError(f"the argument {name!r} does not hold tensors as the traced example's did")


def _parameter_names(function: Any, count: int) -> list[str]:
    """For the arguments that are given by position, and then all others."""
    try:
        parameters = inspect.signature(
            function.forward if isinstance(function, Module) else function
        ).parameters
    except ValueError:  # a builtin's
        parameters = {}  # type: ignore[assignment]
    names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return names + [f"argument_{at + 1}" for at in range(len(names), count)]


class TracedMethod:
    """`owner` holds the graph's tensors, which are looked up at each call."""

    def __init__(
        self, owner: TracedModule, name: str, function: Any, args: Any, kwargs: Any, root: Any
    ) -> None:
        names = _parameter_names(function, len(args))
        kwargs = dict(sorted(kwargs.items(), key=lambda pair: [*names, pair[0]].index(pair[0])))
        self.owner, self.name, self.__name__ = owner, name, name
        self.forms = {key: _form_of(value, key) for key, value in (*zip(names, args), *kwargs.items())}
        counts = {key: len(leaves_of(Tensor, x)) for key, x in (*zip(names, args), *kwargs.items())}
        inputs = [
            key if count == 1 else f"{key}_{at}" for key, count in counts.items() for at in range(count)
        ]
        captured = capture(function, args, kwargs, owner=root, names=inputs)
        for line in dict.fromkeys(
            guard.line for guard in captured.guards if guard.reads_data and guard.kind != "precondition"
        ):
            message = f"the trace depends on a tensor's values, and raises where they lead elsewhere\n{line}"
            warnings.warn(message, TracerWarning, stacklevel=4)
        self.flat, self._replay = captured.graph, Replay(captured.graph)
        self.branches = {key: held for key, held in captured.attributes.items() if isinstance(held, Graph)}
        self.paths = {
            key: self._kept(key, held)
            for key, held in captured.attributes.items()
            if key not in self.branches
        }
        self._places = {
            key: (owner.get_submodule(path.rpartition(".")[0]), path.rpartition(".")[2])
            for key, path in self.paths.items()
        }
        self._states = [self._places.get(node.target) for node in self.flat.nodes if node.op == "get_attr"]

    def _kept(self, path: str, tensor: Tensor) -> str:
        """Any tensor that is no parameter or buffer becomes a plain attribute."""
        holder = self.owner.get_submodule(path.rpartition(".")[0])
        name = path.rpartition(".")[2]
        while getattr(holder, name, tensor) is not tensor:  # another method has a constant of that name
            name, path = f"{name}_", f"{path}_"
        if not hasattr(holder, name):
            vars(holder)[name] = tensor
        return path

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.forms, args)) | kwargs
        if len(args) + len(kwargs) != len(self.forms) or given.keys() != self.forms.keys():
            got = f"{len(args)} arguments and the keywords {[*kwargs]}"
            raise RuntimeError(f"{self.name}() was traced with ({', '.join(self.forms)}), but got {got}")
        return self.run(
            [x for name, form in self.forms.items() for x in _tensors_in(given[name], form, name)]
        )

    def run(self, inputs: Sequence[Tensor]) -> Any:
        """The one place where the flat graph runs."""

        def node_by_node() -> Any:
            attributes = {key: getattr(*place) for key, place in self._places.items()}
            return verifier.run(self.flat, attributes | self.branches, *inputs)

        return self._replay(tuple([getattr(*place) for place in self._states if place]), inputs, node_by_node)

    def written(self, unit: Any, is_method: bool) -> list[str]:
        from penlight.jit._flat_code import written

        return written(self, unit, is_method)

    @property
    def code(self) -> str:
        return getattr(self.owner._saved_form(), self.name).code

    @property
    def graph(self) -> Any:
        return getattr(self.owner._saved_form(), self.name).graph

    def __deepcopy__(self, memo: dict[int, Any]) -> TracedMethod:
        memo[id(self)] = made = object.__new__(TracedMethod)
        memo |= {id(each): each for each in (self.flat, self.branches)}  # which never change
        vars(made).update(deepcopy(vars(self), memo))
        return made


def _call_for(example: Any, by_keyword: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if by_keyword:
        return (), dict(example)
    return (example,) if isinstance(example, Tensor | dict) else tuple(example), {}


def _check(method: TracedMethod, function: Any, root: Any, call: Any, tolerance: float) -> None:
    def result(function: Callable[..., Any]) -> list[Any]:
        args, kwargs = map_leaves(Tensor, lambda x: x.detach().clone(), call)
        with untouched(root, [*root.buffers()] if root is not None else ()), no_grad():
            return leaves(function(*args, **kwargs))

    expected = result(function)
    try:
        found = result(method)
    except RuntimeError as error:
        raise TracingCheckError(f"the trace does not serve one of the check_inputs: {error}") from error
    pairs = [(x, y) for x, y in zip(found, expected) if isinstance(x, Tensor) and isinstance(y, Tensor)]
    if len(found) != len(expected) or any(verifier.differ(x, y, tolerance) for x, y in pairs):
        message = f"on one of the check_inputs, the trace and the Python code differ by more than {tolerance}"
        warnings.warn(message, TracerWarning, stacklevel=4)


def trace_module(
    mod: Module,
    inputs: Mapping[str, Any],
    optimize: Any = None,
    check_trace: bool = True,
    check_inputs: Sequence[Mapping[str, Any]] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    _force_outplace: bool = False,
    _module_class: Any = None,
    _compilation_unit: Any = None,
    example_inputs_is_kwarg: bool = False,
    _store_inputs: bool = True,
) -> TracedModule:
    """Traces each method that `inputs` has an example for. `check_inputs` has more examples to compare on."""
    if not isinstance(mod, Module) or not isinstance(inputs, Mapping):
        raise AttributeError(
            "trace_module needs a module, and a dict from its methods' names to example inputs"
        )
    traced = TracedModule(mod, {})
    for name, example in inputs.items():
        function = mod if name == "forward" else getattr(mod, name)
        method = TracedMethod(traced, name, function, *_call_for(example, example_inputs_is_kwarg), mod)
        vars(traced)[name] = method
        for more in (check_inputs or ()) if check_trace else ():
            if name in more:
                _check(method, function, mod, _call_for(more[name], example_inputs_is_kwarg), check_tolerance)
    return traced


def trace(
    func: Any,
    example_inputs: Any = None,
    optimize: Any = None,
    check_trace: bool = True,
    check_inputs: Sequence[Any] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    _force_outplace: bool = False,
    _module_class: Any = None,
    _compilation_unit: Any = None,
    example_kwarg_inputs: Mapping[str, Any] | None = None,
    _store_inputs: bool = True,
) -> Any:
    """Records the ops that a module or a function runs on the example. The result serves other sizes too.

    It raises for an input that would have taken another path through the Python code.
    """
    if isinstance(func, ScriptModule | ScriptFunction):
        warnings.warn("trace got something that is scripted or traced already, and returns it", stacklevel=2)
        return func
    by_keyword = example_inputs is None
    if (example := example_kwarg_inputs if by_keyword else example_inputs) is None:
        raise RuntimeError("trace needs example_inputs, or a dict as example_kwarg_inputs")
    checks = (check_inputs or ()) if check_trace else ()
    if (module := owner_of(func)) is not None:
        if func is not module and func.__name__ != "forward":
            raise AttributeError(
                "trace takes a module's forward only; use trace_module for its other methods"
            )
        more = [{"forward": each} for each in checks]
        options = {"check_tolerance": check_tolerance, "example_inputs_is_kwarg": by_keyword}
        return trace_module(module, {"forward": example}, check_inputs=more, **options)  # type: ignore[arg-type]
    holder = TracedModule(None, {})
    method = vars(holder)["forward"] = TracedMethod(
        holder, "forward", func, *_call_for(example, by_keyword), None
    )
    for each in checks:
        _check(method, func, None, _call_for(each, by_keyword), check_tolerance)
    function = ScriptFunction(method)
    holder.original_name = function.__name__ = function.__qualname__ = getattr(func, "__name__", "traced")
    return function
