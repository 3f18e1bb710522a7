"""What a dispatch mode records gives the same bits on other inputs."""

import pytest

import penlight as torch
from penlight.utils._python_dispatch import TorchDispatchMode
from tests.aten.watchers import Log
from tests.ops.harness import Arguments, assert_same_bits, mapped, tensors
from tests.ops.test_ops import for_entries

# A mode cannot follow these by identity: the dispatcher hands on an alias of what the mode returned,
# or the definition writes to a constant that the mode did not see made.
UNFOLLOWED = """
    bilinear cdist dot einsum index_reduce linalg.householder_product matmul mv nn.functional.linear
    nn.functional.linear_cross_entropy nn.functional.multi_head_attention_forward
    nn.functional.scaled_dot_product_attention orgqr scatter_reduce take vdot
"""


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.calls.append((func, args, kwargs or {}, result))
        return result

    def replay(self, inputs, new_inputs, outputs):
        """None if a value that the definition read has changed, and with it perhaps its path."""
        values = {id(old): new for old, new in zip(inputs, new_inputs)}

        def current(value):
            return mapped(lambda each: values.get(id(each), each) if torch.is_tensor(each) else each, value)

        for func, args, kwargs, result in self.calls:
            again = func(*current(args), **current(kwargs))
            if isinstance(result, bool | int | float | complex) and again != result:
                return None
            values.update({id(old): new for old, new in zip(tensors(result), tensors(again))})
        return current(outputs)


@for_entries(lambda entry: not entry.random and entry.layouts and entry.meta)
def test_a_record_replays_on_other_inputs(entry, request):
    if entry.name in UNFOLLOWED.split():
        request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError))
    for sample in entry.calls:
        dtype = entry.dtypes[0]
        first = Arguments(sample, dtype)
        second, third = (
            Arguments(sample, dtype, change=lambda _, x: (x * 0.875).to(x.dtype)) for _ in range(2)
        )
        with Tape() as tape:
            outputs = tensors(first.to(entry.op))
        with Log():
            expected = tensors(second.to(entry.op))
            found = tape.replay(first.tensors(), third.tensors(), outputs)
        if found is not None:
            assert_same_bits(found, expected)
