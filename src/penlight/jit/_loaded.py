"""The modules that `load` returns, and their methods as Python calls them."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any, NoReturn

from penlight import Tensor
from penlight.jit._lowering import call_method, routine_of
from penlight.jit._machine import Graph
from penlight.jit._program import Kind, Type, read_type
from penlight.jit._script import RecursiveScriptModule
from penlight.jit._values import Instance, conformed, fits

_QUICK = {"Tensor": Tensor, "int": int, "float": float, "bool": bool, "str": str}


class ScriptMethod:
    """A method of a loaded object. Its arguments are checked against its types."""

    def __init__(self, owner: Instance, name: str) -> None:
        self.owner, self.name, self.__name__ = owner, name, name
        self._node = owner._kind.methods[name]
        parameters = [*self._node.args.args[1:], *self._node.args.kwonlyargs]
        self._types = {each.arg: read_type(each.annotation) for each in parameters}
        self._exact = [_QUICK.get(kind.name) for kind in self._types.values()]

    def _checked(self, name: str, value: Any) -> Any:
        try:
            return conformed(value, self._types.get(name, Type("Any")), self.owner._kind.program)
        except (TypeError, ValueError, RecursionError) as error:
            raise RuntimeError(f"{self.name}(): the argument {name!r} is wrong: {error}") from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or [*map(type, args)] != self._exact[: len(args)]:
            names = [*[*self._types, *[""] * len(args)][: len(args)], *kwargs]
            args = tuple(map(self._checked, names, (*args, *kwargs.values())))
        return routine_of(self.owner, self.name, len(args), tuple(kwargs)).run((self.owner, *args))

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        required = len(self._node.args.args) - 1 - len(self._node.args.defaults)
        return inspect.Signature(
            [
                inspect.Parameter(name, kind, default=inspect.Parameter.empty if at < required else ...)
                for at, name in enumerate(self._types)
            ]
        )

    @property
    def code(self) -> str:
        """Its text in the file."""
        return ast.unparse(self._node) + "\n"

    @property
    def graph(self) -> Graph:
        keywords = tuple(each.arg for each in self._node.args.kwonlyargs)
        return Graph(routine_of(self.owner, self.name, len(self._types), keywords), ["self", *self._types])

    inlined_graph = graph


def member_of(owner: Instance, name: str) -> Any:
    """Python asks objects for names such as `__array_interface__`, and no file may answer."""
    if "_kind" in vars(owner) and not name.startswith("__"):
        for table in (owner._holder(name), owner._kind.constants):
            if name in table:
                return table[name]
        if name in owner._kind.methods:
            return ScriptMethod(owner, name)
    raise AttributeError(f"the TorchScript object has no attribute {name!r}")


class _Children(dict[str, Any]):
    """Routines have children and settings built in, so none outlives a change of one."""

    changes = 0

    def __setitem__(self, name: str, child: Any) -> None:
        _Children.changes += name in self
        super().__setitem__(name, child)


def _before(name: str, module: LoadedModule, inputs: tuple[Any, ...]) -> Any:
    return call_method(module, name, (), (inputs,))


def _after(name: str, module: LoadedModule, inputs: tuple[Any, ...], output: Any) -> Any:
    return call_method(module, name, (), (inputs, output))


class LoadedModule(RecursiveScriptModule, Instance):
    """A module whose code is interpreted. It has the attributes that its class declares, and no others."""

    def __init__(self, kind: Kind) -> None:
        vars(self).update(_kind=kind, _attributes={}, _lowered=(-1, {}))
        super().__init__()
        vars(self).update(_modules=_Children(), _tables={})
        if "training" in kind.types:
            del vars(self)["training"]
        for name, declared in kind.types.items():
            found = kind.program.definitions.get(declared.name)
            if isinstance(found, Kind) and found.base.startswith("Module"):
                self._tables[name] = "_modules"
        for table in ("_buffers", "_parameters"):
            self._tables.update(dict.fromkeys(kind.lists.get(f"_{table}__", ()), table))
        for at, name in enumerate(kind.lists.get("__forward_pre_hooks__", ())):
            self._forward_pre_hooks[-1 - at] = partial(_before, name)
        for at, name in enumerate(kind.lists.get("__forward_hooks__", ())):
            self._forward_hooks[-1 - at] = partial(_after, name)

    def _holder(self, name: str) -> dict[str, Any]:
        return vars(self)[self._tables.get(name, "_attributes")]

    def _routines(self) -> dict[Any, Any]:
        if self._lowered[0] != _Children.changes:
            vars(self)["_lowered"] = _Children.changes, {}
        return self._lowered[1]

    def __getattr__(self, name: str) -> Any:
        found = member_of(self, name)
        return vars(self).setdefault(name, found) if isinstance(found, ScriptMethod) else found

    @property
    def forward(self) -> Any:  # type: ignore[override]
        if "forward" not in vars(self) and "forward" not in self._kind.methods:
            raise AttributeError(f"{self.original_name} was saved with no method 'forward'")
        return vars(self).get("forward") or self.__getattr__("forward")

    def __setattr__(self, name: str, value: Any) -> None:
        kind = self._kind
        if name in kind.constants:
            raise AttributeError(f"{name!r} is a constant of the code of {self.original_name}")
        if name not in kind.types:
            vars(self)[name] = value
        elif self._tables.get(name) == "_modules":
            if not (isinstance(value, LoadedModule) and fits(value, kind.types[name], kind.program)):
                raise RuntimeError(f"{name!r} can be replaced only by a loaded {kind.types[name]}")
            self._modules[name] = value
        else:
            _Children.changes += name not in kind.program.changing
            kind.program.changing.add(name)
            try:
                self._holder(name)[name] = conformed(value, kind.types[name], kind.program)
            except TypeError as error:
                raise RuntimeError(f"the attribute {name!r} cannot be set: {error}") from None

    def _saved_form(self) -> LoadedModule:
        return self

    def _special(self, name: str, *args: Any) -> Any:
        if name not in self._kind.methods:
            raise NotImplementedError(f"{self.original_name} was saved with no method {name!r}")
        return ScriptMethod(self, name)(*args)

    def __len__(self) -> int:
        return self._special("__len__")

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: Any) -> bool:
        return (
            self._special("__contains__", key)
            if "__contains__" in self._kind.methods
            else key in self._modules
        )

    def __getitem__(self, key: Any) -> Any:
        if "__getitem__" in self._kind.methods:
            return self._special("__getitem__", key)
        return self._modules[key] if isinstance(key, str) else list(self._modules.values())[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._attributes, *self._kind.methods, *self._kind.constants})

    @property
    def original_name(self) -> str:
        return self._kind.short_name

    def _get_name(self) -> str:
        return "RecursiveScriptModule"

    def extra_repr(self) -> str:
        return f"original_name={self.original_name}"

    def _no_hooks(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("a loaded module takes no hooks, since its parent's code would not run them")

    register_forward_hook = register_forward_pre_hook = _no_hooks
    register_backward_hook = register_full_backward_hook = register_full_backward_pre_hook = _no_hooks

    def _own_state(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if not isinstance(value, ScriptMethod)}
        return state | {"_lowered": (-1, {})}

    def __copy__(self) -> LoadedModule:
        made = object.__new__(LoadedModule)
        tables = {
            name: type(vars(self)[name])(vars(self)[name]) for name in {"_attributes", *self._tables.values()}
        }
        vars(made).update(self._own_state() | tables)
        return made

    def __deepcopy__(self, memo: dict[int, Any]) -> LoadedModule:
        memo[id(self)] = made = object.__new__(LoadedModule)
        vars(made).update(deepcopy(self._own_state(), memo))
        return made

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise RuntimeError("a loaded TorchScript module cannot be pickled; write it with jit.save")
