"""The shapes of ops' results, as formulas of their arguments' sizes.

A rule gets every argument by position, after the op has accepted the example. It gives a tuple, which is
the shape of each result, or a list with a shape for each. A size may be None if there is no formula, or
BY_DATA. Such a size is measured when the graph runs, as are all those of an op that has no rule.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, TypeAlias

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.registry import OPS, F, Op
from penlight._graph.arguments import tensors
from penlight._graph.guards import Kind
from penlight._graph.symbols import Symbol, SymBool, at_least, hint, maximum, minimum, positive, same

Shape: TypeAlias = tuple[Any, ...]

BY_DATA = object()
_RULES: dict[str, Callable[..., Any]] = {}


def rule(names: str) -> Callable[[F], F]:
    def enter(function: F) -> F:
        _RULES.update(dict.fromkeys(names.split(), function))
        return function

    return enter


def rule_for(op: Op) -> Callable[..., Any] | None:
    return _RULES.get(op.unique_name, _elementwise if op.is_elementwise else None)


def holds(condition: Any, kind: Kind = "rank") -> bool:
    """For a condition that decides a rank or a number of results, or else is `given` for any sane call."""
    return condition.decided(kind) if isinstance(condition, SymBool) else condition


def broadcast(*shapes: Sequence[Any]) -> Shape:
    def common(left: Any, right: Any) -> Any:
        for one, other in ((left, right), (right, left)):
            if same(one, 1) or same(one, other) or (type(other) is int and other != 1):
                return other
        return maximum(left, right) if at_least(left, 1) and at_least(right, 1) else None

    rank = max(map(len, shapes), default=0)
    return tuple(reduce(common, sizes) for sizes in zip(*([1] * (rank - len(s)) + list(s) for s in shapes)))


def _with(shape: Sequence[Any], dim: int, *sizes: Any) -> Shape:
    """The shape with these sizes in the place of one."""
    dim %= len(shape) or 1
    return (*shape[:dim], *sizes, *shape[dim + 1 :]) if shape else ()


@rule(
    """
    _where_method masked_fill masked_scatter lerp rsub heaviside float_power ldexp nextafter isclose
    complex polar broadcast_tensors
    """
)
def _elementwise(*args: Any) -> Shape:
    return broadcast(*(tensor.shape for tensor in tensors(args)))


@rule("where")
def _(condition: Tensor, input: Any, other: Any) -> Shape:
    return (BY_DATA,) if input is None else _elementwise(condition, input, other)


@rule(
    """
    clone contiguous detach to _copy _assign cpu bool byte char short int long half bfloat16 float double
    empty_like zeros_like ones_like full_like rand_like randn_like randint_like bernoulli fill
    celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu mish prelu relu6 rrelu selu softshrink
    threshold round nan_to_num sgn positive deg2rad rad2deg digamma real imag conj resolve_conj resolve_neg
    dropout functional_dropout feature_dropout alpha_dropout feature_alpha_dropout
    softmax log_softmax _functional_softmax _functional_log_softmax cumsum cumprod cummax cummin logcumsumexp
    sort argsort msort flip fliplr flipud fftshift ifftshift put index_reduce roll tril triu
    channel_shuffle renorm
    batch_norm _batch_norm _batch_norm_with_parameters_first layer_norm group_norm instance_norm rms_norm
    scatter _scatter scatter_add scatter_reduce _scatter_product _scatter_extreme index_add index_copy
    index_fill index_put _put slice_scatter select_scatter diagonal_scatter
    """
)
def _like_input(input: Tensor, *_: Any) -> Shape:
    return tuple(input.shape)


rule("empty zeros ones full _full rand randn")(lambda size, *_: tuple(size))
rule("new_empty new_zeros new_ones new_full")(lambda input, size, *_: tuple(size))
rule("view_as reshape_as expand_as")(lambda input, other: tuple(other.shape))
rule("scalar_tensor")(lambda *_: ())
rule("randperm hann_window hamming_window")(lambda count, *_: (count,))
rule("linspace logspace")(lambda start, end, steps, *_: (steps,))
rule("eye")(lambda rows, columns, *_: (rows, rows if columns is None else columns))
rule("view_as_real")(lambda input: (*input.shape, 2))
rule("view_as_complex")(lambda input: tuple(input.shape[:-1]))


@rule("arange")
def range_length(start: Any, end: Any, step: Any, *_: Any) -> Shape:
    start, end = (0, start) if end is None else (0 if start is None else start, end)
    if not all(isinstance(each, int) for each in (start, end, step)):
        return (math.ceil((end - start) / step),)
    span, stride = (end - start, step) if holds(step > 0, "given") else (start - end, -step)
    return ((span + stride - 1) // stride,)


def completed(shape: Sequence[Any], count: Any) -> Shape:
    """With the size that a -1 stands for."""
    is_open = [holds(size == -1, "given") for size in shape]
    known = math.prod(size for size, open in zip(shape, is_open) if not open)
    return tuple(count // known if open else size for size, open in zip(shape, is_open))


@rule("view _view reshape")
def _(input: Tensor, shape: Any, type: Any = None) -> Shape:
    if isinstance(shape, tuple):
        return completed(shape, input.numel())
    return _with(
        input.shape, -1, *[size * input.itemsize // (type or shape).itemsize for size in input.shape[-1:]]
    )


@rule("flatten")
def _(input: Tensor, first: int, last: int) -> Shape:
    shape = tuple(input.shape) or (1,)
    first, last = first % len(shape), last % len(shape) + 1
    return *shape[:first], math.prod(shape[first:last]), *shape[last:]


rule("ravel")(lambda input: (input.numel(),))
rule("unflatten")(lambda input, dim, sizes: _with(input.shape, dim, *completed(sizes, input.shape[dim])))
rule("permute")(lambda input, dims: tuple(input.shape[dim] for dim in dims))
rule("T")(lambda input: tuple(input.shape[::-1]))
rule("select")(lambda input, dim, index: _with(input.shape, dim))
rule("narrow")(lambda input, dim, start, length: _with(input.shape, dim, length))
rule("glu")(lambda input, dim: _with(input.shape, dim, input.shape[dim] // 2))
rule("topk")(lambda input, k, dim, *_: _with(input.shape, dim, k))
rule("_ranking")(lambda input, dim, descending, count: _with(input.shape, dim, count))


@rule("unsqueeze")
def _inserted(input: Tensor, dim: int, size: Any = 1) -> Shape:
    dim %= input.ndim + 1
    return *input.shape[:dim], size, *input.shape[dim:]


@rule("squeeze")
def _(input: Tensor, dim: Ints | None) -> Shape:
    named = range(input.ndim) if dim is None or not input.ndim else [at % input.ndim for at in dim]
    return tuple(size for at, size in enumerate(input.shape) if not (at in named and holds(size == 1)))


@rule("transpose t mT")
def _(input: Tensor, first: int = -2, second: int = -1) -> Shape:
    shape = list(input.shape)
    if len(shape) > 1:
        shape[first], shape[second] = shape[second], shape[first]
    return tuple(shape)


@rule("movedim")
def _(input: Tensor, source: Ints, destination: Ints) -> Shape:
    moved = {to % input.ndim: at % input.ndim for at, to in zip(source, destination) if input.ndim}
    others = (dim for dim in range(input.ndim) if dim not in moved.values())
    return tuple(input.shape[moved[at] if at in moved else next(others)] for at in range(input.ndim))


@rule("expand")
def _(input: Tensor, shape: Ints, implicit: bool) -> Shape:
    old = [1] * (len(shape) - input.ndim) + list(input.shape)
    return tuple(before if holds(size == -1, "given") else size for size, before in zip(shape, old))


@rule("repeat tile")
def _(input: Tensor, repeats: Ints) -> Shape:
    rank = max(input.ndim, len(repeats))
    return tuple(
        map(math.prod, zip(*([1] * (rank - len(each)) + list(each) for each in (input.shape, repeats))))
    )


@rule("repeat_interleave")
def _(input: Tensor, repeats: Any, dim: int | None, total: Any) -> Shape:
    shape = (input.numel(),) if dim is None else input.shape
    if total is None:
        total = shape[dim or 0] * repeats if isinstance(repeats, int) else BY_DATA
    return _with(shape, dim or 0, total)


def _position(bound: Any, size: Any) -> Any:
    """Where a slice's bound lies, or None if its sign varies."""
    if at_least(bound, 0):
        return minimum(bound, size)
    return maximum(bound + size, 0) if at_least(0, bound) and at_least(-1, bound) else None


@rule("_slice")
def _(input: Tensor, dim: int, start: Any, stop: Any, step: Any) -> Shape:
    size = input.shape[dim]
    first = 0 if start is None else _position(start, size)
    end = size if stop is None else _position(stop, size)
    length = None if first is None or end is None else (maximum(end - first, 0) + step - 1) // step
    return _with(input.shape, dim, length)


def is_mask(index: Any) -> bool:
    return getattr(index, "dtype", None) in (dtypes.bool, dtypes.uint8)


@rule("_pick")
def _(input: Tensor, indices: Sequence[Tensor | None]) -> Shape:
    dims: list[int] = []
    at = 0
    for index in indices:
        width = index.ndim if index is not None and is_mask(index) else 1
        dims += [] if index is None else range(at, at + width)
        at += width
    shape = broadcast(*((1,) if is_mask(index) else index.shape for index in tensors(indices)))
    if any(map(is_mask, indices)):
        shape = *shape[:-1], BY_DATA
    others = [size for dim, size in enumerate(input.shape) if dim not in dims]
    lead = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    return *others[:lead], *shape, *others[lead:]


rule("argwhere")(lambda input: (BY_DATA, input.ndim))
rule("nonzero")(lambda input, as_tuple: (BY_DATA,) if as_tuple else (BY_DATA, input.ndim))
rule("masked_select")(lambda input, mask: (BY_DATA,))
rule("gather")(lambda input, dim, index, *_: tuple(index.shape))
rule("index_select")(lambda input, dim, index: _with(input.shape, dim, index.numel()))
rule("_embedding _embedding_by_weight")(lambda weight, indices, *_: (*indices.shape, weight.shape[1]))
rule("embedding")(lambda indices, weight, *_: (*indices.shape, weight.shape[1]))
rule("one_hot")(lambda input, classes: (*input.shape, BY_DATA if holds(classes == -1, "given") else classes))


def _agreed(shapes: Sequence[Sequence[Any]]) -> Shape:
    """Of shapes that the op requires to be equal, the plainest form."""
    return tuple(next((size for size in sizes if type(size) is int), sizes[0]) for sizes in zip(*shapes))


@rule("cat")
def _(parts: Sequence[Tensor], dim: int) -> Shape:
    rank = max(part.ndim for part in parts)  # a tensor of another rank is of shape (0,)
    shapes = [part.shape for part in parts if part.ndim == rank]
    return _with(_agreed(shapes), dim, sum(shape[dim] for shape in shapes))


rule("stack")(lambda parts, dim: _agreed([_inserted(part, dim, len(parts)) for part in parts]))


def _fixed(count: Any) -> int:
    """A number of results."""
    return int(count) if isinstance(count, Symbol) else count


@rule("split _split_method split_with_sizes")
def _split(input: Tensor, sizes: Any, dim: int) -> list[Shape]:
    if isinstance(sizes, int):
        total = input.shape[dim]
        count = total // sizes if hint(sizes) and same(total % sizes, 0) else -(-total // maximum(sizes, 1))
        count = max(_fixed(count), 1)
        sizes = [*[sizes] * (count - 1), total - sizes * (count - 1)]
    return [_with(input.shape, dim, size) for size in sizes]


@rule("chunk")
def _(input: Tensor, chunks: int, dim: int) -> list[Shape]:
    total = input.shape[dim]
    step = total // chunks if same(total % chunks, 0) else (total + chunks - 1) // chunks
    if same(total % chunks, 0) or not hint(total) or hint(total) > hint(step) * (chunks - 1):
        holds((total > step * (chunks - 1)) | (total == 0))  # a shorter dimension gives fewer parts
        return _split(input, [*[step] * (chunks - 1), total - step * (chunks - 1)], dim)
    return _split(input, step, dim)


rule("unbind")(lambda input, dim: [_with(input.shape, dim)] * _fixed(input.shape[dim]))


@rule("tensor_split")
def _(input: Tensor, given: Any, dim: int, sections: Any, indices: Any) -> Any:
    cuts, total = next(each for each in (given, sections, indices) if each is not None), input.shape[dim]
    if isinstance(cuts, Tensor):
        return _with(input.shape, dim, BY_DATA) if cuts.ndim else _split(input, [BY_DATA] * int(cuts), dim)
    if isinstance(cuts, int):
        return _split(input, [(total + cuts - 1 - at) // cuts for at in range(cuts)], dim)
    return [_RULES["_slice"](input, dim, start, stop, 1) for start, stop in pairwise((None, *cuts, None))]


@rule("unfold")
def _(input: Tensor, dim: int, size: Any, step: Any) -> Shape:
    counts = [positive((input.shape[dim] - size) // step + 1)] if input.ndim else []
    return *_with(input.shape, dim, *counts), size


@rule("diagonal")
def _(input: Tensor, offset: int, first: int, second: int) -> Shape:
    length = minimum(input.shape[first] - maximum(-offset, 0), input.shape[second] - maximum(offset, 0))
    dims = first % input.ndim, second % input.ndim
    return *(size for dim, size in enumerate(input.shape) if dim not in dims), maximum(length, 0)


@rule("pad constant_pad_nd")
def _(input: Tensor, pad: Ints, *_: Any) -> Shape:
    extra = [before + after for before, after in zip(pad[::2], pad[1::2])] + [0] * input.ndim
    return tuple(size + more for size, more in zip(input.shape[::-1], extra))[::-1]


def _reduced(name: str, *args: Any) -> Shape:
    named = dict(zip(OPS[name].parameters, args))
    input, dim = args[0], named["dim"]
    if isinstance(dim, Tensor) or named.get("other") is not None:
        return _elementwise(*args)
    dims = () if isinstance(dim, bool | None) else (dim,) if isinstance(dim, int) else dim
    if dim == () and name in ("any", "all"):
        return tuple(input.shape)
    gone = [at % input.ndim for at in dims] if dims and input.ndim else range(input.ndim)
    sizes = enumerate(input.shape)
    return tuple(1 if at in gone else size for at, size in sizes if named.get("keepdim") or at not in gone)


for _name in """
    sum nansum mean nanmean prod amax amin aminmax logsumexp any all var std var_mean std_mean _var _std
    argmax argmin max min median nanmedian mode kthvalue norm linalg_norm vector_norm _norm count_nonzero
""".split():  # noqa: SIM905
    rule(_name)(partial(_reduced, _name))


@rule("matmul mm bmm mv dot")
def _product(left: Tensor, right: Tensor) -> Shape:
    columns = right.shape[-1:] if right.ndim > 1 else ()
    return *broadcast(left.shape[:-2], right.shape[:-2]), *left.shape[-2:-1], *columns


rule("addmm baddbmm")(lambda input, left, right, *_: _product(left, right))
rule("outer")(lambda left, right: (*left.shape, *right.shape))
rule("linear")(lambda input, weight, bias: (*input.shape[:-1], *weight.shape[:-1]))


@rule("lstsq")
def _(matrix: Tensor, *_: Any) -> None:
    holds(matrix.shape[-2] > matrix.shape[-1])  # which decides the rank of the residuals


def einsum_labels(
    equation: str, shapes: Sequence[Shape]
) -> tuple[list[list[str]], list[str], dict[str, list[Any]]]:
    """Those of each operand and of the result, and the sizes that each label is on."""

    def labels(term: str, spanned: int) -> list[str]:
        """The dimensions that an ellipsis spans are numbered from the last, as they broadcast."""
        before, dots, after = term.partition("...")
        return [*before, *(f".{at}" for at in reversed(range(spanned if dots else 0))), *after]

    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [labels(term, len(shape) - len(term) + 3) for term, shape in zip(given.split(","), shapes)]
    sizes: dict[str, list[Any]] = {}
    for term, shape in zip(terms, shapes):
        for label, size in zip(term, shape):
            sizes.setdefault(label, []).append(size)
    if not arrow:
        wanted = "..." + "".join(sorted(key for key in sizes if key.isalpha() and len(sizes[key]) == 1))
    return terms, labels(wanted, sum(not label.isalpha() for label in sizes)), sizes


@rule("einsum")
def _(equation: Any, *operands: Any) -> Any:
    if not isinstance(equation, str):
        return None
    _, result, sizes = einsum_labels(equation, [operand.shape for operand in tensors(operands)])
    return tuple(broadcast(*([size] for size in sizes[label]))[0] for label in result)


@rule("scaled_dot_product_attention")
def _(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Shape:
    grouped = 3 if options[-1] else 2  # with fewer heads of keys, the query has the count
    batch = broadcast(*(each.shape[:-grouped] for each in (query, key, value)))
    return *batch, *query.shape[-grouped:-1], value.shape[-1]


@rule("_recurrent")
def _recurrent(
    input: Tensor, states: Any, weights: Any, sizes: Any, mode: Any, biased: Any, both: bool
) -> Any:
    states = tensors(states)
    return [(*input.shape[:-1], states[0].shape[-1] * (1 + both)), *(tuple(state.shape) for state in states)]


@rule("lstm gru rnn_tanh rnn_relu")
def _(input: Tensor, *args: Any) -> Any:
    is_packed = len(args) == 8 and isinstance(args[2], list | tuple)
    return (
        _recurrent(input, args[is_packed], None, None, None, None, args[6 + is_packed])
        if len(args) == 8
        else None
    )


rule("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")(
    lambda input, state, *_: tuple(tensors(state)[0].shape)
)


def for_each_axis(rank: int, *settings: Any) -> list[list[Any]]:
    listed = (setting if isinstance(setting, Sequence) else [setting] for setting in settings)
    return [list(setting) * (rank // len(setting)) for setting in listed]


def reaches_of(kernel: Sequence[Any], dilation: Ints) -> list[int]:
    return [(size - 1) * gap for size, gap in zip(kernel, dilation)]


def far_padding(reaches: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> list[int]:
    """The padding at the far end that gives ceil_mode's windows."""
    axes = zip(reaches, stride, padding)
    return [minimum(pad + step - 1, reach) if ceil_mode else pad for reach, step, pad in axes]


def _windows(input: Tensor, reaches: Ints, stride: Ints, before: Ints, after: Ints) -> list[Any]:
    axes = zip(input.shape[-len(stride) :], reaches, stride, before, after)
    return [positive((size + start + end - reach - 1) // step + 1) for size, reach, step, start, end in axes]


@rule("conv1d conv2d conv3d")
def _convolved(
    input: Tensor, weight: Tensor, bias: Any, stride: Ints, padding: Any, dilation: Ints, *_: Any
) -> Shape:
    rank = weight.ndim - 2
    stride, dilation, pads = for_each_axis(rank, stride, dilation, 0 if isinstance(padding, str) else padding)
    reaches = [0] * rank if padding == "same" else reaches_of(weight.shape[2:], dilation)
    return *input.shape[: -rank - 1], weight.shape[0], *_windows(input, reaches, stride, pads, pads)


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def _spread(input: Tensor, weight: Tensor, bias: Any, *options: Any) -> Shape:
    rank, (stride, padding, extra, groups, dilation) = weight.ndim - 2, options
    stride, padding, extra, dilation = for_each_axis(rank, stride, padding, extra, dilation)
    axes = zip(input.shape[-rank:], stride, reaches_of(weight.shape[2:], dilation), padding, extra)
    sizes = (
        positive((size - 1) * step + reach + 1 - 2 * pad + more) for size, step, reach, pad, more in axes
    )
    return *input.shape[: -rank - 1], weight.shape[1] * groups, *sizes


@rule("convolution")
def _(input: Tensor, weight: Tensor, bias: Any, *options: Any) -> Shape:
    stride, padding, dilation, transposed, extra, groups = options
    if transposed:
        return _spread(input, weight, bias, stride, padding, extra, groups, dilation)
    return _convolved(input, weight, bias, stride, padding, dilation)


def _pooled(rank: int, input: Tensor, kernel: Ints, stride: Any, padding: Ints, *options: Any) -> Shape:
    dilation, ceil_mode = (1, options[0]) if isinstance(options[0], bool) else options[:2]
    kernel, stride, padding, dilation = for_each_axis(rank, kernel, stride or kernel, padding, dilation)
    reaches = reaches_of(kernel, dilation)
    after = far_padding(reaches, stride, padding, ceil_mode)
    return *input.shape[:-rank], *_windows(input, reaches, stride, padding, after)


def _adapted(rank: int, input: Tensor, wanted: Any, *_: Any) -> Shape:
    pairs = zip(input.shape[-rank:], *for_each_axis(rank, wanted))
    return *input.shape[:-rank], *(size if count is None else count for size, count in pairs)


for _rank in (1, 2, 3):
    _max = f"max_pool{_rank}d"
    rule(f"avg_pool{_rank}d {_max} torch_{_max} {_max}_with_indices")(partial(_pooled, _rank))
    rule(f"adaptive_avg_pool{_rank}d adaptive_{_max} adaptive_{_max}_with_indices")(partial(_adapted, _rank))


@rule("functional_unfold")
def _(input: Tensor, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Shape:
    kernel, dilation, padding, stride = for_each_axis(2, kernel, dilation, padding, stride)
    count = math.prod(_windows(input, reaches_of(kernel, dilation), stride, padding, padding))
    return *input.shape[:-3], input.shape[-3] * math.prod(kernel), count


@rule("fold")
def _(input: Tensor, size: Ints, kernel: Ints, *_: Any) -> Shape:
    size, kernel = for_each_axis(2, size, kernel)
    return *input.shape[:-2], input.shape[-2] // math.prod(kernel), *size


def scaled(size: Any, factor: Any) -> Any:
    if not isinstance(factor, Symbol) and float(factor).is_integer():
        return size * int(factor)
    return positive(math.floor(size * factor))


@rule("interpolate")
def _(input: Tensor, size: Any, factors: Any, *_: Any) -> Shape:
    (given,) = for_each_axis(input.ndim - 2, factors if size is None else size)
    return *input.shape[:2], *(map(scaled, input.shape[2:], given) if size is None else given)


rule("grid_sample")(lambda input, grid, *_: (*input.shape[:2], *grid.shape[1:-1]))
rule("pixel_shuffle")(
    lambda x, by: (*x.shape[:-3], x.shape[-3] // by**2, *(size * by for size in x.shape[-2:]))
)
rule("pixel_unshuffle")(
    lambda x, by: (*x.shape[:-3], x.shape[-3] * by**2, *(size // by for size in x.shape[-2:]))
)


@rule("_windowed_rfft")
def _(frames: Tensor, window: Tensor, norm: str) -> Shape:
    return *frames.shape[:-1], frames.shape[-1] // 2 + 1


@rule("stft")
def _(input: Tensor, n_fft: int, hop: Any, width: Any, window: Any, center: bool, *options: Any) -> Any:
    *_, onesided, return_complex, aligns = options
    if aligns:
        return None
    is_whole = onesided is False or any(each.is_complex() for each in tensors((input, window)))
    frames = positive((input.shape[-1] + n_fft // 2 * 2 * center - n_fft) // (hop or n_fft // 4) + 1)
    return *input.shape[:-1], n_fft if is_whole else n_fft // 2 + 1, frames, *[2] * (return_complex is False)


rule("torchvision::nms")(lambda *_: (BY_DATA,))
rule("torchvision::roi_align")(
    lambda input, rois, scale, height, width, *_: (rois.shape[0], input.shape[1], height, width)
)
