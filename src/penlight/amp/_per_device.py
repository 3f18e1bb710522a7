"""The older spellings in `cpu.amp` and `cuda.amp`, which fix the kind of device."""

from __future__ import annotations

from typing import Any

from penlight._core import dtypes
from penlight.amp import GradScaler, autocast


class DeviceAutocast(autocast):
    _defaults: tuple[str, dtypes.dtype]

    def __init__(
        self, enabled: bool = True, dtype: dtypes.dtype | None = None, cache_enabled: bool = True
    ) -> None:
        super().__init__(self._defaults[0], dtype or self._defaults[1], enabled, cache_enabled)


class DeviceGradScaler(GradScaler):
    _device: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self._device, *args, **kwargs)
