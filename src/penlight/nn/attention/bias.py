"""Causal masks for queries and keys of different lengths. They are plain boolean tensors."""

import penlight
from penlight import Tensor


def causal_upper_left(seq_len_q: int, seq_len_kv: int, /) -> Tensor:
    """The mask under which the first query sees only the first key."""
    return penlight.ones(seq_len_q, seq_len_kv, dtype=penlight.bool).tril()


def causal_lower_right(seq_len_q: int, seq_len_kv: int, /) -> Tensor:
    """The mask under which only the last query sees the last key."""
    return penlight.ones(seq_len_q, seq_len_kv, dtype=penlight.bool).tril(seq_len_kv - seq_len_q)
