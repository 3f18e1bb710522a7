"""Scales the loss up, so that small float16 gradients do not vanish."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypedDict

import penlight
from penlight import Tensor
from penlight._names.discovery import explain_gaps

if TYPE_CHECKING:
    from penlight.optim import Optimizer


class _Progress(TypedDict):
    """What has happened to an optimizer whose gradients were unscaled since the last update."""

    found_inf_per_device: dict[penlight.device, Tensor]
    stepped: bool


def _overflowed(progress: _Progress) -> bool:
    return any(progress["found_inf_per_device"].values())


_refresh_per_optimizer_state = dict  # PyTorch's pickles of a scaler name this


class GradScaler:
    """Use as `scale(loss).backward()`, `step(optimizer)`, `update()`.

    A step whose gradients overflow is skipped, and multiplies the scale by `backoff_factor`.
    `growth_interval` good steps in a row multiply it by `growth_factor`.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not penlight.cuda.is_available():
            warnings.warn("there is no CUDA device, so this GradScaler is disabled; pass 'cpu'", stacklevel=2)
            enabled = False
        if enabled and not (growth_factor > 1 and backoff_factor < 1):
            raise AssertionError(
                f"growth_factor={growth_factor} must be above 1, and backoff_factor={backoff_factor} below"
            )
        self._device, self._enabled, self._init_scale = device, enabled, init_scale
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval, self._init_growth_tracker = growth_interval, 0
        self._scale: Tensor | None = None
        self._growth_tracker: Tensor | None = None
        self._per_optimizer_states: dict[int, _Progress] = {}

    def _started(self, caller: str) -> tuple[Tensor, Tensor]:
        if self._scale is None or self._growth_tracker is None:
            raise AssertionError(f"{caller}() comes after scale(loss), which has not been called")
        return self._scale, self._growth_tracker

    def scale(self, outputs: Any) -> Any:
        """A tensor times the scale, or each of several."""
        if not self._enabled:
            return outputs
        if self._scale is None:
            self._scale = penlight.full((), self._init_scale, dtype=penlight.float32)
            self._growth_tracker = penlight.full((), self._init_growth_tracker, dtype=penlight.int32)
        if isinstance(outputs, Tensor):
            return outputs * self._scale
        if not isinstance(outputs, Iterable) or isinstance(outputs, str):
            raise ValueError(f"scale() takes a tensor or an iterable of them, not {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the optimizer's gradients by the scale, for code that reads them before `step`."""
        if not self._enabled:
            return
        scale, _ = self._started("unscale_")
        if id(optimizer) in self._per_optimizer_states:
            raise RuntimeError("this optimizer's gradients are unscaled already; call update() first")
        found = self._unscale_grads_(optimizer, 1 / scale.double(), penlight.zeros_like(scale), False)
        self._per_optimizer_states[id(optimizer)] = _Progress(found_inf_per_device=found, stepped=False)

    # Programs override and call the next four, which therefore take what PyTorch's take.

    def _unscale_grads_(
        self, optimizer: Optimizer, inv_scale: Tensor, found_inf: Tensor, allow_fp16: bool
    ) -> dict[penlight.device, Tensor]:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        if not allow_fp16 and any(gradient.dtype is penlight.float16 for gradient in gradients):
            raise ValueError("float16 gradients would vanish when unscaled; keep the parameters in float32")
        with penlight.no_grad():
            # A GPU is waited for once, not once for each gradient.
            peaks = [gradient.norm(math.inf) for gradient in gradients if gradient.numel()]
            if peaks and not penlight.stack([peak.to(peaks[0].device) for peak in peaks]).amax().isfinite():
                found_inf = penlight.ones_like(found_inf)
            for gradient in gradients:
                gradient.mul_(inv_scale.item())
        return {found_inf.device: found_inf}

    def _maybe_opt_step(
        self, optimizer: Optimizer, optimizer_state: _Progress, *args: Any, **kwargs: Any
    ) -> Any:
        return None if _overflowed(optimizer_state) else optimizer.step(*args, **kwargs)

    def _found_inf_per_device(self, optimizer: Optimizer) -> dict[penlight.device, Tensor]:
        progress = self._per_optimizer_states.get(id(optimizer))
        return progress["found_inf_per_device"] if progress else {}

    def _get_scale_async(self) -> Tensor | None:
        return self._scale

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscales the gradients if that is still to do, and steps the optimizer if all are finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("a closure would compute unscaled gradients, so GradScaler takes none")
        self._started("step")
        if id(optimizer) not in self._per_optimizer_states:
            self.unscale_(optimizer)
        progress = self._per_optimizer_states[id(optimizer)]
        if progress["stepped"]:
            raise RuntimeError("this optimizer has been stepped already since the last update()")
        result = self._maybe_opt_step(optimizer, progress, *args, **kwargs)
        progress["stepped"] = True
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Ends an iteration, and adapts the scale or sets it to `new_scale`."""
        if not self._enabled:
            return
        scale, good_steps = self._started("update")
        if new_scale is not None:
            scale.fill_(float(new_scale))
        elif not self._per_optimizer_states:
            raise AssertionError("update() comes after step() or unscale_(), and neither has been called")
        elif any(map(_overflowed, self._per_optimizer_states.values())):
            scale.mul_(self._backoff_factor)
            good_steps.zero_()
        elif good_steps.add_(1) == self._growth_interval:
            if (scale * self._growth_factor).isfinite():
                scale.mul_(self._growth_factor)
            good_steps.zero_()
        self._per_optimizer_states.clear()

    def is_enabled(self) -> bool:
        """Whether this scales anything."""
        return self._enabled

    def get_scale(self) -> float:
        """The current scale, which is 1 if disabled."""
        return 1.0 if not self._enabled else self._init_scale if self._scale is None else self._scale.item()

    def get_growth_factor(self) -> float:
        """What the scale grows by."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Sets what the scale grows by."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """What an overflow multiplies the scale by."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Sets what an overflow multiplies the scale by."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """How many good steps make the scale grow."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Sets how many good steps make the scale grow."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale, the options and the count of good steps; nothing if disabled."""
        if not self._enabled:
            return {}
        good_steps = (
            self._init_growth_tracker if self._growth_tracker is None else self._growth_tracker.item()
        )
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": good_steps,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resumes from what `state_dict` gave."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("the state is empty, as that of a disabled GradScaler is")
        scale, growth, backoff, interval, good_steps = (state_dict[key] for key in self.state_dict())
        self._init_scale, self._init_growth_tracker = scale, good_steps
        self._growth_factor, self._backoff_factor, self._growth_interval = growth, backoff, interval
        if self._scale is not None and self._growth_tracker is not None:
            self._scale.fill_(scale)
            self._growth_tracker.fill_(good_steps)


explain_gaps(__name__)
