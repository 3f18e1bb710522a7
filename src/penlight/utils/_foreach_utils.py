"""Sorts tensors into the groups that one op on lists can take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def _group_tensors_by_device_and_dtype(
    tensorlistlist: Sequence[Sequence[Any]], with_indices: bool = False
) -> dict[Any, Any]:
    """For each device and dtype in the first list, its part of every list, and where those came from."""
    places: dict[Any, list[int]] = {}
    for at, tensor in enumerate(tensorlistlist[0]):
        places.setdefault((tensor.device, tensor.dtype), []).append(at)
    return {
        key: ([[row[at] for at in chosen if row] for row in tensorlistlist], chosen if with_indices else [])
        for key, chosen in places.items()
    }
