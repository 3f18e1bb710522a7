"""Averages gradients over the ranks, a bucket at a time, while backward runs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from penlight import Tensor, no_grad, tensor
from penlight.autograd.engine import current_pass
from penlight.distributed._buckets import GradBucket, partition
from penlight.distributed._groups import ProcessGroup, resolve
from penlight.distributed._reductions import reduction
from penlight.distributed._types import ReduceOp
from penlight.distributed._work import Work


class Reducer:
    """With `allow_unused`, only the end of backward shows which gradients come, so all wait for it."""

    def __init__(
        self,
        parameters: dict[str, Tensor],
        group: ProcessGroup,
        limits: Sequence[int],
        allow_unused: bool,
        as_views: bool,
    ) -> None:
        self.group, self.allow_unused, self.as_views = group, allow_unused, as_views
        self.hook: Callable[[GradBucket], Any] | None = None
        self.names = {id(parameter): name for name, parameter in parameters.items()}
        runs = partition(list(parameters.values())[::-1], limits)  # roughly the order of backward
        self.buckets = [GradBucket(run, at, run is runs[-1]) for at, run in enumerate(runs)]
        self.used: set[int] = set()  # since the last reduction, which may be several backward passes ago
        self.is_expecting = False
        self.contributors = 0  # what the next average divides by, if that is not the group's size
        self._reset()
        for bucket in self.buckets:
            hook = partial(_on_gradient, weakref.ref(self), bucket._index)
            for parameter in bucket._parameters:
                weakref.finalize(self, parameter.register_post_accumulate_grad_hook(hook).remove)

    def _reset(self) -> None:
        self.ready: set[int] = set()
        self.missing = [len(bucket._parameters) for bucket in self.buckets]
        self.started: list[Any] = []  # a Work or a Future for each bucket

    def expect_backward(self) -> None:
        self.is_expecting = True

    def prepare_for_backward(self, outputs: Sequence[Tensor]) -> None:
        """What Lightning calls before each backward pass of a step that it has kept from the wrapper."""
        self.check_finished()
        self.expect_backward()

    def _rebuild_buckets(self) -> bool:
        """Whether the buckets have been put in another order. They never are."""
        return False

    def check_finished(self) -> None:
        """Raises if the last backward pass has left the gradients half reduced."""
        if not self.ready:
            return
        absent = [name for key, name in self.names.items() if key not in self.ready]
        self._reset()
        if absent and not self.allow_unused:
            raise RuntimeError(
                f"DistributedDataParallel: the last backward pass gave no gradient to {', '.join(absent)}, "
                "so the gradients were not averaged; if that is meant, pass find_unused_parameters=True"
            )

    def take_gradient(self, index: int, parameter: Tensor) -> None:
        self.used.add(id(parameter))
        if not self.is_expecting:
            return
        afterwards = current_pass.afterwards
        assert afterwards is not None
        if self._finish not in afterwards:
            afterwards.append(self._finish)
        if id(parameter) in self.ready and not self.allow_unused:
            raise RuntimeError(
                f"DistributedDataParallel: {self.names[id(parameter)]} got a second gradient after its first "
                "was taken for averaging, as happens with reentrant checkpoints; pass static_graph=True, or "
                "checkpoint with use_reentrant=False"
            )
        self.ready.add(id(parameter))
        if not self.allow_unused:
            self.missing[index] -= 1
            while len(self.started) < len(self.buckets) and not self.missing[len(self.started)]:
                self._start_next()

    @no_grad()
    def _start_next(self) -> None:
        """Buckets go in order, whatever the order of their gradients, so that the ranks stay in step."""
        bucket = self.buckets[len(self.started)]
        for parameter, view in zip(bucket._parameters, bucket._views):
            if parameter.dtype is not view.dtype or parameter.shape != view.shape:
                raise RuntimeError(
                    f"DistributedDataParallel: {self.names[id(parameter)]} has changed its dtype or shape; "
                    "convert the model before wrapping it"
                )
            if (gradient := parameter.grad) is None:
                view.zero_()
            elif gradient is not view:
                view.copy_(gradient)
        self.started.append(self._launch(bucket))

    def _launch(self, bucket: GradBucket) -> Any:
        bucket._buffer = bucket._flat
        if self.hook is not None:
            return self.hook(bucket)
        work = self._reduce(f"gradient bucket {bucket._index}", bucket._flat, ReduceOp.AVG)
        return work if bucket._is_last else work._in_background()  # the last is awaited at once

    @no_grad()
    def contribute_zeros(self) -> None:
        """The part of a rank that has no backward pass while others do. Its own gradients stay."""
        empties = (GradBucket(each._parameters, each._index, each._is_last) for each in self.buckets)
        started = list(map(self._launch, empties))
        if self.allow_unused:
            self._used_anywhere()
        for each in started:
            each.wait()

    def _reduce(self, what: str, flat: Tensor, op: ReduceOp) -> Work:
        name, group = f"DistributedDataParallel's reduction of {what}", resolve(self.group)
        return group._begin(name, reduction(name, group, flat, op, None), None)

    def _used_anywhere(self) -> set[int]:
        flags = tensor([key in self.used for key in self.names], device="cpu")
        self._reduce("the parameters in use", flags, ReduceOp.MAX).wait()
        return {key for key, is_used in zip(self.names, flags.tolist()) if is_used}

    def _collect(self, bucket: GradBucket, started: Any) -> None:
        result = started.wait()
        if self.hook is None:
            if self.contributors:
                bucket._flat.mul_(self.group.size() / self.contributors)
            return
        if isinstance(result, list) and len(result) == 1:
            result = result[0]
        if not isinstance(result, Tensor) or result.numel() != bucket._flat.numel():
            raise RuntimeError(
                f"a communication hook must give a future of a tensor of {bucket._flat.numel()} elements"
            )
        bucket._flat.copy_(result.reshape(-1))

    @no_grad()
    def _finish(self) -> None:
        if not self.allow_unused and len(self.ready) < len(self.names):
            return  # another backward pass may bring the rest
        try:
            while len(self.started) < len(self.buckets):
                self._start_next()
            used = self._used_anywhere() if self.allow_unused else self.ready
            for bucket, started in zip(self.buckets, self.started):
                self._collect(bucket, started)
                for parameter, view in zip(bucket._parameters, bucket._views):
                    if id(parameter) not in used or parameter.grad is view:
                        continue
                    if self.as_views or parameter.grad is None:
                        parameter.grad = view if self.as_views else view.clone()
                    else:
                        parameter.grad.copy_(view)
        finally:
            self.used, self.is_expecting, self.contributors = set(), False, 0
            self._reset()


def _on_gradient(reference: weakref.ref[Reducer], index: int, parameter: Tensor) -> None:
    """The reference is weak, since the parameters must not keep a discarded wrapper's reducer alive."""
    if (reducer := reference()) is not None:
        reducer.take_gradient(index, parameter)
