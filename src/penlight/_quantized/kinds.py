"""The dtypes, schemes and storages of quantised tensors, and the holder of a layer's saved weights."""

from __future__ import annotations

from typing import Any

from penlight._core import dtypes
from penlight._core.storage import _storage_type

qint8, quint8, qint32 = dtypes.dtype("qint8", 1), dtypes.dtype("quint8", 1), dtypes.dtype("qint32", 4)
INTEGER_TYPES = {qint8: dtypes.int8, quint8: dtypes.uint8, qint32: dtypes.int32}

QInt8Storage = _storage_type("QInt8", qint8)
QUInt8Storage = _storage_type("QUInt8", quint8)
QInt32Storage = _storage_type("QInt32", qint32)


class qscheme:
    """How scales and zero points are laid over a tensor. There is one object for each way."""

    __module__ = "penlight"
    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


SCHEMES = (
    per_tensor_affine := qscheme("per_tensor_affine"),
    per_tensor_symmetric := qscheme("per_tensor_symmetric"),
    per_channel_affine := qscheme("per_channel_affine"),
    per_channel_symmetric := qscheme("per_channel_symmetric"),
    per_channel_affine_float_qparams := qscheme("per_channel_affine_float_qparams"),
)


class ScriptObject:
    """Packed weights as PyTorch's pickles hold them: `state` is their content and the name of their kind."""

    __module__ = "penlight"
    state: Any = None

    def __getstate__(self) -> Any:
        return self.state

    def __setstate__(self, state: Any) -> None:
        self.state = state


__all__ = [
    "QInt8Storage",
    "QInt32Storage",
    "QUInt8Storage",
    "ScriptObject",
    "per_channel_affine",
    "per_channel_affine_float_qparams",
    "per_channel_symmetric",
    "per_tensor_affine",
    "per_tensor_symmetric",
    "qint8",
    "qint32",
    "qscheme",
    "quint8",
]
