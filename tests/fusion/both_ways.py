"""Runs a program with fusion and without, and compares all that it can see."""

import contextlib

import penlight as torch
from penlight import _C


@contextlib.contextmanager
def fusion(enabled):
    before = _C.set_fusion(enabled)
    try:
        yield
    finally:
        _C.set_fusion(before)


def is_pending(tensor):
    return _C.deferral_of(tensor)[0]


def is_kept(tensor):
    return _C.deferral_of(tensor)[1]


def observed(value):
    if not torch.is_tensor(value):
        return value
    facts = value.shape, value.stride(), value.dtype, value._version
    values = value.detach().float().numpy().copy()
    values[values != values] = float("nan")
    return facts, values.tobytes()


def assert_same_both_ways(program):
    """`program()` gives a list of tensors and other things to compare."""
    runs = []
    for enabled in (False, True):
        torch.manual_seed(0)
        with fusion(enabled):
            runs.append([observed(value) for value in program()])
    assert len(runs[0]) == len(runs[1])
    assert [at for at, (plain, fused) in enumerate(zip(*runs)) if plain != fused] == []
