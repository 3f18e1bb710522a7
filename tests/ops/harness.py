"""Builds the arguments of a sample, and compares results."""

import contextlib

import numpy as np

import penlight
from tests.ops.table import Data

TOLERANCES = {"float64": 1e-9, "complex128": 1e-9, "float32": 3e-5, "complex64": 3e-5}
TOLERANCES |= {"bfloat16": 1.6e-2, "float16": 2e-3}


def mapped(function, value):
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(function, item) for item in value)
    return function(value)


def leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


def tensors(value):
    return [leaf for leaf in leaves(value) if isinstance(leaf, penlight.Tensor)]


def array(value):
    """A copy of a tensor's values, in 64 bits if they are inexact."""
    if not isinstance(value, penlight.Tensor):
        return value
    wide = (
        penlight.complex128
        if value.is_complex()
        else penlight.float64
        if value.is_floating_point()
        else value.dtype
    )
    return np.array(value.detach().to(wide).numpy(force=True))


def dense(tensor):
    return tensor.clone(memory_format=penlight.contiguous_format)


def _junk(shape, like):
    return like.new_empty(shape).fill_(float("nan") if like.is_floating_point() else 101)


def permuted(tensor):
    order = list(reversed(range(tensor.ndim)))
    return dense(tensor.permute(order)).permute(order)


def channels_last(tensor):
    return dense(tensor.movedim(1, -1)).movedim(-1, 1) if tensor.ndim > 2 else dense(tensor)


def stepped(tensor):
    canvas = _junk([2 * size + 1 for size in tensor.shape], tensor)
    return canvas[(slice(1, None, 2),) * tensor.ndim].copy_(tensor)


def padded(tensor):
    canvas = _junk([size + 3 for size in tensor.shape], tensor)
    return canvas[(slice(1, -2),) * tensor.ndim].copy_(tensor)


def on_meta(tensor):
    return tensor.to("meta")


LAYOUTS = (permuted, channels_last, stepped, padded)


class Arguments:
    """A sample's arguments as new tensors. The same sample and dtype always give the same values."""

    def __init__(self, sample, dtype, layout=dense, grad=False, change=None):
        rng, self.inputs = np.random.default_rng(0), []

        def build(value):
            if isinstance(value, np.ndarray):
                return layout(penlight.from_numpy(value.copy())).detach()
            if not isinstance(value, Data):
                return value
            tensor = penlight.from_numpy(value.draw(rng, dtype)).to(getattr(penlight, dtype))
            if value.differentiable and change:
                tensor = change(len(self.inputs), tensor)
            tensor = layout(tensor).detach()
            if value.differentiable:
                self.inputs.append(tensor.requires_grad_(grad))
            return tensor

        self.args, self.kwargs = mapped(build, sample.args), mapped(build, sample.kwargs)

    def tensors(self):
        return tensors([self.args, self.kwargs])

    def to(self, function, **more):
        penlight.manual_seed(7)
        return function(*self.args, **self.kwargs, **more)

    def to_oracle(self, oracle, *first):
        with np.errstate(all="ignore"):
            return oracle(*first, *mapped(array, self.args), **mapped(array, self.kwargs))


def noise_like(tensor, seed):
    values = Data(tuple(tensor.shape), -1.0, 1.0, False).draw(np.random.default_rng(seed), str(tensor.dtype))
    return penlight.from_numpy(values).to(tensor)


def weighted_sum(outputs):
    """A real scalar that depends on every inexact output."""
    inexact = [
        (at, out)
        for at, out in enumerate(outputs)
        if out is not None and (out.is_floating_point() or out.is_complex())
    ]
    return sum((out * noise_like(out, 100 + at)).real.sum() for at, out in inexact)


def gradients(scalar, inputs, create_graph=False):
    if not getattr(scalar, "requires_grad", False):
        return [penlight.zeros_like(tensor) for tensor in inputs]
    return penlight.autograd.grad(scalar, inputs, create_graph=create_graph, materialize_grads=True)


def assert_close(actual, expected, dtype, factor=1.0):
    actual, expected = leaves(actual), leaves(expected)
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        if got is None or wanted is None:
            assert got is wanted
            continue
        got, wanted = np.asarray(array(got)), np.asarray(array(wanted))
        assert got.shape == wanted.shape
        if got.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, wanted)
            continue
        tolerance = factor * TOLERANCES.get(dtype, TOLERANCES["float32"])
        scale = max(1.0, np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * scale)


def assert_same_bits(actual, expected):
    for got, wanted in zip(leaves(actual), leaves(expected), strict=True):
        assert getattr(got, "dtype", None) == getattr(wanted, "dtype", None)
        np.testing.assert_array_equal(array(got), array(wanted), strict=True)


@contextlib.contextmanager
def portable_kernels():
    before = penlight._C.set_tuned_kernels(False)
    try:
        yield
    finally:
        penlight._C.set_tuned_kernels(before)


@contextlib.contextmanager
def threads(count):
    before = penlight.get_num_threads()
    penlight.set_num_threads(count)
    try:
        yield
    finally:
        penlight.set_num_threads(before)
