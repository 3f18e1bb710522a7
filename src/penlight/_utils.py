"""Takes tensors apart for copies and pickles, and puts them together again.

Checkpoints call the `_rebuild_*` functions by name, so their names and parameters are part of the format.
"""

from __future__ import annotations

import copy
from collections import OrderedDict
from typing import Any

import penlight
from penlight import _C
from penlight._dtypes import DTYPES, dtype, uint8
from penlight._ops.complex_views import CONJUGATED, NEGATED
from penlight._tensor import Tensor, _rebuild_from_type_v2
from penlight._types import META, Ints
from penlight.storage import STORAGE_TYPES, TypedStorage, UntypedStorage

_SIGNS = {"conj": CONJUGATED, "neg": NEGATED}


def set_attributes(tensor: Tensor, state: Any) -> Tensor:
    """Restores what `__getstate__` gave: a dict, or that and the values of slots."""
    if state and hasattr(tensor, "__setstate__"):
        tensor.__setstate__(state)
    elif state:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(tensor).update(attributes or {})
        for name, value in slots.items():
            setattr(tensor, name, value)
    return tensor


def _attributes(tensor: Tensor) -> Any:
    return vars(tensor) or None if type(tensor) is Tensor else tensor.__getstate__()


def _over(storage: UntypedStorage, type: dtype, offset: int, size: Ints, stride: Ints, signs: int) -> Tensor:
    tensor = _C.tensor_over(storage, type, offset, size, stride)
    return _C.as_strided(tensor, size, stride, offset, type, signs) if signs else tensor


def deep_copy_tensor(tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    """Copies the storage once for all the tensors that view it, so that they still alias each other."""
    if not tensor.is_leaf:
        raise RuntimeError(
            "a tensor with history cannot be deep-copied; use detach(), or clone() to keep the history"
        )
    storage = copy.deepcopy(tensor.untyped_storage(), memo)
    values = _over(
        storage, tensor.dtype, tensor.storage_offset(), tensor.size(), tensor.stride(), tensor._lazy
    )
    twin = memo[id(tensor)] = Tensor._make_subclass(type(tensor), values, tensor.requires_grad)
    if tensor.grad is not None and not isinstance(tensor, penlight.nn.Parameter):
        twin.grad = copy.deepcopy(tensor.grad, memo)
    return set_attributes(twin, copy.deepcopy(_attributes(tensor), memo))


def _reduce_values(tensor: Tensor, typed_as: dict[UntypedStorage, dtype]) -> tuple[Any, tuple[Any, ...]]:
    geometry = (tuple(tensor.size()), tensor.stride(), tensor.requires_grad)
    if tensor.is_meta:
        return _rebuild_meta_tensor_no_storage, (tensor.dtype, *geometry)
    storage = tensor.untyped_storage()
    _C.tensor_over(storage, tensor.dtype, tensor.storage_offset(), *geometry[:2])  # raises if it has shrunk
    common: tuple[Any, ...] = (tensor.storage_offset(), *geometry, OrderedDict())
    signs = ({name: True for name, bit in _SIGNS.items() if tensor._lazy & bit},) if tensor._lazy else ()
    # A file gives each storage one element type. A tensor that views it as another names its own.
    fits = tensor.dtype in STORAGE_TYPES and storage.nbytes() % tensor.element_size() == 0
    if fits and typed_as.setdefault(storage, tensor.dtype) is tensor.dtype:
        return _rebuild_tensor_v2, (tensor.storage(), *common, *signs)
    typed_as.setdefault(storage, uint8)
    return _rebuild_tensor_v3, (storage, *common, tensor.dtype, *signs)


def reduce_tensor(tensor: Tensor, typed_as: dict[UntypedStorage, dtype] | None = None) -> tuple[Any, ...]:
    state = _attributes(tensor)
    if type(tensor) is penlight.nn.Parameter:
        args: tuple[Any, ...] = (tensor.data, tensor.requires_grad, OrderedDict())
        return (_rebuild_parameter_with_state, (*args, state)) if state else (_rebuild_parameter, args)
    rebuild, args = _reduce_values(tensor, {} if typed_as is None else typed_as)
    if type(tensor) is Tensor and not state:
        return rebuild, args
    return _rebuild_from_type_v2, (rebuild, type(tensor), args, state)


def _rebuild_tensor_v3(
    storage: TypedStorage | UntypedStorage,
    storage_offset: int,
    size: Ints,
    stride: Ints,
    requires_grad: bool,
    backward_hooks: Any,
    dtype: dtype,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    if dtype not in DTYPES:
        raise RuntimeError(f"cannot rebuild a tensor of {dtype}, a dtype that penlight does not provide")
    signs = sum(_SIGNS[name] for name, is_set in (metadata or {}).items() if is_set)
    return _over(storage.untyped(), dtype, storage_offset, size, stride, signs).requires_grad_(requires_grad)


def _rebuild_tensor_v2(
    storage: TypedStorage,
    storage_offset: int,
    size: Ints,
    stride: Ints,
    requires_grad: bool,
    backward_hooks: Any,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    return _rebuild_tensor_v3(
        storage, storage_offset, size, stride, requires_grad, None, storage.dtype, metadata
    )


def _rebuild_tensor(storage: TypedStorage, storage_offset: int, size: Ints, stride: Ints) -> Tensor:
    return _rebuild_tensor_v2(storage, storage_offset, size, stride, False, None)


def _rebuild_meta_tensor_no_storage(dtype: dtype, size: Ints, stride: Ints, requires_grad: bool) -> Tensor:
    return _C.empty(size, stride, dtype, META).requires_grad_(requires_grad)


def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: Any) -> Tensor:
    return penlight.nn.Parameter(data, requires_grad)


def _rebuild_parameter_with_state(
    data: Tensor, requires_grad: bool, backward_hooks: Any, state: Any
) -> Tensor:
    return set_attributes(penlight.nn.Parameter(data, requires_grad), state)
