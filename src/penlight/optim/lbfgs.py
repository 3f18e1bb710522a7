"""Limited-memory BFGS (Nocedal and Wright, Numerical Optimization, algorithms 7.4 and 7.5)."""

from __future__ import annotations

import penlight
from penlight import Tensor
from penlight.optim._line_search import Trial, strong_wolfe
from penlight.optim.optimizer import Group, Optimizer, ParamsT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# A move that shows less curvature than this would spoil the estimate of the Hessian, and is left out of it.
_LEAST_CURVATURE = 1e-10


def _as_real(tensor: Tensor) -> Tensor:
    return penlight.view_as_real(tensor) if tensor.is_complex() else tensor


def _largest(vector: Tensor) -> float:
    return vector.abs().max().item()


def _remember(state: dict[str, Any], move: Tensor, change: Tensor, limit: int) -> None:
    """Adds a move, and the change of the gradient over it, to the history. The keys are PyTorch's."""
    curvature = change.dot(move)
    if curvature.item() > _LEAST_CURVATURE:
        for key, entry in (("old_stps", move), ("old_dirs", change), ("ro", 1 / curvature)):
            state[key] = [*state[key], entry][-limit:]
        state["H_diag"] = curvature / change.dot(change)


def _direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """The estimated inverse Hessian times the negated gradient, by the two-loop recursion."""
    history = list(zip(state["old_stps"], state["old_dirs"], map(float, state["ro"])))
    direction, shares = -grad, []
    for move, change, weight in reversed(history):
        shares.append(weight * move.dot(direction).item())
        direction.sub_(change, alpha=shares[-1])
    direction.mul_(state["H_diag"])
    for move, change, weight in history:
        direction.add_(move, alpha=shares.pop() - weight * change.dot(direction).item())
    return direction


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth losses. It takes one parameter group, and `step` needs a closure.

    One `step` runs up to `max_iter` iterations and about `max_eval` calls of the closure. It stops early when
    no gradient exceeds `tolerance_grad`, or the loss or the parameters change by under `tolerance_change`.
    With `line_search_fn="strong_wolfe"` the length of each move is searched for, starting from `lr`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if not lr >= 0:
            raise ValueError(f"LBFGS: lr is {lr}, but has to be at least 0")
        if history_size < 1:
            raise ValueError(f"LBFGS: history_size is {history_size}, but has to be at least 1")
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError(
                "LBFGS treats its parameters as one vector, so it takes only one parameter group"
            )
        super().add_param_group(param_group)

    @property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    def _flat(self, tensors: list[Tensor]) -> Tensor:
        return penlight.cat([_as_real(tensor.resolve_conj()).reshape(-1) for tensor in tensors])

    def _flat_grad(self) -> Tensor:
        return self._flat(
            [
                penlight.zeros_like(each) if each.grad is None else each.grad.to_dense()
                for each in self._params
            ]
        )

    def _move_to(self, point: Tensor) -> None:
        homes = [_as_real(param) for param in self._params]
        for home, values in zip(homes, point.split([home.numel() for home in homes])):
            home.copy_(values.view(home.shape))

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Iterates with `closure`, which recomputes the loss and the gradients. Returns its first loss."""
        group = self.param_groups[0]
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(
                f"LBFGS: line_search_fn is {group['line_search_fn']!r}; use 'strong_wolfe' or None"
            )
        state = self.state[self._params[0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        last_eval = state["func_evals"] + group["max_eval"]

        def evaluate() -> Any:
            with penlight.enable_grad():
                loss = closure()
            state["func_evals"] += 1
            return loss

        first_loss = evaluate()
        with penlight.no_grad():
            self._iterate(evaluate, float(first_loss), state, last_eval)
        return first_loss

    def _iterate(
        self, evaluate: Callable[[], Any], loss: float, state: dict[str, Any], last_eval: int
    ) -> None:
        group, grad = self.param_groups[0], self._flat_grad()
        least_change = group["tolerance_change"]
        for iterations_left in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            direction, length = self._propose(state, grad, loss)
            here = Trial(0.0, loss, grad.dot(direction).item(), grad)
            if here.slope > -least_change:
                return
            start = self._flat(self._params)

            def probe(length: float, start: Tensor = start, direction: Tensor = direction) -> Trial:
                self._move_to(start.add(direction, alpha=length))
                loss, grad = float(evaluate()), self._flat_grad()
                return Trial(length, loss, grad.dot(direction).item(), grad)

            reach = _largest(direction)
            if group["line_search_fn"] is not None:
                found = strong_wolfe(
                    probe, here, length, least_change / reach, last_eval - state["func_evals"]
                )
                self._move_to(start.add(direction, alpha=found.length))
            elif iterations_left:
                found = probe(length)
            else:  # the next step() evaluates this point
                return self._move_to(start.add(direction, alpha=length))
            state["t"], loss, grad = found.length, found.loss, found.grad
            stalled = found.length * reach <= least_change or abs(loss - here.loss) < least_change
            if stalled or state["func_evals"] >= last_eval:
                return

    def _propose(self, state: dict[str, Any], grad: Tensor, loss: float) -> tuple[Tensor, float]:
        """Starts an iteration: gives its direction, and the multiple of it to try first."""
        group = self.param_groups[0]
        length = float(group["lr"])
        if state["n_iter"] == 0:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
            length /= max(1.0, grad.abs().sum().item())  # nothing is known of the scale yet
        else:
            _remember(state, state["d"] * state["t"], grad - state["prev_flat_grad"], group["history_size"])
        direction = _direction(state, grad)
        state.update(n_iter=state["n_iter"] + 1, d=direction, t=length, prev_flat_grad=grad, prev_loss=loss)
        return direction, length
