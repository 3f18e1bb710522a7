"""What all elementwise optimizers share: their options, their state, and the op that takes the step."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress

import penlight
from penlight import _C, Tensor
from penlight._backends.cpu import optimizers  # noqa: F401  (it registers the kernels)
from penlight._ops.optim.steps import SCALARS, _optimizer_step_
from penlight.optim.optimizer import Group, Optimizer, ParamsT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

State = dict[str, Tensor]
Range = tuple[str, Callable[["Any"], bool]]

NON_NEGATIVE: Range = ("at least 0", lambda value: value >= 0)
FRACTION: Range = ("between 0 and 1", lambda value: 0 <= value <= 1)
BETAS: Range = ("two numbers in [0, 1)", lambda pair: len(pair) == 2 and all(0 <= beta < 1 for beta in pair))

# Options that old checkpoints lack, with the values that they imply.
_LATER_OPTIONS = {
    **dict.fromkeys(("amsgrad", "capturable", "centered", "decoupled_weight_decay"), False),
    **dict.fromkeys(("differentiable", "maximize", "nesterov"), False),
    **dict.fromkeys(("foreach", "fused")),
}


def check_options(owner: str, ranges: tuple[tuple[str, Range], ...], options: dict[str, Any]) -> None:
    if isinstance(options["lr"], Tensor) and options["lr"].numel() != 1:
        raise ValueError(f"lr has {options['lr'].numel()} elements, but has to be one number")
    for name, (needed, holds) in ranges:
        if not holds(options[name]):
            raise ValueError(f"{owner}: {name} is {options[name]}, but has to be {needed}")


def refuse_sparse_gradients(optimizer: Optimizer) -> None:
    raise RuntimeError(
        f"{type(optimizer).__name__} does not take sparse gradients; use SparseAdam, SGD or Adagrad"
    )


def scalar(value: float) -> Tensor:
    wide = penlight.get_default_dtype() == penlight.float64
    return penlight.full((), value, dtype=penlight.float64 if wide else penlight.float32, device="cpu")


def factor(entry: Tensor, group: Group) -> Any:
    """An entry of the state that is one number: as a number, unless the step is to be differentiated."""
    return entry if group.get("differentiable") else entry.item()


def filled_like(param: Tensor, value: float) -> Tensor:
    """A buffer with `value` in each real number of `param`."""
    return penlight.full_like(param, complex(value, value) if param.is_complex() else value)


def averaged(mean: Tensor, sample: Tensor, decay: float | Tensor) -> Tensor:
    return decay * mean + (1 - decay) * sample


class ElementwiseOptimizer(Optimizer):
    """An optimizer in which each element moves by its own gradient and state.

    A subclass gives its rule in `_state_names`, `_initial_state` and `_moved`.
    `foreach`, `fused` and `capturable` choose among PyTorch's implementations of a rule. They are kept for
    checkpoints, and select nothing here.
    """

    _ranges: tuple[tuple[str, Range], ...] = ()
    _rule = ""  # its name among the native kernels, if it has one

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        check_options(type(self).__name__, self._ranges, defaults)
        for other in ("foreach", "differentiable"):
            if defaults.get("fused") and defaults[other]:
                raise RuntimeError(f"fused=True and {other}=True exclude each other; drop fused")
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for group in state["param_groups"]:
            if missing := [name for name, _ in self._ranges if name not in group]:
                raise KeyError(
                    f"the saved state has no {missing}, so it is not that of {type(self).__name__}"
                )
        super().__setstate__(state)
        # The `defaults` of a whole optimizer that an early release pickled lack the later options too.
        ours: Any = next(
            cls for cls in type(self).__mro__ if cls.__module__.startswith(("penlight.", "torch."))
        )
        options = {*self.defaults, *ours.__init__.__code__.co_varnames}
        for group in self.param_groups:
            for name in _LATER_OPTIONS.keys() & options:
                group.setdefault(name, _LATER_OPTIONS[name])
            for own in filter(None, map(self.state.get, group["params"])):
                own.update(
                    {name: scalar(own[name]) for name in SCALARS if type(own.get(name)) in (int, float)}
                )

    def _state_names(self, group: Group) -> list[str]:
        """The entries that each parameter's state has under this group's options."""
        raise NotImplementedError

    def _initial_state(self, name: str, param: Tensor, group: Group) -> Tensor:
        return scalar(0) if name == "step" else penlight.zeros_like(param)

    def _moved(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        """The definition: the parameter's next value. It replaces entries of `state`, and writes no tensor.

        `maximize` and the weight decay have been applied, and `state["step"]` counts this step.
        """
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient. `closure` is called first, and its loss returned."""
        loss = None
        if closure is not None:
            with penlight.enable_grad():
                loss = closure()
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            self._advance(params, [param.grad for param in params], group)
        return loss

    def _advance(self, params: list[Any], grads: list[Any], group: Group) -> None:
        if any(grad.layout is not penlight.strided for grad in grads):
            params, grads = self._step_sparse_gradients(params, grads, group)
        self._step_group(params, grads, group)

    def _step_sparse_gradients(self, params: list[Any], grads: list[Any], group: Group) -> tuple[Any, Any]:
        """Updates those of `params` that have a sparse gradient, and returns the others with theirs."""
        if type(self)._sparse_update is ElementwiseOptimizer._sparse_update:
            refuse_sparse_gradients(self)
        if group["weight_decay"] != 0 or group["differentiable"]:
            raise RuntimeError(
                "weight_decay and differentiable=True need dense gradients; leave sparse=False"
            )
        is_dense = [grad.layout is penlight.strided for grad in grads]
        with penlight.no_grad():
            for param, grad, skip in zip(params, grads, is_dense):
                if not skip:
                    self._sparse_update(param, -grad if group["maximize"] else grad, group)
        return [*compress(params, is_dense)], [*compress(grads, is_dense)]

    def _sparse_update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        """The step for a sparse gradient, to which `maximize` has been applied."""
        raise NotImplementedError

    def _step_group(self, params: list[Any], grads: list[Any], group: Group) -> None:
        names = self._state_names(group)
        states = [self.state[param] for param in params] if names else []
        try:
            entries = [state[name] for name in names for state in states]
        except KeyError:
            for param in params:
                self._fill_state(param, group)
            entries = [state[name] for name in names for state in states]
        # A mode is written for PyTorch's ops, so it gets those that the step is made of.
        step = _optimizer_step_.definition if _C.has_modes() else _optimizer_step_
        recording = _C.set_grad_enabled(bool(group.get("differentiable")))
        try:
            step(params, grads, entries, names, self._rule, self._moved, group)
        finally:
            _C.set_grad_enabled(recording)

    def _fill_state(self, param: Tensor, group: Group) -> None:
        state = self.state[param]
        for name in self._state_names(group):
            if name not in state:
                state[name] = self._initial_state(name, param, group)
