"""The tree of a module: registering, finding and listing parameters, buffers and children."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import penlight
from penlight import Tensor
from penlight.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from penlight.nn.modules.module import Module


_global_parameter_registration_hooks: OrderedDict[int, Callable[..., Any]] = OrderedDict()
_global_buffer_registration_hooks: OrderedDict[int, Callable[..., Any]] = OrderedDict()
_global_module_registration_hooks: OrderedDict[int, Callable[..., Any]] = OrderedDict()

TABLES = ("_parameters", "_buffers", "_modules")


def dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def stored_modules(root: Any) -> list[Any]:
    """Each module of the tree once, parents first, found without any method that a subclass can override."""
    found: dict[int, Any] = {}
    waiting = [root]
    while waiting:
        if (module := waiting.pop()) is not None and id(module) not in found:
            found[id(module)] = module
            waiting += [*module._modules.values()][::-1]
    return [*found.values()]


class _Plain:
    """As the first base, it gives modules the layout of any plain class, so that `__class__` can change to a
    class with a mixin."""


class Members(_Plain, penlight._C.ModuleBase):
    """The part of Module that holds its members. The native base reads them as attributes."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        penlight._C._use_native_module_lookup(cls)

    def _table(self, table: str, name: str) -> dict[str, Any]:
        if table not in self.__dict__:
            raise AttributeError(
                f"cannot set '{name}' on {type(self).__name__} yet: call super().__init__() first"
            )
        return self.__dict__[table]

    def _enter(self, table: str, name: str, member: object, hooks: dict[int, Callable[..., Any]]) -> None:
        members = self._table(table, name)
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a member's name must be non-empty and free of dots, but got {name!r}")
        if name not in members and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}; delete it first")
        for hook in hooks.values():
            if (replacement := hook(self, name, member)) is not None:
                member = replacement
        members[name] = member

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter, or reserves its name with None."""
        if param is None:
            return self._enter("_parameters", name, None, {})
        _require(Parameter, name, param)
        if param.grad_fn is not None:
            raise ValueError(f"parameter '{name}' is the result of an op; compute such values in forward()")
        self._enter("_parameters", name, param, _global_parameter_registration_hooks)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that moves with the module but is not trained."""
        _require(Tensor, name, tensor)
        self._enter("_buffers", name, tensor, _global_buffer_registration_hooks)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Adds a child module."""
        require_module(name, module)
        self._enter("_modules", name, module, _global_module_registration_hooks)

    def register_module(self, name: str, module: Module | None) -> None:
        """Adds a child module."""
        self.add_module(name, module)

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        if isinstance(value, Parameter) or name in own.get("_parameters", ()):
            _require(Parameter, name, value)
            self._vacate(name, "_parameters")
            self.register_parameter(name, value)
        elif isinstance(value, Members) or name in own.get("_modules", ()):
            require_module(name, value)
            self._vacate(name, "_modules")
            self._modules[name] = (
                None  # assignment may shadow a class attribute, and skips add_module's checks
            )
            for hook in _global_module_registration_hooks.values():
                if (replacement := hook(self, name, value)) is not None:
                    value = replacement
            self._modules[name] = value
        elif isinstance(value, Buffer):
            self._vacate(name, "_buffers")
            self.register_buffer(name, value, value.persistent)
        elif name in own.get("_buffers", ()):
            _require(Tensor, name, value)
            # An override may be older than `persistent`.
            self.register_buffer(name, value, *([False] if name in self._non_persistent_buffers_set else []))
        else:
            super().__setattr__(name, value)

    def _vacate(self, name: str, keep: str) -> None:
        """Frees `name` everywhere but in the table `keep`, where its place in the order stays."""
        self._table(keep, name)
        self.__dict__.pop(name, None)
        for table in TABLES:
            if table != keep and name in self.__dict__[table]:
                del self.__dict__[table][name]
                self._non_persistent_buffers_set.discard(name)

    def __delattr__(self, name: str) -> None:
        for table in TABLES:
            if name in self.__dict__.get(table, ()):
                del self.__dict__[table][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = {*dir(type(self)), *self.__dict__, *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[:1].isdigit())

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path; the empty path gives this one."""
        module: Any = self
        for name in target.split(".") if target else ():
            parent, module = module, getattr(module, name, None)
            if not isinstance(module, Members):
                raise AttributeError(f"{type(parent).__name__} has no child module '{name}' (in '{target}')")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts `module` at a dotted path. With `strict`, one must be there already."""
        if not target:
            raise ValueError("set_submodule: the path is empty, and a module cannot replace itself")
        if not isinstance(module, Members):
            raise ValueError(f"set_submodule: needs a Module, not {type(module).__name__}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        parameter = getattr(owner, name, None)
        if not isinstance(parameter, Parameter):
            raise AttributeError(f"{type(owner).__name__} has no parameter '{name}' (in '{target}')")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if name not in owner._buffers:
            raise AttributeError(f"{type(owner).__name__} has no buffer '{name}' (in '{target}')")
        return getattr(owner, name)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each direct child once, with its name."""
        seen = {id(None)}
        for name, child in self._modules.items():
            if id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """Each direct child once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self: Any, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with their dotted paths."""
        seen = set() if memo is None else memo
        if self in seen:
            return
        if remove_duplicate:
            seen.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(seen, dotted(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self: Any,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else None
        seen: dict[int, object] = {}  # holds each member, so that its id is not reused
        for path, owner in owners or [(prefix, self)]:
            for name, member in get_members_fn(owner):
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen[id(member)] = member
                    yield dotted(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters, with their dotted paths."""
        return self._named_members(lambda owner: owner._parameters.items(), prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, with their dotted paths."""
        return self._named_members(lambda owner: owner._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))


def _require(kind: type, name: str, value: object) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"'{name}' must be a {kind.__name__} or None, not {type(value).__name__}")


def require_module(name: str, value: object) -> None:
    if value is not None and not isinstance(value, Members):
        raise TypeError(f"'{name}' must be a Module or None, not {type(value).__name__}")
