"""What libraries call to make the ranks' models equal without wrapping them."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from penlight._names import discovery
from penlight.distributed._buckets import broadcast_tensors
from penlight.distributed._groups import Group, resolve


def _sync_module_states(
    module: Any,
    process_group: Group,
    broadcast_bucket_size: int,
    src: int,
    params_and_buffers_to_ignore: Container[str],
    broadcast_buffers: bool = True,
) -> None:
    named = [*module.named_parameters(), *(module.named_buffers() if broadcast_buffers else ())]
    tensors = [tensor for name, tensor in named if name not in params_and_buffers_to_ignore]
    broadcast_tensors(tensors, resolve(process_group), src)


discovery.explain_gaps(__name__)
