"""`NAME_copy` for the view ops: the same values, in new and contiguous memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, contiguous_format
from penlight._dispatch.definitions import named
from penlight._ops.indexing.checks import OutOfRangeError
from penlight._ops.shape import complex_views, copies, slices, strided, views


def _dense(view: Tensor) -> Tensor:
    return view.clone(memory_format=contiguous_format)


def _define_copy(name: str, view: Callable[..., Any], export: str = "torch") -> None:
    @named(f"{name}_copy", f"What the view `{name}` shows, in new memory.", export)
    def _(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = view(input, *args, **kwargs)
        return tuple(map(_dense, result)) if isinstance(result, tuple) else _dense(result)


def _narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    try:
        return slices.narrow(input, dim, start, length)
    except IndexError as error:  # PyTorch's narrow_copy raises RuntimeError where its narrow does not
        raise OutOfRangeError(error) from None


def _view(input: Tensor, size: Ints | None = None, **options: Any) -> Tensor:
    return views.view(input.contiguous(), size, **options)


for _module, _names in (
    (views, "expand permute squeeze t transpose unsqueeze"),
    (slices, "diagonal select split_with_sizes unbind unfold"),
    (strided, "as_strided"),
    (complex_views, "view_as_complex view_as_real"),
    (copies, "detach"),
):
    for _name in _names.split():
        _define_copy(_name, getattr(_module, _name))
_define_copy("alias", lambda input: input)
_define_copy("narrow", _narrow, "torch Tensor")
_define_copy("slice", slices.sliced)
_define_copy("split", slices._split_method)
_define_copy("view", _view)
