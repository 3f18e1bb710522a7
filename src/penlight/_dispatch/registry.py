"""The decorators that define ops, their derivatives and their tuned kernels.

`export` lists where an op appears: `torch`, `Tensor`, `functional` (nn.functional), `linalg`, `special` or
`fft`. `torch:absolute` gives it another name there, and `Tensor.property` makes it an attribute. An op whose
name starts with an underscore appears nowhere unless `export` says so. `inplace=True` adds `Tensor.NAME_`,
and `inplace="Tensor torch"` names the places itself. Every op takes `out=`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from penlight import _C
from penlight._dispatch.portable import PortableKernel
from penlight._core.dtypes import dtype
from penlight._dispatch.signature import describe, parameter_names
from penlight._core.tensor import Tensor
from penlight._core.value_types import CPU, device

Op: TypeAlias = _C.Op
Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

# The same orders as in csrc/python/dispatch/op.h.
_COMPOSITE, _VIEW, _PRIMITIVE = range(3)
_GRADIENT, _NEEDS, _RESULT, _SAVED, _ARGUMENT, _SHAPE, _DTYPE = range(7)

MODULES = {
    "functional": "penlight.nn.functional",
    "torch": "penlight",
    "linalg": "penlight.linalg",
    "special": "penlight.special",
    "fft": "penlight.fft",
    "Tensor": "penlight",
}
OPS: dict[str, Op] = {}
ELEMENTWISE: list[Op] = []  # the primitives, and the composites that are worth fusing
EXPORTS: dict[str, dict[str, Op]] = {namespace: {} for namespace in (*MODULES, "Tensor.property")}


def _form(op: Op, name: str, *, in_place: bool, method: bool) -> Op:
    form = _C.op_form(op, in_place, method)
    form.__dict__ = op.__dict__ | {"__name__": name, "__qualname__": name, "writes_to_input": in_place}
    if method:
        form.__module__, form.__qualname__ = "penlight", f"Tensor.{name}"
    return form


def _export(op: Op, places: str) -> None:
    """Puts `op` in each place. It pickles under the first that is no method."""
    suffix = "_" if op.writes_to_input else ""
    homeless = True
    for place in places.split():
        namespace, _, alias = place.partition(":")
        name = alias + suffix if alias else op.__name__
        if name in EXPORTS[namespace]:
            raise RuntimeError(f"{namespace}.{name} is defined twice")
        EXPORTS[namespace][name] = op
        if namespace == "Tensor":
            setattr(Tensor, name, _form(op, name, in_place=op.writes_to_input, method=True))
        elif namespace == "Tensor.property":
            setattr(Tensor, name, property(op, doc=op.__doc__))
        elif homeless:
            op.__module__, op.__qualname__, homeless = MODULES[namespace], name, False


def _define(kind: int, function: Function, runs: Function, export: str | None, inplace: bool | str) -> Op:
    name = function.__name__
    op: Op = _C.define_op(kind, name, runs, *describe(function, skip=kind == _PRIMITIVE))
    op.__name__ = op.__qualname__ = name
    op.__doc__, op.__module__ = function.__doc__, function.__module__
    op.definition, op.writes_to_input = function, False
    op.function_form, op.is_composite, op.is_elementwise = op, kind == _COMPOSITE, False
    op.parameters = parameter_names(function)[kind == _PRIMITIVE :]
    OPS[name if name not in OPS else f"{function.__module__}.{name}"] = op
    if export is None:
        export = "" if name.startswith("_") else "torch Tensor"
    if inplace:
        op.in_place = _form(op, f"{name}_", in_place=True, method=False)
        methods = " ".join(place for place in export.split() if place.startswith("Tensor"))
        _export(op.in_place, methods if inplace is True else inplace)
    _export(op, export)
    return op


def _mark_elementwise(op: Op) -> None:
    if not op.is_elementwise:
        op.is_elementwise = True
        ELEMENTWISE.append(op)


def composite(export: str | None = None, *, inplace: bool | str = False) -> Callable[[Function], Op]:
    """An op made of other ops, which give it gradients and the meta device.

    One with `*args` or `**kwargs` gets its arguments unchecked, for ops that are overloaded.
    """
    return lambda function: _define(_COMPOSITE, function, function, export, inplace)


def named(name: str, doc: str, export: str) -> Callable[[Function], Op]:
    """A composite that a function defines several times over, each under its own name."""

    def define(function: Function) -> Op:
        function.__name__, function.__doc__ = name, doc
        return composite(export)(function)

    return define


def view(export: str | None = None, *, inplace: bool | str = False) -> Callable[[Function], Op]:
    """An op that returns a new alias of its first argument, or a tuple of them, as `_C.as_strided` makes."""
    return lambda function: _define(_VIEW, function, function, export, inplace)


def primitive(
    rule: Function,
    export: str | None = None,
    *,
    inplace: bool | str = False,
    updates: bool = False,
    needs: str = "",
) -> Callable[[Function], Op]:
    """An op with a portable kernel: `function(xp, *arguments)`, with contiguous arrays for the tensors.

    `rule(*arguments)` checks shapes and dtypes, reads no data, and gives a `Spec` for each result.
    With `updates`, the kernel checks its indices, then changes its first array, which may have any strides.
    `needs` can name `blas` if it multiplies or factorises matrices, and `host` if only NumPy can run it.
    """

    def define(function: Function) -> Op:
        kernel = PortableKernel(function, rule, updates, needs)
        op = _define(_PRIMITIVE, function, kernel.run, export, inplace)
        op.rule, op.portable = rule, kernel
        if getattr(rule, "is_pointwise", False):
            _mark_elementwise(op)
        if updates:
            _C.set_kernel(op, "update", kernel.update, (), CPU)
        return op

    return define


def native_primitive(
    export: str | None = None, *, inplace: bool | str = False, update: Function | None = None
) -> Callable[[Function], Op]:
    """A primitive that works on tensors of every dtype and device through the core, with no portable kernel.

    Its first parameter gets `_C`. `update(target, *arguments)` is its in-place form.
    """

    def define(function: Function) -> Op:
        positional = function.__code__.co_argcount == len(parameter_names(function))
        assert positional, "a native primitive gets every argument by position"
        op = _define(_PRIMITIVE, function, partial(function, _C), export, inplace)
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
        return function

    return add


def tuned(op: Op, *dtypes: dtype, on: device = CPU) -> Callable[[F], F]:
    """A device's kernel for a primitive, or for a composite when no gradient is needed.

    It gets every argument by position, under no_grad, and returns a new tensor or NotImplemented. With
    `dtypes`, it is called only if every tensor is on the device, the first has one of them and every
    floating-point one has the same. Without, it may also get 0-d tensors from the CPU.
    """

    def register(kernel: F) -> F:
        _C.set_kernel(op, "kernel", kernel, dtypes, on)
        return kernel

    return register


def fused(op: Op, *dtypes: dtype, on: device = CPU) -> Callable[[F], F]:
    """Like `tuned`, for a composite whose gradients are needed. It returns `(result, saved)`.

    One `derivative` of all its differentiable parameters is its backward. `saved` is anything private to the
    two; for the result, ask for `result`. Under create_graph the composite is differentiated instead.
    """

    def register(kernel: F) -> F:
        _C.set_kernel(op, "fused", kernel, dtypes, on)
        return kernel

    return register


def result_of(forward: Function) -> Function:
    """A `fused` kernel, as one for `tuned`."""

    def kernel(*args: Any) -> Any:
        pair = forward(*args)
        return pair if pair is NotImplemented else pair[0]

    return kernel


def tuned_in_place(op: Op, on: device = CPU) -> Callable[[F], F]:
    """A device's kernel `(target, *arguments)` for the in-place and `out=` forms. It may decline.

    The target can be one of the arguments, but overlaps no other. The dispatcher counts the write.
    """

    def register(kernel: F) -> F:
        _C.set_kernel(op, "elementwise", kernel, (), on)
        return kernel

    return register


def tuned_pointwise(op: Op, name: str | None = None) -> None:
    """Puts the loop from csrc/kernels/pointwise/ that has the op's name, or `name`, over all forms of the op.

    The loop takes the op's first parameters. If any after those is not None or False, it declines.
    """
    _mark_elementwise(op)
    kernel, into = _C.pointwise_kernel(name or op.__name__)
    _C.set_kernel(op, "kernel", kernel, (), CPU)
    _C.set_kernel(op, "elementwise", into, (), CPU)


def signature_of(op: Op) -> Any:
    import inspect

    parameters: Sequence[Any] = list(inspect.signature(op.definition).parameters.values())
    if parameters and parameters[0].name in ("xp", "core"):
        parameters = parameters[1:]
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
