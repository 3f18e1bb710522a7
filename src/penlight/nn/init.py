"""Fills tensors with initial values, in place and outside autograd.

The random ones draw what PyTorch's draw, in the same order, so that a seed gives the same model in both.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import penlight
from penlight import Tensor
from penlight._dispatch.levels import all_slices

if TYPE_CHECKING:
    from penlight import Generator


_LINEAR_MAPS = ("linear", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
_GAINS = {**dict.fromkeys(_LINEAR_MAPS, 1), "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}

# With more of a normal's mass than this between the bounds, it is cheaper to redraw the rest.
_MASS_FOR_REDRAWING = 0.3


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance of a signal through `nonlinearity`; `param` is a leaky slope."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        raise ValueError(f"calculate_gain: unknown {nonlinearity!r}; choose leaky_relu, {', '.join(_GAINS)}")
    if isinstance(param, bool) or not isinstance(param, int | float | None):
        raise ValueError(f"calculate_gain: the slope of leaky_relu must be a number, not {param!r}")
    return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def _require_rank(name: str, tensor: Tensor, lowest: int, highest: float = math.inf) -> None:
    if not lowest <= tensor.dim() <= highest:
        ranks = {lowest: f"{lowest}", math.inf: f"{lowest} or more"}.get(highest, f"{lowest} to {highest}")
        raise ValueError(f"{name}: needs a tensor of {ranks} dimensions, but got shape {tuple(tensor.shape)}")


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _require_rank("fan_in and fan_out", tensor, 2)
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draws evenly from [a, b)."""
    with penlight.no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draws from a normal distribution."""
    with penlight.no_grad():
        return tensor.normal_(mean, std, generator=generator)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Sets every element to `val`."""
    with penlight.no_grad():
        return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Sets every element to one."""
    with penlight.no_grad():
        return tensor.fill_(1)


def zeros_(tensor: Tensor) -> Tensor:
    """Sets every element to zero."""
    with penlight.no_grad():
        return tensor.zero_()


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draws from the part of a normal distribution that lies in [a, b], by rejection."""
    if not a <= b:
        raise RuntimeError(f"trunc_normal_: the bounds must be in order, but a={a} and b={b}")
    low, high = (a - mean) / std, (b - mean) / std
    mass = (math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2))) / 2
    peak = min(max(0, low), high)

    def propose() -> tuple[Tensor, Tensor]:
        """Candidates, and which of them are rejected."""
        draws = penlight.empty_like(tensor)
        if mass > _MASS_FOR_REDRAWING:
            draws.normal_(mean, std, generator=generator)
            return draws, (draws < a) | (draws > b)
        draws.uniform_(a, b, generator=generator)
        log_density = (peak**2 - ((draws - mean) / std) ** 2) / 2
        return draws, penlight.empty_like(tensor).uniform_(generator=generator).log() > log_density

    if tensor.is_meta:
        return tensor
    with penlight.no_grad():
        values, rejected = propose()
        while all_slices(rejected).any():
            draws, rejected_again = propose()
            values, rejected = penlight.where(rejected, draws, values), rejected & rejected_again
        return tensor.copy_(values)


def eye_(tensor: Tensor) -> Tensor:
    """Makes a matrix the identity."""
    _require_rank("eye_", tensor, 2, 2)
    with penlight.no_grad():
        tensor.zero_().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Makes a convolution's weight pass as many channels as it can through unchanged."""
    _require_rank("dirac_", tensor, 3, 5)
    if tensor.shape[0] % groups:
        raise ValueError(f"dirac_: {tensor.shape[0]} output channels do not divide into {groups} groups")
    with penlight.no_grad():
        centres = tensor.zero_()[(..., *(size // 2 for size in tensor.shape[2:]))]
        centres.unflatten(0, (groups, tensor.shape[0] // groups)).diagonal(0, 1, 2).fill_(1)
    return tensor


def _spread_evenly(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    with penlight.no_grad():
        return tensor.uniform_(-math.sqrt(3) * std, math.sqrt(3) * std, generator=generator)


def _spread_normally(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    with penlight.no_grad():
        return tensor.normal_(0, std, generator=generator)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draws evenly, with variance 2 gain² / (fan_in + fan_out)."""
    return _spread_evenly(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draws normally, with variance 2 gain² / (fan_in + fan_out)."""
    return _spread_normally(tensor, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draws evenly, with variance gain² / fan; `a` is the leaky slope."""
    return _spread_evenly(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draws normally, with variance gain² / fan; `a` is the leaky slope."""
    return _spread_normally(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthonormal_columns(matrix: Tensor) -> Tensor:
    """The Q of the one QR factorisation whose R has a positive diagonal."""
    q, r = penlight.linalg.qr(matrix)
    signs = r.diagonal(0, -2, -1).sgn()
    return q * (signs + (signs == 0)).unsqueeze(-2)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draws a matrix with orthonormal rows or columns; dimensions after the first count as one."""
    _require_rank("orthogonal_", tensor, 2)
    if tensor.numel() == 0 or tensor.is_meta:
        return tensor
    with penlight.no_grad():
        draws = tensor.new_empty(tensor.shape).flatten(1).normal_(generator=generator)
        wide = draws.shape[0] < draws.shape[1]
        basis = orthonormal_columns(draws.t()).t() if wide else orthonormal_columns(draws)
        return tensor.copy_(basis.reshape(tensor.shape) * gain)


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Draws a matrix normally, then zeroes the share `sparsity` of each column."""
    _require_rank("sparse_", tensor, 2, 2)
    rows, columns = tensor.shape
    with penlight.no_grad():
        tensor.normal_(0, std, generator=generator)
        for column in range(columns):
            order = penlight.randperm(rows, generator=generator, device=tensor.device)
            tensor[order[: math.ceil(sparsity * rows)], column] = 0
    return tensor


# The names that old programs use.
uniform, normal, constant, eye, dirac = uniform_, normal_, constant_, eye_, dirac_
xavier_uniform, xavier_normal, orthogonal, sparse = xavier_uniform_, xavier_normal_, orthogonal_, sparse_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_

__all__ = [
    name
    for name, value in globals().items()
    if getattr(value, "__module__", "") == __name__ and name[0] != "_" and name != "orthonormal_columns"
]

_no_grad_uniform_, _no_grad_normal_, _no_grad_trunc_normal_ = uniform_, normal_, trunc_normal_
_no_grad_fill_, _no_grad_zero_ = constant_, zeros_
