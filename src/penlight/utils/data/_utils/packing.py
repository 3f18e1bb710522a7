"""Pickles what passes between a loader and a worker. Large buffers go in slabs, the rest in the pickle."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from penlight import _C, Tensor, UntypedStorage
from penlight._core.value_types import CPU
from penlight._platform import shared_memory
from penlight._platform.shared_memory import Segment
from penlight.multiprocessing.reductions import reduce_tensor
from penlight.utils.data._utils import worker

_UNUSED_BYTES = 4096  # a view is sent with its whole storage, unless that is this much over twice its size


def _storage_over(buffer: Any) -> UntypedStorage:
    values = _C.borrow_memory(buffer)
    if isinstance(buffer, bytes | bytearray):
        return values.clone().untyped_storage()
    return shared_memory.mark(values.untyped_storage(), shared_memory.LENT)


class _Pickler(ForkingPickler):
    """Sends the values of tensors. With `pass_on`, those that are shared already stay so."""

    def __init__(
        self,
        file: io.BytesIO,
        in_band: Callable[[pickle.PickleBuffer], bool] | None,
        pass_on: Callable[[Segment], None] | None,
    ) -> None:
        super().__init__(file, 5, True, in_band)
        self._pass_on = pass_on

    def _stays_shared(self, storage: UntypedStorage) -> shared_memory.Region | None:
        return shared_memory.region_of(storage) if self._pass_on else None

    def _values(self, tensor: Tensor) -> Tensor:
        values = _C.alias_as(tensor, Tensor)
        storage = values.untyped_storage()
        if (
            storage.nbytes() <= 2 * values.nbytes + _UNUSED_BYTES
            or not values.is_cpu
            or self._stays_shared(storage)
        ):
            return values
        return (
            worker.new_batch(values.shape, values.dtype).copy_(values)
            if values.is_contiguous()
            else values.clone()
        )

    def reducer_override(self, value: Any) -> Any:
        if getattr(type(value), "__reduce_ex__", None) is Tensor.__reduce_ex__:
            return reduce_tensor(value, self._values(value))
        if type(value) is Segment and self._pass_on:
            self._pass_on(value)
            return shared_memory.known_segment, (value.key,)
        if type(value) is not UntypedStorage or value.device is not CPU:
            return NotImplemented
        if region := self._stays_shared(value):
            return Segment.storage_at, (region.segment, region.offset, value.nbytes())
        return _storage_over, (pickle.PickleBuffer(_C.export_memory(value._as_tensor(), "share")),)


def dumps(
    value: object,
    in_band: Callable[[pickle.PickleBuffer], bool] | None = None,
    pass_on: Callable[[Segment], None] | None = None,
) -> bytes:
    file = io.BytesIO()
    _Pickler(file, in_band, pass_on).dump(value)
    return file.getvalue()
