"""Modules that hold other modules or parameters as a list or a dict."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from penlight import Tensor
from penlight.nn.modules._members import require_module
from penlight.nn.modules.module import Module
from penlight.nn.parameter import Parameter

__all__ = ["Container", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


def _position(owner: Any, index: int) -> int:
    index, count = operator.index(index), len(owner)
    if not -count <= index < count:
        raise IndexError(f"index {index} is outside this {type(owner).__name__} of length {count}")
    return index % count


def _listed(owner: Module, values: Any) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, Tensor):
        raise TypeError(f"{type(owner).__name__} needs an iterable of items, not {type(values).__name__}")
    return list(values)


def _pairs(owner: Module, source: Any) -> list[tuple[str, Any]]:
    if isinstance(source, Mapping | ModuleDict | ParameterDict):
        return list(source.items())
    pairs = [tuple(_listed(owner, pair)) for pair in _listed(owner, source)]
    for pair in pairs:
        if len(pair) != 2:
            raise ValueError(
                f"{type(owner).__name__} needs (key, value) pairs, but got {len(pair)} items in one"
            )
    return pairs


class _ModuleSequence(Module):
    """What Sequential and ModuleList share: children in order, named by position unless given names."""

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    def _name_at(self, index: int) -> str:
        return list(self._modules)[_position(self, index)]

    def _renumber(self, modules: list[Module]) -> None:
        self._modules.clear()
        self._modules.update((str(at), module) for at, module in enumerate(modules))

    def __setitem__(self, idx: int, module: Module) -> None:
        setattr(self, self._name_at(idx), module)

    def __delitem__(self, idx: int | slice) -> None:
        modules = list(self._modules.values())
        del modules[idx if isinstance(idx, slice) else _position(self, idx)]
        self._renumber(modules)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def append(self, module: Module) -> Self:
        """Adds a module at the end."""
        return self._add_last(module)

    def _add_last(self, module: Module) -> Self:
        number = len(self)
        while str(number) in self._modules:  # a slice of a Sequential keeps the names that it had
            number += 1
        self.add_module(str(number), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Adds modules at the end."""
        return self._add_all(modules, self._add_last)

    def _add_all(self, modules: Iterable[Module], add: Callable[[Module], object]) -> Self:
        added = _listed(self, modules)
        for at, module in enumerate(added, len(self._modules)):
            require_module(str(at), module)
        for module in added:
            add(module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        """Adds a module before the one at `index`."""
        require_module(str(index), module)
        modules = list(self._modules.values())
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Removes what is at `key`, and returns it."""
        removed = self[key]  # type: ignore[index]
        del self[key]
        return removed


class Sequential(_ModuleSequence):
    """Feeds the output of each module to the next. An OrderedDict gives them names."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if named else zip(map(str, range(len(args))), args):
            self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)(OrderedDict(list(self._modules.items())[idx]))
        return self._modules[self._name_at(idx)]

    def insert(self, index: int, module: Module) -> Self:
        """Adds a module before the one at `index`."""
        if not isinstance(module, Module):
            raise AssertionError(f"Sequential.insert: needs a Module, not {type(module).__name__}")
        return super().insert(index if index == len(self) else _position(self, index), module)

    def extend(self, sequential: Iterable[Module]) -> Self:
        """Adds modules at the end."""
        return self._add_all(sequential, self.append)

    def _joinable(self, other: Any) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"only a Sequential can be added to a Sequential, not {type(other).__name__}")
        return other

    def _repeated(self, times: int) -> list[Module]:
        if operator.index(times) < 1:
            raise ValueError(f"a Sequential can be repeated once or more, not {times} times")
        return list(self) * times

    def __add__(self, other: Iterable[Module]) -> Sequential:
        return Sequential(*self, *self._joinable(other))

    def __iadd__(self, other: Iterable[Module]) -> Self:
        return self._add_all(self._joinable(other), self._add_last)

    def __mul__(self, other: int) -> Sequential:
        return Sequential(*self._repeated(other))

    __rmul__ = __mul__

    def __imul__(self, other: int) -> Self:
        return self._add_all(self._repeated(other)[len(self) :], self._add_last)


class ModuleList(_ModuleSequence):
    """A list whose modules are children of its owner."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self += modules

    def _get_abs_string_index(self, idx: int) -> str:
        return str(_position(self, idx))

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)(list(self._modules.values())[idx])
        return self._modules[self._get_abs_string_index(idx)]

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _describe_children(self) -> list[str]:
        from itertools import groupby

        lines, first = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            lines.append(
                f"({first}): {text}" if count == 1 else f"({first}-{first + count - 1}): {count} x {text}"
            )
            first += count
        return lines


class ModuleDict(Module):
    """A dict whose modules are children of its owner."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __contains__(self, key: str) -> bool:
        return key in self._modules

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def keys(self) -> KeysView[str]:
        return self._modules.keys()

    def values(self) -> ValuesView[Module]:
        return self._modules.values()

    def items(self) -> ItemsView[str, Module]:
        return self._modules.items()

    def clear(self) -> None:
        self._modules.clear()

    def pop(self, key: str) -> Module:
        removed = self[key]
        del self[key]
        return removed

    def update(self, modules: Mapping[str, Module] | Iterable[Any]) -> None:
        """Adds or replaces modules from a mapping or from (key, module) pairs."""
        pairs = _pairs(self, modules)
        for key, module in pairs:
            require_module(key, module)
        for key, module in pairs:
            self[key] = module


def _as_parameter(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _describe_entries(entries: Iterable[tuple[object, Any]], kind: Any) -> str:
    def describe(value: Any) -> str:
        if not isinstance(value, Tensor):
            return f"Object of type: {type(value).__name__}"
        role = "Parameter" if isinstance(value, Parameter) else "Tensor"
        return f"{role} containing: [{kind(value)} of size {'x'.join(map(str, value.shape))}]"

    return "\n".join(f"  ({key}): {describe(value)}" for key, value in entries)


class ParameterList(Module):
    """A list whose tensors become parameters of its owner."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self += values

    def _get_abs_string_index(self, idx: int) -> str:
        return str(_position(self, idx))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)([self[at] for at in range(len(self))[idx]])
        return getattr(self, self._get_abs_string_index(idx))

    def __setitem__(self, idx: int, param: Any) -> None:
        setattr(self, self._get_abs_string_index(idx), _as_parameter(param))

    def __iadd__(self, parameters: Iterable[Any]) -> Self:
        return self.extend(parameters)

    def append(self, value: Any) -> Self:
        """Adds a value at the end."""
        value = _as_parameter(value)  # first, since it can fail
        self._size += 1
        self[self._size - 1] = value
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        """Adds values at the end."""
        for value in [*map(_as_parameter, _listed(self, values))]:
            self.append(value)
        return self

    def extra_repr(self) -> str:
        return _describe_entries(enumerate(self), lambda tensor: tensor.dtype)


class ParameterDict(Module):
    """A dict whose tensors become parameters of its owner. A plain dict's keys are sorted."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _as_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def __or__(self, other: Any) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ror__(self, other: Any) -> ParameterDict:
        return ParameterDict(other).__ior__(self)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def keys(self) -> KeysView[str]:
        return self._keys.keys()

    def values(self) -> Iterator[Any]:
        return (self[key] for key in self._keys)

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((key, self[key]) for key in self._keys)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: str) -> Any:
        removed = self[key]
        del self[key]
        return removed

    def popitem(self) -> tuple[str, Any]:
        key, _ = self._keys.copy().popitem()
        return key, ParameterDict.pop(self, key)

    def clear(self) -> None:
        for key in list(self._keys):
            del self[key]

    def copy(self) -> ParameterDict:
        return ParameterDict(ParameterDict.items(self))

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        return ParameterDict([(key, default) for key in keys])

    def update(self, parameters: Any) -> None:
        """Adds or replaces values from a mapping or from (key, value) pairs."""
        pairs = [(key, _as_parameter(value)) for key, value in _pairs(self, parameters)]
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            pairs.sort(key=lambda pair: pair[0])
        for key, value in pairs:
            self[key] = value

    def extra_repr(self) -> str:
        return _describe_entries(self.items(), lambda tensor: tensor.type())


class Container(Module):
    """An older base class: a module whose keyword arguments are its children."""

    def __init__(self, **kwargs: Module) -> None:
        super().__init__()
        for name, child in kwargs.items():
            self.add_module(name, child)
