"""The child in which a quantised linear layer keeps its weights."""

from __future__ import annotations

from typing import Any, ClassVar

import penlight
from penlight import Tensor
from penlight._quantized.kinds import qint8
from penlight._quantized.packed import PackedLinear
from penlight.ao.nn.quantized._packing import HoldsPacked, blank


class LinearPackedParams(HoldsPacked):
    """Its entry in a state dict is the pair of the weight and the bias."""

    _version = 3
    _packed: ClassVar[dict[str, Any]] = {"_packed_params": PackedLinear}
    _unused_entries = ("dtype",)

    def __init__(self, dtype: penlight.dtype = qint8) -> None:
        super().__init__()
        self._packed_params = blank(1, 1, False, dtype)

    @property
    def dtype(self) -> penlight.dtype:
        return self._packed_params.dtype

    def set_weight_bias(self, weight: Tensor, bias: Tensor | None) -> None:
        self._packed_params = PackedLinear(weight, bias)

    def _weight_bias(self) -> tuple[Tensor, Tensor | None]:
        return self._packed_params.weight(), self._packed_params.bias

    def _entries(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "_packed_params": self._weight_bias()}

    def _parts_in(self, name: str, entry: Any) -> list[Any]:
        return [entry]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"dtype": self.dtype}
