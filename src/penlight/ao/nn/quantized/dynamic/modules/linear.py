"""The dynamically quantised linear layer."""

from __future__ import annotations

from typing import Any, Self

import penlight
from penlight import Tensor, nn
from penlight._quantized.kinds import qint8
from penlight.ao.nn.quantized._packing import HoldsPacked, blank, from_floats, require_kind
from penlight.ao.nn.quantized.modules.linear import LinearPackedParams


class Linear(HoldsPacked):
    """An `nn.Linear` whose weight is of qint8 or float16. With qint8, the input is rounded too."""

    _version = 4
    _unused_entries = ("scale", "zero_point")  # of a quantised output, which a dynamic layer does not have

    def __init__(
        self, in_features: int, out_features: int, bias_: bool = True, dtype: penlight.dtype = qint8
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.scale, self.zero_point, self.version = 1.0, 0, self._version
        self._packed_params = LinearPackedParams(dtype)
        self._packed_params._packed_params = blank(out_features, in_features, bias_, dtype)

    @classmethod
    def from_float(cls, mod: Any, use_precomputed_fake_quant: bool = False) -> Self:
        """The quantised form of an `nn.Linear`, by its `qconfig` if it has one."""
        require_kind(mod, nn.Linear, cls)
        packed = from_floats(mod, mod.weight, mod.bias)
        layer = cls(1, 1, dtype=packed.dtype)
        layer.out_features, layer.in_features = packed.shape
        layer._packed_params._packed_params = packed
        return layer

    def forward(self, x: Tensor) -> Tensor:
        return self._packed_params._packed_params.apply(x)

    def weight(self) -> Tensor:
        """A copy of the weight: a quantised tensor, or float32 for a layer of float16."""
        return self._packed_params._packed_params.weight()

    def bias(self) -> Tensor | None:
        return self._packed_params._packed_params.bias

    def _weight_bias(self) -> tuple[Tensor, Tensor | None]:
        return self._packed_params._weight_bias()

    def set_weight_bias(self, w: Tensor, b: Tensor | None) -> None:
        """Takes a weight of qint8, or one of floats to keep in float16."""
        self._packed_params.set_weight_bias(w, b)

    def _entries(self) -> dict[str, Any]:
        return {"scale": penlight.tensor(self.scale), "zero_point": penlight.tensor(self.zero_point)}

    def _get_name(self) -> str:
        return "DynamicQuantizedLinear"

    def _describe_children(self) -> list[str]:
        return []

    def extra_repr(self) -> str:
        packed = self._packed_params._packed_params
        scheme = f", qscheme={packed.quantizer.scheme}" if packed.dtype is qint8 else ""
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, dtype={packed.dtype}{scheme}"
        )
