"""The decorators that define ops and their derivatives.

`export` lists where an op appears: `torch`, `Tensor`, `functional` (nn.functional), `linalg`, `special` or
`fft`. `torch:absolute` gives it another name there, and `Tensor.property` makes it an attribute. An op whose
name starts with an underscore appears nowhere unless `export` says so. `inplace=True` adds `Tensor.NAME_`,
and `inplace="Tensor torch"` names the places itself. Every op takes `out=`.

Further keywords are the facts that `facts.py` lists. No two ops have one name in `OPS`, so where the public
names are the same, as for `det` and `linalg.det`, one has a `unique_name`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._core.value_types import CPU, device
from penlight._dispatch.facts import AUTOCAST_BITS, NO_FACTS, Facts
from penlight._dispatch.portable import PortableKernel
from penlight._dispatch.registry import (
    OPS,
    F,
    Function,
    Op,
    export_to,
    form_of,
    mark_elementwise,
)
from penlight._dispatch.signature import describe, parameter_names

# The same orders as in csrc/python/dispatch/op.h.
_COMPOSITE, _VIEW, _PRIMITIVE = range(3)
_GRADIENT, _NEEDS, _RESULT, _SAVED, _ARGUMENT, _SHAPE, _DTYPE = range(7)


def _define(
    kind: int,
    function: Function,
    runs: Function,
    export: str | None,
    inplace: bool | str,
    unique_name: str = "",
    **facts: Any,
) -> Op:
    name = function.__name__
    unique_name = unique_name or name
    if unique_name in OPS:
        raise RuntimeError(f"there is an op named {unique_name!r} already; give this one a unique_name")
    op: Op = _C.define_op(kind, name, runs, *describe(function, skip=kind == _PRIMITIVE))
    op.__name__ = op.__qualname__ = name
    op.__doc__, op.__module__ = function.__doc__, function.__module__
    op.definition, op.writes_to_input, op.__kwdefaults__ = function, False, function.__kwdefaults__
    op.function_form, op.is_composite, op.is_elementwise = op, kind == _COMPOSITE, False
    op.is_primitive = kind == _PRIMITIVE
    op.derivatives = []  # each one's function, targets and parameters
    op.parameters = parameter_names(function)[kind == _PRIMITIVE :]
    op.unique_name, op.facts = unique_name, Facts(**facts) if facts else NO_FACTS
    if op.facts.autocast:
        _C.set_autocast_devices(op, sum(map(AUTOCAST_BITS.__getitem__, op.facts.autocast)))
    OPS[unique_name] = op
    if export is None:
        export = "" if name.startswith("_") else "torch Tensor"
    if inplace:
        op.in_place = form_of(op, f"{name}_", in_place=True, method=False)
        methods = " ".join(place for place in export.split() if place.startswith("Tensor"))
        export_to(op.in_place, methods if inplace is True else inplace)
    export_to(op, export)
    return op


def composite(
    export: str | None = None, *, inplace: bool | str = False, **facts: Any
) -> Callable[[Function], Op]:
    """An op made of other ops, which give it gradients and the meta device.

    One with `*args` or `**kwargs` gets its arguments unchecked, for ops that are overloaded.
    """
    return lambda function: _define(_COMPOSITE, function, function, export, inplace, **facts)


def named(name: str, doc: str, export: str, **facts: Any) -> Callable[[Function], Op]:
    """A composite that a function defines several times over, each under its own name."""

    def define(function: Function) -> Op:
        function.__name__, function.__doc__ = name, doc
        return composite(export, **facts)(function)

    return define


def view(export: str | None = None, *, inplace: bool | str = False, **facts: Any) -> Callable[[Function], Op]:
    """An op that returns a new alias of its first argument, or a tuple of them, as `_C.as_strided` makes."""
    return lambda function: _define(_VIEW, function, function, export, inplace, **facts)


def primitive(
    rule: Function,
    export: str | None = None,
    *,
    inplace: bool | str = False,
    updates: bool = False,
    needs: str = "",
    **facts: Any,
) -> Callable[[Function], Op]:
    """An op with a portable kernel: `function(xp, *arguments)`, with contiguous arrays for the tensors.

    `rule(*arguments)` checks shapes and dtypes, reads no data, and gives a `Spec` for each result.
    With `updates`, the kernel checks its indices, then changes its first array, which may have any strides.
    `needs` can name `blas` if it multiplies or factorises matrices, and `host` if only NumPy can run it.
    """

    def define(function: Function) -> Op:
        kernel = PortableKernel(function, rule, updates, needs)
        op = _define(_PRIMITIVE, function, kernel.run, export, inplace, **facts)
        op.rule, op.portable = rule, kernel
        if getattr(rule, "is_pointwise", False):
            mark_elementwise(op)
        if updates:
            _C.set_kernel(op, "update", kernel.update, (), CPU)
        return op

    return define


def native_primitive(
    export: str | None = None, *, inplace: bool | str = False, update: Function | None = None, **facts: Any
) -> Callable[[Function], Op]:
    """A primitive that works on tensors of every dtype and device through the core, with no portable kernel.

    Its first parameter gets `_C`. `update(target, *arguments)` is its in-place form.
    """

    def define(function: Function) -> Op:
        positional = function.__code__.co_argcount == len(parameter_names(function))
        assert positional, "a native primitive gets every argument by position"
        op = _define(_PRIMITIVE, function, partial(function, _C), export, inplace, **facts)
        if update:
            _C.set_kernel(op, "update", update, (), CPU)
        return op

    return define


def _source(op: Op, name: str) -> tuple[int, int]:
    fixed = {"grad": _GRADIENT, "needs": _NEEDS, "result": _RESULT, "saved": _SAVED}
    if name in op.parameters:
        return _ARGUMENT, op.parameters.index(name)
    if name in fixed:
        return fixed[name], 0
    parameter, _, aspect = name.rpartition("_")
    if parameter not in op.parameters or aspect not in ("shape", "dtype"):
        raise TypeError(f"a derivative of {op.__name__} asks for {name!r}, which the op does not have")
    return _SHAPE if aspect == "shape" else _DTYPE, op.parameters.index(parameter)


def derivative(op: Op, *targets: str, on: device = CPU) -> Callable[[F], F]:
    """The gradient of the parameters `targets`: one value for one, and a tuple for several.

    The function's parameter names say what is saved for it: any parameter `NAME` of the op, `NAME_shape`,
    `NAME_dtype` and `result`. `grad` is the result's gradient (a tuple, with zeros for unused results, if the
    op returns one), and `needs` says which of the targets are wanted. The engine undoes broadcasting and
    casts. Over a composite it is the backward of the `fused` kernel `on` a device, and can ask for `saved`.
    The function may itself be an op, such as a composite with a tuned kernel.
    """

    def add(function: F) -> F:
        names = function.parameters if isinstance(function, Op) else parameter_names(function)
        sources = [_source(op, name) for name in names]
        _C.add_derivative(op, function, [op.parameters.index(target) for target in targets], sources, on)
        op.derivatives.append((function, targets, names))
        return function

    return add


def _starts_with(a: Tensor, b: Tensor) -> bool:
    """Whether the two have one first element."""
    starts = {tensor.storage_offset() * tensor.element_size() for tensor in (a, b)}
    return _C.same_storage(a, b) and len(starts) == 1 and not a.is_meta and a.numel() * b.numel() > 0


def keep_out_apart(op: Op, *, casts: bool = False) -> None:
    """Has `op` refuse an `out=` that is one of its inputs or, unless it `casts`, is of another dtype."""

    def check(out: Any, *args: Any) -> None:
        target = out[0] if isinstance(out, tuple) and out else out
        if not isinstance(target, Tensor):
            return
        inputs = args[0] if isinstance(args[0], tuple) else [arg for arg in args if isinstance(arg, Tensor)]
        if any(input is target or _starts_with(input, target) for input in inputs):
            raise RuntimeError(f"{op.__name__}: out= is one of the inputs; pass a tensor of its own")
        if not casts and target.dtype is not inputs[0].dtype:
            raise RuntimeError(f"{op.__name__}: out= must be of {inputs[0].dtype}, not of {target.dtype}")

    _C.set_kernel(op, "check_out", check, (), CPU)
