"""Custom ops, trees of containers, and the small functions that libraries call."""

from collections import OrderedDict, namedtuple

import pytest

import penlight as torch
from penlight.utils import _pytree as pytree


@pytest.fixture
def scaled_square():
    @torch.library.custom_op("test::scaled_square", mutates_args=())
    def op(x: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
        return torch.from_numpy(x.numpy() ** 2 * scale)

    return op


def test_custom_op_with_a_derivative(scaled_square):
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.scale = inputs[1]

    def backward(ctx, grad):
        return 2 * ctx.scale * ctx.saved_tensors[0] * grad, None

    torch.library.register_autograd("test::scaled_square", backward, setup_context=setup_context)
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    result = torch.ops.test.scaled_square(x, scale=3.0)
    result.sum().backward()
    assert (result.tolist(), x.grad.tolist()) == ([3, 12], [6, 12])


def test_custom_op_says_what_it_lacks(scaled_square):
    result = scaled_square(torch.ones(2, requires_grad=True))
    with pytest.raises(RuntimeError, match="no derivative"):
        result.sum().backward()
    with pytest.raises(NotImplementedError, match="meta"):
        scaled_square(torch.ones(2, device="meta"))
    scaled_square.register_fake(lambda x, scale: torch.empty_like(x))
    assert scaled_square(torch.ones(2, device="meta")).shape == (2,)


def test_compiled_ops_are_absent():
    assert torch.library.register_fake("vision::nms")(len) is len
    assert not hasattr(torch.ops.vision, "nms")
    with pytest.raises(OSError, match="cannot load"):
        torch.ops.load_library("vision.so")


def test_trees_come_apart_and_together():
    Point = namedtuple("Point", "x y")
    tree = {"b": [1, (2, None)], "a": OrderedDict(p=Point(3, "text"))}
    leaves, spec = pytree.tree_flatten(tree)
    assert leaves == [1, 2, None, 3, "text"]
    assert repr(pytree.tree_unflatten(leaves, spec)) == repr(tree)
    assert pytree.tree_map_only(int, lambda n: -n, tree)["a"]["p"] == Point(-3, "text")
    assert pytree.tree_map(max, {"a": 1, "b": 5}, {"b": 2, "a": 3}) == {"a": 3, "b": 5}
    with pytest.raises(ValueError, match="structure"):
        pytree.tree_map(max, [1, 2], [1])
    with pytest.raises(ValueError, match="5 leaves"):
        pytree.tree_unflatten([1], spec)


def test_foreach_takes_lists_numbers_and_tensors():
    xs, ys = [torch.ones(2), torch.full((1,), 2.0)], [torch.full((2,), 3.0), torch.full((1,), 4.0)]
    assert [t.tolist() for t in torch._foreach_add(xs, ys, alpha=2)] == [[7, 7], [10]]
    assert [t.item() for t in torch._foreach_norm(ys, 1)] == [6, 4]
    torch._foreach_addcmul_(xs, ys, ys, [1, -1])
    torch._foreach_mul_(xs, torch.tensor(2.0))
    torch._foreach_maximum_(xs, -20)
    assert [t.tolist() for t in xs] == [[20, 20], [-20]]
    with pytest.raises(RuntimeError, match="one length"):
        torch._foreach_add_(xs, ys[:1])
    assert not hasattr(torch, "_foreach_nothing")


def test_checks_raise_the_error_asked_for():
    torch._check(True, lambda: 1 / 0)
    with pytest.raises(AssertionError, match="why"):
        torch._assert(False, "why")
    with pytest.raises(KeyError, match="why"):
        torch._check_tensor_all_with(KeyError, torch.tensor([True, False]), lambda: "why")


def test_devices_answer_truthfully():
    assert torch.get_device_module() is torch.cpu and torch.cpu.is_available()
    for module in (torch.cuda, torch.mps, torch.xpu, torch.accelerator):
        assert (module.is_available(), module.device_count()) == (False, 0)
    assert torch.accelerator.current_accelerator() is torch.version.cuda is None


def test_python_functions_of_elements():
    x = torch.arange(4).view(2, 2).t()
    assert x.apply_(lambda n: n * n).map_(torch.tensor([1, 2]), max).tolist() == [[1, 4], [1, 9]]
    with pytest.raises(ZeroDivisionError):
        x.apply_(lambda n: 1 // (9 - n))
    assert x.tolist() == [[1, 4], [1, 9]]


def test_dirichlet_draws_are_shares():
    shares = torch._sample_dirichlet(torch.tensor([1.0, 3.0]).expand(2000, 2))
    torch.testing.assert_close(shares.sum(1), torch.ones(2000))
    assert shares[:, 0].mean().item() == pytest.approx(0.25, abs=0.02)
