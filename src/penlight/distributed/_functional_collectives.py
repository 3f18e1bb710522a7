"""Collectives that allocate their results. Here each is over when it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penlight import distributed
from penlight._core.tensor import Tensor
from penlight._names import discovery
from penlight.distributed.device_mesh import DeviceMesh
from penlight.distributed.nn import functional


def wait_tensor(tensor: Tensor) -> Tensor:
    """The tensor, whose collective is done."""
    return tensor


def _group(group: Any) -> Any:
    """From a group, a mesh, or a mesh and a dimension."""
    mesh, dim = group if isinstance(group, tuple) else (group, None)
    return mesh.get_group(dim) if isinstance(mesh, DeviceMesh) else group


def all_reduce(self: Tensor, reduceOp: str, group: Any, tag: str = "") -> Tensor:
    """The ranks' tensors combined. `reduceOp` is a name, such as "sum"."""
    return functional.all_reduce(self, getattr(distributed.ReduceOp, reduceOp.upper()), _group(group))


def all_to_all_single(
    self: Tensor,
    output_split_sizes: Sequence[int] | None,
    input_split_sizes: Sequence[int] | None,
    group: Any,
    tag: str = "",
) -> Tensor:
    """The rows that each rank has for this one."""
    rows = len(self) if output_split_sizes is None else sum(output_split_sizes)
    output = self.new_empty((rows, *self.shape[1:]))
    return functional.all_to_all_single(output, self, output_split_sizes, input_split_sizes, _group(group))


all_to_all_single_autograd = all_to_all_single

discovery.explain_gaps(__name__)
