"""The derivative of recorded outputs with respect to inputs, as a linear map and as its matrix."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import penlight
from penlight import Tensor
from penlight._dispatch.exporting import refuse_derivative
from penlight._dispatch.levels import without_history
from penlight.autograd.engine import grad


def as_variable(tensor: Tensor, keep_history: bool) -> Tensor:
    """The same values under a node of their own, so that other uses of the tensor do not count."""
    refuse_derivative()
    if keep_history and tensor.requires_grad:
        return tensor.view_as(tensor)
    return (tensor.clone() if tensor.is_inference() else without_history(tensor)).requires_grad_()


def pulled(
    outputs: Sequence[Any], inputs: Sequence[Tensor], seeds: Sequence[Any], create_graph: bool
) -> list[Any]:
    live = [
        (y, seed) for y, seed in zip(outputs, seeds) if seed is not None and y is not None and y.requires_grad
    ]
    if not live:
        return [None] * len(inputs)
    ends, starts = zip(*live)
    return list(grad(ends, inputs, starts, True, create_graph, allow_unused=True))


def _basis_vector(like: Tensor, at: int) -> Tensor:
    vector = like.new_zeros(like.numel())
    vector[at] = 1
    return vector.view(like.shape)


class Linearized:
    """With `strict`, a derivative that is missing from the graph is an error, and otherwise it is zero."""

    def __init__(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], strict: bool = False) -> None:
        self.outputs, self.inputs, self.strict = outputs, inputs, strict

    def _filled(self, results: list[Any], likes: Sequence[Tensor], create_graph: bool) -> list[Tensor]:
        if self.strict and any(x is None or (create_graph and not x.requires_grad) for x in results):
            raise RuntimeError("a result does not depend on an input; with strict=False that gives zeros")
        return [penlight.zeros_like(like) if x is None else x for x, like in zip(results, likes)]

    def pull(self, cotangents: Sequence[Tensor | None], create_graph: bool) -> list[Tensor]:
        """The vector-Jacobian product."""
        return self._filled(
            pulled(self.outputs, self.inputs, cotangents, create_graph), self.inputs, create_graph
        )

    @cached_property
    def _pulled(self) -> tuple[list[Tensor], list[Any]]:
        """Stand-ins for cotangents, and their product with the Jacobian, which is linear in them."""
        probes = [penlight.ones_like(y, requires_grad=y.requires_grad) for y in self.outputs]
        for probe in probes:
            probe._is_spent = True  # type: ignore[attr-defined]  # see func/_derivatives.py
        products = pulled(self.outputs, self.inputs, probes, True)
        if any(x is not None and not x.requires_grad and not x.is_meta and x.any() for x in products):
            raise NotImplementedError("a Jacobian-vector product needs every backward to be differentiable")
        return probes, products

    def push(self, tangents: Sequence[Tensor | None], create_graph: bool) -> list[Tensor]:
        """The Jacobian-vector product: the derivative of `pull` with respect to its cotangents."""
        probes, products = self._pulled
        found = iter(pulled(products, [x for x in probes if x.requires_grad], tangents, create_graph))
        return self._filled([next(found) if x.requires_grad else None for x in probes], probes, create_graph)

    def jacobian(self, create_graph: bool, by_columns: bool = False) -> list[list[Tensor]]:
        """For each output, for each input, a block whose shape is the two shapes joined."""
        apply = self.push if by_columns else self.pull
        sources, targets = (self.inputs, self.outputs) if by_columns else (self.outputs, self.inputs)
        blocks = []
        for at, source in enumerate(sources):
            seeds: list[Tensor | None] = [None] * len(sources)
            lines = []
            for element in range(source.numel()):
                seeds[at] = _basis_vector(source, element)
                lines.append(apply(seeds, create_graph))
            row = []
            for which, target in enumerate(targets):
                shape = target.shape + source.shape if by_columns else source.shape + target.shape
                parts = [line[which] for line in lines]
                row.append(
                    penlight.stack(parts, -by_columns).reshape(shape) if parts else target.new_zeros(shape)
                )
            blocks.append(row)
        return [list(column) for column in zip(*blocks)] if by_columns else blocks
