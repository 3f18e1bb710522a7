"""The tables of all ops, and the namespaces in which each appears."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from penlight import _C
from penlight._core.tensor import Tensor

Op: TypeAlias = _C.Op
Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

MODULES = {
    "functional": "penlight.nn.functional",
    "torch": "penlight",
    "linalg": "penlight.linalg",
    "special": "penlight.special",
    "fft": "penlight.fft",
    "Tensor": "penlight",
}
_ASSIGNABLE = ("real", "imag")
OPS: dict[str, Op] = {}
ELEMENTWISE: list[Op] = []  # the primitives, and the composites that are worth fusing
EXPORTS: dict[str, dict[str, Op]] = {namespace: {} for namespace in (*MODULES, "Tensor.property")}


def form_of(op: Op, name: str, *, in_place: bool, method: bool) -> Op:
    form = _C.op_form(op, in_place, method)
    form.__dict__ = op.__dict__ | {"__name__": name, "__qualname__": name, "writes_to_input": in_place}
    if method:
        form.__module__, form.__qualname__ = "penlight", f"Tensor.{name}"
    return form


def _setter(view: Op) -> Callable[[Tensor, Any], None]:
    def assign(tensor: Tensor, values: Any) -> None:
        view(tensor)[...] = values

    return assign


def export_to(op: Op, places: str) -> None:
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
            setattr(Tensor, name, form_of(op, name, in_place=op.writes_to_input, method=True))
        elif namespace == "Tensor.property":
            setattr(Tensor, name, property(op, _setter(op) if name in _ASSIGNABLE else None, doc=op.__doc__))
        elif homeless:
            op.__module__, op.__qualname__, homeless = MODULES[namespace], name, False


def mark_elementwise(op: Op) -> None:
    if not op.is_elementwise:
        op.is_elementwise = True
        ELEMENTWISE.append(op)


def signature_of(op: Op) -> Any:
    import inspect

    parameters: Sequence[Any] = list(inspect.signature(op.definition).parameters.values())
    if parameters and parameters[0].name in ("xp", "core"):
        parameters = parameters[1:]
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
