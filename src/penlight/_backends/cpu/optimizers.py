"""The native steps of optimizers. `optim` loads this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from penlight import _C
from penlight._dispatch.kernels import tuned
from penlight._ops.optim import steps
from penlight._ops.optim.steps import Formula, Options, Row


def _of_adam(options: Options) -> tuple[Any, ...]:
    return *options["betas"], options["eps"], options["decoupled_weight_decay"], options["amsgrad"]


# Each rule's kernel, and the options that it takes after those that all share.
_KERNELS: dict[str, tuple[Callable[..., bool], Callable[[Options], Any]]] = {
    "adadelta": (_C.adadelta_step, itemgetter("rho", "eps")),
    "adagrad": (_C.adagrad_step, itemgetter("lr_decay", "eps")),
    "adam": (_C.adam_step, _of_adam),
    "rmsprop": (_C.rmsprop_step, itemgetter("alpha", "eps", "momentum", "centered")),
    "sgd": (_C.sgd_step, itemgetter("momentum", "dampening", "nesterov")),
}


def _step(rule: str, options: Options, columns: Sequence[Row]) -> bool:
    kernel, own = _KERNELS[rule]
    return kernel(options["lr"], options["weight_decay"], options["maximize"], *own(options), columns)


@tuned(steps._optimizer_step_)
def _(
    params: Row, grads: Row, entries: Row, names: list[str], rule: str, formula: Formula, options: Options
) -> Any:
    if rule not in _KERNELS or options.get("differentiable"):
        return NotImplemented
    if _step(rule, options, steps.columns_of(params, grads, entries, names)):
        return None
    options = steps.with_numbers(options)

    def step_alone(row: Row) -> bool:
        return _step(rule, options, [[tensor] for tensor in row])

    for row in steps.checked_rows(params, grads, entries, names):
        if not step_alone(row):
            steps.step_on_copies(row, names, formula, options, step_alone)
    return None
