"""The tangent of each primitive's result. A rule gets the op, its arguments, a tangent or None for each, and
the result. An op whose definition names no `tangent` has its derivative transposed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, reduce
from operator import add
from typing import Any, TypeAlias

from penlight import _C
from penlight._core.grad_mode import enable_grad, inference_mode
from penlight._core.pytree import map_leaves
from penlight._core.tensor import Tensor
from penlight._dispatch.registry import Op
from penlight._ops.shape import copies
from penlight._transforms.level import is_inexact, tensors_in
from penlight.autograd._linearized import as_variable, pulled
from penlight.autograd.engine import grad

Rule: TypeAlias = Callable[[Op, Sequence[Any], Sequence[Any], Any], Any]


def rule_of(op: Op, args: Sequence[Any], results: Sequence[Tensor]) -> Rule:
    if op.is_elementwise and not any(tensor.is_complex() for tensor in (*tensors_in(args), *results)):
        return _self_adjoint
    if "draws" in op.facts.tags:
        return lambda *_: None
    return _FAMILIES.get(op.facts.tangent, _multilinear)


def transpose(
    pull: Callable[..., Sequence[Any]], outputs: Sequence[Any], tangents: Sequence[Any], probe: int = 0
) -> list[Any]:
    """The outputs' tangents, from `pull`, which maps a gradient for each output to one for each input.

    It is linear, so any value of the gradients serves as the `probe`.
    """
    with inference_mode(False), enable_grad():
        probes = [
            out.new_full(out.shape, probe).requires_grad_()
            if isinstance(out, Tensor) and is_inexact(out)
            else None
            for out in outputs
        ]
        pairs = zip(pull(*probes), tangents)
        live = [
            (end, seed) for end, seed in pairs if seed is not None and end is not None and end.requires_grad
        ]
    if not live:
        return [None] * len(outputs)
    ends, seeds = zip(*((end, seed.expand(end.shape).to(end.dtype)) for end, seed in live))
    found = iter(grad(ends, [each for each in probes if each is not None], seeds, allow_unused=True))
    return [None if each is None else next(found) for each in probes]


def _transposed(op: Op, args: Sequence[Any], tangents: Sequence[Any], result: Any) -> Any:
    leaves: list[Tensor] = []

    def variable(value: Any, tangent: Any) -> Any:
        if type(tangent) is tuple:
            return tuple(map(variable, value, tangent))
        if tangent is None:
            return map_leaves(
                Tensor, lambda each: each.clone() if each.is_inference() else _C.detach(each), value
            )
        leaves.append(as_variable(value, False))
        return leaves[-1]

    def pull(*probes: Tensor | None) -> Sequence[Any]:
        outputs = _C.evaluate(op, tuple(map(variable, args, tangents)))
        return pulled(tensors_in([outputs]), leaves, probes, True)

    found = transpose(pull, tensors_in([result]), tensors_in(tangents))
    return found if isinstance(result, tuple) else found[0]


def _self_adjoint(op: Op, args: Sequence[Any], tangents: Sequence[Any], result: Tensor) -> Tensor | None:
    """The Jacobian is symmetric, so the derivative that takes gradients back takes tangents forward."""
    values, terms = dict(zip(op.parameters, args), result=result), []
    for name, tangent in zip(op.parameters, tangents):
        if tangent is None:
            continue
        own = [each for each in op.derivatives if name in each[1]]
        if not own:
            raise NotImplementedError(f"{op.__name__} has no derivative for {name!r}")
        function, targets, sources = own[0]
        values["grad"] = tangent.to(result.dtype).expand(result.shape)
        values["needs"] = tuple(target == name for target in targets)
        term = function(
            *(values[source] if source in values else _aspect(values, source) for source in sources)
        )
        terms.append(term if len(targets) == 1 else term[targets.index(name)])
    terms = [term for term in terms if term is not None]
    return reduce(add, terms) if terms else None


def _aspect(values: dict[str, Any], source: str) -> Any:
    name, _, aspect = source.rpartition("_")
    return getattr(values[name], aspect, () if aspect == "shape" else values[name])


def _or_zero(value: Any, tangent: Any) -> Any:
    if type(tangent) is tuple:
        return tuple(map(_or_zero, value, tangent))
    if tangent is not None or value is None:
        return tangent
    return copies.zero_gradient(value) if isinstance(value, Tensor) else 0


@cache
def _terms(op: Op) -> tuple[list[int], list[int]]:
    """The positions of the parameters that are multiplied, and of those that are added."""
    terms = [list(map(op.parameters.index, term.split("*"))) for term in op.facts.tangent.split(" + ")]
    return terms.pop(0) if len(terms[0]) > 1 else [], [at for (at,) in terms]


def _multilinear(op: Op, args: Sequence[Any], tangents: Sequence[Any], result: Tensor) -> Tensor:
    """The result is a product of some parameters, plus something linear in others."""
    factors, added = _terms(op)
    changes = [{at: tangents[at]} for at in factors if tangents[at] is not None] or [
        {at: _or_zero(args[at], None) for at in factors}
    ]
    for count, change in enumerate(changes):
        change |= {at: _or_zero(args[at], None if count else tangents[at]) for at in added}
    rows = (tuple(change.get(at, value) for at, value in enumerate(args)) for change in changes)
    return reduce(add, (_C.evaluate(op, row) for row in rows))


_FAMILIES: dict[str, Rule] = {"": _transposed, "symmetric": _self_adjoint}
