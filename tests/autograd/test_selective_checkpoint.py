"""A policy chooses which results a checkpoint keeps."""

from functools import partial

import pytest

import penlight as torch
from penlight.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts
from penlight.utils.flop_counter import FlopCounterMode

aten = torch.ops.aten


def selective(function, x, policy):
    contexts = partial(create_selective_checkpoint_contexts, policy)
    return checkpoint(function, x, use_reentrant=False, context_fn=contexts)


def test_kept_products_are_not_computed_again():
    def backward(run):
        y = run(lambda x: ((x @ x).sin() @ x).tanh().sum(), x := torch.eye(3).add(0.1).requires_grad_())
        with FlopCounterMode(display=False) as counter:
            y.backward()
        return x.grad, counter.get_total_flops()

    plain, kept = backward(lambda f, x: f(x)), backward(partial(selective, policy=[aten.mm.default]))
    none = backward(partial(selective, policy=lambda *_, **__: CheckpointPolicy.PREFER_RECOMPUTE))
    assert plain[0].equal(kept[0]) and plain[0].equal(none[0])
    assert plain[1] == kept[1] < none[1]


def test_a_kept_draw_does_not_shift_the_next():
    x = torch.ones(5, requires_grad=True)
    y = selective(lambda x: x * torch.rand(5) * torch.randn(5), x, [aten.rand.default])
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_write_to_a_kept_result_is_refused():
    y = selective(lambda x: (x @ x).add_(1).sin(), torch.eye(2, requires_grad=True), [aten.mm.default])
    with pytest.raises(RuntimeError):
        y.sum().backward()


@pytest.mark.parametrize(("policy", "error"), [([aten.mm], ValueError), (None, TypeError)])
def test_a_bad_policy(policy, error):
    with pytest.raises(error):
        create_selective_checkpoint_contexts(policy)
