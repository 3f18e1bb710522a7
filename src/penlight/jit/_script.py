"""What `script` makes. It runs as Python, and is translated only when its code is asked for."""

from __future__ import annotations

import functools
import io
import sys
from collections import OrderedDict
from collections.abc import Callable
from copy import copy, deepcopy
from types import FunctionType, MethodType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from penlight import _C, jit
from penlight.nn import Module


class Attribute(NamedTuple):
    """A module's attribute with its type, for a value that does not show it, such as an empty list."""

    value: Any
    type: Any


class _NoCode(RuntimeError, AttributeError):
    """So that `hasattr` can ask for the code of a module that cannot be saved."""


class _OfCode:
    """Something that the saved form of `forward` has. A module's own member of that name comes first."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        for table in ("_parameters", "_buffers", "_modules"):
            if self.name in vars(instance).get(table, ()):
                return vars(instance)[table][self.name]
        if isinstance(instance, _Twin) and hasattr(python_class(instance), self.name):
            return getattr(super(_Saved, instance), self.name)
        try:
            return getattr(instance._saved_form().forward, self.name)
        except RuntimeError as error:
            raise _NoCode(*error.args) from None


class _Saved:
    """What scripted modules and functions share."""

    code, graph, inlined_graph = _OfCode(), _OfCode(), _OfCode()

    def save(self, f: Any, _extra_files: Any = None) -> None:
        """As `jit.save`."""
        jit.save(self, f, _extra_files)

    def save_to_buffer(self, _extra_files: Any = None) -> bytes:
        """The content of the file that `save` writes."""
        jit.save(self, stream := io.BytesIO(), _extra_files)
        return stream.getvalue()

    def _saved_form(self) -> Any:
        return jit.load(io.BytesIO(self.save_to_buffer()), "meta")


class ScriptModule(_Saved, Module):
    """A module that can be saved with its code."""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Attribute):
            vars(self).setdefault("_attribute_types", {})[name] = value.type
            value = value.value
        super().__setattr__(name, value)


class RecursiveScriptModule(ScriptModule):
    """What `script` and `load` return."""

    @property
    def original_name(self) -> str:
        """The name of the class that the module was made from."""
        return type(self).__name__


class _Twin(RecursiveScriptModule):
    """The first base of a twin's class. The second is the class of the original."""

    def __init_subclass__(cls) -> None:
        # The original's own rule for subclasses, such as a registry, is not for a twin.
        _C._use_native_module_lookup(cls)

    def __reduce_ex__(self, protocol: Any) -> Any:
        original = python_class(self)
        if (original.__reduce__, original.__reduce_ex__) == (object.__reduce__, object.__reduce_ex__):
            return _blank_twin, (original,), self.__getstate__()
        return script, (self._as_original(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        rebuild, arguments, *state = self.__reduce_ex__(2)
        if not state or hasattr(python_class(self), "__deepcopy__"):
            return script(deepcopy(self._as_original(), memo))
        memo[id(self)] = made = rebuild(*arguments)
        made.__setstate__(deepcopy(state[0], memo))
        return made

    def _as_original(self) -> Module:
        plain = object.__new__(python_class(self))
        vars(plain).update(vars(self))
        return plain


_TWIN_CLASSES: WeakValueDictionary[int, type] = WeakValueDictionary()  # by the id of the original class


def python_class(module: Module) -> type[Module]:
    """The class that holds a module's code."""
    kind = type(module)
    return kind.__bases__[1] if kind.__bases__[0] is _Twin else kind


def _blank_twin(original: Any) -> Any:
    if (kind := _TWIN_CLASSES.get(id(original))) is None:
        names = {"__module__": original.__module__, "__qualname__": original.__qualname__}
        kind = _TWIN_CLASSES[id(original)] = type(original)(original.__name__, (_Twin, original), names)
    return object.__new__(kind)


def twin(root: Module) -> Any:
    """A tree of new modules over the same tensors. Modes, settings and members change in one tree alone."""
    scripted = {
        id(part) for each in root.modules() if isinstance(each, ScriptModule) for part in each.modules()
    }
    originals = [module for module in root.modules() if id(module) not in scripted]
    twins: dict[int, Any] = {id(module): _blank_twin(type(module)) for module in originals}

    def carried(value: Any) -> Any:
        """Plain containers are copied, and what refers to a module of the tree comes to refer to its twin."""
        if id(value) in twins:
            return twins[id(value)]
        if isinstance(value, MethodType) and id(value.__self__) in twins:
            return MethodType(value.__func__, twins[id(value.__self__)])
        if type(value) is functools.partial:
            return functools.partial(
                carried(value.func), *map(carried, value.args), **carried(value.keywords)
            )
        if type(value) is tuple:
            return tuple(map(carried, value))
        if type(value) not in (dict, OrderedDict, list, set):
            return value
        twins[id(value)] = result = copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(result, set):
                result[key] = carried(item)
        return result

    for module in originals:
        own = vars(twins[id(module)])
        for name, value in vars(module).items():
            if isinstance(value, Attribute):
                own.setdefault("_attribute_types", {})[name] = value.type
            own[name] = carried(value.value if isinstance(value, Attribute) else value)
    return twins.get(id(root), root)


class ScriptFunction(_Saved):
    """A function that can be saved with its code."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=("__dict__",) * isinstance(function, FunctionType))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    @property
    def name(self) -> str:
        return self.__name__

    def __reduce__(self) -> Any:
        if getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            return self.__qualname__
        return script, (self.__wrapped__,)


def script(
    obj: Any, optimize: Any = None, _frames_up: int = 0, _rcb: Any = None, example_inputs: Any = None
) -> Any:
    """Makes a module or a function one that can be saved. A module's twin has the same tensors."""
    if isinstance(obj, ScriptModule):
        return obj
    if isinstance(obj, Module):
        return twin(obj)
    return ScriptFunction(obj) if isinstance(obj, FunctionType) else obj
