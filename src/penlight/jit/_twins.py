"""What `script` makes of a module."""

from __future__ import annotations

from collections import OrderedDict
from copy import copy
from functools import partial
from types import MethodType
from typing import Any
from weakref import WeakValueDictionary

from penlight.nn import Module

_TWINS: WeakValueDictionary[int, Module] = WeakValueDictionary()  # by id; scripting leaves them as they are


def twin(root: Module) -> Module:
    """A tree of new modules over the same tensors. Modes, settings and members change in one tree alone."""
    originals = [module for module in root.modules() if id(module) not in _TWINS]
    twins: dict[int, Any] = {id(module): object.__new__(type(module)) for module in originals}

    def carried(value: Any) -> Any:
        """Plain containers are copied, and what refers to a module of the tree comes to refer to its twin."""
        if id(value) in twins:
            return twins[id(value)]
        if isinstance(value, MethodType) and id(value.__self__) in twins:
            return MethodType(value.__func__, twins[id(value.__self__)])
        if type(value) is partial:
            return partial(carried(value.func), *map(carried, value.args), **carried(value.keywords))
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
        vars(twins[id(module)]).update({name: carried(value) for name, value in vars(module).items()})
        _TWINS[id(twins[id(module)])] = twins[id(module)]
    result: Module = twins.get(id(root), root)
    return result
