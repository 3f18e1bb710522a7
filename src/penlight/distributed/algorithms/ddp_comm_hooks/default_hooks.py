"""Hooks that average the gradients, as they are or in 16 bits. The state is a process group, or None."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from penlight._core.dtypes import bfloat16, dtype, float16
from penlight.distributed import GradBucket, ReduceOp, all_reduce
from penlight.distributed._groups import Group

Hook = Callable[[Any, GradBucket], Any]


def allreduce_hook(process_group: Group, bucket: GradBucket) -> Any:
    """A future of the average."""
    work = all_reduce(bucket.buffer(), ReduceOp.AVG, process_group, async_op=True)
    assert work is not None
    return work.get_future().then(lambda done: done.value()[0])


def _narrowing(hook: Hook, narrow: dtype) -> Hook:
    def narrowed(state: Any, bucket: GradBucket) -> Any:
        own = bucket.buffer().dtype
        bucket.set_buffer(bucket.buffer().to(narrow))
        return hook(state, bucket).then(lambda done: done.value().to(own))

    return narrowed


def fp16_compress_wrapper(hook: Hook) -> Hook:
    """The hook, given float16 gradients."""
    return _narrowing(hook, float16)


def bf16_compress_wrapper(hook: Hook) -> Hook:
    """The hook, given bfloat16 gradients."""
    return _narrowing(hook, bfloat16)


fp16_compress_hook = fp16_compress_wrapper(allreduce_hook)
bf16_compress_hook = bf16_compress_wrapper(allreduce_hook)
