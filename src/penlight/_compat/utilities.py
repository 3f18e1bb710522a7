"""What libraries import from `torch._utils`, besides the functions that rebuild tensors."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

import penlight
from penlight import Tensor


class ExceptionWrapper:
    """Carries the exception that is being handled to another thread or process."""

    def __init__(self, exc_info: Any = None, where: str = "in background") -> None:
        from penlight.utils.data._utils.failure import Failure

        error: Any = (exc_info or sys.exc_info())[1]
        self.exc_type, self._failure = type(error), Failure(error, where)

    def reraise(self) -> None:
        raise self._failure.exception()


def _element_size(dtype: penlight.dtype) -> int:
    return dtype.itemsize


def _get_available_device_type() -> str | None:
    return "cuda" if penlight.cuda.is_available() else None


def _get_device_module(device_type: str) -> ModuleType:
    return penlight.get_device_module(device_type)


def _get_device_index(device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    place = None if device is None or isinstance(device, int) else penlight.device(device)
    if place is not None and place.type == "cpu":
        if not allow_cpu:
            raise ValueError("expected an accelerator, but got the CPU")
        return -1
    index = device if place is None else place.index
    if index is None and not optional:
        raise ValueError(f"expected a device with an index, but got {device!r}")
    return index if index is not None else 0 if penlight.cuda.is_available() else -1


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    rows = [tensor.reshape(-1) for tensor in tensors]
    return rows[0] if len(rows) == 1 else penlight.cat(rows)


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    sizes = [tensor.numel() for tensor in tensors]
    return tuple(part.view(like.shape) for part, like in zip(flat[: sum(sizes)].split(sizes), tensors))


def _take_tensors(tensors: Iterable[Tensor], size_limit: int) -> Iterator[list[Tensor]]:
    """Lists of one type each, in order, of at most `size_limit` bytes unless a tensor alone is larger."""
    open_lists: dict[str, tuple[list[Tensor], int]] = {}
    for tensor in tensors:
        members, size = open_lists.get(tensor.type(), ([], 0))
        if members and size + tensor.nbytes > size_limit:
            yield members
            members, size = [], 0
        members.append(tensor)
        open_lists[tensor.type()] = members, size + tensor.nbytes
    yield from (members for members, _ in open_lists.values())
