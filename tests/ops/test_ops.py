"""Every kind of test for every op, driven by the entries in samples/."""

import importlib
import pkgutil

import numpy as np
import pytest

import penlight
from penlight._dispatch.registry import EXPORTS
from tests.ops import harness, samples
from tests.ops.harness import Arguments, assert_close, assert_same_bits, gradients, tensors, weighted_sum
from tests.ops.table import ENTRIES

for module in pkgutil.iter_modules(samples.__path__):
    importlib.import_module(f"{samples.__name__}.{module.name}")

STEP = 1e-6


def for_entries(condition=lambda entry: True):
    chosen = [entry for entry in ENTRIES.values() if condition(entry)]
    return pytest.mark.parametrize("entry", chosen, ids=[entry.name for entry in chosen])


def cases(entry, dtypes=None):
    return [
        (sample, dtype)
        for dtype in entry.dtypes
        if dtype in (dtypes or entry.dtypes)
        for sample in entry.calls
    ]


def is_differentiable(entry):
    return "float64" in entry.dtypes and not entry.name.endswith("_")


def results_and_gradients(entry, sample, dtype, layout=harness.dense):
    grad = is_differentiable(entry) and dtype in harness.TOLERANCES
    arguments = Arguments(sample, dtype, layout, grad)
    result = arguments.to(entry.op)
    live = [out for out in tensors(result) if out.requires_grad]
    if not live or not arguments.inputs:
        return result, arguments.tensors(), []
    seeds = [layout(harness.noise_like(out, 1)) for out in live]
    return (
        result,
        arguments.tensors(),
        penlight.autograd.grad(live, arguments.inputs, seeds, materialize_grads=True),
    )


def test_every_op_has_an_entry():
    tested = {getattr(entry.op, "definition", None) for entry in ENTRIES.values()}
    places = [(place, name, op) for place, ops in EXPORTS.items() for name, op in ops.items()]
    assert sorted(f"{place}.{name}" for place, name, op in places if op.definition not in tested) == []


@for_entries()
def test_values(entry):
    for sample, dtype in cases(entry):
        arguments, untouched = Arguments(sample, dtype), Arguments(sample, dtype)
        result = arguments.to(entry.op)
        if entry.random:
            untouched.to_oracle(entry.oracle, harness.mapped(harness.array, result))
        else:
            assert_close(result, untouched.to_oracle(entry.oracle), dtype, entry.tolerance)
        if not entry.writes:
            assert_same_bits(arguments.tensors(), untouched.tensors())


def check_slopes(entry, sample, dtype, scalar_of):
    """Compares the gradient of `scalar_of(arguments)` with central differences in one direction."""
    arguments = Arguments(sample, dtype, grad=True)
    if not arguments.inputs:
        return
    for at, gradient in enumerate(gradients(scalar_of(arguments), arguments.inputs)):
        direction = harness.noise_like(gradient, at)

        def moved(step, at=at, direction=direction):
            shifted = Arguments(
                sample, dtype, grad=True, change=lambda n, x: x + step * direction if n == at else x
            )
            return float(scalar_of(shifted))

        expected = (moved(STEP) - moved(-STEP)) / (2 * STEP)
        actual = float((gradient.conj() * direction).real.sum())
        assert actual == pytest.approx(expected, rel=1e-5 * entry.tolerance, abs=1e-6 * entry.tolerance), (
            sample,
            at,
        )


@for_entries(is_differentiable)
def test_gradient(entry):
    for sample, dtype in cases(entry, ("float64", "complex128")):
        check_slopes(entry, sample, dtype, lambda arguments: weighted_sum(tensors(arguments.to(entry.op))))


@for_entries(is_differentiable)
def test_second_gradient(entry):
    def slope(arguments):
        # Squaring makes the incoming gradient depend on the inputs too.
        squares = [out * out for out in tensors(arguments.to(entry.op)) if out.requires_grad]
        return weighted_sum(gradients(weighted_sum(squares), arguments.inputs, create_graph=True))

    for sample, dtype in cases(entry, ("float64", "complex128")):
        check_slopes(entry, sample, dtype, slope)


@for_entries(lambda entry: entry.layouts)
def test_bits_do_not_depend_on_layout_or_threads(entry):
    for sample, dtype in cases(entry, ("float32", "float64", "int64")):
        with harness.threads(1):
            expected = results_and_gradients(entry, sample, dtype)
        with harness.threads(3):
            for layout in harness.LAYOUTS:
                assert_same_bits(results_and_gradients(entry, sample, dtype, layout), expected)


@for_entries(lambda entry: entry.layouts and not entry.writes)
def test_bits_are_the_same_for_expanded_operands(entry):
    def repeated(tensor):
        return tensor[:1].expand(tensor.shape) if tensor.ndim and tensor.is_floating_point() else tensor

    for sample, dtype in cases(entry, ("float32",)):
        expected = Arguments(sample, dtype, lambda tensor: harness.dense(repeated(tensor))).to(entry.op)
        assert_same_bits(Arguments(sample, dtype, repeated).to(entry.op), expected)


@for_entries(lambda entry: entry.meta)
def test_meta_device_gives_the_same_shapes(entry):
    for sample, dtype in cases(entry):
        real = tensors(Arguments(sample, dtype).to(entry.op))
        with penlight.device("meta"):
            meta = tensors(Arguments(sample, dtype, harness.on_meta).to(entry.op))
        assert [(out.shape, out.dtype, out.is_meta) for out in meta] == [
            (out.shape, out.dtype, True) for out in real
        ]


@for_entries()
def test_tuned_kernels_agree_with_the_definition(entry):
    def twice_differentiated(sample):
        arguments = Arguments(sample, "float32", grad=True)
        first = gradients(weighted_sum(tensors(arguments.to(entry.op))), arguments.inputs, create_graph=True)
        return gradients(weighted_sum(first), arguments.inputs)

    for sample, dtype in cases(entry):
        second_order = dtype == "float32" and is_differentiable(entry) and Arguments(sample, dtype).inputs

        def observe(sample=sample, dtype=dtype, second_order=second_order):
            plain = Arguments(sample, dtype).to(entry.op)
            return (
                plain,
                results_and_gradients(entry, sample, dtype),
                twice_differentiated(sample) if second_order else [],
            )

        tuned = observe()
        with harness.portable_kernels():
            portable = observe()
        assert [out.dtype for out in tensors(tuned)] == [out.dtype for out in tensors(portable)]
        assert_close(tuned, portable, dtype, 4 * entry.tolerance)


@for_entries(lambda entry: not entry.writes)
def test_aliasing(entry):
    for sample, dtype in cases(entry, entry.dtypes[:1]):
        arguments = Arguments(sample, dtype)
        for out in tensors(arguments.to(entry.op)):
            shared = [penlight._C.same_storage(out, input) for input in arguments.tensors()]
            if entry.view is not None:
                assert any(shared) == entry.view


@for_entries(lambda entry: hasattr(entry.op, "in_place") and entry.view is False)
def test_in_place_form(entry):
    for sample, dtype in cases(entry):
        grad = dtype == "float64"
        plain, written = Arguments(sample, dtype, grad=grad), Arguments(sample, dtype, harness.stepped, grad)
        expected, first = plain.to(entry.op), written.args[0]
        if not isinstance(first, penlight.Tensor) or (first.shape, first.dtype) != (
            expected.shape,
            expected.dtype,
        ):
            continue
        target = harness.stepped(first)
        written.args = (target, *written.args[1:])
        assert written.to(entry.op.in_place) is target
        assert_same_bits(target, expected)
        if grad:
            wanted = gradients(weighted_sum([expected]), plain.inputs)
            assert_close(gradients(weighted_sum([target]), written.inputs), wanted, dtype)


@for_entries(lambda entry: "." not in entry.name and entry.view is False and not entry.writes)
def test_out_form(entry):
    for sample, dtype in cases(entry, ("float32", "int64")):
        expected = Arguments(sample, dtype).to(entry.op)
        if not tensors(expected):
            continue
        outs = [harness.stepped(penlight.zeros_like(out)) for out in tensors(expected)]
        Arguments(sample, dtype).to(
            entry.op, out=outs[0] if isinstance(expected, penlight.Tensor) else tuple(outs)
        )
        assert_same_bits(outs, tensors(expected))


@for_entries(lambda entry: entry.errors)
def test_bad_input_is_refused_and_changes_nothing(entry):
    for error, sample in entry.errors:
        arguments = Arguments(sample, "float32")
        with pytest.raises(error):
            arguments.to(entry.op)
        for after, before in zip(arguments.tensors(), Arguments(sample, "float32").tensors()):
            np.testing.assert_array_equal(harness.array(after), harness.array(before))
