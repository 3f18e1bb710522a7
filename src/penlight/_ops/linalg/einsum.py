"""Einstein summation, as a sequence of batched matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from math import prod
from operator import index
from typing import Any, TypeAlias

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._ops.linalg.contractions import contract

# A label is a letter, or the place of a dimension under an ellipsis, counted from the back: "-1", "-2", ...
Labels: TypeAlias = tuple[str, ...]
Term: TypeAlias = tuple[Tensor, Labels]

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def _split_at_ellipsis(subscripts: str) -> tuple[str, str, str]:
    before, ellipsis, after = subscripts.partition("...")
    if any(letter not in _LETTERS for letter in before + after):
        raise RuntimeError(f"einsum: {subscripts!r} should hold only letters and at most one '...'")
    return before, ellipsis, after


def _unnamed(count: int) -> Labels:
    return tuple(str(place) for place in range(-count, 0))


@lru_cache(maxsize=256)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The labels of each operand, and of the result."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks):
        raise RuntimeError(f"einsum: {equation!r} names {len(terms)} operands, but there are {len(ranks)}")
    operands, most_unnamed = [], 0
    for term, rank in zip(terms, ranks):
        before, ellipsis, after = _split_at_ellipsis(term)
        count = rank - len(before + after)
        if count < 0 or (count > 0 and not ellipsis):
            raise RuntimeError(f"einsum: {term!r} does not fit an operand of {rank} dimensions")
        operands.append((*before, *_unnamed(count), *after))
        most_unnamed = max(most_unnamed, count)
    if not arrow:
        wanted = "..." + "".join(letter for letter in _LETTERS if given.count(letter) == 1)
    before, ellipsis, after = _split_at_ellipsis(wanted)
    for letter in before + after:
        if letter not in given or wanted.count(letter) > 1:
            raise RuntimeError(
                f"einsum: {letter!r} must label an operand, and the result just once, in {equation!r}"
            )
    return tuple(operands), (*before, *_unnamed(most_unnamed if ellipsis else 0), *after)


def _subscripts_from_numbers(numbers: Sequence[Any]) -> str:
    for number in numbers:
        if number is not ... and not 0 <= index(number) < len(_LETTERS):
            raise ValueError(f"einsum takes labels from 0 to {len(_LETTERS) - 1}, but got {number}")
    return "".join("..." if number is ... else _LETTERS[number] for number in numbers)


def _equation_and_operands(args: tuple[Any, ...]) -> tuple[str, Sequence[Tensor]]:
    if len(args) < 2:
        raise ValueError("einsum needs an equation and operands, or operands that each have a list of labels")
    if isinstance(args[0], Tensor):
        operands: Sequence[Any] = args[:-1:2]
        equation = ",".join(map(_subscripts_from_numbers, args[1::2]))
        if len(args) % 2:
            equation += "->" + _subscripts_from_numbers(args[-1])
    else:
        equation = args[0]
        operands = args[1] if len(args) == 2 and isinstance(args[1], list | tuple) else args[1:]
    if not isinstance(equation, str) or not all(isinstance(operand, Tensor) for operand in operands):
        kinds = ", ".join(type(value).__name__ for value in (equation, *operands))
        raise TypeError(f"einsum needs a string and tensors, but got {kinds}")
    return equation, operands


def _take_diagonals(tensor: Tensor, labels: Labels) -> Term:
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second = labels.index(label, first + 1)
            if tensor.shape[first] != tensor.shape[second]:
                raise RuntimeError(
                    f"einsum: {label!r} labels dimensions of different sizes in shape {tuple(tensor.shape)}"
                )
            others = (other for at, other in enumerate(labels) if at not in (first, second))
            return _take_diagonals(tensor.diagonal(0, first, second), (*others, label))
    return tensor, labels


def _broadcast_sizes(terms: list[Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, tensor.shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = repr(label) if label.isalpha() else f"dimension {label} of '...'"
                raise RuntimeError(
                    f"einsum: {name} has sizes {sizes[label]} and {size}, which do not broadcast"
                )
    return sizes


def _drop_broadcast_dims(tensor: Tensor, labels: Labels, sizes: dict[str, int]) -> Term:
    kept = tuple(label for label, size in zip(labels, tensor.shape) if size == sizes[label])
    return (tensor if kept == labels else tensor.view([sizes[label] for label in kept])), kept


def _sum_unless_in(tensor: Tensor, labels: Labels, needed: Sequence[str], widen: bool = False) -> Term:
    """With `widen`, integers are summed as `sum` does it, to int64."""
    dims = [dim for dim, label in enumerate(labels) if label not in needed]
    if not dims:
        return tensor, labels
    return tensor.sum(dims, dtype=None if widen else tensor.dtype), tuple(
        label for label in labels if label in needed
    )


def _arranged(term: Term, order: Sequence[str]) -> Tensor:
    tensor, labels = term
    return tensor.permute([labels.index(label) for label in order])


def _multiply(left: Term, right: Term, needed: Labels) -> Term:
    """The product of two terms, with the labels that are `needed`, in as near that order as costs nothing."""
    left, right = _sum_unless_in(*left, needed + right[1]), _sum_unless_in(*right, needed + left[1])
    batch = [label for label in needed if label in left[1] and label in right[1]]
    rows = [label for label in needed if label in left[1] and label not in batch]
    columns = [label for label in needed if label in right[1] and label not in batch]
    summed = [label for label in left[1] if label not in needed]
    if rows and columns and needed.index(columns[-1]) < needed.index(rows[0]):
        left, right, rows, columns = right, left, columns, rows
    first, second = _arranged(left, batch + rows + summed), _arranged(right, batch + summed + columns)
    if summed:
        product = contract(first, second, len(batch), len(summed))
    else:
        spread = (*second.shape[: len(batch)], *[1] * len(rows), *second.shape[len(batch) :])
        product = first.view((*first.shape, *[1] * len(columns))) * second.view(spread)
    return product, (*batch, *rows, *columns)


def _multiply_cheapest_pair(terms: list[Term], wanted: Labels, sizes: dict[str, int]) -> list[Term]:
    """Takes the pair that leaves the fewest elements."""

    def others(pair: tuple[int, int]) -> list[Term]:
        return [term for at, term in enumerate(terms) if at not in pair]

    def needed(pair: tuple[int, int]) -> Labels:
        return tuple(dict.fromkeys((*wanted, *(label for _, labels in others(pair) for label in labels))))

    def size(pair: tuple[int, int]) -> int:
        return prod(sizes[label] for label in needed(pair) if any(label in terms[at][1] for at in pair))

    pair = min(combinations(range(len(terms)), 2), key=size) if len(terms) > 2 else (0, 1)
    return [_multiply(terms[pair[0]], terms[pair[1]], needed(pair)), *others(pair)]


@composite("torch", autocast="cpu:parts cuda:lower")
def einsum(*args: Any) -> Tensor:
    """Sums products of the operands' elements, as an equation such as `"bij,bjk->bik"` says.

    Letters label dimensions, and `...` stands for the rest. Without `->`, the result has the dimensions of
    `...` and then the letters that occur once, in alphabetical order. Labels can also be numbers:
    `einsum(a, [0, 1], b, [1, 2], [0, 2])`.
    """
    equation, operands = _equation_and_operands(args)
    labels, wanted = _parse(equation, tuple(operand.ndim for operand in operands))
    terms = list(map(_take_diagonals, operands, labels))
    sizes = _broadcast_sizes(terms)
    terms = [_drop_broadcast_dims(*term, sizes) for term in terms]
    while len(terms) > 1:
        terms = _multiply_cheapest_pair(terms, wanted, sizes)
    return _arranged(_sum_unless_in(*terms[0], wanted, widen=True), wanted)
