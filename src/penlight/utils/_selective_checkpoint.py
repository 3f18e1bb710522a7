"""Checkpoints that keep the results of chosen ops, so that the second run need not compute those again."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self

from penlight._aten.modes import TorchDispatchMode
from penlight._aten.overloads import OpOverload
from penlight._core.generator import default_states, restore_default_states
from penlight._core.pytree import map_leaves
from penlight._core.tensor import Tensor


class CheckpointPolicy(enum.Enum):
    """What becomes of an op's result. With no compiler to decide, a preference is as good as a demand."""

    MUST_SAVE = 0
    PREFER_SAVE = 1
    MUST_RECOMPUTE = 2
    PREFER_RECOMPUTE = 3
    MUST_CPU_OFFLOAD = 4
    PREFER_CPU_OFFLOAD = 5


class SelectiveCheckpointContext:
    """What a policy is told, beside the op and its arguments. It is asked only in the first run."""

    def __init__(self, *, is_recompute: bool, op_output: Any = None) -> None:
        self.is_recompute, self.op_output = is_recompute, op_output


class _Kept:
    def __init__(self, tensor: Tensor, offloads: bool) -> None:
        self._tensor = tensor.detach().cpu() if offloads and tensor.is_cuda else tensor.detach()
        self._device, self._version = tensor.device, self._tensor._version

    def restored(self, func: OpOverload, allows_writes: bool) -> Tensor:
        if self._tensor._version != self._version and not allows_writes:
            raise RuntimeError(
                f"the result of {func} was kept by the checkpoint's policy, and then modified in place; "
                "have the policy recompute it, or use the out-of-place form"
            )
        return self._tensor.detach().to(self._device)


class _Run(TorchDispatchMode):
    """Tells the calls apart by their op and their number among its calls."""

    def __init__(self, kept: dict[Any, Any], policy: Callable[..., Any] | None, allows_writes: bool) -> None:
        self._kept, self._policy, self._allows_writes = kept, policy, allows_writes

    def __enter__(self) -> Self:
        self._counts: Counter[OpOverload] = Counter()
        return super().__enter__()

    def __torch_dispatch__(self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view or func._schema.is_mutable:  # what they give is tied to this run's tensors
            return func(*args, **kwargs)
        self._counts[func] += 1
        call = func, self._counts[func]
        if self._policy is None and call in self._kept:
            result, generators = self._kept[call]
            if generators is not None:  # later draws must go on from where this one ended
                restore_default_states(generators)
            return map_leaves(_Kept, lambda kept: kept.restored(func, self._allows_writes), result)
        result = func(*args, **kwargs)
        if self._policy is not None:
            context = SelectiveCheckpointContext(is_recompute=False, op_output=result)
            choice = self._policy(context, func, *args, **kwargs)
            if not isinstance(choice, CheckpointPolicy | bool):
                raise TypeError(f"a checkpoint's policy must return a CheckpointPolicy, not {choice!r}")
            name = getattr(choice, "name", "SAVE" if choice else "RECOMPUTE")
            if not name.endswith("RECOMPUTE"):
                kept = map_leaves(Tensor, lambda tensor: _Kept(tensor, name.endswith("OFFLOAD")), result)
                draws = any(tag.name == "nondeterministic_seeded" for tag in func.tags)
                self._kept[call] = kept, default_states() if draws else None
        return result


def create_selective_checkpoint_contexts(
    policy_fn_or_list: Callable[..., Any] | list[OpOverload], allow_cache_entry_mutation: bool = False
) -> tuple[TorchDispatchMode, TorchDispatchMode]:
    """For a checkpoint's `context_fn`: takes the ops to keep, or `policy(ctx, op, *args, **kwargs)`."""
    policy = policy_fn_or_list
    if isinstance(listed := policy, list):
        if not all(isinstance(op, OpOverload) for op in listed):
            raise ValueError(f"the ops to keep must be overloads, such as ops.aten.mm.default, not {listed}")
        policy = lambda context, op, /, *args, **kwargs: op in listed  # noqa: E731
    if not callable(policy):
        raise TypeError(f"expected a list of ops or a function, but got {type(policy).__name__}")
    kept: dict[Any, Any] = {}
    return _Run(kept, policy, allow_cache_entry_mutation), _Run(kept, None, allow_cache_entry_mutation)
