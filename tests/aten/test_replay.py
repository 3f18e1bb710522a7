"""The op set is closed: what a dispatch mode records of any op gives the same bits when it is replayed."""

import ast
import re
from pathlib import Path

import pytest

import penlight as torch
from penlight._core.generator import default_generator
from penlight.utils._python_dispatch import TorchDispatchMode
from tests.aten.watchers import Log
from tests.ops.harness import Arguments, assert_same_bits, leaves, mapped, tensors
from tests.ops.test_ops import for_entries
from tests.optim.test_steps import EVERY


class OtherPath(Exception):
    """A number or a size that the definition read has changed, so the record is not for these inputs."""


def run(func, args, kwargs):
    result = func(*args, **kwargs)
    if "empty" in func.__name__:  # so that it has bits to compare
        result.untyped_storage().fill_(0)
    return result


def readable(result):
    """What Python can branch on."""
    return [repr(tuple(each.shape) if torch.is_tensor(each) else each) for each in leaves(result)]


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.constants = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = run(func, args, kwargs or {})
        if func.__name__ == "lift_fresh.default":  # Python's data, which later calls may write to
            self.constants.append((result, result.clone()))
        self.calls.append((func, args, kwargs or {}, result, readable(result)))
        return result

    @torch.no_grad()
    def replay(self, inputs, new_inputs, outputs, key):
        values = {key(old): new for old, new in zip(inputs, new_inputs, strict=True)}
        values |= {key(constant): copy.clone() for constant, copy in self.constants}

        def current(value, user):
            if unknown := [tuple(each.shape) for each in tensors(value) if key(each) not in values]:
                pytest.fail(f"{user} has tensors that no op made, of the shapes {unknown}")
            return mapped(lambda each: values[key(each)] if torch.is_tensor(each) else each, value)

        for func, args, kwargs, result, read in self.calls:
            again = run(func, current(args, func), current(kwargs, func))
            if readable(again) != read:
                raise OtherPath
            values.update({key(old): new for old, new in zip(tensors(result), tensors(again))})
        return current(outputs, "the result")


def check_replay(prepare, key=id):
    """`prepare(scale)` gives new inputs, and a function of no arguments that uses them."""

    def started(scale, seed):
        inputs, function = prepare(scale)
        torch.manual_seed(seed)
        return [*inputs, default_generator._twister], function

    def recorded(scale, seed):
        inputs, function = started(scale, seed)
        with Tape() as tape:
            return tape, inputs, tensors([function(), inputs])

    tape, inputs, outputs = recorded(1, 7)
    assert_same_bits(tape.replay(inputs, started(1, 7)[0], outputs, key), recorded(1, 7)[2])
    other, _, expected = recorded(0.875, 8)
    try:
        found = tape.replay(inputs, started(0.875, 8)[0], outputs, key)
    except OtherPath:  # then the op itself must have read something else too
        assert [call[-1] for call in other.calls] != [call[-1] for call in tape.calls]
    else:
        assert_same_bits(found, expected)


@for_entries()
def test_a_record_replays(entry):
    for sample in entry.calls:

        def prepare(scale, sample=sample):
            given = Arguments(sample, entry.dtypes[0], change=lambda _, x: (x * scale).to(x.dtype))
            return given.tensors(), lambda: entry.op(*given.args, **given.kwargs)

        check_replay(prepare)


@pytest.mark.parametrize(("kind", "options"), EVERY)
def test_a_record_of_training_replays(kind, options):
    def prepare(scale):
        weight = (torch.linspace(-1, 1, 12).view(3, 4) * scale).requires_grad_()
        x = torch.linspace(1, 2, 8).view(2, 4) * scale

        def train():
            optimizer = kind([weight], **options)
            for _ in range(2):
                optimizer.zero_grad()
                torch.dropout(x @ weight.t(), 0.25, True)[:, 1:].square().sum().backward()
                optimizer.step()
            return weight.grad

        return [weight, x], train

    # The backward pass gets aliases of what was saved for it, so a tensor is known by its place in memory.
    check_replay(prepare, lambda each: (each.data_ptr(), each.shape, each.stride(), each.dtype))


def test_a_mode_sees_a_definition_read_its_sizes_from_a_tensor():
    x, cuts = torch.arange(6), torch.tensor([1, 4])
    with Log() as log:
        x.tensor_split(cuts)
    assert log.seen.count("aten._local_scalar_dense.default") == 2


def test_no_layer_above_the_backends_names_a_kernel():
    root = Path(__file__).parents[2]
    bindings = "".join(path.read_text() for path in (root / "csrc/python/kernels").glob("*.cpp"))
    kernels = {*re.findall(r'>\(\s*"(\w+)"\)', bindings), "assign", "copy_as", "full"}
    assert {"adam_step", "fill_normal"} < kernels
    package, found = root / "src/penlight", []
    for path in package.rglob("*.py"):
        if path.relative_to(package).parts[0] not in ("_backends", "_ops", "_dispatch", "_core"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Attribute) and node.attr in kernels:
                    found += [f"{path}: {node.attr}"] * ast.unparse(node.value).endswith("_C")
                elif isinstance(node, ast.ImportFrom) and (node.module or "").endswith("_C"):
                    found += [f"{path}: {each.name}" for each in node.names if each.name in kernels]
    assert found == []


@for_entries(lambda entry: "whole" in entry.op.facts.tags if hasattr(entry.op, "facts") else False)
def test_an_op_that_is_shown_whole_says_whether_it_draws(entry):
    given, before = Arguments(entry.calls[0], entry.dtypes[0]), torch.get_rng_state()
    entry.op(*given.args, **given.kwargs)
    assert ("draws" in entry.op.facts.tags) != torch.equal(before, torch.get_rng_state())
