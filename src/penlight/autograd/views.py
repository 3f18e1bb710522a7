"""The nodes that keep a base and its views in step after a write. See csrc/python/autograd/history.h."""

from __future__ import annotations

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._core.value_types import contiguous_format
from penlight._ops.shape.complex_views import CONJUGATED, NEGATED, view_as_complex, view_as_real, with_signs
from penlight._ops.shape.strided import Placement, carry_gradient
from penlight.autograd.graph import Gradients, Node


class _Stored:
    """A tensor's place and signs among its storage's real numbers, which complex and real views share."""

    def __init__(self, tensor: Tensor) -> None:
        self.is_complex = tensor.is_complex()
        self.signs = tensor._lazy & (CONJUGATED | NEGATED if self.is_complex else NEGATED)
        stored = with_signs(_C.detach(tensor), self.signs)
        self.placement = Placement.of(view_as_real(stored) if self.is_complex else stored)

    def to_storage(self, grad: Tensor) -> Tensor:
        grad = with_signs(grad, self.signs)
        return view_as_real(grad.resolve_conj()) if self.is_complex else grad

    def from_storage(self, grad: Tensor) -> Tensor:
        if self.is_complex:
            grad = view_as_complex(grad.clone(memory_format=contiguous_format))
        return with_signs(grad, self.signs)


class _ViewNode(Node):
    def __init__(self, view: Tensor, base: Tensor) -> None:
        if view._is_wrapper():
            raise RuntimeError(
                "gradients cannot follow a write to a wrapper subclass that has views; clone() it"
            )
        self.view, self.base = _Stored(view), _Stored(base)


class AsStridedBackward0(_ViewNode):
    """From a view to its base."""

    def _run(self, gradients: Gradients, needs: tuple[bool, ...], retain: bool) -> Gradients:
        if gradients[0] is None:
            return (None,)
        carried = carry_gradient(self.view.to_storage(gradients[0]), self.view.placement, self.base.placement)
        return (self.base.from_storage(carried),)


class CopySlices(_ViewNode):
    """From a base to its earlier self, and to the value that was written through one of its views."""

    def _run(self, gradients: Gradients, needs: tuple[bool, ...], retain: bool) -> Gradients:
        if gradients[0] is None:
            return None, None
        grad, base, view = self.base.to_storage(gradients[0]), self.base.placement, self.view.placement
        if 0 in view.shape:
            return gradients[0], self.view.from_storage(grad.new_zeros(view.shape))
        origin = min(base.offset, view.offset)
        canvas = grad.new_zeros(max(base.end, view.end) - origin)
        base.over(canvas, origin).copy_(grad)
        written = self.view.from_storage(view.over(canvas, origin).clone())
        view.over(canvas, origin).zero_()
        return self.base.from_storage(base.over(canvas, origin)), written


class BeyondInput(_ViewNode):
    """After `as_strided` of a view: what falls outside that view goes straight to its base."""

    def follow(self, result: Tensor, base: Tensor) -> Tensor:
        self.result = _Stored(result)
        _C.connect(self, (result, base))
        _C.attach(self, (result,))
        return result

    def _run(self, gradients: Gradients, needs: tuple[bool, ...], retain: bool) -> Gradients:
        if gradients[0] is None or not needs[1]:
            return gradients[0], None
        grad, base, view = self.result.to_storage(gradients[0]), self.base.placement, self.view.placement
        covered = carry_gradient(grad.new_ones(view.shape), view, base) != 0
        beyond = carry_gradient(grad, self.result.placement, base).masked_fill(covered, 0)
        return gradients[0], self.base.from_storage(beyond)


def catch_up_with_base(view: Tensor) -> None:
    assert view._base is not None
    node = AsStridedBackward0(view, view._base)
    _C.connect(node, (view._base,))
    _C.attach(node, (view,))


def record_view_write(view: Tensor, value: Tensor) -> None:
    assert view._base is not None
    node = CopySlices(view, view._base)
    _C.connect(node, (view._base, value))
    _C.attach(node, (view._base,))
