"""`penlight.quantize_weights`. Pickles of its models name this module.

A state dict has plain tensors, which any format can hold: the codes under the weight's own name, so that a
model of floats refuses them, and beside them `NAME_scales` and `NAME_shape`.
"""

from __future__ import annotations

from typing import Any, TypeVar

import penlight
from penlight import Tensor, nn
from penlight._ops.nn.low_bit import _low_bit_linear
from penlight._quantized.weights import LowBitWeight, _rebuild_weight  # noqa: F401
from penlight.nn import functional as F
from penlight.nn.modules._loading import ASSIGN
from penlight.nn.parameter import is_lazy

__all__ = ["LowBitLinear", "LowBitWeight", "quantize_weights"]

Model = TypeVar("Model", bound=nn.Module)


class LowBitLinear(nn.Linear):
    """What `quantize_weights` makes of an `nn.Linear`. It only saves a dispatch on the weight."""

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if type(weight) is LowBitWeight and input.size(-1) == weight.direct_inputs:
            codes, scales, outputs, _, bits = weight.grouped
            return _low_bit_linear(input, codes, scales, self.bias, outputs, bits)
        return F.linear(input, weight, self.bias)

    def extra_repr(self) -> str:
        bits = f", bits={self.weight.grouped.bits}" if isinstance(self.weight, LowBitWeight) else ""
        return super().extra_repr() + bits


def _own_weights(module: nn.Module, prefix: str) -> dict[str, LowBitWeight]:
    return {prefix + name: each for name, each in module._persistent_tensors() if type(each) is LowBitWeight}


def _save_parts(module: nn.Module, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    for key, weight in _own_weights(module, prefix).items():
        state[key], state[f"{key}_scales"] = weight.grouped.codes.detach(), weight.grouped.scales.detach()
        state[f"{key}_shape"] = penlight.tensor(weight.shape, device="cpu")


def _described(shape: Any, *parts: Any) -> list[Any]:
    return [shape, *((each.dtype, tuple(each.shape)) if isinstance(each, Tensor) else each for each in parts)]


def _join_parts(
    module: nn.Module,
    state: dict[str, Any],
    prefix: str,
    metadata: Any,
    strict: bool,
    missing: list[str],
    *_: Any,
) -> None:
    for key, weight in _own_weights(module, prefix).items():
        own, values = weight.grouped, state.get(key)
        others = f"{key}_scales", f"{key}_shape"
        missing += [name for name in others if strict and values is None and name not in state]
        scales, shape = (state.pop(name, None) for name in others)
        if not isinstance(values, Tensor):
            continue
        if values.is_floating_point():
            if metadata.get(ASSIGN) and values.shape == weight.shape:
                state[key] = LowBitWeight.of(values, own.bits, weight.is_transposed)
            continue
        found = _described(shape.tolist() if isinstance(shape, Tensor) else shape, values, scales)
        if found != (needed := _described(list(weight.shape), own.codes, own.scales)):
            raise RuntimeError(
                f"load_state_dict: '{key}' has {own.bits} bits in the module, so its shape, codes and scales "
                f"must be {needed}, but the state has {found}"
            )
        grouped = own._replace(codes=values.contiguous(), scales=scales.contiguous())
        state[key] = LowBitWeight.over(grouped, weight.dtype, weight.is_transposed)


def _is_transposed_linear(module: nn.Module) -> bool:
    """Whether it is the layer of GPT-2 in transformers, which multiplies by its weight as that stands."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def _layer_weights(model: nn.Module) -> dict[int, bool]:
    """The id of each weight to quantise, and whether it is (inputs, outputs)."""
    found: dict[int, bool] = {}
    for name, module in model.named_modules():
        weight = module._parameters.get("weight")
        if weight is not None and (isinstance(module, nn.Linear) or _is_transposed_linear(module)):
            if is_lazy(weight):
                raise ValueError(
                    f"quantize_weights: the layer {name!r} has no weight until it has been called"
                )
            if weight.ndim != 2 or not weight.is_floating_point():
                raise TypeError(
                    f"quantize_weights: the weight of {name!r} must be a matrix of floats, "
                    f"not {weight.dtype} of shape {tuple(weight.shape)}"
                )
            found.setdefault(id(weight), _is_transposed_linear(module))
    return found


@penlight.inference_mode(False)
@penlight.no_grad()
def quantize_weights(model: Model, bits: int = 8) -> Model:
    """Gives the linear layers weights of 8 or 4 bits, in place, and returns the model.

    Whatever is tied to such a weight, as an embedding may be, shares its codes.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"quantize_weights takes a Module, not {type(model).__name__}")
    if not isinstance(bits, int) or bits not in (4, 8):
        raise ValueError(f"quantize_weights: bits must be 8 or 4, not {bits!r}")
    weights = _layer_weights(model)
    holders: dict[int, list[tuple[nn.Module, str]]] = {key: [] for key in weights}
    for module in model.modules():
        for name in module._parameters:
            holders.get(id(module._parameters[name]), []).append((module, name))
    for key, slots in holders.items():  # by id, so that each float weight is freed in its turn
        module, name = slots[0]
        weight = nn.Parameter(LowBitWeight.of(module._parameters[name], bits, weights[key]), False)
        for module, name in slots:
            module._parameters[name] = weight
            if _save_parts not in module._state_dict_hooks.values():
                module.register_state_dict_post_hook(_save_parts)
                module.register_load_state_dict_pre_hook(_join_parts)
            if type(module) is nn.Linear:
                module.__class__ = LowBitLinear
    return model
