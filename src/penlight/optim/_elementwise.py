"""The step that all elementwise optimizers share: by a tuned kernel, or else by definition."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from itertools import chain

import penlight
from penlight import _C, Tensor
from penlight._dispatch import levels, overrides
from penlight.optim.optimizer import Group, Optimizer, ParamsT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

State = dict[str, Tensor]
Row = tuple[Tensor, ...]  # a parameter, its gradient, and the entries of its state
Range = tuple[str, Callable[["Any"], bool]]

NON_NEGATIVE: Range = ("at least 0", lambda value: value >= 0)
FRACTION: Range = ("between 0 and 1", lambda value: 0 <= value <= 1)
BETAS: Range = ("two numbers in [0, 1)", lambda pair: len(pair) == 2 and all(0 <= beta < 1 for beta in pair))

# State that is one number for a whole parameter.
_SCALARS = ("step", "mu_product", "eta", "mu")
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


def _as_real(tensor: Tensor) -> Tensor:
    return penlight.view_as_real(tensor) if tensor.is_complex() else tensor


def _working_copy(tensor: Tensor) -> Tensor:
    """A contiguous copy in real numbers of at least single precision."""
    real = _as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    dtype = penlight.float64 if real.dtype == penlight.float64 else penlight.float32
    return real.to(dtype=dtype, memory_format=penlight.contiguous_format, copy=True)


def _as_number(option: Any) -> Any:
    if isinstance(option, tuple):
        return tuple(_as_number(item) for item in option)
    return option.item() if isinstance(option, Tensor) and option.numel() == 1 else option


def _is_watched(operands: list[list[Tensor]]) -> bool:
    """Whether a user's mode or a transform must see the step, which a kernel would take behind its back."""
    if any(not type(mode).__module__.startswith(("penlight.", "torch.")) for mode in overrides._modes.stack):
        return True
    if any(map(_C.is_watched, operands[0])):
        return True
    return levels.have_been_used and any(map(levels.parts_of, chain(*operands[:2])))


class ElementwiseOptimizer(Optimizer):
    """An optimizer in which each element moves by its own gradient and state.

    A subclass gives its rule in `_state_names`, `_initial_state` and `_moved`, and may give `_run_kernel`.
    `foreach`, `fused` and `capturable` choose among PyTorch's implementations of a rule. They are kept for
    checkpoints, and select nothing here.
    """

    _ranges: tuple[tuple[str, Range], ...] = ()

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
                    {name: scalar(own[name]) for name in _SCALARS if type(own.get(name)) in (int, float)}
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

    def _run_kernel(self, operands: list[list[Tensor]], group: Group) -> bool:
        """Takes the step natively, or returns False with nothing changed.

        `operands` holds the parameters, their gradients, and then a list for each of `_state_names`.
        """
        return False

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient. `closure` is called first, and its loss returned."""
        loss = None
        if closure is not None:
            with penlight.enable_grad():
                loss = closure()
        for group in self.param_groups:
            self._step_group([param for param in group["params"] if param.grad is not None], group)
        return loss

    def _step_group(self, params: list[Any], group: Group) -> None:
        names = self._state_names(group)
        states = [self.state[param] for param in params] if names else []
        try:
            columns = [[state[name] for state in states] for name in names]
        except KeyError:
            for param in params:
                self._fill_state(param, group)
            columns = [[state[name] for state in states] for name in names]
        operands = [params, [param.grad for param in params], *columns]
        differentiable = bool(group.get("differentiable"))
        by_ops = differentiable or _is_watched(operands)
        if not by_ops and self._run_kernel(operands, group):
            return

        for name, column in zip(names, columns):
            self._check_shapes(name, column, params)
        rows: list[Row] = list(zip(*operands))
        with penlight.set_grad_enabled(differentiable):
            if not differentiable:
                group = {name: _as_number(option) for name, option in group.items()}
            if not by_ops:
                rows = self._step_on_gpu(rows, names, group)
            for row in rows:
                if by_ops or not self._run_kernel([[tensor] for tensor in row], group):
                    self._step_on_copies(row, names, group)

    def _fill_state(self, param: Tensor, group: Group) -> None:
        state = self.state[param]
        for name in self._state_names(group):
            if name not in state:
                state[name] = self._initial_state(name, param, group)

    def _check_shapes(self, name: str, column: list[Tensor], params: list[Tensor]) -> None:
        for param, entry in zip(params, column):
            if name not in _SCALARS and entry.shape != param.shape:
                raise RuntimeError(
                    f"{type(self).__name__}: a parameter of shape {tuple(param.shape)} has {name!r} of "
                    f"shape {tuple(entry.shape)}; was the state saved from another model or order?"
                )

    def _step_on_gpu(self, rows: list[Row], names: list[str], group: Group) -> list[Row]:
        """Steps rows that agree in their dtypes and counts together, and returns the rows that are left."""
        is_scalar = [False, False, *(name in _SCALARS for name in names)]
        left, batches = [], defaultdict(list)
        for row in rows:
            if row[0].is_cuda:
                key = tuple(each.item() if single else each.dtype for each, single in zip(row, is_scalar))
                batches[key].append(row)
            else:
                left.append(row)
        for batch in batches.values():
            if not self._run_generated_kernel(batch, names, group):
                left += batch
        return left

    def _run_generated_kernel(self, rows: list[Row], names: list[str], group: Group) -> bool:
        from penlight._backends.cuda.optimizers import step

        scalars = {at: name for at, name in enumerate(names, 2) if name in _SCALARS}
        state = {name: _working_copy(rows[0][at].cpu()) for at, name in scalars.items()}
        buffers = [name for name in names if name not in _SCALARS]

        def rule(value: Tensor, grad: Tensor, *entries: Tensor) -> list[Tensor]:
            state.update(zip(buffers, entries))
            return [self._defined_step(value, grad, state, group), *(state[name] for name in buffers)]

        if not step(rule, [[each for at, each in enumerate(row) if at not in scalars] for row in rows]):
            return False
        for at, name in scalars.items():
            for row in rows:
                row[at].copy_(state[name])
        return True

    def _step_on_copies(self, row: Row, names: list[str], group: Group) -> None:
        """Serves any dtype and layout. Strided float32 still reaches the kernel, and so gets its bits."""
        param, _, *homes = row
        value, grad, *entries = copies = [_working_copy(tensor) for tensor in row]
        operands = [[copy] for copy in copies]
        if group.get("differentiable") or _is_watched(operands) or not self._run_kernel(operands, group):
            state = dict(zip(names, entries))
            value = self._defined_step(value, grad, state, group)
            entries = [state[name] for name in names]
        # The parameter goes first: if its write is refused, the state is still as it was.
        for home, result in zip([param, *homes], [value, *entries]):
            _as_real(home).copy_(result)

    def _defined_step(self, value: Tensor, grad: Tensor, state: State, group: Group) -> Tensor:
        if "step" in state:
            state["step"] = state["step"] + 1
        if group.get("maximize"):
            grad = -grad
        decay = group.get("weight_decay", 0)
        if group.get("decoupled_weight_decay"):
            value = value * (1 - group["lr"] * decay)
        elif isinstance(decay, Tensor) or decay != 0:
            grad = grad + decay * value
        return self._moved(value, grad, state, group)
