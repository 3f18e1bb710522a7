"""Points that cover the unit cube more evenly than random ones."""

from __future__ import annotations

import importlib
from typing import Any, Self

import penlight
from penlight import Tensor

__all__ = ["SobolEngine"]


def _direction_numbers(dimension: int, bits: int) -> Tensor:
    """Those of Joe and Kuo (2008), from SciPy's copy of their table."""
    try:
        qmc = importlib.import_module("scipy.stats.qmc")
    except ImportError as error:
        raise ImportError(
            "SobolEngine needs SciPy; install it with pip install 'penlight[special]'"
        ) from error
    return penlight.from_numpy(qmc.Sobol(dimension, scramble=False, bits=bits)._sv.astype("int64"))


class SobolEngine:
    """The Sobol sequence. `scramble` mixes and flips each coordinate's bits at random (Matoušek, 1998)."""

    MAXBIT = 30
    MAXDIM = 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"SobolEngine takes from 1 to {self.MAXDIM} dimensions, not {dimension}")
        self.dimension, self.scramble, self.seed, self.num_generated = dimension, scramble, seed, 0
        self.sobolstate = _direction_numbers(dimension, self.MAXBIT)
        self.shift = self.sobolstate.new_zeros(dimension)
        if scramble:
            self._mix(None if seed is None else penlight.Generator().manual_seed(seed))

    def _mix(self, generator: penlight.Generator | None) -> None:
        def coins(*shape: int) -> Tensor:
            return penlight.randint(2, (self.dimension, *shape), generator=generator, device="cpu")

        bits = self.MAXBIT
        self.shift = (coins(bits) << penlight.arange(bits, device="cpu")).sum(1)
        matrices, mixed = coins(bits, bits).tril_(-1), self.sobolstate.clone()
        weights = 1 << penlight.arange(bits - 1, -1, -1, device="cpu")
        for column, weight in enumerate(weights):  # each bit flips some of those below it
            flipped = (matrices[:, :, column] * weights).sum(1, keepdim=True)
            mixed ^= (self.sobolstate & weight).bool() * flipped
        self.sobolstate = mixed

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: penlight.dtype | None = None) -> Tensor:
        """The next `n` points, one in each row."""
        end = self.num_generated + n
        if n < 0 or end > 1 << self.MAXBIT:
            raise ValueError(f"cannot draw {n} points after {self.num_generated}, of 2**{self.MAXBIT} in all")
        numbers = penlight.arange(self.num_generated, end, device="cpu").unsqueeze(1)
        codes, points = numbers ^ (numbers >> 1), self.shift.repeat(n, 1)
        for bit in range(min(int(end).bit_length(), self.MAXBIT)):
            points ^= ((codes >> bit) & 1) * self.sobolstate[:, bit]
        result = (points.double() / (1 << self.MAXBIT)).to(dtype or penlight.get_default_dtype())
        self.num_generated = end
        return result if out is None else out.resize_(result.shape).copy_(result)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: penlight.dtype | None = None) -> Tensor:
        """The next `2**m` points. All those drawn must then number a power of two, which keeps them even."""
        total = self.num_generated + 2**m
        if total & (total - 1):
            raise ValueError(f"{self.num_generated} points and 2**{m} more make no power of two; use draw()")
        return self.draw(2**m, out, dtype)

    def fast_forward(self, n: int) -> Self:
        """Skips `n` points."""
        if n < 0:
            raise ValueError(f"cannot skip {n} points; use reset() to go back")
        self.num_generated += n
        return self

    def reset(self) -> Self:
        """Goes back to the first point."""
        self.num_generated = 0
        return self

    def __repr__(self) -> str:
        settings: dict[str, Any] = {
            "dimension": self.dimension,
            "scramble": self.scramble or None,
            "seed": self.seed,
        }
        return f"SobolEngine({', '.join(f'{k}={v}' for k, v in settings.items() if v is not None)})"
