"""Turns an elementwise op's definition into a formula, by running it on symbols.

A `Term` stands in for an array inside a portable kernel, and a `Symbolic` for a tensor inside a composite.
So the device computes what the definition says, and a chain of ops becomes one kernel.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

import numpy
from numpy.lib.mixins import NDArrayOperatorsMixin

from penlight import _C
from penlight._backends.cuda.elementwise import Formula
from penlight._backends.cuda.launch import c_type
from penlight._core.dtypes import dtype
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import CPU, META
from penlight._dispatch import overrides
from penlight._dispatch.arrays import Arrays, widened_type
from penlight._dispatch.spec import Spec
from penlight._ops.shape.copies import _copy

_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh floor ceil trunc rint"
# What NumPy's functions are in CUDA C++: for any real type, and for floating-point ones alone.
_ANY_REAL = {
    **{
        "add": "{} + {}",
        "subtract": "{} - {}",
        "multiply": "{} * {}",
        "negative": "-{}",
        "square": "{0} * {0}",
    },
    **{"equal": "{} == {}", "not_equal": "{} != {}", "less": "{} < {}", "less_equal": "{} <= {}"},
    **{"greater": "{} > {}", "greater_equal": "{} >= {}", "isnan": "{0} != {0}"},
    **{"bitwise_and": "{} & {}", "bitwise_or": "{} | {}", "bitwise_xor": "{} ^ {}", "invert": "~{}"},
    **{"maximum": "maximum({}, {})", "minimum": "minimum({}, {})", "absolute": "{0} > 0 ? {0} : 0 - {0}"},
}
_FLOATING = {
    **{name: f"{name}({{}})" for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}({{}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: f"{name}({{}}, {{}})" for name in ("hypot", "fmod", "fmax", "fmin", "copysign", "nextafter")},
    **{"divide": "{} / {}", "power": "pow({}, {})", "arctan2": "atan2({}, {})", "absolute": "fabs({})"},
    **{"remainder": "floored_remainder({}, {})", "floor_divide": "floored_quotient({}, {})"},
    **{"isinf": "fabs({}) == infinity()", "isfinite": "fabs({}) < infinity()", "signbit": "signbit({})"},
    **{"logaddexp": "logaddexp({}, {})"},
}
_POWERS: dict[float, str] = {
    1: "{0}",
    2: "{0} * {0}",
    3: "{0} * {0} * {0}",
    -1: "1 / {0}",
    -2: "1 / ({0} * {0})",
}
# The functions of one number that portable kernels apply by element.
_BY_ELEMENT = {"erf": "erf", "erfc": "erfc", "_log_gamma": "lgamma", "inv_cdf": "normcdfinv"}


class Untraceable(Exception):
    """The definition does what a formula of single real elements cannot."""


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise Untraceable


@cache
def _numpy_type(kind: dtype) -> Any:
    return _refuse() if kind.is_complex else numpy.dtype(str(widened_type(kind)).removeprefix("torch."))


class Term(NDArrayOperatorsMixin):
    """One element, as an expression. NumPy's own rules give its type."""

    def __init__(self, formula: Formula, code: str, kind: Any) -> None:
        self.formula, self.dtype = formula, kind
        self.code = formula.let(f"convert<{c_type(kind)}>({code})") if kind.kind in "biuf" else _refuse()

    __bool__ = __array__ = __getitem__ = __getattr__ = _refuse

    def astype(self, kind: Any, copy: bool = True) -> Term:
        return self if kind == self.dtype else Term(self.formula, self.code, numpy.dtype(kind))

    def _applied(self, pattern: str, values: Sequence[Any], kinds: Sequence[Any], result: Any) -> Term:
        def code_of(value: Any, kind: Any) -> str:
            if isinstance(value, Term):
                return value.astype(kind).code
            return Term(self.formula, self.formula.constant(numpy.asarray(value).item()), kind).code

        return Term(self.formula, pattern.format(*map(code_of, values, kinds)), result)

    def __array_ufunc__(self, function: Any, method: str, *values: Any, **options: Any) -> Term:
        weak = (
            getattr(each, "dtype", numpy.dtype(bool) if type(each) is bool else type(each)) for each in values
        )
        if method != "__call__" or options or function.nout != 1:
            raise Untraceable
        *kinds, result = function.resolve_dtypes((*weak, None))
        name, is_floating = function.__name__, kinds[0].kind == "f"
        pattern = (_FLOATING.get(name) if is_floating else None) or _ANY_REAL.get(name) or _refuse()
        if name == "invert" and result.kind == "b":
            pattern = "!{}"
        if name == "power" and not isinstance(values[1], Term):
            pattern = _POWERS.get(float(values[1]), pattern)
        return self._applied(pattern, values, kinds, result)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is numpy.clip and not kwargs:
            return numpy.minimum(numpy.maximum(args[0], args[1]), args[2])
        if function is not numpy.where:
            raise Untraceable
        common = numpy.result_type(*(getattr(each, "dtype", each) for each in args[1:]))
        return self._applied("{} ? {} : {}", args, (numpy.dtype(bool), common, common), common)


class _Functions:
    """NumPy, with CUDA's own functions in place of a Python loop."""

    def __getattr__(self, name: str) -> Any:
        return getattr(numpy, name)

    def vectorize(self, function: Callable[[float], float], otypes: Any) -> Callable[[Term], Term]:
        name = _BY_ELEMENT.get(function.__name__) or _refuse()
        return lambda term: Term(term.formula, f"{name}({term.code})", term.dtype)


class Trace(Arrays):
    """One formula in the making."""

    xp = _Functions()

    def __init__(self) -> None:
        self.formula = Formula()

    def input(self, tensor: Tensor) -> Symbolic:
        term = Term(self.formula, self.formula.input(tensor.dtype), _numpy_type(tensor.dtype))
        if tensor._lazy:
            raise Untraceable
        return self._symbolic(term, tensor.shape, tensor.stride(), tensor.dtype)

    def output(self, result: Any, stored_as: dtype) -> None:
        self.formula.output(stored_as, self._rounded(self.read(result), result.dtype).code)

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        before, modes = _C.set_subclass_overrides(True), overrides._modes.stack
        overrides._set_modes(())
        try:
            with numpy.errstate(all="ignore"):
                return function(*args)
        finally:
            overrides._set_modes(modes)
            _C.set_subclass_overrides(before)

    def apply(self, op: Any, args: Sequence[Any]) -> Any:
        """The op's result, given a value for each of its parameters."""
        if op is _copy and args[3] is META:
            strides = args[2] or _C.strides_like(args[0].shape, [args[0]])
            return self._symbolic(self._rounded(self.read(args[0]), args[1]), args[0].shape, strides, args[1])
        if op.is_composite:
            return op.definition(**dict(zip(op.parameters, args)))
        if not op.is_elementwise:
            raise Untraceable
        with overrides.DisableTorchFunctionSubclass():
            spec: Spec = op.rule(*args)
        term = op.portable.call(self, args, spec)
        if not isinstance(term, Term):
            raise Untraceable
        return self._symbolic(term.astype(_numpy_type(spec.dtype)), spec.shape, spec.strides, spec.dtype)

    def _symbolic(self, term: Term, shape: Any, strides: Any, kind: dtype) -> Symbolic:
        tensor: Symbolic = _C.alias_as(_C.empty(shape, strides, kind, META), Symbolic)
        tensor.owner, tensor.term = self, term
        return tensor

    def _rounded(self, term: Term, kind: dtype) -> Term:
        return Term(self.formula, f"convert<{c_type(kind)}>({term.code})", _numpy_type(kind))

    def read(self, tensor: Tensor) -> Term:
        if isinstance(tensor, Symbolic) and not tensor._version:
            return tensor.term
        if not tensor.is_cpu or tensor.ndim:
            raise Untraceable
        return Term(self.formula, self.formula.constant(tensor.item()), _numpy_type(tensor.dtype))

    def converted(self, value: Operand, kind: dtype) -> Term:
        if not isinstance(value, Tensor):
            return self.read(_C.full((), value, kind, CPU))
        return self.read(value) if value.dtype is kind else self._rounded(self.read(value), kind)


_signature = cache(inspect.signature)


class Symbolic(Tensor):
    """A tensor on the meta device that knows how its elements are computed."""

    owner: Trace
    term: Term

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if getattr(func, "writes_to_input", True):
            raise Untraceable
        if func.is_composite:
            return func.definition(*args, **kwargs)
        bound = _signature(func).bind(*args, **kwargs)
        bound.apply_defaults()
        values = list(bound.arguments.values())
        symbolic = next((value for value in values if isinstance(value, Symbolic)), None)
        return _refuse() if symbolic is None else symbolic.owner.apply(func.function_form, values)

    item = tolist = _refuse
