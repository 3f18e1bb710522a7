"""Spectral normalisation by a hook: a weight is divided by an estimate of its largest singular value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

import penlight
from penlight import Tensor
from penlight.nn.utils._derived import DerivedWeight

if TYPE_CHECKING:
    from penlight.nn.modules.module import Module

M = TypeVar("M", bound="Module")


def output_dim(module: Module, dim: int | None) -> int:
    """`dim`, or by default the dimension of the weight that counts outputs."""
    return int(getattr(module, "transposed", False) is True) if dim is None else dim


def require_iterations(count: int) -> None:
    if count <= 0:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, not {count}")


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def unit(vector: Tensor, eps: float) -> Tensor:
    return vector / vector.norm().clamp(min=eps)


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """First guesses at the left and the right singular vector."""
    return [unit(matrix.new_empty(size).normal_(), eps) for size in matrix.shape]


def refine(matrix: Tensor, left: Tensor, right: Tensor, steps: int, eps: float) -> None:
    """Moves the two vectors towards the leading singular ones by power iteration, `left` first."""
    matrix = matrix.detach()
    with penlight.no_grad():
        for _ in range(steps):
            left.copy_(unit(matrix @ right, eps))
            right.copy_(unit(matrix.t().conj() @ left, eps))


def singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    # Copies, because a second forward pass before backward refines the vectors in place.
    return left.conj().clone() @ (matrix @ right.clone())


class SpectralNorm(DerivedWeight):
    suffixes = ("_orig", "_u", "_v")

    def __init__(
        self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12
    ) -> None:
        require_iterations(n_power_iterations)
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool | None = None) -> Tensor:
        weight, u, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        matrix = self.reshape_weight_to_matrix(weight)
        if module.training if do_power_iteration is None else do_power_iteration:
            refine(matrix.t().conj(), v, u, self.n_power_iterations, self.eps)
        return weight / singular_value(matrix, u, v)

    def reshape_weight_to_matrix(self, weight: Tensor) -> Tensor:
        return as_matrix(weight, self.dim)

    def _final_weight(self, module: Module) -> Tensor:
        return self.compute_weight(module, do_power_iteration=False)

    @staticmethod
    def apply(module: Module, name: str, n_power_iterations: int, dim: int, eps: float) -> SpectralNorm:
        hook, weight = SpectralNorm(name, n_power_iterations, dim, eps), SpectralNorm.source(module, name)
        u, v = random_directions(as_matrix(weight.detach(), dim), eps)
        delattr(module, name)
        setattr(module, f"{name}_orig", weight)
        setattr(module, name, weight.detach())  # so that initialising `name` still reaches the parameter
        module.register_buffer(f"{name}_u", u)
        module.register_buffer(f"{name}_v", v)
        module.register_forward_pre_hook(hook)
        return hook


class SpectralNormStateDictHook:
    """Stands for a hook that PyTorch's pickles hold. The state needs no work on the way in or out."""

    def __call__(self, *arguments: Any) -> None:
        pass


SpectralNormLoadStateDictPreHook = SpectralNormStateDictHook


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Trains `name` as `name_orig` over its largest singular value, which each training call refines."""
    SpectralNorm.apply(module, name, n_power_iterations, output_dim(module, dim), eps)
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Makes `name` a plain parameter again, with its present value."""
    SpectralNorm.undo(module, name)
    return module
