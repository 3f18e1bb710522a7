"""Type aliases for the arguments of layers."""

from __future__ import annotations

from collections.abc import Sequence

import penlight

Device = penlight.device | str | int | None
DType = penlight.dtype | None
Ints = int | Sequence[int]
Floats = float | Sequence[float]
OptionalInts = int | Sequence[int | None] | None

_size_any_t = _size_1_t = _size_2_t = _size_3_t = _size_4_t = _size_5_t = _size_6_t = Ints
_size_any_opt_t = _size_2_opt_t = _size_3_opt_t = OptionalInts
_ratio_any_t = _ratio_2_t = _ratio_3_t = Floats
