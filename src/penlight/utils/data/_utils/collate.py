"""Turns a list of samples into a batch of the same structure."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import penlight
from penlight import _C, Tensor
from penlight.utils.data._utils import worker

Collators = dict[type | tuple[type, ...], Callable[..., Any]]
np_str_obj_array_pattern = re.compile("[OSUa]")  # MONAI finds with it the arrays that cannot be tensors


def _is_numpy(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)


def _mapping_like(model: Any, items: dict[Any, Any]) -> Any:
    """`items` in a container like `model`, with its attributes, if one can be made."""
    if type(model) is dict:
        return items
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(items)
        twin = copy.copy(model)
        twin.update(items)
    except TypeError:
        return items
    return twin


def _sequence_like(model: Any, items: list[Any]) -> Any:
    """The same for a sequence. A tuple without field names becomes a list."""
    if isinstance(model, tuple) or type(model) is list:
        return type(model)(*items) if hasattr(model, "_fields") else items
    try:
        if not isinstance(model, MutableSequence):
            return type(model)(items)
        twin = copy.copy(model)
        for at, item in enumerate(items):
            twin[at] = item
    except TypeError:
        return items
    return twin


def default_convert(data: Any) -> Any:
    """Turns the NumPy numbers and arrays of numbers in one sample into tensors."""
    if isinstance(data, Tensor | str | bytes):
        return data
    if _is_numpy(data):
        is_plain = type(data).__module__ == "numpy" and data.dtype.kind not in "OSU"
        return penlight.as_tensor(data) if is_plain else data
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence):
        return _sequence_like(data, [default_convert(item) for item in data])
    return data


def is_stacked_plainly(tensor: Any, leading_dims: int) -> bool:
    """Whether samples like those in `tensor` may make a contiguous batch: channels-last ones stay so."""
    if type(tensor) is not Tensor or not tensor.is_cpu or tensor.ndim < leading_dims:
        return False
    return tensor.ndim - leading_dims < 4 or tensor.is_contiguous()


def collate_tensor_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Tensor:
    """Stacks tensors."""
    first = batch[0]
    if is_stacked_plainly(first, 0) and isinstance(batch, list | tuple):
        stacked = worker.new_batch((len(batch), *first.shape), first.dtype)
        if _C.stack_samples(stacked, batch):
            return stacked
    return penlight.stack(batch)


def collate_numpy_array_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Any:
    """Collates arrays as tensors."""
    return collate([penlight.as_tensor(array) for array in batch], collate_fn_map=collate_fn_map)


def collate_numpy_scalar_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Tensor:
    """A vector of the numbers' own dtype."""
    return penlight.as_tensor(batch)


def collate_float_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Tensor:
    """A vector of float64."""
    return penlight.tensor(batch, dtype=penlight.float64)


def collate_int_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Tensor:
    """A vector of int64, or of bool."""
    return penlight.tensor(batch)


def collate_str_fn(batch: Any, *, collate_fn_map: Collators | None = None) -> Any:
    """The strings as they are."""
    return batch


# Programs may add their own types. NumPy's are not listed, because that would import it.
default_collate_fn_map: Collators = {
    Tensor: collate_tensor_fn,
    float: collate_float_fn,
    int: collate_int_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
}


def _collator(sample: Any, collators: Collators) -> Callable[..., Any] | None:
    if type(sample) in collators:
        return collators[type(sample)]
    for kind, function in collators.items():
        if isinstance(sample, kind):
            return function
    if _is_numpy(sample) and sample.dtype.kind in "biufc":
        is_array = isinstance(sample, sys.modules["numpy"].ndarray)
        return collate_numpy_array_fn if is_array else collate_numpy_scalar_fn
    return None


def collate(batch: Any, *, collate_fn_map: Collators | None = None) -> Any:
    """Applies the function that `collate_fn_map` has for the samples' type, or else goes field by field."""
    first = batch[0]
    if collate_fn_map is not None and (function := _collator(first, collate_fn_map)):
        return function(batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        columns = {key: [sample[key] for sample in batch] for key in first}
        fields = {key: collate(column, collate_fn_map=collate_fn_map) for key, column in columns.items()}
        return _mapping_like(first, fields)
    if isinstance(first, Sequence) and not isinstance(first, str):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"samples of the lengths {sorted(lengths)} do not form a batch; pad them in a collate_fn"
            )
        return _sequence_like(first, [collate(each, collate_fn_map=collate_fn_map) for each in zip(*batch)])
    kind = f"NumPy's {first.dtype}" if _is_numpy(first) else type(first).__name__
    raise TypeError(
        f"no batch can be made of {kind}, only of tensors, numbers, strings, and sequences and mappings of"
        " those; give the DataLoader a collate_fn"
    )


def default_collate(batch: Any) -> Any:
    """Stacks each field of the samples along a new first dimension. Strings stay as they are."""
    return collate(batch, collate_fn_map=default_collate_fn_map)
