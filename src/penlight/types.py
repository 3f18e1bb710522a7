"""Names for annotations."""

import os
from collections.abc import Sequence
from typing import IO, TypeAlias

from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor as Tensor
from penlight._core.value_types import Size, device, layout

Number: TypeAlias = int | float | bool
Device: TypeAlias = device | str | int | None
FileLike: TypeAlias = str | os.PathLike[str] | IO[bytes]
_size: TypeAlias = Size | list[int] | tuple[int, ...]
_TensorOrTensors: TypeAlias = Tensor | Sequence[Tensor]
_int, _float, _bool, _dtype, _device, _layout = int, float, bool, dtype, device, layout
