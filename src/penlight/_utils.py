"""Takes tensors apart for copies and pickles, and puts them together again.

Checkpoints call the `_rebuild_*` functions by name, so their names and parameters are part of the format.
"""

from __future__ import annotations

import copy
from collections import OrderedDict
from importlib import import_module
from typing import Any

from penlight import _C
from penlight._core.absent_types import narrow_dtype
from penlight._core.dtypes import DTYPES, dtype, uint8
from penlight._core.interop import from_numpy
from penlight._core.storage import STORAGE_TYPES, PickledStorage, TypedStorage, UntypedStorage
from penlight._core.tensor import Tensor
from penlight._core.value_types import META, DeviceLike, Ints
from penlight._names import upcalls
from penlight._ops.creation.factories import empty_strided
from penlight._ops.shape.complex_views import CONJUGATED, NEGATED
from penlight._tensor import _rebuild_from_type_v2, set_attributes

_SIGNS = {"conj": CONJUGATED, "neg": NEGATED}


def restore_state(tensor: Tensor, state: Any) -> None:
    """`Tensor.__setstate__`: takes what `__getstate__` gave, or a tuple from a release before PyTorch 0.4."""
    match state:
        case (TypedStorage() as storage, offset, size, stride):
            tensor.data = _rebuild_tensor(storage, offset, size, stride)
        case (Tensor() as data, _, _, requires_grad, _):  # with its gradient, hooks and `volatile`
            tensor.requires_grad = False
            tensor.data = data
            tensor.requires_grad = bool(requires_grad)
        case (requires_grad, _, _):
            tensor.requires_grad = bool(requires_grad)
        case (dict() | None as attributes, dict() as slots):
            vars(tensor).update(attributes or {})
            for name, value in slots.items():
                setattr(tensor, name, value)
        case dict():
            vars(tensor).update(state)
        case _:
            raise RuntimeError(f"a {type(state).__name__} of this form is not the state of a tensor")


def _attributes(tensor: Tensor) -> Any:
    return vars(tensor) or None if type(tensor) is Tensor else tensor.__getstate__()


def _over(storage: UntypedStorage, type: dtype, offset: int, size: Ints, stride: Ints, signs: int) -> Tensor:
    if storage.device is META and not storage.nbytes() and all(size):  # Lightning's, for what it has not read
        storage.resize_((offset + 1 + sum((n - 1) * step for n, step in zip(size, stride))) * type.itemsize)
    tensor = _C.tensor_over(storage, type, offset, size, stride)
    return _C.as_strided(tensor, size, stride, offset, type, signs) if signs else tensor


def deep_copy_tensor(tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    """Copies the storage once for all the tensors that view it, so that they still alias each other."""
    if not tensor.is_leaf:
        raise RuntimeError(
            "a tensor with history cannot be deep-copied; use detach(), or clone() to keep the history"
        )
    if tensor._is_wrapper():
        twin = _rebuild_wrapper_subclass(*_wrapper_arguments(tensor))
    else:
        storage = copy.deepcopy(tensor.untyped_storage(), memo)
        values = _over(
            storage, tensor.dtype, tensor.storage_offset(), tensor.size(), tensor.stride(), tensor._lazy
        )
        twin = Tensor._make_subclass(type(tensor), values, tensor.requires_grad)
    memo[id(tensor)] = twin
    if tensor.grad is not None and not isinstance(tensor, upcalls.Parameter):
        twin.grad = copy.deepcopy(tensor.grad, memo)
    return set_attributes(twin, copy.deepcopy(_attributes(tensor), memo))


def _wrapper_arguments(tensor: Tensor) -> tuple[Any, ...]:
    geometry = (tuple(tensor.size()), tensor.stride(), tensor.storage_offset())
    return type(tensor), tensor.dtype, *geometry, tensor.layout, tensor.device, tensor.requires_grad


def _rebuild_wrapper_subclass(
    cls: type,
    dtype: dtype,
    size: Ints,
    stride: Ints,
    storage_offset: int,
    layout: Any,
    device: Any,
    requires_grad: bool,
) -> Tensor:
    options = {"dtype": dtype, "layout": layout, "device": device, "requires_grad": requires_grad}
    return Tensor._make_wrapper_subclass(cls, size, stride, storage_offset, **options)


def _stored(tensor: Tensor, typed_as: dict[UntypedStorage, dtype] | None) -> TypedStorage | UntypedStorage:
    """The storage as a file has it, where it has one element type: that of its first tensor, if it can."""
    storage = tensor.untyped_storage()
    fits = tensor.dtype in STORAGE_TYPES and storage.nbytes() % tensor.element_size() == 0
    wanted = tensor.dtype if fits else uint8
    if typed_as is None:
        return PickledStorage.of(storage, wanted)
    return tensor.storage() if typed_as.setdefault(storage, wanted) is tensor.dtype else storage


def _reduce_values(tensor: Tensor, typed_as: dict[UntypedStorage, dtype] | None) -> tuple[Any, ...]:
    is_narrow = isinstance(tensor.dtype, narrow_dtype)
    if tensor._is_wrapper() and not is_narrow:
        return _rebuild_wrapper_subclass, _wrapper_arguments(tensor)
    geometry = (tuple(tensor.size()), tensor.stride(), tensor.requires_grad)
    if tensor.is_meta:
        return _rebuild_meta_tensor_no_storage, (tensor.dtype, *geometry)
    storage, offset = _stored(tensor, typed_as), tensor.storage_offset()
    over = upcalls.rebuild_narrow if is_narrow else _C.tensor_over
    over(storage.untyped(), tensor.dtype, offset, *geometry[:2])  # raises if it has shrunk
    common: tuple[Any, ...] = (storage, offset, *geometry, OrderedDict())
    signs = ({name: True for name, bit in _SIGNS.items() if tensor._lazy & bit},) if tensor._lazy else ()
    if isinstance(storage, TypedStorage) and storage.dtype is tensor.dtype:
        return _rebuild_tensor_v2, (*common, *signs)
    return _rebuild_tensor_v3, (*common, tensor.dtype, *signs)


def reduce_tensor(tensor: Tensor, typed_as: dict[UntypedStorage, dtype] | None = None) -> tuple[Any, ...]:
    """For a plain pickle, or with `typed_as` for `save`, which keeps each storage's element type there."""
    state, cls = _attributes(tensor), type(tensor)
    if isinstance(tensor.dtype, narrow_dtype):  # PyTorch's are of the plain classes
        cls = upcalls.Parameter if state.pop("_is_param", False) else Tensor
    if cls is upcalls.Parameter:
        args: tuple[Any, ...] = (tensor.data, tensor.requires_grad, OrderedDict())
        return (_rebuild_parameter_with_state, (*args, state)) if state else (_rebuild_parameter, args)
    rebuild, args = _reduce_values(tensor, typed_as)
    if cls is Tensor and not state:
        return rebuild, args
    return _rebuild_from_type_v2, (rebuild, cls, args, state)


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
    if isinstance(dtype, narrow_dtype):
        if any((metadata or {}).values()):
            raise RuntimeError(f"a tensor of {dtype} cannot have a lazy sign; save it after resolve_conj()")
        tensor = upcalls.rebuild_narrow(storage.untyped(), dtype, storage_offset, size, stride)
        return tensor.requires_grad_(requires_grad)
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


def _rebuild_device_tensor_from_cpu_tensor(
    data: Any, dtype: dtype, device: DeviceLike, requires_grad: bool
) -> Tensor:
    """A tensor from a device with no storages of its own, such as XLA. `data` is a tensor or an array."""
    values = data if isinstance(data, Tensor) else from_numpy(data)
    if values.nbytes > values.untyped_storage().nbytes():  # converting it could take any amount of memory
        raise RuntimeError("a tensor from another device has more elements than its data")
    return values.detach().to(device, dtype).requires_grad_(requires_grad)


_rebuild_device_tensor_from_numpy = _rebuild_xla_tensor = _rebuild_device_tensor_from_cpu_tensor


def _rebuild_qtensor(
    storage: TypedStorage,
    storage_offset: int,
    size: Ints,
    stride: Ints,
    quantizer_params: tuple[Any, ...],
    requires_grad: bool,
    backward_hooks: Any,
) -> Tensor:
    from penlight._quantized.tensors import rebuild

    return rebuild(storage, storage_offset, size, stride, quantizer_params)


def _rebuild_sparse_tensor(layout: Any, data: Any, *from_script: Any) -> Tensor:
    from penlight.sparse._construction import rebuild

    if from_script:
        raise NotImplementedError(
            "sparse tensors cannot be read from a TorchScript archive; save a state_dict()"
        )
    return rebuild(layout, data)


def _rebuild_meta_tensor_no_storage(dtype: dtype, size: Ints, stride: Ints, requires_grad: bool) -> Tensor:
    return empty_strided(size, stride, dtype=dtype, device=META).requires_grad_(requires_grad)


def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: Any) -> Tensor:
    return upcalls.Parameter(data, requires_grad)


def _rebuild_parameter_with_state(
    data: Tensor, requires_grad: bool, backward_hooks: Any, state: Any
) -> Tensor:
    return set_attributes(upcalls.Parameter(data, requires_grad), state)


def __getattr__(name: str) -> Any:
    if not name.startswith("__") and hasattr(more := import_module("penlight._compat.utilities"), name):
        return getattr(more, name)
    raise AttributeError(f"{__name__} has no {name!r}; if PyTorch has it, penlight does not provide it")
