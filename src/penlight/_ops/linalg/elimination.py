"""The factorisations and substitutions that NumPy does not offer, on arrays.

Pivots are counted from one and packed as LAPACK packs them. Each `info` is 0, or the first step that failed.
"""

from __future__ import annotations

from penlight._dispatch.spec import Array, ArrayModule

_LEAF_ROWS = 32
# Bunch and Kaufman's threshold, which gives the least bound on the growth of elements.
_PIVOT_RATIO = (1 + 17**0.5) / 8


def in_double(array: Array) -> Array:
    """A copy in the precision in which NumPy runs LAPACK."""
    return array.astype("complex128" if array.dtype.kind == "c" else "float64")


def first_true(xp: ArrayModule, flags: Array) -> Array:
    """The position along the last dimension, counted from one; 0 if there is none."""
    return xp.where(flags.any(-1), (~flags).cumprod(-1).sum(-1) + 1, 0)


def substitute(xp: ArrayModule, a: Array, b: Array, upper: bool, unit: bool) -> Array:
    """Solves `a @ x = b`, reading only a triangle of `a`. A zero on its diagonal gives infinities."""
    if not upper:
        return substitute(xp, a[..., ::-1, ::-1], b[..., ::-1, :], True, unit)[..., ::-1, :]
    size = a.shape[-1]
    if size <= _LEAF_ROWS:
        a = xp.triu(a, 1) + xp.eye(size) if unit else xp.triu(a)
        if size == 1:
            return b / a
        if xp.isfinite(a).all() and a.diagonal(0, -2, -1).all():
            return xp.linalg.solve(a, b)  # nothing is left to eliminate, so this only substitutes
    half = size // 2
    lower_half = substitute(xp, a[..., half:, half:], b[..., half:, :], True, unit)
    rest = b[..., :half, :] - xp.ascontiguousarray(a[..., :half, half:]) @ lower_half
    return xp.concatenate([substitute(xp, a[..., :half, :half], rest, True, unit), lower_half], -2)


def _pivot_size(values: Array) -> Array:
    return abs(values.real) + abs(values.imag)


def _eliminate(xp: ArrayModule, a: Array, pivots: Array, start: int, stop: int) -> None:
    """Factors some columns of a batch in place, by halves, so that most of the work is matrix products."""
    if stop - start == 1:
        batch, rows = xp.arange(len(a)), start + _pivot_size(a[:, start:, start]).argmax(-1)
        a[batch, rows], a[:, start] = a[:, start].copy(), a[batch, rows]
        pivots[:, start] = rows + 1
        divisor = a[:, start, start, None]
        a[:, stop:, start] /= xp.where(divisor == 0, 1, divisor)
    elif stop > start:
        middle = (start + stop) // 2
        done, rest = slice(start, middle), slice(middle, stop)
        _eliminate(xp, a, pivots, start, middle)
        a[:, done, rest] = substitute(xp, a[:, done, done], a[:, done, rest], False, True)
        a[:, middle:, rest] -= a[:, middle:, done] @ a[:, done, rest]
        _eliminate(xp, a, pivots, middle, stop)


def factor_lu(xp: ArrayModule, matrices: Array) -> tuple[Array, Array, Array]:
    """Gaussian elimination with row exchanges: the packed factors, the pivots and `info`."""
    packed, steps = in_double(matrices), min(matrices.shape[-2:])
    pivots = xp.zeros((*matrices.shape[:-2], steps), "int32")
    if packed.size:
        a = packed.reshape(-1, *packed.shape[-2:])
        _eliminate(xp, a, pivots.reshape(-1, steps), 0, steps)
        a[..., :steps, steps:] = substitute(xp, a[..., :steps, :steps], a[..., :steps, steps:], False, True)
    return packed, pivots, first_true(xp, packed.diagonal(0, -2, -1) == 0)


def row_order(xp: ArrayModule, pivots: Array, rows: int) -> Array:
    """Where each row comes from after the exchanges."""
    order = xp.tile(xp.arange(rows), (*pivots.shape[:-1], 1))
    for step in range(pivots.shape[-1]):
        other = pivots[..., step, None] - 1
        leaving = order[..., step, None].copy()
        order[..., step, None] = xp.take_along_axis(order, other, -1)
        xp.put_along_axis(order, other, leaving, -1)
    return order


def factor_cholesky(xp: ArrayModule, matrices: Array) -> tuple[Array, Array]:
    """Column by column, to find `info`. A matrix's columns after a failure are left as they came."""
    factor, info = xp.tril(in_double(matrices)), xp.zeros(matrices.shape[:-2], "int32")
    for step in range(factor.shape[-1]):
        known = factor[..., step:, :step]
        column = factor[..., step:, step] - (known @ known[..., 0, :, None].conj())[..., 0]
        column[..., 0] = square = column[..., 0].real.copy()
        info = xp.where((info == 0) & ~(square > 0), step + 1, info)
        column /= xp.sqrt(square)[..., None]
        factor[..., step:, step] = xp.where(info[..., None] == 0, column, factor[..., step:, step])
    return factor, info


def _mirrored(block: Array, hermitian: bool) -> Array:
    return block.T.conj() if hermitian else block.T


def _whole(xp: ArrayModule, matrix: Array, hermitian: bool) -> Array:
    """The symmetric or Hermitian matrix that has this lower triangle."""
    below, diagonal = xp.tril(matrix, -1), xp.diag(matrix.diagonal())
    return below + _mirrored(below, hermitian) + (diagonal.real if hermitian else diagonal)


def _symmetric_pivot(rest: Array) -> tuple[int, int]:
    """The width of the next block of D, and the row to bring to its last place."""
    column = _pivot_size(rest[:, 0])
    if len(rest) == 1 or not column[0] < _PIVOT_RATIO * column[1:].max():
        return 1, 0
    row = 1 + int(column[1:].argmax())
    across = _pivot_size(rest[row])
    own, across[row] = across[row], 0
    if column[0] >= _PIVOT_RATIO * column[row] * (column[row] / across.max()):
        return 1, 0
    return 1 if own >= _PIVOT_RATIO * across.max() else 2, row


def _divide_by_block(xp: ArrayModule, block: Array, rows: Array) -> Array:
    """Solves with a block of D, which has one or two rows."""
    if len(block) == 1:
        return rows / block
    (a, b), (c, d) = block
    return xp.array([[d / b, -1], [-c / b, a / b]]) @ rows / (a / b * d - c)


def factor_ldl(xp: ArrayModule, matrix: Array, hermitian: bool) -> tuple[Array, list[int], int]:
    """Bunch and Kaufman's factorisation of one matrix. A block of two has its pivot twice, negated."""
    a, info = _whole(xp, in_double(matrix), hermitian), 0
    pivots: list[int] = []
    while (step := len(pivots)) < len(a):
        rest = a[step:, step:]
        width, row = _symmetric_pivot(rest)
        pair = [width - 1, row]
        rest[pair] = rest[pair[::-1]]
        rest[:, pair] = rest[:, pair[::-1]]
        pivots += [step + row + 1] if width == 1 else [-(step + row + 1)] * 2
        if width == 1 and not abs(rest[0, 0]) > 0:
            info = info or step + 1
            continue
        multipliers = _divide_by_block(xp, rest[:width, :width], rest[:width, width:])
        rest[width:, width:] -= rest[width:, :width] @ multipliers
        rest[width:, :width] = _mirrored(multipliers, hermitian)
    return xp.tril(a), pivots, info


def solve_ldl(xp: ArrayModule, packed: Array, pivots: list[int], b: Array, hermitian: bool) -> Array:
    """Solves one system from what `factor_ldl` gave."""
    x, blocks, start = in_double(b), [], 0
    while start < len(pivots):
        stop = start + (1 if pivots[start] > 0 else 2)
        if stop > len(pivots):
            raise RuntimeError(f"negative pivots must come in pairs, but got {pivots}")
        blocks.append((slice(start, stop), [stop - 1, abs(pivots[start]) - 1]))
        start = stop
    for block, pair in blocks:
        x[pair] = x[pair[::-1]]
        x[block.stop :] -= packed[block.stop :, block] @ x[block]
        x[block] = _divide_by_block(xp, _whole(xp, packed[block, block], hermitian), x[block])
    for block, pair in reversed(blocks):
        x[block] -= _mirrored(packed[block.stop :, block], hermitian) @ x[block.stop :]
        x[pair] = x[pair[::-1]]
    return x
