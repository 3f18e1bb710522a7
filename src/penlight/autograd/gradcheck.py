"""Checks gradients against central differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from penlight._core.dtypes import float64
from penlight._core.generator import Generator
from penlight._core.tensor import Tensor
from penlight._core.value_types import strided
from penlight._names import upcalls
from penlight._ops.creation.factories import zeros_like
from penlight._ops.creation.ranges import eye
from penlight._ops.pointwise.comparison import allclose
from penlight._ops.shape.complex_views import view_as_complex, view_as_real
from penlight._ops.shape.joins import cat, stack
from penlight.autograd.engine import grad

_MAPPED_CHECKS = ("check_forward_ad", "check_batched_forward_grad", "check_batched_grad")


class GradcheckError(RuntimeError):
    """A gradient disagrees with finite differences."""


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _reals(tensor: Tensor) -> Tensor:
    """The real numbers in a tensor: two for each complex element."""
    return view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _inexact_outputs(func: Callable[..., Any], inputs: Sequence[Any]) -> list[Tensor]:
    outputs = _as_tuple(func(*inputs))
    return [
        out for out in outputs if isinstance(out, Tensor) and (out.is_floating_point() or out.is_complex())
    ]


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return cat([_reals(tensor).reshape(-1).double() for tensor in tensors])


def _numeric_jacobian(evaluate: Callable[[], Tensor], input: Tensor, eps: float) -> Tensor:
    """A row for each real number of `input`, which is nudged in place so that closures see the change."""
    parts = (input.data.real, input.data.imag) if input.is_complex() else (input.data,)
    rows = []
    for flat_index in range(input.numel()):
        index: tuple[int, ...] = ()
        for size in reversed(input.shape):
            flat_index, position = divmod(flat_index, size)
            index = (position, *index)
        for part in parts:
            original = part[index].item()
            try:
                part[index] = original + eps
                above = evaluate()
                part[index] = original - eps
                rows.append((above - evaluate()) / (2 * eps))
            finally:
                part[index] = original
    return stack(rows)


def _analytic_jacobians(outputs: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    columns = []
    for at in range(outputs.numel()):
        seed = zeros_like(outputs)
        seed[at] = 1
        columns.append(grad(outputs, inputs, seed, retain_graph=True, materialize_grads=True))
    return [stack([_flat([gradient]) for gradient in each], 1) for each in zip(*columns)]


def _agrees_along_one_direction(
    evaluate: Callable[[], Tensor], flat: Tensor, input: Tensor, eps: float, atol: float, rtol: float
) -> bool:
    """Compares one random combination of the Jacobian's elements, and asks that it repeats exactly."""
    generator = Generator(input.device).manual_seed(0)  # the program's own numbers stay as they are
    direction, weights = (zeros_like(each).normal_(generator=generator) for each in (input, flat))
    direction /= direction.norm()
    first, second = (grad(flat, input, weights, retain_graph=True, materialize_grads=True)[0] for _ in "12")
    original, values = input.data.clone(), []
    try:
        for step in (eps, -eps):
            input.data.copy_(original + step * direction)
            values.append(evaluate().detach())
    finally:
        input.data.copy_(original)
    numeric = (values[0] - values[1]) @ weights / (2 * eps)
    return first.equal(second) and allclose(_flat([first]) @ _flat([direction]), numeric, rtol, atol)


def _compare(
    func: Callable[..., Any],
    inputs: tuple[Any, ...],
    eps: float,
    atol: float,
    rtol: float,
    nondet_tol: float,
    options: dict[str, Any],
) -> None:
    places = [at for at, input in enumerate(inputs) if isinstance(input, Tensor) and input.requires_grad]
    if not places:
        raise ValueError("gradcheck needs at least one input that requires gradients")
    for at in places:
        if inputs[at].layout is not strided:  # so `masked`, which is about sparse inputs, changes nothing
            raise NotImplementedError(
                f"gradcheck cannot nudge input {at}, which is sparse; pass its values, and build it in func"
            )
        if inputs[at].dtype.to_real() is not float64:
            import warnings

            warnings.warn(
                f"input {at} is {inputs[at].dtype}; finite differences need double precision", stacklevel=3
            )
        if inputs[at]._overlaps_itself():
            raise RuntimeError(
                f"input {at} repeats elements in memory, so they cannot be nudged alone; clone() it"
            )
    outputs = _inexact_outputs(func, inputs)
    # An output without history beside others that have it is taken to be non-differentiable on purpose.
    checked = [at for at, output in enumerate(outputs) if output.requires_grad] or range(len(outputs))
    places = [at for at in places if inputs[at].numel()]
    if not places or not sum(outputs[at].numel() for at in checked):
        return

    def evaluate(given: Sequence[Any] = inputs) -> Tensor:
        fresh = _inexact_outputs(func, given)
        return _flat([fresh[at] for at in checked])

    def with_input(at: int, value: Tensor) -> Tensor:
        value = value if value.requires_grad else value.clone().requires_grad_()  # `func` may differentiate
        return evaluate([*inputs[:at], value, *inputs[at + 1 :]])

    flat, variables = evaluate(), [inputs[at] for at in places]
    if not flat.requires_grad:
        flat = flat + 0 * _flat(variables).sum()
    checks_backward = options.get("check_backward_ad", True)
    is_fast = options.get("fast_mode") and checks_backward and not any(map(options.get, _MAPPED_CHECKS))
    if is_fast and all(_agrees_along_one_direction(evaluate, flat, x, eps, atol, rtol) for x in variables):
        return  # if not, the whole Jacobian decides, and shows where the fault is
    passes = [_analytic_jacobians(flat, variables) for _ in "12"] if checks_backward else []
    for at, *found_twice in zip(places, *passes):
        numeric = _numeric_jacobian(lambda: evaluate().detach(), inputs[at], eps)
        analytic, again = found_twice or (numeric, numeric)
        if not allclose(analytic, numeric, rtol=rtol, atol=atol):
            raise GradcheckError(
                f"the gradient for input {at} disagrees with finite differences (a row for each element)\n"
                f"finite differences:\n{numeric}\nautograd:\n{analytic}"
            )
        if (analytic - again).abs().max() > nondet_tol:
            raise GradcheckError(f"two backward passes gave different gradients for input {at}")
        for way, found in _mapped_checks(partial(with_input, at), inputs[at], options):
            if not allclose(found, numeric, rtol=rtol, atol=atol):
                raise GradcheckError(
                    f"for input {at}, {way} disagrees with finite differences:\n{found}\n{numeric}"
                )


def _mapped_checks(
    evaluate: Callable[[Tensor], Tensor], input: Tensor, options: dict[str, Any]
) -> Iterator[tuple[str, Tensor]]:
    """The Jacobian again, by each of the other ways that the options ask for."""
    func: Any = upcalls.func
    parts = _reals(input.detach())

    def of_reals(values: Tensor) -> Tensor:
        return evaluate(view_as_complex(values) if input.is_complex() else values)

    if options.get("check_forward_ad"):
        basis = eye(parts.numel(), dtype=parts.dtype, device=parts.device).view(-1, *parts.shape)
        yield "forward mode", stack([func.jvp(of_reals, (parts,), (each,))[1] for each in basis])
    if options.get("check_batched_forward_grad"):
        yield (
            "mapped forward mode",
            func.jacfwd(of_reals, randomness="same")(parts).reshape(-1, parts.numel()).T,
        )
    if options.get("check_batched_grad"):
        yield "a mapped backward pass", func.jacrev(of_reals)(parts).reshape(-1, parts.numel()).T


def _check_options(options: dict[str, Any]) -> None:
    known = """
        check_backward_ad check_batched_forward_grad check_batched_grad check_forward_ad check_grad_dtypes
        check_undefined_grad fast_mode masked
    """
    for name in options.keys() - known.split():
        raise TypeError(f"no option is named {name!r}")
    if not options.get("check_backward_ad", True) and not options.get("check_forward_ad"):
        raise AssertionError("with neither the backward pass nor forward mode, there is nothing to check")


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    **options: Any,
) -> bool:
    """Whether the whole Jacobian of `func` at `inputs` agrees with central differences of step `eps`."""
    _check_options(options)
    try:
        _compare(func, _as_tuple(inputs), eps, atol, rtol, nondet_tol, options)
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck` of the backward pass of `func`, with respect to the inputs and the incoming gradients."""
    inputs = _as_tuple(inputs)

    def live_outputs(arguments: Sequence[Any]) -> list[Tensor]:
        return [output for output in _inexact_outputs(func, arguments) if output.requires_grad]

    def random_like(output: Tensor) -> Tensor:
        values = output.new_empty((*output.shape, 1 + gen_non_contig_grad_outputs))
        return values.uniform_(-1, 1)[..., 0].requires_grad_()

    def backward(*arguments: Any) -> tuple[Tensor, ...]:
        own, seeds = arguments[: len(inputs)], arguments[len(inputs) :]
        variables = [value for value in own if isinstance(value, Tensor) and value.requires_grad]
        return grad(live_outputs(own), variables, seeds, create_graph=True, materialize_grads=True)

    seeds = tuple(map(random_like, live_outputs(inputs))) if grad_outputs is None else _as_tuple(grad_outputs)
    ways = {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    return gradcheck(backward, (*inputs, *seeds), **ways, **options)
