"""Ready-made parametrizations."""

from __future__ import annotations

from typing import Any, TypeVar

from penlight import Tensor
from penlight.nn.modules.module import Module
from penlight.nn.utils._orthogonal import _OrthMaps, _Orthogonal
from penlight.nn.utils.parametrize import register_parametrization
from penlight.nn.utils.spectral_norm import (
    as_matrix,
    output_dim,
    random_directions,
    refine,
    require_iterations,
    singular_value,
    unit,
)
from penlight.nn.utils.weight_norm import WHOLE, lengths, rescaled

M = TypeVar("M", bound="Module")

_FIRST_POWER_ITERATIONS = 15


def _tensor_of(module: Module, name: str) -> Tensor:
    tensor = getattr(module, name, None)
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer '{name}'")
    return tensor


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = WHOLE if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return rescaled(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


class _AcceptHookNames:
    """A load pre-hook that reads states saved under `nn.utils.weight_norm`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        for at, key in enumerate((f"{prefix}{self.name}_g", f"{prefix}{self.name}_v")):
            if key in state:
                state[f"{prefix}parametrizations.{self.name}.original{at}"] = state.pop(key)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Trains `name` as a length times a direction, with a norm per slice along `dim`."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(_AcceptHookNames(name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        require_iterations(n_power_iterations)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        matrix = as_matrix(weight.detach(), dim)
        if weight.dim() > 1:
            for name, direction in zip(("_u", "_v"), random_directions(matrix, eps)):
                self.register_buffer(name, direction)
            refine(matrix, self._u, self._v, _FIRST_POWER_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.dim() == 1:
            return unit(weight, self.eps)
        matrix = as_matrix(weight, self.dim)
        refine(matrix, self._u, self._v, self.n_power_iterations if self.training else 0, self.eps)
        return weight / singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divides `name` by its largest singular value, which each read in training refines."""
    step = _SpectralNorm(_tensor_of(module, name), n_power_iterations, output_dim(module, dim), eps)
    return register_parametrization(module, name, step)


def orthogonal(
    module: M, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> M:
    """Keeps the columns of `name` orthonormal, or its rows if they are fewer.

    The map is `matrix_exp`, `cayley` or `householder`; by default the last for real, oblong matrices.
    """
    weight = _tensor_of(module, name)
    if weight.dim() < 2:
        raise ValueError(f"orthogonal needs a matrix or a batch of them, not the shape {tuple(weight.shape)}")
    if orthogonal_map is None:
        is_square = weight.shape[-1] == weight.shape[-2]
        orthogonal_map = "matrix_exp" if is_square or weight.is_complex() else "householder"
    if orthogonal_map not in _OrthMaps.__members__:
        raise ValueError(f"orthogonal_map is one of {list(_OrthMaps.__members__)}, not {orthogonal_map!r}")
    step = _Orthogonal(weight, _OrthMaps[orthogonal_map], use_trivialization=use_trivialization)
    return register_parametrization(module, name, step, unsafe=True)
