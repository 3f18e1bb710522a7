"""DataParallel for a machine without GPUs."""

from __future__ import annotations

from typing import Any

from penlight.nn.modules.module import Module


class DataParallel(Module):
    """Calls `module` on the whole batch, as PyTorch's does without GPUs. State keys begin with `module.`."""

    def __init__(
        self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.device_ids = module, list[int]()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
