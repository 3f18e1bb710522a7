"""Points that cover the unit cube more evenly than random ones."""

from __future__ import annotations

import importlib
import operator
from typing import Any, Self

import penlight
from penlight import Tensor

__all__ = ["SobolEngine"]

_FIRST_BITS = 8  # whose direction numbers are read at once


def _direction_numbers(dimension: int, count: int, bits: int) -> Tensor:
    """The first `count` of Joe and Kuo's (2008), a column each. Number k is SciPy's point 2**(k + 1) - 1."""
    try:
        qmc = importlib.import_module("scipy.stats.qmc")
    except ImportError as error:
        raise ImportError(
            "SobolEngine needs SciPy; install it with pip install 'penlight[special]'"
        ) from error
    engine = qmc.Sobol(dimension, scramble=False, bits=bits)
    engine.random(1)
    points = [(engine.fast_forward(2**k - 1) if k else engine).random(1) for k in range(count)]
    return (penlight.cat([penlight.from_numpy(each) for each in points]).t() * 2**bits).long()


class SobolEngine:
    """The Sobol sequence. `scramble` mixes and flips each coordinate's bits at random (Matoušek, 1998)."""

    MAXBIT = 30
    MAXDIM = 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= operator.index(dimension) <= self.MAXDIM:
            raise ValueError(f"SobolEngine takes from 1 to {self.MAXDIM} dimensions, not {dimension}")
        self.dimension, self.scramble, self.seed, self.num_generated = dimension, scramble, seed, 0
        self.shift = penlight.zeros(dimension, dtype=penlight.int64, device="cpu")
        self._flips: list[Tensor] = []  # for each bit from the top, those below it that it flips
        if scramble:
            self._draw_scramble(None if seed is None else penlight.Generator().manual_seed(seed))
        self._read_directions(_FIRST_BITS)

    def _draw_scramble(self, generator: penlight.Generator | None) -> None:
        def coins(*shape: int) -> Tensor:
            return penlight.randint(2, (self.dimension, *shape), generator=generator, device="cpu")

        weights = 1 << penlight.arange(self.MAXBIT, device="cpu")
        self.shift = (coins(self.MAXBIT) * weights).sum(1)
        matrices = coins(self.MAXBIT, self.MAXBIT).tril_(-1)
        self._flips = [(each * weights.flip(0)).sum(1, keepdim=True) for each in matrices.unbind(2)]

    def _read_directions(self, count: int) -> None:
        """Reaching a number takes as long as skipping the points before its first use, so it is put off."""
        mixed = plain = _direction_numbers(self.dimension, count, self.MAXBIT)
        for place, flipped in enumerate(self._flips, 1):
            mixed = mixed ^ ((plain >> self.MAXBIT - place) & 1) * flipped
        self._directions = mixed

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: penlight.dtype | None = None) -> Tensor:
        """The next `n` points, one in each row."""
        end = self.num_generated + n
        if n < 0:
            raise RuntimeError(f"cannot draw {n} points")
        if end > 1 << self.MAXBIT:
            raise ValueError(f"cannot draw {n} points after {self.num_generated}, of 2**{self.MAXBIT} in all")
        numbers = penlight.arange(self.num_generated, end, device="cpu").unsqueeze(1)
        codes, points = numbers ^ (numbers >> 1), self.shift.repeat(n, 1)
        bits = max(int(end) - 1, 0).bit_length()
        if bits > self._directions.shape[1]:
            self._read_directions(bits)
        for bit in range(bits):
            points ^= ((codes >> bit) & 1) * self._directions[:, bit]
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
