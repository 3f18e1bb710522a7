"""What the dynamic layers share: making packed weights, and saving and loading them as PyTorch does."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar

import penlight
from penlight import Tensor, nn
from penlight._quantized import kinds
from penlight._quantized.filling import when_filled
from penlight._quantized.packed import PackedLinear
from penlight.nn.modules._loading import TRANSACTION, Transaction


def blank(outputs: int, inputs: int, has_bias: bool, dtype: penlight.dtype) -> PackedLinear:
    if dtype not in (kinds.qint8, penlight.float16):
        raise RuntimeError(f"a dynamically quantised layer is of qint8 or float16, not of {dtype}")
    weight = penlight.zeros(outputs, inputs, dtype=penlight.int8 if dtype is kinds.qint8 else dtype)
    if dtype is kinds.qint8:
        weight = penlight._make_per_tensor_quantized_tensor(weight, 1, 0)
    return PackedLinear(weight, penlight.zeros(outputs) if has_bias else None)


def from_floats(layer: nn.Module, weight: Tensor, bias: Tensor | None) -> PackedLinear:
    """Quantised as the layer's qconfig says."""
    from penlight.ao.quantization.qconfig import default_dynamic_qconfig

    observer = (getattr(layer, "qconfig", None) or default_dynamic_qconfig).weight()
    if observer.dtype is penlight.float16:
        return PackedLinear(weight, bias)
    if observer.dtype is not kinds.qint8:
        raise AssertionError(f"the weight's observer must be of qint8 or float16, not of {observer.dtype}")
    values = weight.detach().float()
    observer(values)
    scale, zero_point = observer.calculate_qparams()
    if observer.qscheme in (kinds.per_tensor_affine, kinds.per_tensor_symmetric) or not values.numel():
        return PackedLinear(penlight.quantize_per_tensor(values, scale, zero_point, kinds.qint8), bias)
    return PackedLinear(
        penlight.quantize_per_channel(values, scale, zero_point, observer.ch_axis, kinds.qint8), bias
    )


def require_kind(layer: nn.Module, kind: type, maker: type) -> None:
    if not isinstance(layer, kind):
        raise AssertionError(
            f"{maker.__name__}.from_float takes an nn.{kind.__name__}, not {type(layer).__name__}"
        )


class HoldsPacked(nn.Module):
    """A module whose state is packed weights. `_packed` gives the class of each attribute that has some."""

    _packed: ClassVar[dict[str, Any]] = {}
    _unused_entries: ClassVar[tuple[str, ...]] = ()

    def _entries(self) -> dict[str, Any]:
        return {name: getattr(self, name).saved() for name in self._packed}

    def _parts_in(self, name: str, entry: Any) -> list[Any]:
        return self._packed[name].parts_in(entry)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | HoldsPacked._entries(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        def pack() -> None:
            for name, kind in self._packed.items():
                setattr(self, name, kind.of(kind.parts_in(state[name])))

        super().__setstate__(state)
        when_filled(pack)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update((prefix + name, entry) for name, entry in self._entries().items())

    def _loaded(self, name: str, entry: Any) -> Any:
        parts, needed = self._parts_in(name, entry), getattr(self, name).shapes
        if (found := [tuple(weight.shape) for weight, _ in parts]) != needed:
            raise RuntimeError(f"size mismatch: {found} in the state, {needed} in the module")
        return self._packed[name].of(parts)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        unknown: list[str] = []
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unknown, error_msgs
        )
        known = {prefix + name for name in (*self._packed, *self._unused_entries)}
        unexpected_keys += [key for key in unknown if key not in known]
        transaction = local_metadata.get(TRANSACTION) or Transaction([], deferred=False)
        for name in self._packed:
            if (key := prefix + name) not in state_dict:
                missing_keys += [key] * strict
                continue
            try:
                packed = self._loaded(name, state_dict[key])
            except (RuntimeError, TypeError, ValueError, AttributeError) as error:
                error_msgs.append(f"'{key}' does not fit: {error}")
            else:
                transaction.replace(partial(setattr, self, name), getattr(self, name), packed)

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        if self._packed and not fn(penlight.empty(0, device="cpu")).is_cpu:
            raise NotImplementedError("a dynamically quantised layer runs on the CPU only")
        return super()._apply(fn, recurse)
