"""Checks that an op does what its schema and its registrations say, on one example."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

from penlight import _C
from penlight._aten.custom import CustomOverload, tensors_of
from penlight._aten.fakes import fake_call
from penlight._aten.overloads import OpOverload, OpOverloadPacket
from penlight._core import dtypes
from penlight._core.generator import default_states, restore_default_states
from penlight._core.grad_mode import enable_grad, no_grad
from penlight._core.pytree import tree_map_only
from penlight._core.tensor import Tensor
from penlight.autograd.engine import grad

Values = dict[str, Any]
_TOLERANCES = {dtypes.float16: 1e-3, dtypes.bfloat16: 1.6e-2, dtypes.float64: 1e-7}


class OpCheckError(Exception):
    """An op failed a check of `opcheck`."""


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _copied(values: Values, device: str | None = None) -> Values:
    def copy(tensor: Tensor) -> Tensor:
        found = tensor.detach().to(device or tensor.device, copy=True).requires_grad_(tensor.requires_grad)
        return found if tensor.is_leaf else found.clone()

    return tree_map_only(Tensor, copy, values)


def _are_close(a: Tensor, b: Tensor, atol: float | None, rtol: float | None) -> bool:
    if a.shape != b.shape or a.dtype is not b.dtype or a.is_meta:
        return a.shape == b.shape and a.dtype is b.dtype
    usual = _TOLERANCES.get(a.dtype, 1e-5) * (a.is_floating_point() or a.is_complex())
    return a.allclose(b, usual if rtol is None else rtol, usual if atol is None else atol, True)


@no_grad()
def _schema(op: OpOverload, values: Values, tolerances: Any) -> None:
    """It writes to no argument, and returns no memory of one, unless its schema says so."""
    given = _copied(values)
    result = op.run(given)
    results = result if len(op._schema.returns) > 1 else [result]
    outputs = [(each, x) for each, part in zip(op._schema.returns, results) for x in tensors_of(part)]
    for argument in op._schema.arguments:
        for before, after in zip(tensors_of(values[argument.name]), tensors_of(given[argument.name])):
            is_kept = argument.is_write or _are_close(before, after, 0, 0)
            _require(is_kept, f"it writes to {argument.name!r}, which its schema does not say")
            for declared, output in outputs:
                may_share = argument.alias_info and declared.alias_info
                _require(
                    may_share or not _C.same_storage(output, after),
                    f"a result shares memory with {argument.name!r}, which its schema does not say",
                )
    for (first, a), (second, b) in combinations(outputs, 2):
        may_share = first.alias_info and second.alias_info
        _require(may_share or not _C.same_storage(a, b), "two results share memory")


@enable_grad()
def _autograd_registration(op: OpOverload, values: Values, tolerances: Any) -> None:
    """A result that needs gradients gets them from a registration, not from what a device's kernel calls."""
    if isinstance(op, CustomOverload) and not op.declares_gradients(values):
        tracked = any(each.requires_grad for each in tensors_of(op.run(_copied(values))))
        _require(
            not tracked, "a result requires gradients, but the op has no derivative; use register_autograd"
        )


def _outcome(op: OpOverload, values: Values, device: str | None, backward: bool) -> list[Tensor]:
    """The results, the arguments afterwards, and the gradients. It leaves the generators as they were."""
    given, states = _copied(values, device), default_states()
    if device:
        given |= {each.name: device for each in op._schema.arguments if each.type.startswith("Device")}
    try:
        with enable_grad():
            results = tensors_of(op.run(given))
            ends = [each for each in results if each.requires_grad and backward]
            inputs = [each for each in tensors_of(given) if each.requires_grad]
            seeds = [each.new_ones(each.shape) for each in ends]
            found = grad(ends, inputs, seeds, materialize_grads=True) if ends and inputs else ()
    finally:
        restore_default_states(states)
    return [each.detach() for each in (*results, *tensors_of(given), *found)]


def _compare_with_fake(op: OpOverload, values: Values, backward: bool) -> list[Tensor]:
    real = _outcome(op, values, None, backward)
    with fake_call(allows_dynamic_sizes=True) as context:
        fake = _outcome(op, values, "meta", backward)

    def facts(tensor: Tensor) -> dict[str, Any]:
        if context.has_dynamic_sizes:
            return {"dtype": tensor.dtype, "dimensions": tensor.ndim}
        strides = [step for step, size in zip(tensor.stride(), tensor.shape) if size > 1 and not backward]
        return {
            "dtype": tensor.dtype,
            "shape": tuple(tensor.shape),
            "strides": strides * bool(tensor.numel()),
        }

    _require(len(real) == len(fake), "its fake function gives another number of tensors")
    for wanted, found in zip(map(facts, real), map(facts, fake)):
        _require(wanted == found, f"it gives {wanted}, but its fake function gives {found}")
    return real


def _fake(op: OpOverload, values: Values, tolerances: Any) -> None:
    """Its function for meta tensors gives the right shapes, strides and dtypes."""
    _compare_with_fake(op, values, False)


def _traceable(op: OpOverload, values: Values, tolerances: Any) -> None:
    """What a compiler relies on: both passes run on meta tensors, and a second run gives the same values."""
    for first, second in zip(_compare_with_fake(op, values, True), _outcome(op, values, None, True)):
        _require(
            _are_close(first, second, *tolerances), "two runs on the same arguments give different values"
        )


_CHECKS: dict[str, Callable[[OpOverload, Values, Any], None]] = {
    "test_schema": _schema,
    "test_autograd_registration": _autograd_registration,
    "test_faketensor": _fake,
    "test_aot_dispatch_dynamic": _traceable,
    "test_aot_dispatch_static": _traceable,
}


def opcheck(
    op: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    test_utils: str | Sequence[str] = tuple(_CHECKS)[:-1],
    raise_exception: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
) -> dict[str, Any]:
    """Runs the op on copies of the arguments. Gives "SUCCESS" or the exception for each check.

    It does not check that gradients are right; `autograd.gradcheck` does.
    """
    op = getattr(op, "_opoverload", op)
    if isinstance(op, OpOverloadPacket):
        if len(op.overloads()) > 1:
            raise RuntimeError(f"opcheck needs one of the overloads of {op}: {op.overloads()}")
        (op,) = op.op_overloads()
    if not isinstance(op, OpOverload):
        raise ValueError(f"opcheck needs a custom op or an overload from `ops`, not {type(op).__name__}")
    names = [test_utils] if isinstance(test_utils, str) else test_utils
    if unknown := {*names} - _CHECKS.keys():
        raise ValueError(f"opcheck has the checks {[*_CHECKS]}, but not {sorted(unknown)}")
    outcomes: dict[str, Any] = {}
    states = default_states()
    for name in names:
        try:
            _CHECKS[name](op, op.bind(args, kwargs or {}), (atol, rtol))
            outcomes[name] = "SUCCESS"
        except Exception as error:
            if raise_exception:
                raise OpCheckError(f"{op.name()} fails {name}: {error}") from error
            outcomes[name] = error
        finally:
            restore_default_states(states)
    return outcomes
