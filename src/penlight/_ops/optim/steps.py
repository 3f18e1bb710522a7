"""The step of every optimizer in which each element moves by its own gradient and state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from penlight._core.dtypes import float32, float64
from penlight._core.tensor import Tensor
from penlight._core.value_types import contiguous_format
from penlight._dispatch.definitions import composite
from penlight._ops.shape.complex_views import view_as_real

Options: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Tensor]
Row: TypeAlias = Sequence[Tensor]  # a parameter, its gradient, and the entries of its state
Formula: TypeAlias = Callable[[Tensor, Tensor, State, Options], Tensor]

SCALARS = ("step", "mu_product", "eta", "mu")  # state that is one number for a whole parameter


@composite(tags="writes")
def _optimizer_step_(
    params: Sequence[Tensor],
    grads: Sequence[Tensor],
    entries: Sequence[Tensor],
    names: list[str],
    rule: str,
    formula: Formula,
    options: Options,
) -> None:
    """Updates the parameters and their state. For each of `names`, `entries` has a tensor per parameter.

    `formula` gives a parameter's next value and replaces entries of its state. A kernel knows it as `rule`.
    """
    rows = checked_rows(params, grads, entries, names)
    devices = dict.fromkeys(param.device for param in params)
    if len(devices) > 1:  # each has its own kernel
        for device in devices:
            own, slopes, *columns = zip(*(row for row in rows if row[0].device is device))
            _optimizer_step_(own, slopes, sum(columns, ()), names, rule, formula, options)
        return
    options = options if options.get("differentiable") else with_numbers(options)
    for row in rows:
        step_on_copies(row, names, formula, options)


def columns_of(params: Row, grads: Row, entries: Row, names: Sequence[str]) -> list[Row]:
    count = len(params)
    return [params, grads, *[entries[at * count : (at + 1) * count] for at in range(len(names))]]


def checked_rows(params: Row, grads: Row, entries: Row, names: Sequence[str]) -> list[Row]:
    rows: list[Row] = list(zip(*columns_of(params, grads, entries, names), strict=True))
    for param, _, *state in rows:
        for name, entry in zip(names, state):
            if name not in SCALARS and entry.shape != param.shape:
                raise RuntimeError(
                    f"a parameter of shape {tuple(param.shape)} has {name!r} of shape {tuple(entry.shape)}; "
                    "was the optimizer's state saved from another model or order?"
                )
    return rows


def _as_number(option: Any) -> Any:
    if isinstance(option, tuple):
        return tuple(_as_number(item) for item in option)
    return option.item() if isinstance(option, Tensor) and option.numel() == 1 else option


def with_numbers(options: Options) -> Options:
    return {name: _as_number(option) for name, option in options.items()}


def _as_real(tensor: Tensor) -> Tensor:
    return view_as_real(tensor) if tensor.is_complex() else tensor


def working_copy(tensor: Tensor) -> Tensor:
    """A contiguous copy in real numbers of at least single precision."""
    real = _as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    dtype = float64 if real.dtype is float64 else float32
    return real.to(dtype=dtype, memory_format=contiguous_format, copy=True)


def step_on_copies(
    row: Row,
    names: Sequence[str],
    formula: Formula,
    options: Options,
    kernel: Callable[[Row], bool] = lambda row: False,
) -> None:
    """Serves any dtype and layout. The copies go to `kernel` first, so strided float32 gets its bits."""
    param, _, *homes = row
    value, grad, *entries = copies = [working_copy(tensor) for tensor in row]
    if not kernel(copies):
        state = dict(zip(names, entries))
        value = next_value(value, grad, state, formula, options)
        entries = [state[name] for name in names]
    # The parameter goes first: if its write is refused, the state is still as it was.
    for home, result in zip([param, *homes], [value, *entries]):
        _as_real(home).copy_(result)


def next_value(value: Tensor, grad: Tensor, state: State, formula: Formula, options: Options) -> Tensor:
    if "step" in state:
        state["step"] = state["step"] + 1
    if options.get("maximize"):
        grad = -grad
    decay = options.get("weight_decay", 0)
    if options.get("decoupled_weight_decay"):
        value = value * (1 - options["lr"] * decay)
    elif isinstance(decay, Tensor) or decay != 0:
        grad = grad + decay * value
    return formula(value, grad, state, options)
