"""DataParallel for a process with one GPU, or none."""

from __future__ import annotations

from itertools import chain
from typing import Any

import penlight
from penlight import Tensor
from penlight.nn.modules.module import Module


class DataParallel(Module):
    """Calls `module` on the whole batch. State keys begin with `module.`.

    If there is a GPU, the module is moved to it, and so are the tensors among the arguments of each call.
    """

    def __init__(
        self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.device_ids = module, list[int]()
        if not penlight.cuda.is_available():
            return
        if device_ids is not None and not len(device_ids):
            raise RuntimeError("device_ids names no device; leave it out to use the GPU")
        for device in (*(device_ids or ()), output_device):
            penlight.cuda.get_device_name(device)  # it raises for any other than the GPU
        self.device_ids, self.output_device, self.dim = [0], 0, dim
        self.src_device_obj = penlight.device("cuda", 0)
        module.cuda()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            if not all(each.is_cuda for each in chain(self.module.parameters(), self.module.buffers())):
                raise RuntimeError("DataParallel needs all of its module on cuda:0; elsewhere, call .module")
            from penlight._core.pytree import tree_map_only  # too slow to load with every layer

            inputs, kwargs = tree_map_only(Tensor, lambda tensor: tensor.cuda(), (inputs, kwargs))
        return self.module(*inputs, **kwargs)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: Any = None,
) -> Any:
    """One call of `DataParallel(module)`."""
    args = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return DataParallel(module, device_ids, output_device, dim)(*args, **(module_kwargs or {}))
