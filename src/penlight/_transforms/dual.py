"""Forward mode's level: a tensor has a value and a tangent, which are laid out alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penlight import _C
from penlight._core.pytree import map_leaves
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import Parts
from penlight._dispatch.registry import Op
from penlight._ops.shape.copies import _copy, _full, zero_gradient
from penlight._ops.shape.strided import Placement
from penlight._transforms.level import Level, is_inexact, tensors_in
from penlight._transforms.tangent_rules import rule_of


class Dual(Level):
    def __init__(self, may_capture: bool = False) -> None:
        """With `may_capture`, a write can give a tangent to a tensor that is older than the level."""
        super().__init__()
        self.may_capture = may_capture

    def primal(self, tensor: Tensor) -> Tensor:
        return self.split(tensor)[0] if self.has(tensor) else tensor

    def tangent(self, value: Any) -> Tensor | None:
        return self.split(value)[1] if self.has(value) and is_inexact(value) else None

    def join(self, *parts: Tensor) -> Tensor:
        primal, tangent = parts
        if primal._lazy or primal._overlaps_itself():
            primal = primal.clone()
        strides = primal.stride()
        if (tangent.shape, tangent.stride(), tangent.dtype, tangent._lazy) != (
            primal.shape, strides, primal.dtype, 0,
        ):  # fmt: skip
            tangent = tangent if primal.is_complex() else tangent.real
            if primal._is_dense():
                tangent = _copy(tangent.expand(primal.shape), primal.dtype, strides, primal.device)
            else:
                span = Placement(primal.shape, strides, 0).end
                room = _full((span,), 0, primal.dtype, primal.device)
                tangent = room.as_strided(primal.shape, strides).copy_(tangent)
        shift = (tangent.storage_offset() - primal.storage_offset()) * primal.element_size()
        return _C.cover(primal, Parts(self, (_C.detach(primal), _C.detach(tangent)), shift), False)

    def uncovered(self, tensor: Tensor, parts: Parts) -> tuple[Tensor, ...]:
        primal, tangent = parts.holders
        shift = parts.shift if tensor.numel() else 0
        return _C.uncover(tensor, primal, 0, None), _C.uncover(tensor, tangent, shift, None)

    def lifted(self, tensor: Tensor) -> tuple[Tensor, ...]:
        return _C.detach(tensor), zero_gradient(tensor)

    def collapsed(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[1]

    def _new_tangents(self, target: Tensor) -> Tensor:
        """Zeros for the whole storage of a tensor that a write is about to give a tangent."""
        if _C.epoch_of(target) < self.born and not self.may_capture:
            raise RuntimeError(
                "jvp: the function writes a value that has a tangent to a tensor from outside it; "
                "pass that tensor as an argument, or detach() the value"
            )
        count = -(-target.untyped_storage().nbytes() // target.element_size())
        return _full((count,), 0, target.dtype, target.device)

    def promote(self, target: Tensor) -> None:
        former = _C.detach(target)
        _C.promote(target, former, Parts(self, (former, self._new_tangents(target)), 0), False)

    def take_over(self, target: Tensor, parts: Parts) -> None:
        """Takes the place of a level that has ended, so that those do not pile up on a storage."""
        parts.holders = parts.holders[0], self._new_tangents(target)
        parts.level, parts.shift = self, 0

    def run(self, op: Op, args: tuple[Any, ...]) -> Any:
        primals = map_leaves(Tensor, self.primal, args)
        result = _C.evaluate(op, primals)
        outputs = result if isinstance(result, tuple) else (result,)
        tangents = [
            tuple(map(self.tangent, value))
            if type(value) is tuple and tensors_in([value])
            else self.tangent(value)
            for value in args
        ]
        given = tensors_in(tangents)
        if not given or not any(map(is_inexact, tensors_in(outputs))):
            return result
        found = rule_of(op, primals, outputs)(op, primals, tangents, result)

        def joined(output: Any, tangent: Tensor | None) -> Any:
            if tangent is None or not is_inexact(output):
                return output
            is_shared = any(
                _C.same_storage(tangent, other) for other in (*given, *outputs, *tensors_in(primals))
            )
            return self.join(output, tangent.clone() if is_shared else tangent)

        return tuple(map(joined, result, found)) if isinstance(result, tuple) else joined(result, found)
