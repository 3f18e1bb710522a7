"""The ops on tensors that only TorchScript has, and quicker forms of the commonest others."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight._aten.table import aten
from penlight.jit._values import NUMBERS, TENSOR_PROPERTIES, from_number, get_attribute
from penlight.nn import functional as F
from penlight.nn.utils import rnn

Function = Callable[..., Any]
_ALL = slice(None)


def _making(function: Function) -> Function:
    def make(data: Any, *, dtype: int | None = None, device: Any = None, **options: Any) -> Tensor:
        return function(data, dtype=from_number("ScalarType", dtype), device=device, **options)

    return make


def _from_number(number: Any) -> Tensor:
    kinds = {float: penlight.float64, complex: penlight.complex128}
    return penlight.tensor(number, dtype=kinds.get(type(number)), device="cpu")


def _unrecorded(function: Function) -> Function:
    return penlight.no_grad()(lambda *args: function(*args))


def _pad_packed(data: Tensor, batch_sizes: Tensor, batch_first: bool, padding: float, length: int) -> Any:
    return rnn.pad_packed_sequence(
        rnn.PackedSequence(data, batch_sizes), batch_first, padding, length or None
    )


def _autocast_on(device_type: str = "cuda") -> bool:
    return penlight.is_autocast_enabled(device_type)


def _nuclear_norm(input: Tensor, *args: Any) -> Tensor:
    dims, *keepdim = args if args and isinstance(args[0], list) else ((-2, -1), *args)
    return penlight.linalg.matrix_norm(input, "nuc", dims, any(keepdim))


# PyTorch's encoder makes a padded batch a nested tensor. Here that is the padded batch, marked with its mask.
def _nested(input: Tensor, kept: Tensor, mask_check: bool = True) -> Tensor:
    marked = input[...]
    vars(marked)["_kept"] = kept
    return marked


def _encoder_layer(input: Tensor, *args: Any) -> Tensor:
    if (kept := vars(input).get("_kept")) is None:
        return aten._transformer_encoder_layer_fwd.default(input, *args)
    return _nested(aten._transformer_encoder_layer_fwd.default(input, *args[:17], ~kept, 1), kept)


def _padded(input: Tensor, padding: float, size: Any = None) -> Tensor:
    if "_kept" not in vars(input):
        raise NotImplementedError("penlight has nested tensors only in TransformerEncoder's own layers")
    return input.masked_fill(~vars(input)["_kept"].unsqueeze(-1), padding)


def _casting(kind: penlight.dtype) -> Function:
    return lambda input: input if input.dtype is kind else input.to(kind)


def _unsafely(split: Function) -> Function:
    """A traced recurrent cell writes to each part, which must not count as a write to the others."""
    return lambda input, *args: [part.clone() if part.requires_grad else part for part in split(input, *args)]


_CASTS = {
    **{name: getattr(penlight, name) for name in ("bool", "int", "long", "short", "half", "float", "double")},
    **{"bfloat16": penlight.bfloat16, "byte": penlight.uint8, "char": penlight.int8},
}
_METHODS = "cpu cuda tolist element_size get_device retain_grad requires_grad_ pin_memory to_dense"

ONLY_IN_SCRIPTS: dict[str, Function] = {
    **{name: _casting(kind) for name, kind in _CASTS.items()},
    **{name: getattr(Tensor, name) for name in _METHODS.split()},
    **{name: TENSOR_PROPERTIES[name] for name in ("is_leaf", "retains_grad")},
    **{
        f"_no_grad_{name}": _unrecorded(getattr(Tensor, name))
        for name in ("fill_", "zero_", "normal_", "uniform_")
    },
    "_no_grad_embedding_renorm_": _unrecorded(penlight.embedding_renorm_),
    "unsafe_chunk": _unsafely(Tensor.chunk),
    "unsafe_split": _unsafely(Tensor.split),
    "tensor": _making(penlight.tensor),
    "as_tensor": _making(penlight.as_tensor),
    "_shape_as_tensor": lambda input: penlight.tensor(input.shape, dtype=penlight.int64),
    "broadcast_shapes": lambda a, b: list(penlight.broadcast_shapes(a, b)),
    "frobenius_norm": lambda input, dims=(), *keep: penlight.linalg.vector_norm(
        input, 2, dims or None, *keep
    ),
    "nuclear_norm": _nuclear_norm,
    "_add_relu": lambda a, b, alpha=1: penlight.add(a, b, alpha=alpha).relu(),
    "_add_relu_": lambda a, b, alpha=1: Tensor.add_(a, b, alpha=alpha).relu_(),
    "_pad_circular": lambda input, padding: F.pad(input, padding, "circular"),
    "__interpolate": F.interpolate,
    "_pack_padded_sequence": lambda *args: tuple(rnn.pack_padded_sequence(*args)[:2]),
    "_pad_packed_sequence": _pad_packed,
    "_nested_tensor_from_mask_left_aligned": lambda input, kept: bool((kept[:, 1:] <= kept[:, :-1]).all()),
    "_nested_tensor_from_mask": _nested,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "to_padded_tensor": _padded,
    "grad": lambda *args, **kwargs: list(_gradients(*args, **kwargs)),
    "backward": penlight.autograd.backward,
    "is_grad_enabled": penlight.is_grad_enabled,
    "set_grad_enabled": lambda mode: penlight.set_grad_enabled(mode) and None,
    "is_autocast_enabled": _autocast_on,
    "is_autocast_cpu_enabled": lambda: _autocast_on("cpu"),
    "get_autocast_dtype": lambda device_type: NUMBERS[penlight.get_autocast_dtype(device_type)],
    "manual_seed": lambda seed: penlight.manual_seed(seed) and None,
    "is_scripting": lambda: True,
    "has_torch_function": lambda *values: False,
    "_get_tracing_state": lambda: False,
}


def _gradients(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> Any:
    options = retain_graph, create_graph
    return penlight.autograd.grad(outputs, inputs, grad_outputs, *options, allow_unused=allow_unused)


def _reading(name: str) -> Function:
    return lambda owner: get_attribute(owner, name)


PRIM: dict[str, Function] = {
    **{name: _reading(name) for name in (*TENSOR_PROPERTIES, "type", "index")},
    "NumToTensor": _from_number,
    "EnumName": _reading("name"),
    "EnumValue": _reading("value"),
    "unchecked_unwrap_optional": lambda value: value,
    "id": lambda value: 0 if value is None else id(value),
    "rangelist": lambda stop: list(range(stop)),
    "ModuleContainerIndex": lambda container, key: container[key],
}


def _subscript(dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    if not -64 <= dim < 64:
        raise IndexError(f"a tensor has no dimension {dim}")
    part = slice(start, end, step)
    return (*(_ALL,) * dim, part) if dim >= 0 else (..., part, *(_ALL,) * (-1 - dim))


def shortcut(name: str, args: Sequence[Any], fixed: Mapping[int, Any]) -> tuple[Function, int] | None:
    """A function for one call site, and how many of the arguments it takes. The `fixed` ones never change."""
    is_settled = len(fixed) - (0 in fixed) == len(args) - 1
    match name, *args:
        case "slice", Tensor(), *_ if is_settled:
            return operator.itemgetter(_subscript(*args[1:])), 1
        case "slice", Tensor(), *_:
            return lambda input, *rest: input[_subscript(*rest)], len(args)
        case "size", Tensor():
            return lambda input: [*input.shape], 1
        case "to", Tensor(), int(number) if is_settled and type(number) is int:
            return _casting(from_number("ScalarType", number)), 1
        case "to", Tensor(), penlight.device():
            return (
                lambda input, device: input if device is input.device or device is None else input.to(device),
                2,
            )
    return None


def converted(input: Tensor, *args: Any, **options: Any) -> Tensor:
    """The forms of `to` in which the device or the dtype can be None."""
    has_device = args and (
        isinstance(args[0], penlight.device | str) or (args[0] is None and len(args) % 2 == 0)
    )
    options |= dict(zip(("device", "dtype", "non_blocking", "copy")[not has_device :], args))
    options["dtype"] = from_number("ScalarType", options.get("dtype"))
    return input.to(**{name: value for name, value in options.items() if value is not None})
