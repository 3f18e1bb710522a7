"""Makes classes count as containers, and writes a structure as the JSON that exported programs hold."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from penlight._core.pytree import SUPPORTED_NODES, Context, LeafSpec, NodeDef, TreeSpec
from penlight.utils._pytree._paths import GetAttrKey

Function: TypeAlias = Callable[..., Any]
_PROTOCOL = 1


class _SerializeNodeDef(NamedTuple):
    typ: Any
    serialized_type_name: str | None
    to_dumpable_context: Function | None = None
    from_dumpable_context: Function | None = None


SUPPORTED_SERIALIZED_TYPES: dict[Any, _SerializeNodeDef] = {}
SERIALIZED_TYPE_TO_PYTHON_TYPE: dict[str, Any] = {}


def _name(cls: Any, name: str | None, *converters: Function | None) -> None:
    SUPPORTED_SERIALIZED_TYPES[cls] = _SerializeNodeDef(cls, name, *converters)
    if name is not None:
        SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = cls


def _register_pytree_node(
    cls: type,
    flatten_fn: Function,
    unflatten_fn: Function,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Function | None = None,
    from_dumpable_context: Function | None = None,
    flatten_with_keys_fn: Function | None = None,
) -> None:
    """Has instances of exactly `cls` count as containers. To be saved, it needs a `serialized_type_name`."""
    if (to_dumpable_context is None) != (from_dumpable_context is None):
        raise ValueError("give both to_dumpable_context and from_dumpable_context, or neither")
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn, flatten_with_keys_fn)
    _name(cls, serialized_type_name, to_dumpable_context, from_dumpable_context)


def register_pytree_node(cls: type, flatten_fn: Function, unflatten_fn: Function, **options: Any) -> None:
    """`_register_pytree_node`, for a class that is not registered yet."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is registered already")
    _register_pytree_node(cls, flatten_fn, unflatten_fn, **options)


register_pytree_node.__wrapped__ = _register_pytree_node  # type: ignore[attr-defined]  # for its signature


def _deregister_pytree_node(cls: type) -> None:
    del SUPPORTED_NODES[cls]
    SERIALIZED_TYPE_TO_PYTHON_TYPE.pop(SUPPORTED_SERIALIZED_TYPES.pop(cls).serialized_type_name or "", None)


def _register_namedtuple(cls: type, *, serialized_type_name: str) -> None:
    """Gives a named tuple the name under which a structure that has it is saved."""
    _name(cls, serialized_type_name)


def register_constant(cls: Any) -> None:
    """Makes each instance a part of the structure, with no leaves. Structures are compared and hashed."""
    if cls.__eq__ is object.__eq__ or cls.__hash__ is None:
        raise TypeError(f"to be a constant, {cls.__name__} needs an __eq__ of its own, and a __hash__")

    def flatten(instance: Any) -> tuple[list[Any], Context]:
        return [], instance

    _register_pytree_node(cls, flatten, lambda _, instance: instance, flatten_with_keys_fn=flatten)


def register_dataclass(
    cls: Any,
    *,
    field_names: list[str] | None = None,
    drop_field_names: list[str] | None = None,
    serialized_type_name: str | None = None,
) -> None:
    """Makes a container of the fields of `cls`. Those that are None, or are dropped, come back as None."""
    dropped = drop_field_names or []
    if field_names is None:
        if not dataclasses.is_dataclass(cls):
            raise ValueError(f"{cls.__name__} is not a dataclass, so it needs field_names")
        field_names = [
            each.name for each in dataclasses.fields(cls) if each.init and each.name not in dropped
        ]

    def with_keys(instance: Any) -> tuple[list[tuple[GetAttrKey, Any]], Context]:
        present = [name for name in field_names if getattr(instance, name) is not None]
        absent = [name for name in (*field_names, *dropped) if name not in present]
        return [(GetAttrKey(name), getattr(instance, name)) for name in present], [present, absent]

    def flatten(instance: Any) -> tuple[list[Any], Context]:
        pairs, context = with_keys(instance)
        return [value for _, value in pairs], context

    _register_pytree_node(
        cls,
        flatten,
        lambda values, context: cls(**dict(zip(context[0], values)), **dict.fromkeys(context[1])),
        serialized_type_name=serialized_type_name,
        flatten_with_keys_fn=with_keys,
    )


def _saved_as(cls: Any) -> _SerializeNodeDef:
    found = SUPPORTED_SERIALIZED_TYPES.get(cls)
    if found is None or found.serialized_type_name is None:
        raise NotImplementedError(f"{cls.__name__} cannot be saved; register it with a serialized_type_name")
    return found


def _named(name: str) -> Any:
    if name not in SERIALIZED_TYPE_TO_PYTHON_TYPE:
        raise NotImplementedError(
            f"no container is registered as {name!r}; import the module that defines it"
        )
    return SERIALIZED_TYPE_TO_PYTHON_TYPE[name]


def _dump_defaults(context: Context) -> dict[str, Any]:
    factory, keys = context
    names = {"default_factory_module": factory.__module__, "default_factory_name": factory.__qualname__}
    return {**names, "dict_context": keys}


def _load_defaults(saved: dict[str, Any]) -> Context:
    """A file chooses the factory, so it must be a class of `builtins` or `collections`."""
    module, name = saved["default_factory_module"], saved["default_factory_name"]
    factory = getattr(sys.modules[module], name, None) if module in ("builtins", "collections") else None
    if not isinstance(factory, type):
        raise NotImplementedError(f"a saved defaultdict must make built-in values, not {module}.{name}")
    return [factory, saved["dict_context"]]


for _kind in (tuple, list, dict, OrderedDict, deque):
    _name(_kind, f"{_kind.__module__}.{_kind.__name__}")
_name(defaultdict, "collections.defaultdict", _dump_defaults, _load_defaults)
_name(namedtuple, "collections.namedtuple", lambda cls: _saved_as(cls).serialized_type_name, _named)


def _to_json(spec: TreeSpec) -> dict[str, Any]:
    if spec.is_leaf():
        return {"type": None, "context": None, "children_spec": []}
    _, name, dump, _ = _saved_as(spec.type)
    children = [*map(_to_json, spec.children_specs)]
    return {"type": name, "context": (dump or json.dumps)(spec.context), "children_spec": children}


def _from_json(saved: dict[str, Any]) -> TreeSpec:
    if saved["type"] is None:
        return LeafSpec()
    kind, _, _, load = _saved_as(_named(saved["type"]))
    return TreeSpec(kind, (load or json.loads)(saved["context"]), [*map(_from_json, saved["children_spec"])])


def treespec_dumps(treespec: TreeSpec, protocol: int | None = None) -> str:
    """The structure as JSON."""
    if protocol not in (None, _PROTOCOL):
        raise ValueError(f"the only protocol is {_PROTOCOL}, not {protocol}")
    return json.dumps([_PROTOCOL, _to_json(treespec)])


def treespec_loads(serialized: str) -> TreeSpec:
    """Undoes `treespec_dumps`."""
    protocol, saved = json.loads(serialized)
    if protocol != _PROTOCOL:
        raise ValueError(f"the only protocol is {_PROTOCOL}, not {protocol}")
    return _from_json(saved)
