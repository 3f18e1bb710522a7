"""`_foreach_add`, `_foreach_mul_` and the like, with which optimizers apply an op to lists of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from penlight._core.tensor import Tensor

_OPS = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac
    lerp lgamma log log10 log1p log2 mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub
    tan tanh trunc
"""
_OTHERS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(Tensor, name) for name in ("clone", "copy_", "max", "mm", "zero_")},
    "copy": lambda input, *args: input.clone().copy_(*args),
    "norm": lambda input, ord=2, dtype=None: input.norm(ord, dtype=dtype),
    "pow": lambda input, exponent: input**exponent,  # its first argument may be a number
    "powsum": lambda input, ord=2, dtype=None: input.to(dtype or input.dtype).abs().pow(ord).sum(),
}


def _scaled(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, first, second, value=1: method(input, first, second, value=value)


def _method(name: str) -> Callable[..., Tensor]:
    name = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
    if name in _OTHERS:
        return _OTHERS[name]
    if name.removesuffix("_") not in _OPS.split():
        raise AttributeError(
            f"penlight has no '_foreach_{name}'; if PyTorch has it, penlight does not provide it"
        )
    return _scaled(getattr(Tensor, name)) if name.startswith("addc") else getattr(Tensor, name)


def __getattr__(name: str) -> Callable[..., Sequence[Tensor]]:
    if not name.startswith("_foreach_"):
        raise AttributeError(name)
    method = _method(name.removeprefix("_foreach_"))

    def foreach(*args: Any, **kwargs: Any) -> Sequence[Tensor]:
        if name.startswith("_foreach_addc") and isinstance(args[-1], Tensor):
            args = (*args[:-1], args[-1].tolist())
        lengths = {len(arg) for arg in args if isinstance(arg, list | tuple)}
        if len(lengths) != 1 or lengths == {0}:
            raise RuntimeError(f"{name} needs lists of one length, of at least 1, but got {sorted(lengths)}")
        count = lengths.pop()
        columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
        results = tuple(method(*row, **kwargs) for row in zip(*columns))
        return args[0] if name.endswith("_") else results

    foreach.__name__ = foreach.__qualname__ = name
    return foreach
