"""The whole table of samples, on the device, against the oracles and against the CPU."""

import pytest

import penlight as torch
from tests.ops import harness
from tests.ops.harness import Arguments, assert_close, assert_same_bits, gradients, tensors, weighted_sum
from tests.ops.test_ops import cases, for_entries, is_differentiable, results_and_gradients

# These name the CPU, or its memory.
_OF_THE_HOST = {"Tensor.cpu", "Tensor.type", "from_file", "frombuffer"}


def on_device(layout=harness.dense):
    return lambda tensor: layout(tensor.cuda())


def for_device_entries(condition=lambda entry: True):
    return for_entries(lambda entry: entry.name not in _OF_THE_HOST and condition(entry))


def call(entry, arguments, **more):
    """Only a factory is told the device, so that a composite's stray tensor on the CPU is noticed."""
    with torch.device("cpu" if arguments.tensors() else "cuda"):
        return arguments.to(entry.op, **more)


@for_device_entries()
def test_values(entry):
    for sample, dtype in cases(entry):
        arguments, untouched = Arguments(sample, dtype, on_device()), Arguments(sample, dtype)
        result, expected = call(entry, arguments), Arguments(sample, dtype).to(entry.op)
        if entry.random:
            untouched.to_oracle(entry.oracle, harness.mapped(harness.array, result))
        else:
            assert_close(result, untouched.to_oracle(entry.oracle), dtype, entry.tolerance)
        if not entry.writes:
            assert_same_bits(arguments.tensors(), untouched.tensors())
        assert [(out.dtype, out.is_cuda) for out in tensors(result)] == [
            (out.dtype, not out.is_meta) for out in tensors(expected)
        ]


@for_device_entries(lambda entry: is_differentiable(entry) and not entry.random)
def test_gradients_are_the_cpus(entry):
    def slopes(sample, dtype, layout):
        arguments = Arguments(sample, dtype, layout, grad=True)
        outputs = [out * out for out in tensors(arguments.to(entry.op)) if out.requires_grad]
        first = gradients(weighted_sum(outputs), arguments.inputs, create_graph=dtype == "float64")
        return first, gradients(weighted_sum(first), arguments.inputs) if dtype == "float64" else []

    for sample, dtype in cases(entry, harness.TOLERANCES):
        if Arguments(sample, dtype).inputs:
            expected = slopes(sample, dtype, harness.dense)
            assert_close(slopes(sample, dtype, on_device()), expected, dtype, 4 * entry.tolerance)


@for_device_entries(lambda entry: entry.layouts)
def test_bits_do_not_depend_on_layout(entry):
    for sample, dtype in cases(entry, ("float32", "int64")):
        expected = results_and_gradients(entry, sample, dtype, on_device())
        for layout in harness.LAYOUTS:
            assert_same_bits(results_and_gradients(entry, sample, dtype, on_device(layout)), expected)


@for_device_entries(lambda entry: not entry.writes and entry.view is not None)
def test_aliasing(entry):
    for sample, dtype in cases(entry, entry.dtypes[:1]):
        arguments = Arguments(sample, dtype, on_device())
        for out in tensors(call(entry, arguments)):
            assert any(torch._C.same_storage(out, input) for input in arguments.tensors()) == entry.view


@for_device_entries(lambda entry: hasattr(entry.op, "in_place") and entry.view is False)
def test_in_place_form(entry):
    for sample, dtype in cases(entry, ("float32", "int64")):
        expected = call(entry, Arguments(sample, dtype, on_device()))
        written = Arguments(sample, dtype, on_device(harness.stepped))
        target = written.args[0]
        if torch.is_tensor(target) and (target.shape, target.dtype) == (expected.shape, expected.dtype):
            assert written.to(entry.op.in_place) is target
            assert_same_bits(target, expected)


@for_device_entries(lambda entry: "." not in entry.name and entry.view is False and not entry.writes)
def test_out_form(entry):
    for sample, dtype in cases(entry, ("float32",)):
        expected = call(entry, Arguments(sample, dtype, on_device()))
        if outs := [harness.stepped(torch.zeros_like(out)) for out in tensors(expected)]:
            arguments = Arguments(sample, dtype, on_device())
            call(entry, arguments, out=outs[0] if torch.is_tensor(expected) else tuple(outs))
            assert_same_bits(outs, tensors(expected))


@for_device_entries(lambda entry: entry.errors)
def test_bad_input_is_refused_and_changes_nothing(entry):
    for error, sample in entry.errors:
        arguments = Arguments(sample, "float32", on_device())
        with pytest.raises(error):
            call(entry, arguments)
        assert_same_bits(arguments.tensors(), Arguments(sample, "float32").tensors())
