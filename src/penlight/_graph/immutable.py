"""The lists and dicts in a node's arguments. A change inside one would go unseen by the graph's edges."""

from __future__ import annotations

from typing import Any, NoReturn

from penlight._core import pytree


def _refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(
        f"an {type(self).__name__} cannot be changed; change a copy, and assign that to the node's "
        "args or kwargs"
    )


class immutable_list(list[Any]):
    __module__ = "penlight.fx.immutable_collections"
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> Any:
        return type(self), (list(self),)


class immutable_dict(dict[Any, Any]):
    __module__ = "penlight.fx.immutable_collections"
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> Any:
        return type(self), (dict(self),)


_list, _dict = pytree.SUPPORTED_NODES[list], pytree.SUPPORTED_NODES[dict]
pytree.SUPPORTED_NODES[immutable_list] = _list._replace(unflatten_fn=lambda items, _: immutable_list(items))
pytree.SUPPORTED_NODES[immutable_dict] = _dict._replace(
    unflatten_fn=lambda values, keys: immutable_dict(zip(keys, values))
)
