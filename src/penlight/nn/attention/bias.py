"""Causal masks for queries and keys of different lengths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.pytree import tree_map_only
from penlight._dispatch.exporting import is_capturing
from penlight._dispatch.overrides import DisableTorchFunctionSubclass
from penlight.nn.functional import scaled_dot_product_attention


class _Mask(Tensor):
    """A boolean tensor that follows attention's query to its device. Ops on it give plain tensors."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        with DisableTorchFunctionSubclass():
            if func is scaled_dot_product_attention:
                place = (args[0] if args else kwargs["query"]).device
                args, kwargs = tree_map_only(cls, lambda mask: mask.to(place), (args, kwargs))
            return func(*args, **(kwargs or {}))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)  # a plain tensor, which any loader takes


def _mask(queries: int, keys: int, diagonal: int) -> Tensor:
    mask = penlight.ones(queries, keys, dtype=penlight.bool).tril(diagonal)
    return mask if is_capturing() else mask.as_subclass(_Mask)  # a graph holds only plain tensors


def causal_upper_left(seq_len_q: int, seq_len_kv: int, /) -> Tensor:
    """The mask under which the first query sees only the first key."""
    return _mask(seq_len_q, seq_len_kv, 0)


def causal_lower_right(seq_len_q: int, seq_len_kv: int, /) -> Tensor:
    """The mask under which only the last query sees the last key."""
    return _mask(seq_len_q, seq_len_kv, seq_len_kv - seq_len_q)
