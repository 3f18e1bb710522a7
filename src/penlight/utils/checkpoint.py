"""Trades time for memory: a function's intermediate results are dropped, and computed again in backward."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial, reduce
from typing import Any, TypeAlias

import penlight
from penlight import Tensor
from penlight._core.generator import default_states, restore_default_states
from penlight._core.pytree import map_leaves
from penlight._dispatch.levels import without_history
from penlight._names import discovery as _discovery
from penlight.amp.autocast_mode import current_autocast
from penlight.autograd import Function, engine
from penlight.autograd.saved import SavedTensor, SavedVariable, saved_tensors_hooks

Contexts: TypeAlias = tuple[AbstractContextManager[Any], AbstractContextManager[Any]]


class CheckpointError(RuntimeError):
    """The second run of a checkpointed function did not repeat the first."""


class _AllRecomputed(BaseException):
    """Ends the second run early. A function's `except Exception` must not catch it."""


class _Overrides(threading.local):
    early_stop: bool | None = None
    debug: bool | None = None


_overrides = _Overrides()


@contextmanager
def _overriding(option: str, value: bool | None) -> Iterator[None]:
    outer = getattr(_overrides, option)
    setattr(_overrides, option, value)
    try:
        yield
    finally:
        setattr(_overrides, option, outer)


def set_checkpoint_early_stop(enable: bool) -> AbstractContextManager[None]:
    """Overrides `early_stop` for the checkpoints that are made within."""
    return _overriding("early_stop", enable)


def set_checkpoint_debug_enabled(enabled: bool | None) -> AbstractContextManager[None]:
    """Overrides `debug` for the checkpoints that are made within, unless it is given None."""
    return _overriding("debug", enabled)


def noop_context_fn() -> Contexts:
    """The default `context_fn`: nothing around either run."""
    return nullcontext(), nullcontext()


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same values, with each tensor as a new leaf."""
    if not isinstance(inputs, tuple):
        raise RuntimeError(f"detach_variable takes a tuple, not {type(inputs).__name__}")
    return tuple(
        without_history(x).requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs
    )


def check_backward_validity(inputs: Sequence[Any]) -> None:
    """Warns if a reentrant checkpoint of these inputs would record nothing."""
    if not any(isinstance(each, Tensor) and each.requires_grad for each in inputs):
        warnings.warn("no input requires grad, so nothing in this checkpoint gets a gradient", stacklevel=3)


class _Conditions:
    """What the first run saw of random numbers and autocast."""

    def __init__(self, preserve_rng_state: bool) -> None:
        self._rng_state = default_states() if preserve_rng_state else None
        self._autocasts = current_autocast("cpu"), current_autocast("cuda")

    @contextmanager
    def again(self) -> Iterator[None]:
        with penlight.random.fork_rng(enabled=self._rng_state is not None):
            if self._rng_state is not None:
                restore_default_states(self._rng_state)
            with penlight.enable_grad(), self._autocasts[0], self._autocasts[1]:
                yield


class CheckpointFunction(Function):
    """The reentrant form: no graph is recorded at first, and backward runs a backward pass of its own."""

    _passes_tangents = True

    @staticmethod
    def forward(ctx: Any, run_function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        check_backward_validity(args)
        ctx.run_function, ctx.conditions = run_function, _Conditions(preserve_rng_state)
        ctx.others = [None if isinstance(arg, Tensor) else arg for arg in args]
        ctx.save_for_backward(*(arg if isinstance(arg, Tensor) else None for arg in args))
        return run_function(*args)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        if engine.current_pass.has_targets:
            raise RuntimeError(
                "a reentrant checkpoint writes to every .grad, so it cannot serve autograd.grad() or "
                "backward(inputs=...); pass use_reentrant=False"
            )
        args = detach_variable(tuple(x if t is None else t for t, x in zip(ctx.saved_tensors, ctx.others)))
        with ctx.conditions.again():
            outputs = ctx.run_function(*args)
        pairs = zip(outputs if isinstance(outputs, tuple) else (outputs,), gradients)
        live = [pair for pair in pairs if isinstance(pair[0], Tensor) and pair[0].requires_grad]
        if not live:
            raise RuntimeError("no output of the checkpointed function requires grad")
        ends, seeds = zip(*live)
        penlight.autograd.backward(ends, seeds)
        return None, None, *(arg.grad if isinstance(arg, Tensor) else None for arg in args)


class _Gap:
    """What the graph holds in place of a tensor, and the tensor between its recomputation and its use."""

    version: int

    def __init__(self) -> None:
        self.tensor: Tensor | None = None


class _Recomputation:
    """The other form: the graph is recorded as usual, with a gap for each saved tensor."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        conditions: _Conditions,
        context: AbstractContextManager[Any],
        stops_early: bool,
        checks: bool,
    ) -> None:
        self._function, self._conditions, self._context = function, conditions, context
        self._args = [SavedVariable(arg, "checkpoint") if isinstance(arg, Tensor) else arg for arg in args]
        self._stops_early, self._checks = stops_early, checks
        self.is_in_first_run = True
        self._gaps: list[tuple[weakref.ref[_Gap], tuple[Any, ...]]] = []

    def pack(self, tensor: Tensor) -> _Gap:
        gap = _Gap()
        self._gaps.append((weakref.ref(gap), (tuple(tensor.shape), tensor.dtype)))
        return gap

    def unpack(self, gap: _Gap) -> Tensor:
        if gap.tensor is None:
            self._fill_gaps()
        tensor, gap.tensor = gap.tensor, None
        assert tensor is not None
        if tensor._version != gap.version:
            raise RuntimeError(
                f"a checkpointed function needs a tensor of shape {tuple(tensor.shape)} that is modified "
                "by an inplace operation; use the out-of-place form, or clone() before the write"
            )
        return tensor

    def _fill_gaps(self) -> None:
        count = 0

        def fill(tensor: Tensor) -> Tensor:
            nonlocal count
            if count == len(self._gaps) and self.is_in_first_run:  # the function takes a gradient itself
                return without_history(tensor)
            if count == len(self._gaps):
                raise CheckpointError(
                    f"the checkpointed function saved {count} tensors at first, and now more"
                )
            reference, expected = self._gaps[count]
            if self._checks and (found := (tuple(tensor.shape), tensor.dtype)) != expected:
                raise CheckpointError(
                    f"saved tensor {count} was {expected} in the first run, but is now {found}"
                )
            if (gap := reference()) is not None:
                gap.tensor, gap.version = without_history(tensor), tensor._version
            count += 1
            if self._stops_early and count == len(self._gaps):
                raise _AllRecomputed
            return without_history(tensor)

        args = map_leaves(SavedTensor, lambda saved: saved.unpack(), self._args)
        hooks = saved_tensors_hooks(fill, lambda tensor: tensor)
        with suppress(_AllRecomputed), self._conditions.again(), self._context, hooks:
            self._function(*args)
        if count < len(self._gaps):
            raise CheckpointError(
                f"the checkpointed function saved {len(self._gaps)} tensors, but now {count}"
            )


def _chosen(use_reentrant: bool | None) -> bool:
    if use_reentrant is None:
        warnings.warn("pass use_reentrant; it is taken as True, but False has fewer limits", stacklevel=3)
    return use_reentrant is None or use_reentrant


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], Contexts] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only the arguments for backward, which runs it again.

    `context_fn` gives a context manager for each run. With `early_stop`, the second ends once it has all that
    backward needs. With `debug`, anomaly detection notes where the first run called each op.
    """
    if _chosen(use_reentrant):
        if kwargs or debug or context_fn is not noop_context_fn:
            raise ValueError("keyword arguments, context_fn and debug need use_reentrant=False")
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    if determinism_check not in ("default", "none"):
        raise ValueError(f"determinism_check is 'default' or 'none', not {determinism_check!r}")
    first_context, second_context = context_fn()
    if not penlight.is_grad_enabled():
        with first_context:
            return function(*args, **kwargs)
    second_run = _Recomputation(
        partial(function, **kwargs),
        args,
        _Conditions(preserve_rng_state),
        second_context,
        early_stop if _overrides.early_stop is None else _overrides.early_stop,
        determinism_check == "default",
    )
    debug = debug if _overrides.debug is None else _overrides.debug
    tracing = penlight.autograd.set_detect_anomaly(True) if debug else nullcontext()
    with tracing, saved_tensors_hooks(second_run.pack, second_run.unpack), first_context:
        result = function(*args, **kwargs)
    second_run.is_in_first_run = False
    return result


def checkpoint_sequential(
    functions: Sequence[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Runs `functions` in turn, in `segments` parts, of which all but the last are checkpoints."""
    steps, reentrant = list(functions), _chosen(use_reentrant)
    if not 1 <= segments <= len(steps):
        raise ValueError(f"{len(steps)} functions cannot be cut into {segments} segments")

    def run(part: Sequence[Callable[[Any], Any]], value: Any) -> Any:
        return reduce(lambda value, step: step(value), part, value)

    size = len(steps) // segments
    for start in range(0, size * (segments - 1), size):
        part = partial(run, steps[start : start + size])
        input = checkpoint(part, input, use_reentrant=reentrant, preserve_rng_state=preserve_rng_state)
    return run(steps[size * (segments - 1) :], input)


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The accelerators that hold the arguments, and their generators' states."""
    tensors: list[Tensor] = []
    map_leaves(Tensor, tensors.append, args)
    return ([0], [penlight.cuda.get_rng_state()]) if any(each.is_cuda for each in tensors) else ([], [])


def set_device_states(devices: list[int], states: list[Tensor], *, device_type: str | None = None) -> None:
    """Restores what `get_device_states` gave."""
    for device, state in zip(devices, states):
        penlight.cuda.set_rng_state(state, device)


def __getattr__(name: str) -> Any:
    if name in ("CheckpointPolicy", "SelectiveCheckpointContext", "create_selective_checkpoint_contexts"):
        return getattr(penlight.utils._selective_checkpoint, name)  # it loads ATen's tables
    return _discovery.submodule(__name__, name)
