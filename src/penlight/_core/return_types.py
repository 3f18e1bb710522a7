"""The named tuples that ops return, such as `return_types.max`. Each class is made on first use."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

from penlight._core.tensor import Tensor

_FIELDS = {
    "aminmax": "min max",
    "frexp": "mantissa exponent",
    **dict.fromkeys(("histogram", "histogramdd"), "hist bin_edges"),
    **dict.fromkeys(("max", "min", "cummax", "cummin"), "values indices"),
    **dict.fromkeys(("sort", "topk", "kthvalue", "median", "nanmedian", "mode"), "values indices"),
    **dict.fromkeys(("linalg_eig", "linalg_eigh"), "eigenvalues eigenvectors"),
    **dict.fromkeys(("linalg_lu", "lu_unpack"), "P L U"),
    **dict.fromkeys(("linalg_qr", "qr"), "Q R"),
    **dict.fromkeys(("linalg_slogdet", "slogdet"), "sign logabsdet"),
    "geqrf": "a tau",
    "linalg_cholesky_ex": "L info",
    "linalg_inv_ex": "inverse info",
    "linalg_ldl_factor": "LD pivots",
    "linalg_ldl_factor_ex": "LD pivots info",
    "linalg_lstsq": "solution residuals rank singular_values",
    "linalg_lu_factor": "LU pivots",
    "linalg_lu_factor_ex": "LU pivots info",
    "linalg_solve_ex": "result info",
    "linalg_svd": "U S Vh",
    "svd": "U S V",
    "triangular_solve": "solution cloned_coefficient",
}


def _describe(result: Any) -> str:
    fields = ",\n".join(f"{field}={value!r}" for field, value in zip(result._fields, result))
    return f"torch.return_types.{type(result).__name__}(\n{fields})"


def _reduce(result: Any) -> tuple[Any, ...]:
    return type(result), (tuple(result), {})  # as PyTorch's own are made


def _new(kind: Any, *fields: Any, **named: Any) -> Any:
    """Takes the fields one by one, or as PyTorch does in one sequence, which a pickle follows with a dict."""
    if len(fields) == len(kind._fields) and type(fields[1]) is not dict and not named:
        return tuple.__new__(kind, fields)
    return kind._make(fields[0]) if fields and not named else kind._from_fields(kind, *fields, **named)


def __getattr__(name: str) -> Any:
    if name not in _FIELDS:
        raise AttributeError(f"penlight.return_types has no {name!r}")
    module = f"{Tensor.__module__}.return_types"  # under the alias, pickles name `torch`
    kind: Any = namedtuple(name, _FIELDS[name], module=module)  # type: ignore[misc]
    methods = {"_from_fields": kind.__new__, "__new__": _new, "__reduce__": _reduce, "__repr__": _describe}
    for method, function in methods.items():
        setattr(kind, method, function)
    return globals().setdefault(name, kind)
