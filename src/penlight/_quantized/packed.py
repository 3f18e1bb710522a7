"""The weights of dynamically quantised layers, in the form that their kernel reads."""

from __future__ import annotations

from typing import Any, NamedTuple

from penlight._core import dtypes
from penlight._core.limits import finfo
from penlight._core.tensor import Tensor
from penlight._ops.linalg.products import linear
from penlight._ops.nn.low_bit import PANEL, _low_bit_linear, integers_of, packed
from penlight._ops.shape.padding import constant_pad_nd
from penlight._quantized.kinds import ScriptObject, qint8
from penlight._quantized.tensors import QuantizedTensor

_LINEAR = "__torch__.torch.classes.quantized.LinearPackedParamsBase"
_CELL = "__torch__.torch.classes.rnn.CellParamsBase"


def _script_object(content: Any, kind: str) -> ScriptObject:
    holder = ScriptObject()
    holder.state = (content, kind)
    return holder


def _content(holder: Any, kind: str) -> Any:
    match holder:
        case ScriptObject(state=(content, found)) if found == kind:
            return content
    raise RuntimeError(f"expected the packed weights of a quantised layer, but got {type(holder).__name__}")


def _panels(integers: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The codes and the scales, with all the inputs in one group."""
    outputs, inputs = integers.shape
    padded = constant_pad_nd(integers, (0, -inputs % 4 if inputs else 4, 0, -outputs % PANEL))
    scales = constant_pad_nd(scale.expand(outputs, 1), (0, 0, 0, -outputs % PANEL))
    return packed(padded.unsqueeze(1), 8), scales.reshape(len(padded) // PANEL, 1, PANEL).contiguous()


class PackedLinear:
    """A matrix and a bias. The matrix is given as qint8, or as floats to keep in float16."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        if not isinstance(weight, Tensor) or weight.ndim != 2:
            raise RuntimeError("the weight of a quantised layer must be a matrix")
        self.shape = self.outputs, self.inputs = tuple(weight.shape)
        if bias is not None and not (isinstance(bias, Tensor) and bias.shape == (self.outputs,)):
            raise RuntimeError(f"the bias must be None or a tensor of shape ({self.outputs},)")
        self.bias = None if bias is None else bias.detach().to(dtypes.float32, copy=True)
        self.dtype = qint8 if weight.is_quantized else dtypes.float16
        self.direct_inputs: int | None = None  # how many features, if the layer is just one call of the op
        if weight.is_floating_point():
            largest = finfo(dtypes.float16).max
            self.halves = weight.detach().float().clamp(-largest, largest).half()
            return
        if not isinstance(weight, QuantizedTensor) or weight.dtype is not qint8 or weight._quantizer.axis:
            raise RuntimeError(
                "the weight must be of floats, or of qint8 with one scale or one for each row; "
                f"it is of {weight.dtype}"
            )
        self.quantizer = weight._quantizer
        scale, zero = self.quantizer.spread(weight._integers)
        self.codes, self.scales = _panels(weight._integers, scale)
        if zero.is_meta or not zero.any():
            self.direct_inputs = self.inputs
        else:  # a zero point takes a multiple of the rounded input's sum away
            self.ones = _panels(self.codes.new_ones((1, self.inputs)), scale.new_ones(()))
            self.shifts = (-zero * scale).reshape(-1)

    def apply(self, input: Tensor) -> Tensor:
        if input.size(-1) == self.direct_inputs:
            return _low_bit_linear(input, self.codes, self.scales, self.bias, self.outputs, 8)
        if input.size(-1) != self.inputs or input.dtype not in (dtypes.float32, *dtypes.HALVES):
            raise RuntimeError(
                f"the layer takes {self.inputs} features of float32, bfloat16 or float16, "
                f"not {input.dtype} of shape {tuple(input.shape)}"
            )
        wide = input.float()
        if self.dtype is dtypes.float16:
            return linear(wide, self.halves.float(), self.bias).to(input.dtype)
        result = _low_bit_linear(wide, self.codes, self.scales, self.bias, self.outputs, 8)
        return result.addcmul(_low_bit_linear(wide, *self.ones, None, 1, 8), self.shifts).to(input.dtype)

    def weight(self) -> Tensor:
        if self.dtype is dtypes.float16:
            return self.halves.float()
        integers = integers_of(self.codes[:, 0].transpose(1, 2), 8, dtypes.int16).flatten(0, 1)
        return QuantizedTensor.over(
            integers[: self.outputs, : self.inputs].char().contiguous(), self.quantizer
        )

    def saved(self) -> ScriptObject:
        return _script_object((self.weight(), self.bias), _LINEAR)

    @staticmethod
    def parts_in(holder: Any) -> list[Any]:
        """The weight and the bias, in a list of one pair."""
        return [_content(holder, _LINEAR)]

    @staticmethod
    def of(parts: list[Any]) -> PackedLinear:
        return PackedLinear(*parts[0])

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self.shape]


class PackedCell(NamedTuple):
    """One direction of one recurrent layer."""

    ih: PackedLinear
    hh: PackedLinear

    def saved(self) -> ScriptObject:
        halves = [each.saved() for each in self]
        if self.ih.dtype is dtypes.float16:
            return _script_object(("quantized_fp16", [], [], [], halves), _CELL)
        biases = [each.scales.new_zeros(each.outputs) if each.bias is None else each.bias for each in self]
        return _script_object(("quantized_dynamic", biases, [], [1], halves), _CELL)

    @staticmethod
    def parts_in(holder: Any) -> list[Any]:
        match _content(holder, _CELL):
            case ("quantized_fp16" | "quantized_dynamic", _, _, _, [ih, hh]):
                return [_content(ih, _LINEAR), _content(hh, _LINEAR)]
        raise RuntimeError("the packed weights of the recurrent layer are of no known form")

    @staticmethod
    def of(parts: list[Any]) -> PackedCell:
        return PackedCell(*(PackedLinear(*pair) for pair in parts))

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [each.shape for each in self]
