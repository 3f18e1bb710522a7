"""Ranks laid out as a grid, with a process group along each of its dimensions."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import penlight
from penlight._core.tensor import Tensor
from penlight._names import discovery
from penlight.distributed._groups import ProcessGroup, get_rank, get_world_size, is_initialized
from penlight.distributed._setup import init_process_group, new_group

__all__ = ["DeviceMesh", "init_device_mesh"]


class DeviceMesh:
    """`mesh` holds global ranks. Every rank makes the same one, which starts the default group if need be."""

    def __init__(self, device_type: str, mesh: Any, *, mesh_dim_names: Sequence[str] | None = None) -> None:
        if device_type != "cpu":
            raise RuntimeError(f"collectives use no accelerator, so a mesh cannot be of {device_type!r}")
        self.device_type, self.mesh = device_type, penlight.as_tensor(mesh, penlight.int32, "cpu").clone()
        self.mesh_dim_names = names = tuple(mesh_dim_names) if mesh_dim_names else None
        if names and not len(set(names)) == len(names) == self.ndim:
            raise RuntimeError(f"a mesh of {self.ndim} dimensions needs as many distinct names, not {names}")
        if not is_initialized():
            init_process_group()
        ranks = self.mesh.flatten().tolist()
        if len(set(ranks)) < len(ranks) or not set(ranks) <= set(range(get_world_size())):
            raise RuntimeError(f"a mesh needs distinct ranks below {get_world_size()}, but has {ranks}")
        self._coordinate: list[int] | None = next(iter((self.mesh == get_rank()).nonzero().tolist()), None)
        self._groups = [
            new_group(self._through_here([dim]).tolist(), sort_ranks=False)
            for dim in range(self.ndim if self._coordinate is not None else 0)
        ]

    @property
    def ndim(self) -> int:
        return self.mesh.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.mesh.shape)

    def size(self, mesh_dim: int | None = None) -> int:
        """The number of ranks, in all or along one dimension."""
        return self.mesh.numel() if mesh_dim is None else self.mesh.size(mesh_dim)

    def get_rank(self) -> int:
        """This process's global rank."""
        return get_rank()

    def get_coordinate(self) -> tuple[int, ...] | None:
        """This rank's place in the grid, if it has one."""
        return None if self._coordinate is None else tuple(self._coordinate)

    def _dim(self, wanted: int | str | None) -> int:
        if self._coordinate is None:
            raise RuntimeError(f"rank {get_rank()} is not in {self}")
        if wanted is None and self.ndim > 1:
            raise RuntimeError(f"the mesh has {self.ndim} dimensions, so mesh_dim must say which is meant")
        if not isinstance(wanted, str):
            return wanted or 0
        if wanted not in (names := self.mesh_dim_names or ()):
            raise KeyError(f"the mesh's dimensions are named {names}, and none is {wanted!r}")
        return names.index(wanted)

    def get_group(self, mesh_dim: int | str | None = None) -> ProcessGroup:
        """The ranks that differ from this one only along that dimension."""
        return self._groups[self._dim(mesh_dim)]

    def get_all_groups(self) -> list[ProcessGroup]:
        """`get_group` for each dimension."""
        return list(self._groups)

    def get_local_rank(self, mesh_dim: int | str | None = None) -> int:
        """This rank's index along that dimension."""
        return self.get_group(mesh_dim).rank()

    def _through_here(self, dims: list[int]) -> Tensor:
        return self.mesh[
            tuple(slice(None) if d in dims else at for d, at in enumerate(self._coordinate or ()))
        ]

    def __getitem__(self, mesh_dim_names: str | Sequence[str]) -> DeviceMesh:
        """The part of the grid along these dimensions that has this rank in it."""
        names = (mesh_dim_names,) if isinstance(mesh_dim_names, str) else tuple(mesh_dim_names)
        dims = list(map(self._dim, names))
        if dims != sorted(set(dims)) or not all(isinstance(name, str) for name in names):
            raise KeyError(f"a part of a mesh takes some of {self.mesh_dim_names} in order, not {names}")
        part = copy.copy(self)
        part.mesh, part.mesh_dim_names = self._through_here(dims), names
        part._groups = [self._groups[dim] for dim in dims]
        part._coordinate = [group.rank() for group in part._groups]
        return part

    def _key(self) -> tuple[Any, ...]:
        return self.shape, tuple(self.mesh.flatten().tolist()), self.mesh_dim_names

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceMesh) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"DeviceMesh('cpu', {self.mesh.tolist()}, mesh_dim_names={self.mesh_dim_names})"


def init_device_mesh(
    device_type: str, mesh_shape: Sequence[int], *, mesh_dim_names: Sequence[str] | None = None
) -> DeviceMesh:
    """A mesh of the first ranks, row by row."""
    ranks = penlight.arange(math.prod(mesh_shape), device="cpu").view(tuple(mesh_shape))
    return DeviceMesh(device_type, ranks, mesh_dim_names=mesh_dim_names)


discovery.explain_gaps(__name__)
