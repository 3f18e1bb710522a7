"""How a function becomes another library's op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from penlight._aten.custom import tensors_of
from penlight._aten.registrations import define_op, set_kernel
from penlight._aten.schema import FunctionSchema
from penlight._core.pytree import tree_map_only
from penlight._core.tensor import Tensor
from penlight._dispatch.registry import F


def provides(schema: str, *, on_host: bool = False, opaque: bool = True) -> Callable[[F], F]:
    """The function is the op's kernel. With `on_host`, it gets and gives tensors on the CPU.

    Autograd does not look inside an `opaque` op, so that has a derivative only if one is registered.
    """

    def define(function: F) -> F:
        op = define_op(FunctionSchema(schema), opaque=opaque, tags=())

        def by_way_of_host(*args: Any) -> Any:
            places = {tensor.device for tensor in tensors_of(args)}
            if len(places) > 1:
                raise RuntimeError(
                    f"{op.name()} needs tensors on one device, not on {sorted(map(str, places))}"
                )
            result = function(*tree_map_only(Tensor, Tensor.cpu, args))
            return tree_map_only(Tensor, lambda tensor: tensor.to(*places), result)

        set_kernel(None, op, "cpu", function)
        set_kernel(None, op, "cuda", by_way_of_host if on_host else function)
        return function

    return define


def check_floats(name: str, first: Tensor, *others: Tensor) -> None:
    if not first.is_floating_point():
        raise NotImplementedError(f"{name} takes floating-point tensors, not {first.dtype}")
    for other in others:
        if other.dtype is not first.dtype:
            raise RuntimeError(f"{name} needs tensors of one dtype, but got {first.dtype} and {other.dtype}")


def check_rows(name: str, boxes: Tensor, length: int) -> None:
    if boxes.ndim != 2 or boxes.shape[1] != length:
        raise RuntimeError(f"{name} needs boxes of the shape (N, {length}), not {tuple(boxes.shape)}")
