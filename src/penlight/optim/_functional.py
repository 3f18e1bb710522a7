"""Each optimizer's step as a function of lists of tensors, which it updates in place.

`foreach`, `fused`, `capturable`, `has_complex` and `has_sparse_grad` choose among PyTorch's implementations
of a rule, and select nothing here. Each function is also in its optimizer's module, as `optim.adam.adam`.
"""

from __future__ import annotations

from collections import defaultdict

from penlight import Tensor, no_grad
from penlight.optim.adadelta import Adadelta
from penlight.optim.adagrad import Adagrad
from penlight.optim.adam import Adam
from penlight.optim.adamax import Adamax
from penlight.optim.adamw import AdamW
from penlight.optim.asgd import ASGD
from penlight.optim.nadam import NAdam
from penlight.optim.radam import RAdam
from penlight.optim.rmsprop import RMSprop
from penlight.optim.rprop import Rprop
from penlight.optim.sgd import SGD
from penlight.optim.sparse_adam import SparseAdam

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Row = list[Tensor]
    Real = float | Tensor
    Flag = bool | None

_PLURAL = """
    acc_delta ax eta exp_avg exp_avg_sq exp_inf grad_avg max_exp_avg_sq mu mu_product prev
    square_avg step_size
"""
# The entry of an optimizer's state that each list holds.
_ENTRIES = {f"{name}s": name for name in _PLURAL.split()}
_ENTRIES |= {"state_steps": "step", "state_sums": "sum", "momentum_buffer_list": "momentum_buffer"}


def _step(kind: Any, params: Row, grads: Row, given: dict[str, Any], **options: Any) -> Any:
    """Steps an optimizer that has only the state and options in `given`, which are a function's arguments."""
    if given.get("grad_scale") is not None or given.get("found_inf") is not None:
        raise NotImplementedError(
            "a functional step takes no grad_scale or found_inf; unscale the gradients first"
        )
    if not all(isinstance(step, Tensor) for step in given.get("state_steps", ())):
        raise RuntimeError("state_steps must hold a tensor for each parameter, so that it can be updated")
    lists = {_ENTRIES[name]: row for name, row in given.items() if name in _ENTRIES}
    group = {"differentiable": False, **{name: given[name] for name in given.keys() - _ENTRIES}, **options}
    if "beta1" in given:
        group["betas"] = given["beta1"], given["beta2"]
    optimizer = kind.__new__(kind)
    optimizer.state = defaultdict(dict)
    for name in optimizer._state_names(group):
        for param, entry, _ in zip(params, lists[name], grads, strict=True):
            if entry is not None:
                optimizer.state[param][name] = entry
    optimizer._advance(list(params), list(grads), group)
    return optimizer.state


# fmt: off
def sgd(
    params: Row, d_p_list: Row, momentum_buffer_list: list[Tensor | None], has_sparse_grad: bool = False,
    foreach: Flag = None, fused: Flag = None, grad_scale: Any = None, found_inf: Any = None, *,
    weight_decay: float, momentum: float, lr: Real, dampening: float, nesterov: bool, maximize: bool,
) -> None:
    """A step of SGD. A buffer that is None is made, and put in the list."""
    state = _step(SGD, params, d_p_list, locals())
    if momentum != 0:
        momentum_buffer_list[:] = [state[param]["momentum_buffer"] for param in params]


def adadelta(
    params: Row, grads: Row, square_avgs: Row, acc_deltas: Row, state_steps: Row, capturable: bool = False,
    foreach: Flag = None, differentiable: bool = False, has_complex: bool = False, *, lr: Real, rho: float,
    eps: float, weight_decay: float, maximize: bool,
) -> None:
    """A step of Adadelta."""
    _step(Adadelta, params, grads, locals())


def adagrad(
    params: Row, grads: Row, state_sums: Row, state_steps: Row, fused: Flag = None, grad_scale: Any = None,
    found_inf: Any = None, has_sparse_grad: bool = False, foreach: Flag = None, differentiable: bool = False,
    has_complex: bool = False, *, lr: Real, weight_decay: float, lr_decay: float, eps: float, maximize: bool,
) -> None:
    """A step of Adagrad."""
    _step(Adagrad, params, grads, locals())


def adam(
    params: Row, grads: Row, exp_avgs: Row, exp_avg_sqs: Row, max_exp_avg_sqs: Row, state_steps: Row,
    foreach: Flag = None, capturable: bool = False, differentiable: bool = False, fused: Flag = None,
    grad_scale: Any = None, found_inf: Any = None, has_complex: bool = False,
    decoupled_weight_decay: bool = False, *, amsgrad: bool, beta1: Real, beta2: Real, lr: Real,
    weight_decay: float, eps: float, maximize: bool,
) -> None:
    """A step of Adam."""
    _step(Adam, params, grads, locals())


def adamw(
    params: Row, grads: Row, exp_avgs: Row, exp_avg_sqs: Row, max_exp_avg_sqs: Row, state_steps: Row,
    foreach: Flag = None, capturable: bool = False, differentiable: bool = False, fused: Flag = None,
    grad_scale: Any = None, found_inf: Any = None, has_complex: bool = False, *, amsgrad: bool, beta1: Real,
    beta2: Real, lr: Real, weight_decay: float, eps: float, maximize: bool,
) -> None:
    """A step of AdamW."""
    _step(AdamW, params, grads, locals(), decoupled_weight_decay=True)


def adamax(
    params: Row, grads: Row, exp_avgs: Row, exp_infs: Row, state_steps: Row, foreach: Flag = None,
    maximize: bool = False, differentiable: bool = False, capturable: bool = False, has_complex: bool = False,
    *, eps: float, beta1: float, beta2: float, lr: Real, weight_decay: float,
) -> None:
    """A step of Adamax."""
    _step(Adamax, params, grads, locals())


def asgd(
    params: Row, grads: Row, axs: Row, mus: Row, etas: Row, state_steps: Row, foreach: Flag = None,
    maximize: bool = False, differentiable: bool = False, capturable: bool = False, has_complex: bool = False,
    *, lambd: float, lr: Real, t0: float, alpha: float, weight_decay: float,
) -> None:
    """A step of ASGD."""
    _step(ASGD, params, grads, locals())


def nadam(
    params: Row, grads: Row, exp_avgs: Row, exp_avg_sqs: Row, mu_products: Row, state_steps: Row,
    decoupled_weight_decay: bool = False, foreach: Flag = None, capturable: bool = False,
    differentiable: bool = False, has_complex: bool = False, maximize: bool = False, *, beta1: float,
    beta2: float, lr: Real, weight_decay: float, momentum_decay: float, eps: float,
) -> None:
    """A step of NAdam."""
    _step(NAdam, params, grads, locals())


def radam(
    params: Row, grads: Row, exp_avgs: Row, exp_avg_sqs: Row, state_steps: Row,
    decoupled_weight_decay: bool = False, foreach: Flag = None, differentiable: bool = False,
    capturable: bool = False, has_complex: bool = False, maximize: bool = False, *, beta1: float,
    beta2: float, lr: Real, weight_decay: float, eps: float,
) -> None:
    """A step of RAdam."""
    _step(RAdam, params, grads, locals())


def rmsprop(
    params: Row, grads: Row, square_avgs: Row, grad_avgs: Row, momentum_buffer_list: Row, state_steps: Row,
    foreach: Flag = None, maximize: bool = False, differentiable: bool = False, capturable: bool = False,
    has_complex: bool = False, *, lr: Real, alpha: float, eps: float, weight_decay: float, momentum: float,
    centered: bool,
) -> None:
    """A step of RMSprop."""
    _step(RMSprop, params, grads, locals())


def rprop(
    params: Row, grads: Row, prevs: Row, step_sizes: Row, state_steps: Row, foreach: Flag = None,
    capturable: bool = False, maximize: bool = False, differentiable: bool = False, has_complex: bool = False,
    *, step_size_min: float, step_size_max: float, etaminus: float, etaplus: float,
) -> None:
    """A step of Rprop."""
    _step(Rprop, params, grads, locals(), etas=(etaminus, etaplus), step_sizes=(step_size_min, step_size_max))


def sparse_adam(
    params: Row, grads: Row, exp_avgs: Row, exp_avg_sqs: Row, state_steps: list[int], *, eps: float,
    beta1: float, beta2: float, lr: Real, maximize: bool,
) -> None:
    """A step of SparseAdam. The caller has counted it in `state_steps` already."""
    group = {"betas": (beta1, beta2), "lr": lr, "eps": eps, "maximize": maximize}
    with no_grad():
        for param, grad, mean, square, step in zip(params, grads, exp_avgs, exp_avg_sqs, state_steps):
            SparseAdam._update(param, grad, {"step": step - 1, "exp_avg": mean, "exp_avg_sq": square}, group)
# fmt: on
