"""The vocabulary of PyTorch's own exports: each op under the ATen overload that takes the same call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

from penlight._aten.overloads import OpOverload, namespace
from penlight._aten.schema import Argument
from penlight._aten.table import aten
from penlight._core import dtypes
from penlight._core.defaults import resolve_device
from penlight._core.tensor import Tensor
from penlight._core.value_types import preserve_format
from penlight._dispatch.registry import EXPORTS, OPS, Function, Op
from penlight._graph.arguments import defaults_of, is_matched, is_open, tensors
from penlight._graph.definitions import COMMON, entering
from penlight._graph.shapes import for_each_axis, scaled
from penlight._graph.symbols import Symbol, same
from penlight._graph.vocabulary import Call, Vocabulary
from penlight._ops.shape.copies import parse_destination

_SPACES = {"torch": "", "Tensor": "", "functional": "", "Tensor.property": ""}
_SPACES |= {space: f"{space}_" for space in ("linalg", "special", "fft")}
# ATen's names for ops that have another, or none, in public.
_ALSO = {
    "_assign": "copy fill",
    "_embedding": "embedding",
    "_full": "full",
    "_norm": "linalg_vector_norm",
    "_pick": "index",
    "_put": "index_put",
    "_slice": "slice",
    "_split_method": "split split_with_sizes",
    "split": "split split_with_sizes",
    "_view": "view",
    "_where": "where",
    "cross_entropy": "cross_entropy_loss",
    "expand": "expand",
    "grid_sample": "grid_sampler",
    "nll_loss": "nll_loss_nd",
    "true_divide": "div",
    "logsigmoid": "log_sigmoid",
    "fold": "col2im",
    "functional_unfold": "im2col",
    **{f"adaptive_max_pool{rank}d_with_indices": f"adaptive_max_pool{rank}d" for rank in (1, 2, 3)},
}
# Their names are ATen's, but their parameters or results are not.
_UNLIKE = frozenset(
    """
    T mT H adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d embedding embedding_bag
    equal fractional_max_pool2d fractional_max_pool3d gradient histogramdd lu max_unpool2d max_unpool3d
    type_as unique_consecutive
    """.split()  # noqa: SIM905
)
# For a parameter of ATen's, what our ops may call it.
_OURS = {
    "size": ("shape",),
    "ord": ("order",),
    "dims": ("dim",),
    "train": ("training",),
    "value": ("src",),
    "interpolation_mode": ("mode",),
    "split_size": ("split_size_or_sections",),
}
_NUMBERED = {
    "compute_mode": (
        "use_mm_for_euclid_dist_if_necessary",
        "use_mm_for_euclid_dist",
        "donot_use_mm_for_euclid_dist",
    ),
    "reduction": ("none", "mean", "sum"),
    "interpolation_mode": ("bilinear", "nearest", "bicubic"),
    "padding_mode": ("zeros", "border", "reflection"),
}
_ONLY_ATEN = {"cudnn_enabled": False, "align_corners": False}
_NO_FIT: Any = object()

_SPELLINGS: dict[str, Function] = {}
DEFINITIONS: dict[str, Function] = dict(COMMON)
spelling, definition = partial(entering, _SPELLINGS), partial(entering, DEFINITIONS)


@cache
def _overloads(op: Op, in_place: bool) -> list[Any]:
    """Those that have one of the op's names, the plainest first."""
    public = [
        prefix + name
        for space, prefix in _SPACES.items()
        for name, each in EXPORTS[space].items()
        if each is op
    ]
    names = _ALSO.get(op.unique_name, "").split() or sorted(public, key=lambda name: name != op.__name__)
    found = []
    is_copied_view = op.__name__.endswith("_copy") and is_open(op)  # its view has the rule for shapes
    for name in () if op.unique_name in _UNLIKE or is_copied_view else dict.fromkeys(names):
        if packet := aten._find(name + "_" * in_place):
            overloads: list[Any] = [each for each in packet.op_overloads() if not each.outs]  # type: ignore[attr-defined]
            prefers = "Tensor" if overloads and overloads[0].numbers_are_tensors else ""
            found += sorted(
                overloads,
                key=lambda each: (not each._overloadname.startswith(prefers), len(each._schema.arguments)),
            )
    return [
        each for each in found if all(result.type.startswith("Tensor") for result in each._schema.returns)
    ]


def _fitted(kind: str, name: str, value: Any) -> Any:
    """The value as PyTorch takes it for a parameter of this type, or _NO_FIT."""
    if value is None:
        return None if kind.endswith("?") else _NO_FIT
    kind = kind.removesuffix("?")
    if kind.endswith("]"):
        element, _, length = kind[:-1].rpartition("[")
        if not isinstance(value, list | tuple) and not length:
            return _NO_FIT
        items = [
            _fitted(element, name, item) for item in (value if isinstance(value, list | tuple) else [value])
        ]
        spreads = len(items) == 1 and length and name not in ("dim", "dims", "s")
        return _NO_FIT if any(item is _NO_FIT for item in items) else items * (int(length) if spreads else 1)
    if kind in ("int", "SymInt"):
        value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
        if isinstance(value, str) and value in _NUMBERED.get(name, ()):
            return _NUMBERED[name].index(value)
        if not isinstance(value, Symbol | Tensor) and hasattr(value, "__index__") and type(value) is not bool:
            return value.__index__()
        return value if value.__class__ is int else _NO_FIT
    if kind == "float":
        return (
            (value * 1.0 if isinstance(value, Symbol) else float(value))
            if isinstance(value, int | float)
            else _NO_FIT
        )
    if kind == "bool":
        return bool(value) if isinstance(value, bool) else _NO_FIT
    return resolve_device(value) if kind == "Device" and isinstance(value, str | int) else value


def call_of(overload: Any, *args: Any, **named: Any) -> Call | None:
    """The call in its shortest form, or None if the arguments do not fit."""
    schema, values = overload._schema, {}
    if len(args) > len(schema.positional):
        return None
    named |= {argument.name: value for argument, value in zip(schema.positional, args)}
    for argument in schema.arguments:
        if argument.name in named:
            value = values[argument.name] = _fitted(argument.type, argument.name, named.pop(argument.name))
            if value is _NO_FIT:
                return None
    first = schema.arguments[0] if schema.arguments else None
    if named or (first and first.type == "Tensor" and not isinstance(values.get(first.name), Tensor)):
        return None
    try:
        bound = OpOverload.bind(overload, (), values)  # not a custom op's, which would fix sizes
    except RuntimeError:
        return None
    has_symbol = any(
        isinstance(item, Symbol) for value in bound.values() if type(value) is list for item in value
    )
    if has_symbol:  # which must not be compared with the defaults
        short = schema.spelt({name: () if type(value) is list else value for name, value in bound.items()})
        return Call(
            overload, tuple(bound.values())[: len(short[0])], {name: bound[name] for name in short[1]}
        )
    return Call(overload, *schema.spelt(bound))


def _is_default(value: Any, default: Any) -> bool:
    if type(value) is tuple and type(default) is tuple:
        return len(value) == len(default) and all(map(_is_default, value, default))
    return value is default or (type(value) in (int, float, bool, str) and value == default)


def _by_position(op: Op, overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Call | None:
    """An overload that runs this very op hands its arguments on in their order."""
    if getattr(overload.function, "function_form", None) is not op:
        return None
    defaults, count = defaults_of(op), len(args)
    if is_matched(op, args, kwargs):
        while count and _is_default(args[count - 1], defaults.get(op.parameters[count - 1], _NO_FIT)):
            count -= 1
    changed = {
        name: value for name, value in kwargs.items() if not _is_default(value, defaults.get(name, _NO_FIT))
    }
    return call_of(overload, *args[:count], **changed)


def _by_name(op: Op, overload: Any, given: dict[str, Any]) -> Call | None:
    arguments: list[Argument] = overload._schema.arguments
    theirs, defaults, values = {argument.name for argument in arguments}, defaults_of(op), {}
    unsaid = {name for name, value in given.items() if not _is_default(value, defaults.get(name, _NO_FIT))}
    for at, argument in enumerate(arguments):
        in_place_of = [
            name
            for name in op.parameters[at : at + 1]
            if name not in theirs and (at == 0 or name not in defaults or not argument.has_default_value())
        ]
        name = next(
            (each for each in (argument.name, *_OURS.get(argument.name, ()), *in_place_of) if each in given),
            None,
        )
        if name is None or (given[name] is None and not argument.type.endswith("?")):
            if not argument.has_default_value() and argument.name in _ONLY_ATEN:
                values[argument.name] = _ONLY_ATEN[argument.name]
        else:
            values[argument.name] = given[name]
            unsaid.discard(name)
    return None if unsaid else call_of(overload, **values)


def _candidates(
    op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], in_place: bool
) -> Iterator[Call | None]:
    overloads = _overloads(op, in_place)
    for overload in overloads:
        yield _by_position(op, overload, args, kwargs)
    for overload in overloads if is_matched(op, args, kwargs) else ():
        yield _by_name(op, overload, dict(zip(op.parameters, args)) | kwargs)


def spell(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], in_place: bool) -> Call | None:
    if "::" in op.__name__:  # a custom op
        space, _, name = op.__name__.partition("::")
        packet, _, overload = name.partition(".")
        target: OpOverload = getattr(getattr(namespace(space), packet), overload or "default")
        return call_of(
            target, **{argument.name: value for argument, value in zip(target._schema.arguments, args)}
        )
    special = None if in_place else _SPELLINGS.get(op.unique_name)
    if special and (call := special(*args, **kwargs)) is not NotImplemented:
        return call
    return next(filter(None, _candidates(op, args, kwargs, in_place)), None)


@spelling("to")
def _to(input: Tensor, *args: Any, **kwargs: Any) -> Call | None:
    device, dtype, copy, format = parse_destination(*args, **kwargs)
    device = input.device if device is None else resolve_device(device)
    options = dtype or input.dtype, False, copy, None if format is preserve_format else format
    if device is not input.device:
        return call_of(aten.to.device, input, device, *options)
    return None if options == (input.dtype, False, False, None) else call_of(aten.to.dtype, input, *options)


@spelling("_copy")
def _(input: Tensor, dtype: dtypes.dtype, strides: Any, device: Any) -> Call | None:
    is_same = (dtype, device) == (input.dtype, input.device)
    return None if strides is not None else _to(input, device, dtype, copy=is_same)


def _swapped(overload: OpOverload, input: Any, other: Any, alpha: Any = 1) -> Any:
    """ATen takes a number only as the second operand."""
    if isinstance(input, Tensor) or not isinstance(other, Tensor) or not same(alpha, 1):
        return NotImplemented
    return call_of(overload, other, input)


for _name, _overload in {"add": aten.add.Tensor, "mul": aten.mul.Tensor, "sub": aten.rsub.Scalar}.items():
    spelling(_name)(partial(_swapped, _overload))


def _number_as_tensor(op: Op, input: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(input, Tensor):
        return NotImplemented
    like = {"dtype": OPS["result_type"](input, other), "device": getattr(other, "device", None)}
    return op(OPS["scalar_tensor"](input, **like), other, *args, **kwargs)


for _name in ("add", "sub", "mul", "true_divide", "div", "floor_divide", "remainder", "fmod"):
    definition(_name)(partial(_number_as_tensor, OPS[_name]))


@spelling("einsum")
def _(equation: Any, *operands: Any) -> Call | None:
    return call_of(aten.einsum.default, equation, tensors(operands)) if isinstance(equation, str) else None


@spelling("meshgrid")
def _(*given: Any, indexing: str | None = None) -> Call | None:
    return call_of(aten.meshgrid.indexing, tensors(given), indexing=indexing or "ij")


for _name in ("broadcast_tensors", "cartesian_prod", "block_diag"):
    spelling(_name)(lambda *given, name=_name: call_of(getattr(aten, name).default, given))


@spelling("uniform_")
def _(input: Tensor, *limits: Any, generator: None = None, **named: Any) -> Call | None:
    return call_of(aten.uniform_.default, input, *limits, **named)


@spelling("unique")
def _(input: Tensor, sorted: bool, inverse: bool, counts: bool, dim: int | None) -> Call | None:
    if not (inverse and counts):
        return None
    if dim is None:
        return call_of(aten._unique2.default, input, sorted, True, True)
    return call_of(aten.unique_dim.default, input, dim, sorted, True, True)


@definition("unique")
def _(input: Tensor, sorted: bool, inverse: bool, counts: bool, dim: int | None) -> Any:
    values, *extras = OPS["unique"](input, sorted, True, True, dim)
    return (
        (values, *(each for each, wanted in zip(extras, (inverse, counts)) if wanted))
        if inverse or counts
        else values
    )


def _pooled(name: str, *args: Any) -> Any:
    """With ATen's op that always gives the indices too."""
    found = OPS[f"{name}_with_indices"](*args[:-1])
    return found if args[-1] else found[0]


for _rank in (1, 2, 3):
    for _name in (f"max_pool{_rank}d", f"adaptive_max_pool{_rank}d"):
        definition(_name)(partial(_pooled, _name))


@definition("nonzero")
def _(input: Tensor, *, as_tuple: bool) -> Any:
    return (input if input.ndim else input.unsqueeze(0)).nonzero().unbind(1) if as_tuple else NotImplemented


@definition("embedding_bag")
def _(input: Tensor, weight: Tensor, offsets: Any, max_norm: Any, *options: Any) -> Any:
    _, by_frequency, mode, sparse, scales, has_last, padding = options
    if max_norm is not None or mode not in ("sum", "mean", "max") or (input.ndim == 2) != (offsets is None):
        return NotImplemented
    if input.ndim == 2:
        offsets = OPS["arange"](input.shape[0], dtype=input.dtype, device=input.device) * input.shape[1]
        input, scales, has_last = input.flatten(), None if scales is None else scales.flatten(), False
    padding = None if padding is None else padding % weight.shape[0]
    settings = by_frequency, ("sum", "mean", "max").index(mode), sparse, scales, has_last, padding
    return OPS["_embedding_bag_by_weight"](weight, input, offsets, *settings)[0]


@spelling("interpolate")
def _(
    input: Tensor, size: Any, factors: Any, mode: str, corners: Any, recompute: Any, antialias: bool
) -> Any:
    rank = input.ndim - 2
    if mode == "area" or recompute or tensors((size, factors)) or (size is None) == (factors is None):
        return None
    size, factors = (None if each is None else for_each_axis(rank, each)[0] for each in (size, factors))
    name = f"upsample_{mode.replace('-', '_')}{rank}d"
    packet = aten._find(f"_{name}_aa" if antialias else f"_{name}" if "-" in mode else name)
    return packet and call_of(packet.vec, input, size, *[bool(corners)] * ("nearest" not in mode), factors)


@definition("interpolate")
def _(
    input: Tensor, size: Any, factors: Any, mode: str, corners: Any, recompute: Any, antialias: bool
) -> Any:
    rank = input.ndim - 2
    if given := tensors((size, factors)):
        size, factors = (_numbers(each) for each in (size, factors))
    if size is None and factors is not None and (recompute or mode == "area"):
        size, factors = list(map(scaled, input.shape[2:], *for_each_axis(rank, factors))), None
    elif not given and mode != "area":
        return NotImplemented
    if mode == "area":
        return OPS[f"adaptive_avg_pool{rank}d"](input, size)
    return OPS["interpolate"](input, size, factors, mode, corners, None, antialias)


def _numbers(given: Any) -> Any:
    if isinstance(given, Tensor):
        return given.tolist()
    return list(map(_numbers, given)) if isinstance(given, list | tuple) else given


@definition("_recurrent")
def _(
    input: Tensor, states: Any, weights: Any, sizes: Any, mode: str, has_biases: bool, bidirectional: bool
) -> Any:
    state = list(states) if mode == "LSTM" else states[0]
    if states[0].ndim == 2:
        found = tensors(OPS[f"{mode.lower()}_cell"](input, state, *weights))
        return found[0], *found
    layers = int(states[0].shape[0]) // (1 + bidirectional)
    options = list(weights), has_biases, layers, 0.0, False, bidirectional
    if sizes is None:
        return OPS[mode.lower()](input, state, *options, False)
    return OPS[mode.lower()](input, OPS["tensor"](sizes, device="cpu"), state, *options)


ATEN = Vocabulary(spell, DEFINITIONS)
