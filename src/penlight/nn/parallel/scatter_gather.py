"""Splits a batch among devices, runs a module on each part, and joins the results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.pytree import leaves_of, map_leaves
from penlight.nn.modules.module import Module

__all__ = ["gather", "scatter", "scatter_kwargs"]


def _place(device: Any) -> Any:
    return "cpu" if device == -1 else device


def scatter(inputs: Any, target_gpus: Sequence[Any], dim: int = 0) -> Any:
    """For each device, `inputs` with its share of each tensor along `dim`. Other values are repeated."""
    shares = [tensor.chunk(len(target_gpus), dim) for tensor in leaves_of(Tensor, inputs)]

    def part(at: int) -> Any:
        own = (each[at].to(_place(target_gpus[at])) for each in shares)
        return map_leaves(Tensor, lambda _: next(own), inputs)

    parts = [*map(part, range(min(map(len, shares), default=len(target_gpus))))]
    return tuple(parts) if isinstance(inputs, Tensor) else parts


def scatter_kwargs(
    inputs: tuple[Any, ...], kwargs: dict[str, Any] | None, target_gpus: Sequence[Any], dim: int = 0
) -> Any:
    """The arguments and the keywords of each device's call."""
    return tuple(zip(*scatter((inputs, kwargs or {}), target_gpus, dim)))


def gather(outputs: Sequence[Any], target_device: Any, dim: int = 0) -> Any:
    """Joins the tensors that stand in the same place of each output, along `dim`, on one device."""
    columns = zip(*(leaves_of(Tensor, output) for output in outputs), strict=True)

    def joined(_: Tensor) -> Tensor:
        return penlight.cat(
            [penlight.atleast_1d(each).to(_place(target_device)) for each in next(columns)], dim
        )

    return map_leaves(Tensor, joined, outputs[0])


def replicate(network: Module, devices: Sequence[Any], detach: bool = False) -> list[Module]:
    """The module for each device. A process has one GPU, so each is the module itself."""
    if detach:
        raise NotImplementedError("replicate cannot detach; use copy.deepcopy(network).requires_grad_(False)")
    for device in devices:
        penlight.cuda.get_device_name(device)  # it raises for any other than the GPU
    return [network] * len(devices)


def parallel_apply(
    modules: Sequence[Module],
    inputs: Sequence[Any],
    kwargs_tup: Sequence[dict[str, Any]] | None = None,
    devices: Any = None,
) -> list[Any]:
    """Calls each module on its own input, in turn. Each runs where its tensors are."""
    calls = zip(modules, inputs, kwargs_tup or [{}] * len(modules), strict=True)
    return [
        module(*(args if isinstance(args, list | tuple) else [args]), **kwargs)
        for module, args, kwargs in calls
    ]
