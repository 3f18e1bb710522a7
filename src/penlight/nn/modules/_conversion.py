"""Converts a module's tensors to another dtype, device or layout without breaking ties between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.absent_types import narrow_dtype
from penlight.nn.parameter import Parameter, is_lazy

Convert = Callable[[Tensor], Tensor]


class policy:
    """What becomes of a parameter's object when its module is converted or loaded. `__future__` sets it."""

    overwrite = swap = False


def swap_into(tensor: Tensor, values: Tensor) -> None:
    """Gives the object the memory, device and class of `values`. A parameter stays one."""
    is_parameter = isinstance(tensor, Parameter)
    other = Parameter(values.detach(), tensor.requires_grad) if is_parameter else values.detach()
    penlight.utils.swap_tensors(tensor, other)


class Conversion:
    """The function that `Module._apply` hands down the tree. It converts each tensor once."""

    def __init__(self, convert: Convert) -> None:
        self.convert = convert
        self.done: dict[int, tuple[Tensor, Tensor]] = {}  # holds the original, so that its id is not reused

    def __call__(self, tensor: Tensor) -> Tensor:
        return self.convert(tensor)

    def buffer(self, buffer: Tensor) -> Tensor:
        if is_lazy(buffer):  # the placeholder itself has to stay
            return self.parameter(buffer)
        if id(buffer) not in self.done:
            self.done[id(buffer)] = buffer, self.convert(buffer)
        return self.done[id(buffer)][1]

    def parameter(self, parameter: Tensor) -> Tensor:
        if id(parameter) not in self.done:
            with penlight.no_grad():
                self.done[id(parameter)] = parameter, self._converted_parameter(parameter)
        return self.done[id(parameter)][1]

    def _converted_parameter(self, parameter: Tensor) -> Tensor:
        """Keeps the object, which optimizers hold, unless it moves to or from the meta device."""
        data = self.convert(parameter)
        old_grad = parameter.grad
        grad = None if old_grad is None else self.convert(old_grad)
        if data is parameter and grad is old_grad and not policy.overwrite:
            return parameter
        if policy.swap and not is_lazy(parameter):
            parameter.grad = None
            swap_into(parameter, data)
        elif (policy.overwrite or data.is_meta != parameter.is_meta) and not is_lazy(parameter):
            parameter = Parameter(data, parameter.requires_grad)
        elif data is not parameter:
            _take_data(parameter, data)
            if old_grad is not None and grad is not None:
                _take_data(old_grad, grad)
                grad = old_grad
        parameter.grad = grad
        return parameter


def _take_data(tensor: Tensor, data: Tensor) -> None:
    """`tensor.data = data`, for which the class must change on the way to or from float8 and complex32."""
    was_narrow, is_narrow = (isinstance(each.dtype, narrow_dtype) for each in (tensor, data))
    if was_narrow and not is_narrow:
        del vars(tensor)["_bits"], vars(tensor)["_dtype"]
        tensor.__class__ = Parameter if vars(tensor).pop("_is_param", False) else Tensor
    elif is_narrow and type(tensor) in (Tensor, Parameter):
        if type(tensor) is Parameter:
            vars(tensor)["_is_param"] = True
        tensor.__class__ = type(data)
    tensor.data = data


def keeping_aliases(cast: Convert, tensors: Iterable[Tensor]) -> Convert:
    """An elementwise `cast` after which those of `tensors` that shared a storage still do."""
    sharers: dict[Any, list[Tensor]] = {}
    for tensor in tensors:
        if (
            not is_lazy(tensor)
            and not tensor.is_meta
            and tensor.layout is penlight.strided
            and tensor.numel()
        ):
            # Not by address: memory whose address was asked for can no longer have its packed form kept.
            sharers.setdefault((tensor.untyped_storage(), tensor.dtype), []).append(tensor)
    group_of = {id(tensor): group for group in sharers.values() if len(group) > 1 for tensor in group}
    converted: dict[int, Tensor] = {}

    def convert(tensor: Tensor) -> Tensor:
        if id(tensor) in group_of:
            group = group_of[id(tensor)]
            for member, result in zip(group, _cast_together(cast, group)):
                converted[id(member)] = result
                del group_of[id(member)]
        return converted.pop(id(tensor)) if id(tensor) in converted else cast(tensor)

    return convert


def _cast_together(cast: Convert, group: list[Tensor]) -> list[Tensor]:
    def last_offset(tensor: Tensor) -> int:
        return tensor.storage_offset() + sum(
            (size - 1) * step for size, step in zip(tensor.shape, tensor.stride())
        )

    first = min(tensor.storage_offset() for tensor in group)
    span = group[0].detach().as_strided((max(map(last_offset, group)) + 1 - first,), (1,), first)
    moved = cast(span)
    if moved is span:
        return group
    return [
        moved.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset() - first) for tensor in group
    ]


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, Any, bool, Any]:
    """The device, dtype, `non_blocking` and memory format that `to` is asked for; None for no change."""
    options: dict[str, Any] = dict.fromkeys(("device", "dtype", "memory_format", "non_blocking", "tensor"))
    if unknown := kwargs.keys() - options:
        raise TypeError(f"to: unknown argument '{unknown.pop()}'; it takes {', '.join(options)}")
    options.update(kwargs)
    for argument in args:
        if isinstance(argument, Tensor):
            options["tensor"] = argument
        elif isinstance(argument, penlight.dtype) or argument in (float, complex, int, bool):
            options["dtype"] = argument
        elif argument is not None:
            options["non_blocking" if isinstance(argument, bool) else "device"] = argument
    device, dtype, like = options["device"], options["dtype"], options["tensor"]
    if isinstance(like, Tensor):
        device, dtype = like.device, like.dtype
    if not (dtype is None or isinstance(dtype, penlight.dtype)):
        dtype = penlight.empty(0, dtype=dtype).dtype
    place = None if device is None else penlight.device(device)
    return place, dtype, bool(options["non_blocking"]), options["memory_format"]
