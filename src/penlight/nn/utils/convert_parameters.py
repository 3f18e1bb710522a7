"""Parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

import penlight
from penlight import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all `parameters` in a row, whatever their layouts."""
    return penlight.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Makes each parameter a view of its stretch of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: needs a tensor, not {type(vec).__name__}")
    listed = list(parameters)
    counts = [parameter.numel() for parameter in listed]
    if vec.dim() != 1 or len(vec) < sum(counts):
        raise RuntimeError(
            f"vector_to_parameters: needs a vector of {sum(counts)} elements, not shape {tuple(vec.shape)}"
        )
    for parameter, stretch in zip(listed, vec.detach()[: sum(counts)].split(counts)):
        parameter.data = stretch.view(parameter.shape)
