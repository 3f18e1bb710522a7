"""The tensors that a module collects when they are assigned to it."""

from __future__ import annotations

from typing import Any

import penlight
from penlight import Tensor
from penlight._dispatch.levels import parts_of, without_tangents

__all__ = [
    "Buffer",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "UninitializedTensorMixin",
    "is_lazy",
]

_CONVERSIONS = ("to", "type", "float", "double", "half", "bfloat16", "cpu", "cuda", "requires_grad_")
_WORK_WITHOUT_VALUES = (
    "__get__",
    "__set__",
    "__hash__",
    "size",
    "is_floating_point",
    "is_complex",
    *_CONVERSIONS,
)
_HOW_TO_INITIALISE = "call its module on an input first, or load a state into it"


class _ParameterMeta(type(Tensor)):  # type: ignore[misc]
    """Lets a tensor that has to keep its own class count as a Parameter or a Buffer by carrying a mark."""

    def __instancecheck__(cls, instance: object) -> bool:
        if type.__instancecheck__(cls, instance):
            return True
        mark = cls.__dict__.get("_mark")
        return mark is not None and isinstance(instance, Tensor) and getattr(instance, mark, False)


class Parameter(Tensor, metaclass=_ParameterMeta):
    """A tensor that a module trains. It shares memory with `data`."""

    _mark = "_is_param"
    __torch_function__ = penlight._C._disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        if data is None:
            data = penlight.empty(0)
        if not hasattr(data, "detach"):
            raise AttributeError(f"Parameter: data must be a tensor, not {type(data).__name__}; use tensor()")
        if parts_of(data):
            data = without_tangents(data)
        if type(data) is Tensor or cls is not Parameter or type(data.detach()) is Tensor:
            return Tensor._make_subclass(cls, data, requires_grad)
        marked: Any = data.detach().requires_grad_(requires_grad)
        marked._is_param = True
        return marked

    def __init__(
        self, data: Tensor | None = None, requires_grad: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        """`__new__` has done the work; a subclass's own arguments reach here too."""

    def __repr__(self) -> str:
        return f"Parameter containing:\n{Tensor._make_subclass(Tensor, self, self.requires_grad)!r}"


class Buffer(Tensor, metaclass=_ParameterMeta):
    """A tensor that a module keeps but does not train. Only a persistent one is in the state dict."""

    _mark = "_is_buffer"
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        source = penlight.empty(0) if data is None else data
        marked: Any = source.detach().requires_grad_(source.requires_grad)
        marked._is_buffer, marked.persistent = True, persistent
        return marked


class UninitializedTensorMixin:
    """An empty placeholder that `materialize` turns into a real tensor once the shape is known."""

    cls_to_become: type

    def materialize(self: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Gives the placeholder a shape. Its values are still to be set."""
        self.data = penlight.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    @property
    def shape(self) -> Any:
        raise RuntimeError(f"an {type(self).__name__} has no shape; {_HOW_TO_INITIALISE}")

    def share_memory_(self) -> Any:
        raise RuntimeError(f"an {type(self).__name__} cannot be shared; {_HOW_TO_INITIALISE}")

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ not in _WORK_WITHOUT_VALUES:
            raise ValueError(f"{func.__name__}: an {cls.__name__} has no values; {_HOW_TO_INITIALISE}")
        with penlight._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return type(self), (self.requires_grad, self.device, self.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        kind, arguments = self.__reduce_ex__(2)
        return memo.setdefault(id(self), kind(*arguments))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):  # type: ignore[override]
    """A parameter of a lazy module that has not seen an input yet."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return Tensor._make_subclass(cls, penlight.empty(0, device=device, dtype=dtype), requires_grad)


class _MaterializedBuffer(Tensor):
    """A plain tensor in all but name: an object cannot change to a class with another memory layout."""

    __torch_function__ = penlight._C._disabled_torch_function_impl

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().requires_grad_(self.requires_grad).__reduce_ex__(protocol)


class UninitializedBuffer(UninitializedTensorMixin, Tensor):  # type: ignore[override]
    """A buffer of a lazy module that has not seen an input yet."""

    cls_to_become = _MaterializedBuffer

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Any:
        buffer = Tensor._make_subclass(cls, penlight.empty(0, device=device, dtype=dtype), requires_grad)
        buffer._is_buffer, buffer.persistent = True, persistent
        return buffer


def is_lazy(param: object) -> bool:
    """Whether `param` is a placeholder that has no shape yet."""
    return isinstance(param, UninitializedTensorMixin)
