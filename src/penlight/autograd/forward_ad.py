"""Forward-mode differentiation: tensors that carry a tangent through every op."""

from __future__ import annotations

from contextlib import ContextDecorator
from typing import NamedTuple

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._dispatch.exporting import refuse_derivative
from penlight._names import discovery
from penlight._transforms.crossings import join, settled, split
from penlight._transforms.dual import Dual
from penlight._transforms.level import is_inexact

__all__ = [
    "UnpackedDualTensor",
    "dual_level",
    "enter_dual_level",
    "exit_dual_level",
    "make_dual",
    "unpack_dual",
]

_entered: list[Dual] = []


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def enter_dual_level() -> int:
    """Begins the stretch in which tensors can have tangents. These do not nest, as `func.jvp` does."""
    if _entered:
        raise RuntimeError("a dual level is open already; use func.jvp for higher derivatives")
    _entered.append(Dual(may_capture=True).__enter__())
    return 0


def _current(level: int | None) -> Dual:
    if not _entered or level not in (None, 0):
        raise RuntimeError("there is no such dual level; enter one with dual_level()")
    return _entered[0]


def exit_dual_level(*, level: int | None = None) -> None:
    """Ends that stretch, and with it every tangent."""
    _current(level).__exit__()
    _entered.clear()


class dual_level(ContextDecorator):
    """The same for the length of a block or a function."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def pair(level: Dual, tensor: Tensor, tangent: Tensor) -> Tensor:
    refuse_derivative()
    if not (is_inexact(tensor) and is_inexact(tangent)):
        raise ValueError(
            f"a tangent is for floating-point or complex values, not {tensor.dtype} and {tangent.dtype}"
        )
    if tensor.shape != tangent.shape:
        raise RuntimeError(
            f"a tensor of shape {tuple(tensor.shape)} cannot have a tangent of {tuple(tangent.shape)}"
        )
    if level.has(tensor) or level.has(tangent):
        raise RuntimeError("this tensor has a tangent already; unpack it first")
    tensor, tangent = settled((tensor, tangent))
    return join(level, tensor, tangent.clone() if _C.same_storage(tensor, tangent) else tangent)


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """The tensor's values, with this tangent."""
    dual = pair(_current(level), tensor, tangent)
    if dual.grad_fn is not None and tensor.requires_grad:
        _C.seal(dual)  # a write would change `tensor` and not its history
    return dual


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """The values, and the tangent or None."""
    if not _entered or not (_current(level).has(tensor) and is_inexact(tensor)):
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(*split(_entered[0], tensor))


def __getattr__(name: str) -> object:
    return len(_entered) - 1 if name == "_current_level" else discovery.submodule(__name__, name)
