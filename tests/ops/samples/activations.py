import numpy as np
from scipy import special

from tests.ops.samples.elementwise import INTEGERS, unary
from tests.ops.table import INEXACT, NUMBERS, REAL, call, data, entry

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
EXTREMES = call(np.array([-1e4, -100, -0.0, 100, 1e4, np.nan]))


def activation(name, oracle, *more, errors=(), dtypes=REAL):
    errors = [*errors, *[(RuntimeError, call(INTEGERS))] * (dtypes is REAL)]
    options = {"low": -7, "high": 7, "special": False, "dtypes": dtypes, "errors": errors}
    unary(name if name == "relu" else f"nn.functional.{name}", oracle, EXTREMES, *more, **options)


def softplus(x, beta=1, threshold=20):
    return np.where(x * beta > threshold, x, np.log1p(np.exp(beta * x)) / beta)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return x * special.ndtr(x)


def leaky_relu(x, slope=0.01):
    return np.maximum(x, 0) + slope * np.minimum(x, 0)


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


activation("relu", lambda x: np.maximum(x, 0), dtypes=NUMBERS)
entry("nn.functional.relu", lambda x: np.maximum(x, 0), call(data(3, 7)), errors=[(TypeError, call(1.0))])
activation("relu6", lambda x: np.clip(x, 0, 6), dtypes=NUMBERS)
activation(
    "hardtanh",
    lambda x, low=-1, high=1: np.clip(x, low, high),
    call(data(9, low=-4, high=4), -2, 3),
    dtypes=NUMBERS,
    errors=[(ValueError, call(data(3), 1, -1))],
)
activation("leaky_relu", leaky_relu, call(data(9), -0.5))
activation("hardsigmoid", lambda x: np.clip(x / 6 + 0.5, 0, 1))
activation("hardswish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
activation("hardshrink", lambda x, lambd=0.5: np.where(abs(x) <= lambd, 0, x), call(data(9), 1.25))
activation(
    "softshrink",
    lambda x, lambd=0.5: np.sign(x) * np.maximum(abs(x) - lambd, 0),
    call(data(9), 1.25),
    errors=[(RuntimeError, call(data(3), -1))],
)
activation(
    "gelu", gelu, call(data(21), approximate="tanh"), errors=[(RuntimeError, call(data(3), approximate="x"))]
)
activation("silu", lambda x: x * special.expit(x))
activation("mish", lambda x: x * np.tanh(softplus(x)))
activation("elu", elu, call(data(9), 0.5), call(data(9), -2))
activation(
    "celu",
    lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    call(data(9), 0.5),
    errors=[(RuntimeError, call(data(3), 0))],
)
activation("selu", lambda x: SELU_SCALE * elu(x, SELU_ALPHA))
activation("softplus", softplus, call(data(9), 3, 2), call(data(9), -2))
activation("logsigmoid", special.log_expit)
activation("softsign", lambda x: x / (1 + abs(x)), dtypes=(*INEXACT, "int64"))
activation("tanhshrink", lambda x: x - np.tanh(x), dtypes=(*INEXACT, "int64"))
entry(
    "nn.functional.threshold",
    lambda x, threshold, value: np.where(x > threshold, x, value),
    call(data(3, 7), 1, -5),
    dtypes=NUMBERS,
    errors=[(RuntimeError, call(np.zeros(3, "int8"), 1, 300))],
)
entry(
    "nn.functional.prelu",
    lambda x, weight: leaky_relu(x, weight.reshape(-1, *[1] * (x.ndim - 2))).reshape(x.shape),
    call(data(2, 3, 4), data(3)),
    call(data(5, 3), data(1)),
    call(data(5), data()),
    call(data(), data(1)),
    errors=[(RuntimeError, call(data(2, 3), data(2))), (RuntimeError, call(data(3), np.ones(1)))],
)
entry(
    "nn.functional.glu",
    lambda x, dim=-1: np.split(x, 2, dim)[0] * special.expit(np.split(x, 2, dim)[1]),
    call(data(3, 8)),
    call(data(4, 3), 0),
    errors=[(RuntimeError, call(data(3))), (RuntimeError, call(data())), (IndexError, call(data(2), 1))],
)


# The random ones. tests/tensor/test_draws.py tests how they are spread.
def check_rrelu(result, x, lower=1 / 8, upper=1 / 3, training=False):
    slopes = (result / x)[x < 0]
    np.testing.assert_array_equal(result[x > 0], x[x > 0])
    if training:
        assert lower * 0.99 <= slopes.min() < slopes.max() <= upper * 1.01
    else:
        np.testing.assert_allclose(slopes, (lower + upper) / 2, rtol=0.01)


def check_gumbel_softmax(result, logits, tau=1, hard=False, dim=-1):
    assert result.shape == logits.shape and result.min() >= 0
    np.testing.assert_allclose(result.sum(dim), 1, rtol=0.02)
    assert set(result.flat) == {0, 1} if hard else len(set(result.flat)) > 2


entry(
    "nn.functional.rrelu",
    check_rrelu,
    call(data(3, 7)),
    call(data(3, 7), 0.1, 0.9, training=True),
    errors=[(RuntimeError, call(data(3), 0.5, 0.1))],
    random=True,
)
entry(
    "nn.functional.gumbel_softmax",
    check_gumbel_softmax,
    call(data(3, 7), 0.5),
    call(data(3, 7, grad=False), hard=True, dim=0),
    errors=[(IndexError, call(data(3), dim=1))],
    random=True,
)


def dropout_check(shared_dims, alpha):
    """Each element is dropped or kept, and the same happens all along the last `shared_dims(x)`."""

    def check(result, x, p, training):
        if not training or p in (0, 1):
            return np.testing.assert_array_equal(result, x * (p != 1 or not training))
        floor = -SELU_ALPHA * SELU_SCALE * alpha
        scale = (1 - p + floor**2 * p * (1 - p)) ** -0.5 if alpha else 1 / (1 - p)
        restored = result / scale + floor * p
        dropped = abs(restored - floor) < 0.05
        np.testing.assert_allclose(restored[~dropped], x[~dropped], atol=0.05)
        assert 0 < dropped.mean() < 1
        shared = tuple(range(-shared_dims(x), 0))
        np.testing.assert_array_equal(dropped.any(shared), dropped.all(shared))

    return check


def dropout(name, shared_dims, *shapes, errors=()):
    inputs = [data(*shape, low=0.5) for shape in shapes]
    error = ValueError if name.startswith("nn") else RuntimeError
    entry(
        name,
        dropout_check(shared_dims, "alpha" in name),
        *[call(input, 0.4, True) for input in inputs],
        *[call(inputs[0], *options) for options in [(0.4, False), (0.0, True), (1.0, True)]],
        errors=[(error, call(inputs[0], p, True)) for p in (-0.1, 1.1)] + list(errors),
        random=True,
        view=None,
    )


for place in ("", "nn.functional."):
    dropout(f"{place}dropout", lambda x: 0, (3, 11))
    dropout(f"{place}alpha_dropout", lambda x: 0, (3, 11))
    dropout(f"{place}feature_alpha_dropout", lambda x: x.ndim - 2, (3, 5, 2))
dropout("feature_dropout", lambda x: x.ndim - 2, (3, 5, 2), errors=[(RuntimeError, call(data(3), 0.5, True))])
dropout("nn.functional.dropout1d", lambda x: 1, (3, 5, 2), (15, 2), errors=[(RuntimeError, call(data(3)))])
dropout("nn.functional.dropout2d", lambda x: 2, (3, 5, 2, 2))
dropout("nn.functional.dropout3d", lambda x: 3, (3, 5, 2, 1, 2), (15, 2, 1, 2))
