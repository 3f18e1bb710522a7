"""The named tuples that ops return, such as `return_types.max`. Each class is made on first use."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

_FIELDS = {
    "aminmax": "min max",
    "frexp": "mantissa exponent",
    **dict.fromkeys(("max", "min", "cummax", "cummin"), "values indices"),
    **dict.fromkeys(("sort", "topk", "kthvalue", "median", "nanmedian", "mode"), "values indices"),
}


def _describe(result: Any) -> str:
    fields = ",\n".join(f"{field}={value!r}" for field, value in zip(result._fields, result))
    return f"torch.return_types.{type(result).__name__}(\n{fields})"


def __getattr__(name: str) -> Any:
    if name not in _FIELDS:
        raise AttributeError(f"{__name__} has no {name!r}")
    kind: Any = namedtuple(name, _FIELDS[name], module=__name__)  # type: ignore[misc]
    kind.__repr__ = _describe
    return globals().setdefault(name, kind)
