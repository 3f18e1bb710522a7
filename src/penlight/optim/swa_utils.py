"""Averages of a model's weights over training (Izmailov et al., 2018), and a schedule that goes with them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, TypeAlias

import penlight
from penlight import Tensor
from penlight._core.value_types import DeviceLike
from penlight.nn import Module
from penlight.nn.modules.batchnorm import _BatchNorm
from penlight.optim.lr_scheduler._base import LRScheduler, per_group
from penlight.optim.optimizer import Optimizer

Average: TypeAlias = Callable[[Tensor, Tensor, Any], Tensor]
InPlaceAverage: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _equal_weights(average: Tensor, latest: Tensor, count: Any) -> Tensor:
    return average + (latest - average) / (count + 1)


def _in_place(avg_fn: Average) -> InPlaceAverage:
    @penlight.no_grad()
    def update(averages: Sequence[Tensor], latest: Sequence[Tensor], count: Any) -> None:
        for average, value in zip(averages, latest, strict=True):
            average.copy_(avg_fn(average, value, count))

    return update


def get_swa_avg_fn() -> Average:
    """An `avg_fn` for the plain mean."""
    return _equal_weights


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` for the exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay is {decay}, but has to be between 0 and 1")
    return lambda average, latest, count: average * decay + latest * (1 - decay)


def get_swa_multi_avg_fn() -> InPlaceAverage:
    """A `multi_avg_fn` for the plain mean."""
    return _in_place(_equal_weights)


def get_ema_multi_avg_fn(decay: float = 0.999) -> InPlaceAverage:
    """A `multi_avg_fn` for the exponential moving average."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model` whose parameters are averages. Buffers are copied, or with `use_buffers` averaged.

    `avg_fn(average, latest, count)` gives one tensor's new average; `multi_avg_fn` updates lists in place.
    """

    def __init__(
        self,
        model: Module,
        device: DeviceLike | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: InPlaceAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("give avg_fn or multi_avg_fn, not both")
        self.module = deepcopy(model) if device is None else deepcopy(model).to(device)
        self.register_buffer("n_averaged", penlight.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @penlight.no_grad()
    def update_parameters(self, model: Module) -> None:
        """Takes the model's present values into the averages."""
        own, latest = ([x.detach() for x in (*m.parameters(), *m.buffers())] for m in (self.module, model))
        if [x.shape for x in own] != [x.shape for x in latest]:
            raise RuntimeError("this model's parameters and buffers differ in shape from the averaged ones")
        count = 0 if not self.n_averaged else len(own) if self.use_buffers else len([*model.parameters()])
        if count:
            update = self.multi_avg_fn or _in_place(self.avg_fn or _equal_weights)
            values = [value.to(average.device) for average, value in zip(own[:count], latest)]
            update(own[:count], values, self.n_averaged)
        for copy, value in zip(own[count:], latest[count:]):
            copy.copy_(value)
        self.n_averaged.add_(1)


@penlight.no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike | None = None) -> None:
    """Sets each batch normalisation's statistics to their means over one pass through `loader`."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        model.train()
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Takes each group's rate to `swa_lr` over `anneal_epochs` steps, along a cosine or a line.

    `last_epoch` resumes the annealing only if the groups already have a `swa_lr`, as from a loaded state.
    Otherwise it counts the steps of an earlier schedule, and the annealing starts from the present rates.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"anneal_epochs is an integer of at least 0, not {anneal_epochs!r}")
        rates, groups = per_group(optimizer, "swa_lr", swa_lr), optimizer.param_groups
        takes_over = all("initial_lr" in group and "swa_lr" not in group for group in groups)
        for rate, group in zip(rates, groups):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        self._choose_curve()
        super().__init__(optimizer, -1 if takes_over else last_epoch)
        self._step_count = self.last_epoch + 1
        self.last_epoch = last_epoch + 1

    # A pickled scheduler names these two, so they have PyTorch's names.
    @staticmethod
    def _cosine_anneal(done: float) -> float:
        return math.sin(math.pi / 2 * done) ** 2

    @staticmethod
    def _linear_anneal(done: float) -> float:
        return done

    def _choose_curve(self) -> None:
        self.anneal_func = self._cosine_anneal if self._anneal_strategy == "cos" else self._linear_anneal

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().state_dict().items() if name != "anneal_func"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._choose_curve()

    def _distance_left(self, step: int) -> float:
        return 1 - self.anneal_func(min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1)

    def get_lr(self) -> list[Any]:
        before, now = (self._distance_left(self._step_count - back) for back in (2, 1))
        return self._toward(self._rates(), now / before if before else 0)

    def _toward(self, rates: list[Any], kept: float) -> list[Any]:
        return [rate * kept + g["swa_lr"] * (1 - kept) for rate, g in zip(rates, self.optimizer.param_groups)]
