import numpy as np

from tests.ops.table import call, data, entry


def running(channels):
    return data(channels, grad=False), data(channels, low=0.5, grad=False)


def affine(x, weight, bias, trailing=0):
    spread = (..., *[None] * trailing)
    return x * (1 if weight is None else weight[spread]) + (0 if bias is None else bias[spread])


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def batch_norm(x, mean, var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    if training:
        x = standardized(x, (0, *range(2, x.ndim)), eps)
    else:
        x = affine(affine(x, None, -mean, x.ndim - 2), (var + eps) ** -0.5, None, x.ndim - 2)
    return affine(x, weight, bias, x.ndim - 2)


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    return affine(
        standardized(x.reshape(len(x), groups, -1), 2, eps).reshape(x.shape), weight, bias, x.ndim - 2
    )


def instance_norm(x, mean=None, var=None, weight=None, bias=None, use_input_stats=True):
    return (
        group_norm(x, x.shape[1], weight, bias) if use_input_stats else batch_norm(x, mean, var, weight, bias)
    )


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    return affine(standardized(x, tuple(range(-len(shape), 0)), eps), weight, bias)


def rms_norm(x, shape, weight=None, eps=0.0):
    return affine(x / np.sqrt((x * x).mean(tuple(range(-len(shape), 0)), keepdims=True) + eps), weight, None)


def local_response_norm(x, size, alpha=1e-4, beta=0.75, k=1.0):
    windows = [x[:, max(at - size // 2, 0) : at + (size + 1) // 2] for at in range(x.shape[1])]
    return x / (k + alpha / size * np.stack([(window**2).sum(1) for window in windows], 1)) ** beta


entry(
    "nn.functional.batch_norm",
    batch_norm,
    call(data(3, 5, 9, 10), *running(5), data(5), data(5), True),
    call(data(7, 19), *running(19), None, data(19), True, 0.5),
    call(data(1, 2, 3, 2, 4), None, None, training=True, eps=0.1),
    call(data(4, 3, 5), None, None, data(3), training=True),
    call(data(2, 18, 3, 3), *running(18), data(18), data(18)),
    call(data(1, 4), *running(4)),
    call(data(0, 4), *running(4), data(4)),
    writes=True,
    errors=[
        (ValueError, call(data(1, 3), *running(3), training=True)),
        (ValueError, call(data(2, 3), data(3), None, training=True)),
        (ValueError, call(data(2, 3), *running(3), eps=-1.0)),
        (RuntimeError, call(data(2, 3), None, None)),
        (RuntimeError, call(data(2, 3), data(3), data(4), training=True)),
        (RuntimeError, call(data(2, 3), *running(3), np.ones(3), training=True)),
        (RuntimeError, call(data(3), *running(3))),
    ],
)
entry(
    "batch_norm",
    lambda x, weight, bias, mean, var, *options: batch_norm(x, mean, var, weight, bias, *options[:3]),
    call(data(4, 3), data(3), data(3), *running(3), False, 0.1, 0.01, False),
)
entry(
    "nn.functional.group_norm",
    group_norm,
    call(data(2, 6, 9, 9), 2, data(6), data(6)),
    call(data(3, 20), 4, data(20)),
    call(data(2, 3, 5), 3, eps=0.1),
    errors=[
        (RuntimeError, call(data(2, 6, 3), 4)),
        (RuntimeError, call(data(2, 6, 3), 2, data(2))),
        (ValueError, call(data(1, 6), 6)),
    ],
)
entry(
    "nn.functional.instance_norm",
    instance_norm,
    call(data(2, 3, 4, 5)),
    call(data(2, 3, 7), *running(3), data(3), data(3)),
    call(data(2, 3, 7), *running(3), data(3), None, False),
    writes=True,
    errors=[(ValueError, call(data(2, 3, 1))), (RuntimeError, call(data(2, 3, 4), use_input_stats=False))],
)

BAD_ROWS = [(RuntimeError, call(data(2, 3), (2,))), (RuntimeError, call(data(2, 3), (3,), data(1, 3)))]

entry(
    "nn.functional.layer_norm",
    layer_norm,
    call(data(19, 7), (7,), data(7), data(7)),
    call(data(2, 3, 27), (3, 27), None, data(3, 27), 0.1),
    call(data(5), (5,)),
    call(data(0, 5), (5,), data(5)),
    errors=[*BAD_ROWS, (RuntimeError, call(data(2, 3), (3,), np.ones(3)))],
)
entry(
    "nn.functional.rms_norm",
    rms_norm,
    call(data(19, 7), (7,), data(7)),
    call(data(2, 3, 27), (3, 27), eps=0.1),
    errors=BAD_ROWS,
)
entry(
    "nn.functional.local_response_norm",
    local_response_norm,
    call(data(2, 5, 3), 3, 0.5),
    call(data(1, 4, 2, 3), 2, 1.0, 0.5, 2.0),
    call(np.array([[[2], [2]]]), 1, 0.75, 1.0),
    errors=[(ValueError, call(data(2, 3), 2))],
)


def statistics(x, axes, eps, keepdims=False):
    return x.mean(axes, keepdims=keepdims), (x.var(axes, keepdims=keepdims) + eps) ** -0.5


# Statistics that pass no gradient would upset the differences, so those inputs are constant.
entry(
    "native_batch_norm",
    lambda x, weight, bias, mean, var, training, momentum, eps: (
        batch_norm(x, mean, var, weight, bias, training, momentum, eps),
        *(statistics(x, (0, 2), eps) if training else np.empty((2, 0))),
    ),
    call(data(4, 3, 2, grad=False), data(3), data(3), *running(3), True, 0.1, 0.01),
    call(data(1, 3, 1, grad=False), None, None, None, None, True, 0.1, 0.01),
    call(data(4, 3), data(3), None, *running(3), False, 0.1, 0.01),
    writes=True,
    errors=[(RuntimeError, call(data(0, 3), None, None, None, None, True, 0.1, 0.01))],
)
entry(
    "native_group_norm",
    lambda x, weight, bias, samples, channels, positions, groups, eps: (
        group_norm(x, groups, weight, bias, eps),
        *statistics(x.reshape(samples, groups, -1), 2, eps),
    ),
    call(data(2, 4, 3, 2), data(4), data(4), 2, 4, 6, 2, 0.01),
    call(data(1, 2), None, None, 1, 2, 1, 2, 0.01),
    errors=[(RuntimeError, call(data(2, 4, 3), None, None, 2, 4, 5, 2, 0.01))],
)
entry(
    "native_layer_norm",
    lambda x, shape, weight, bias, eps: (
        layer_norm(x, shape, weight, bias, eps),
        *statistics(x, (1, 2), eps, True),
    ),
    call(data(2, 3, 4, grad=False), (3, 4), data(3, 4), data(3, 4), 0.01),
)
