import numpy as np

from tests.ops.table import ALL, INEXACT, call, data, entry


def per_axis(value, rank):
    return np.broadcast_to(value, rank).tolist()


def windows(x, kernel, stride, pads, dilation):
    """As (batch, channel, *position, *tap)."""
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation)]
    all_windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), *pads]), spans, axis=tuple(range(2, x.ndim))
    )
    return all_windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]


def with_bias(result, bias):
    return result if bias is None else result + bias.reshape(-1, *[1] * (result.ndim - 2))


def conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if x.ndim < w.ndim:
        return conv(x[None], w, bias, stride, padding, dilation, groups)[0]
    rank = w.ndim - 2
    stride, dilation = per_axis(stride, rank), per_axis(dilation, rank)
    if padding == "same":
        totals = [(size - 1) * step for size, step in zip(w.shape[2:], dilation)]
        pads = [(total // 2, total - total // 2) for total in totals]
    else:
        pads = [(pad, pad) for pad in per_axis(0 if padding == "valid" else padding, rank)]
    axes = ([1, *range(-rank, 0)],) * 2
    parts = zip(np.split(windows(x, w.shape[2:], stride, pads, dilation), groups, 1), np.split(w, groups))
    result = np.concatenate([np.tensordot(patches, kernels, axes) for patches, kernels in parts], -1)
    return with_bias(np.moveaxis(result, -1, 1), bias)


def conv_transpose(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """Spreads the input out by the stride, and convolves it in full with the mirrored kernel."""
    if x.ndim < w.ndim:
        return conv_transpose(x[None], w, bias, stride, padding, output_padding, groups, dilation)[0]
    rank = w.ndim - 2
    stride, padding, extra, dilation = (
        np.array(per_axis(v, rank)) for v in (stride, padding, output_padding, dilation)
    )
    spread = np.zeros((*x.shape[:2], *((np.array(x.shape[2:]) - 1) * stride + 1 + extra)), x.dtype)
    spread[(..., *(slice(0, size * step, step) for size, step in zip(x.shape[2:], stride)))] = x
    swapped = np.concatenate([part.swapaxes(0, 1) for part in np.split(w, groups)])
    reach = ((np.array(w.shape[2:]) - 1) * dilation).tolist()
    full = conv(spread, np.flip(swapped, tuple(range(2, w.ndim))), bias, 1, reach, dilation, groups)
    return full[(..., *(slice(pad, size - pad) for pad, size in zip(padding, full.shape[2:])))]


def convolution(x, w, bias, stride, padding, dilation, transposed, output_padding, groups):
    if transposed:
        return conv_transpose(x, w, bias, stride, padding, output_padding, groups, dilation)
    return conv(x, w, bias, stride, padding, dilation, groups)


def unfold(x, kernel_size, dilation=1, padding=0, stride=1):
    if x.ndim == 3:
        return unfold(x[None], kernel_size, dilation, padding, stride)[0]
    pads = [(pad, pad) for pad in per_axis(padding, 2)]
    patches = windows(x, per_axis(kernel_size, 2), per_axis(stride, 2), pads, per_axis(dilation, 2))
    batch, channels, rows, columns, height, width = patches.shape
    return patches.transpose(0, 1, 4, 5, 2, 3).reshape(batch, channels * height * width, rows * columns)


def fold(x, output_size, kernel_size, dilation=1, padding=0, stride=1):
    """Unfolds an image of pixel numbers to learn where each value belongs."""
    size = per_axis(output_size, 2)
    numbers = np.arange(1, np.prod(size) + 1)
    homes = unfold(numbers.reshape(1, *size), kernel_size, dilation, padding, stride).ravel()
    planes = (*x.shape[:-2], x.shape[-2] * x.shape[-1] // homes.size)
    return (x.reshape(*planes, homes.size) @ (homes[:, None] == numbers)).reshape(*planes, *size)


IMAGES, KERNELS = data(2, 4, 5, 6), data(6, 4, 3, 3)

entry(
    "conv1d",
    conv,
    call(data(2, 3, 20), data(4, 3, 5), data(4), padding=2),
    call(data(4, 19), data(6, 2, 3), None, 2, 1, 3, 2),
    call(data(1, 2, 7), data(3, 2, 4), padding="same", dilation=3),
    call(data(1, 2, 3), data(3, 2, 2), stride=2**40),
    dtypes=ALL,
    errors=[(RuntimeError, call(IMAGES, KERNELS))],
)
entry(
    "conv2d",
    conv,
    call(IMAGES, KERNELS, data(6)),
    call(IMAGES, data(6, 2, 2, 3), data(6), stride=(2, 1), padding=(3, 1), dilation=(1, 2), groups=2),
    call(IMAGES, data(4, 1, 3, 3), stride=2, padding=1, groups=4),
    call(data(4, 5, 6), data(3, 4, 1, 1), padding="valid"),
    call(IMAGES, data(2, 4, 2, 4), padding="same"),
    call(data(0, 4, 5, 6), KERNELS, data(6)),
    call(data(2, 0, 5, 6), data(3, 0, 2, 2), data(3)),
    dtypes=ALL,
    errors=[
        (RuntimeError, call(data(5, 6), KERNELS)),
        (RuntimeError, call(IMAGES, data(6, 4, 3))),
        (RuntimeError, call(IMAGES, data(6, 3, 3, 3))),
        (RuntimeError, call(IMAGES, data(0, 4, 3, 3))),
        (RuntimeError, call(IMAGES, data(6, 4, 0, 3))),
        (RuntimeError, call(IMAGES, data(5, 2, 3, 3), groups=2)),
        (RuntimeError, call(data(2, 4, 0, 6), KERNELS, padding=2)),
        (RuntimeError, call(IMAGES, np.ones((6, 4, 3, 3)))),
        (RuntimeError, call(IMAGES, np.ones((6, 4, 3, 3), np.int64))),
        (RuntimeError, call(IMAGES, KERNELS, np.ones(6, np.int64))),
        (NotImplementedError, call(np.ones((1, 1, 2, 2), bool), np.ones((1, 1, 2, 2), bool))),
        (RuntimeError, call(IMAGES, KERNELS, data(1))),
        (RuntimeError, call(IMAGES, KERNELS, stride=0)),
        (RuntimeError, call(IMAGES, KERNELS, stride=(1, 1, 1))),
        (RuntimeError, call(IMAGES, KERNELS, dilation=3)),
        (RuntimeError, call(IMAGES, KERNELS, groups=0)),
        (RuntimeError, call(IMAGES, KERNELS, padding=-1)),
        (RuntimeError, call(IMAGES, KERNELS, padding=2**22)),
        (RuntimeError, call(IMAGES, KERNELS, padding=2**40)),
        (RuntimeError, call(IMAGES, KERNELS, padding="full")),
        (RuntimeError, call(IMAGES, KERNELS, padding="same", stride=2)),
        (TypeError, call(IMAGES, KERNELS, padding=(0.0,))),
        (TypeError, call(IMAGES, KERNELS, padding=None)),
    ],
)
entry(
    "conv3d",
    conv,
    call(data(2, 2, 4, 5, 3), data(3, 2, 2, 3, 2), data(3), stride=(2, 1, 2), padding=1),
    call(data(4, 3, 4, 5), data(2, 2, 3, 1, 2), padding="same", dilation=(1, 1, 2), groups=2),
    dtypes=ALL,
)
entry(
    "conv_transpose1d",
    conv_transpose,
    call(data(2, 3, 9), data(3, 4, 4), data(4), 2, 1),
    call(data(4, 5), data(4, 3, 2), data(6), stride=4, output_padding=3, groups=2),
    dtypes=ALL,
)
entry(
    "conv_transpose2d",
    conv_transpose,
    call(IMAGES, data(4, 3, 3, 3), data(3), stride=2, padding=1, output_padding=(1, 0)),
    call(IMAGES, data(4, 1, 2, 3), padding=(0, 3), output_padding=1, groups=2, dilation=2),
    call(data(0, 4, 5, 6), data(4, 3, 3, 3), data(3)),
    dtypes=ALL,
    errors=[
        (RuntimeError, call(IMAGES, KERNELS)),
        (RuntimeError, call(IMAGES, data(4, 0, 3, 3))),
        (RuntimeError, call(IMAGES, data(4, 3, 3, 3), data(4))),
        (RuntimeError, call(IMAGES, data(4, 3, 3, 3), output_padding=1)),
        (RuntimeError, call(IMAGES, data(4, 3, 3, 3), padding=4)),
        (TypeError, call(IMAGES, data(4, 3, 3, 3), padding="same")),
    ],
)
entry(
    "conv_transpose3d",
    conv_transpose,
    call(data(2, 2, 3, 2, 3), data(2, 3, 2, 3, 2), data(3), stride=(2, 1, 3), padding=(0, 1, 1)),
    dtypes=ALL,
)
entry(
    "convolution",
    convolution,
    call(IMAGES, KERNELS, data(6), [2], [1], [1], False, [0], 1),
    call(data(2, 4, 5), data(4, 3, 2), None, [2], [0], [1], True, [1], 2),
    errors=[(RuntimeError, call(data(4, 5, 6), KERNELS, None, [1], [0], [1], False, [0], 1))],
)
entry(
    "nn.functional.unfold",
    unfold,
    call(IMAGES, (2, 3)),
    call(data(2, 5, 6), 2, dilation=(2, 1), padding=(1, 2), stride=(1, 3)),
    call(data(0, 2, 3, 3), 2),
    dtypes=(*INEXACT, "bool"),
    errors=[
        (IndexError, call(data(5, 6), 2)),
        (RuntimeError, call(data(2, 0, 5, 6), 2)),
        (RuntimeError, call(IMAGES, 6)),
        (RuntimeError, call(IMAGES, 0)),
        (NotImplementedError, call(np.ones((1, 3, 3), np.int64), 2)),
    ],
)
entry(
    "nn.functional.fold",
    fold,
    call(data(2, 12, 16), (5, 6), (2, 3)),
    call(data(8, 15), (5, 6), 2, dilation=(2, 1), padding=(1, 2), stride=(1, 3)),
    call(data(0, 8, 4), 3, 2),
    dtypes=INEXACT,
    errors=[
        (RuntimeError, call(data(2, 7, 16), 5, 2)),
        (RuntimeError, call(data(2, 8, 15), 5, 2)),
        (RuntimeError, call(data(2, 8, 1), 0, 2, padding=1)),
    ],
)
entry(
    "conv_tbc",
    lambda x, w, bias, pad=0: conv(x.transpose(1, 2, 0), w.transpose(2, 1, 0), bias, 1, pad).transpose(
        2, 0, 1
    ),
    call(data(5, 2, 3), data(2, 3, 4), data(4)),
    call(data(3, 1, 2), data(3, 2, 2), data(2), 2),
    errors=[(RuntimeError, call(data(5, 3), data(2, 3, 4), data(4)))],
)
