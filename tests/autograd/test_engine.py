import gc
import threading
import weakref

import pytest

import penlight as torch


def leaf(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def test_gradients_accumulate_in_place_and_take_the_leafs_layout():
    x = torch.ones(3, 2).t().requires_grad_()
    (x * torch.ones(2, 3)).sum().backward()
    first = x.grad
    (x * 2).sum().backward()
    assert x.grad is first
    assert (first.tolist(), first.stride()) == ([[3] * 3] * 2, x.stride())


def test_the_callers_gradient_is_neither_kept_nor_changed():
    x, seed = leaf(1, 2), torch.ones(2, dtype=torch.float64)
    for _ in range(2):
        (x + x.view(2)).backward(seed)
        x.backward(seed)
    assert (seed.tolist(), x.grad.tolist()) == ([1, 1], [6, 6])


def test_derivatives_of_any_order():
    x = leaf(2)
    slope, found = x * x * x * x, []
    for _ in range(4):
        (slope,) = torch.autograd.grad(slope, x, create_graph=True)
        found.append(slope.item())
    assert found == [32, 48, 48, 24]


def test_gradients_are_cast_and_summed_to_fit():
    x, y = torch.ones(3, 1, requires_grad=True), torch.ones(4, dtype=torch.complex128)
    (x * y * 1j).imag.sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (torch.float32, [[4]] * 3)


def test_a_second_pass_needs_retain_graph_only_if_tensors_were_saved():
    x = leaf(1)
    linear, square = x + 1, x * x
    linear.backward()
    linear.backward()
    square.backward(retain_graph=True)
    square.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        square.backward()
    assert x.grad.item() == 6


def test_inputs_limit_what_runs():
    a, b, calls = leaf(1), leaf(2), []
    middle, other = a * 3, b * 5
    other.register_hook(calls.append)
    (middle * other).backward(inputs=[middle, a])
    assert (a.grad.item(), middle.grad.item(), b.grad, calls) == (30, 10, None, [])


def test_unused_inputs():
    a, b = leaf(1), leaf(2)
    with pytest.raises(RuntimeError, match="allow_unused"):
        torch.autograd.grad(a * 2, [a, b])
    assert torch.autograd.grad(a * 2, b, allow_unused=True) == (None,)
    assert torch.autograd.grad(a * 2, b, materialize_grads=True)[0].tolist() == [0]


def test_batched_gradients():
    x = leaf(1, 2)
    (rows,) = torch.autograd.grad(x * x, x, torch.eye(2, dtype=torch.float64), is_grads_batched=True)
    assert rows.tolist() == [[2, 0], [0, 4]]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: (x * 2).backward(),
        lambda x: (x * 2).backward(torch.ones(3)),
        lambda x: x.detach().sum().backward(),
        lambda x: x.add_(1),
        lambda x: x[0].zero_(),
        lambda x: (x * 2).requires_grad_(False),
        lambda x: x.long().requires_grad_(),
        lambda x: setattr(x, "grad", torch.ones(3, dtype=x.dtype)),
        lambda x: torch.add(x, 1, out=torch.empty(2, dtype=x.dtype)),
        lambda x: x.numpy(),
    ],
)
def test_mistakes_raise_and_change_nothing(mistake):
    x = leaf(1, 2)
    with pytest.raises(RuntimeError):
        mistake(x)
    assert (x.tolist(), x.grad) == ([1, 2], None)


@pytest.mark.parametrize(
    "write", [lambda y: y.add_(1), lambda y: y.detach().zero_(), lambda y: y[1:].fill_(0)]
)
def test_a_write_to_a_saved_tensor_is_caught(write):
    y = leaf(1, 2) * 1
    loss = (y * y).sum()
    write(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_plain_buffer_gains_history_through_its_views():
    x, table = leaf(1, 2), torch.zeros(2, 2, dtype=torch.float64)
    column = table[:, 0]
    table[1] = x * x
    assert table.requires_grad
    column.sum().backward()
    assert x.grad.tolist() == [2, 0]


def test_writes_through_the_parts_of_a_complex_tensor():
    def function(x, y):
        z = x * (1 + 2j)
        parts = torch.view_as_real(z)
        z.conj().imag.mul_(y)
        return z * z, parts * 3

    assert torch.autograd.gradcheck(function, (leaf(1, 2), leaf(3, -1)))


def test_a_view_taken_under_no_grad_cannot_be_written_to_with_gradients_on():
    base = leaf(1, 2) * 1
    with torch.no_grad():
        part = base[0]
    with pytest.raises(RuntimeError, match="no_grad"):
        part.mul_(2)


def test_in_place_change_of_shape_keeps_the_history():
    x = torch.ones(2, 3, requires_grad=True)
    y = x * 2
    row = y[0]
    y.t_().unsqueeze_(0)
    (y[0, 0] * 10).sum().backward(retain_graph=True)
    row.sum().backward()
    assert x.grad.tolist() == [[22, 2, 2], [20, 0, 0]]


def test_hooks_run_in_order_and_can_be_removed():
    x, seen = leaf(1), []
    y = x * 2
    y.register_hook(lambda grad: grad + 1)
    handle = y.register_hook(lambda grad: grad * 100)
    y.retain_grad()
    y.grad_fn.register_prehook(lambda grads: (grads[0] * 3,))
    y.grad_fn.register_hook(lambda results, grads: seen.append(results[0].item()))
    x.register_hook(lambda grad: -grad)
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.item()))
    handle.remove()
    y.backward()
    assert (y.grad.item(), seen) == (2, [12, -12])


def test_a_hook_cannot_change_the_shape():
    x = leaf(1, 2)
    x.register_hook(lambda grad: grad[:1])
    with pytest.raises(RuntimeError, match="shape"):
        x.sum().backward()
    assert torch.is_grad_enabled()


def test_a_retained_gradient_follows_in_place_writes():
    y = leaf(1) * 1
    y.retain_grad()
    y.mul_(5).backward()
    assert y.grad.item() == 1


def test_a_cycle_through_a_hook_is_collected():
    def build():
        y = leaf(1) * 2
        y.register_hook(lambda grad: grad * y)
        return weakref.ref(y)

    watcher = build()
    gc.collect()
    assert watcher() is None


def test_graph_can_be_walked():
    x = leaf(1)
    node = (x * torch.ones(1)).grad_fn
    (accumulator, _), (nothing, _) = node.next_functions
    assert (node.name(), accumulator.variable is x, nothing) == ("MulBackward0", True, None)


def test_modes_nest_decorate_and_stay_on_their_thread():
    seen = []

    @torch.no_grad
    def steps():
        yield torch.is_grad_enabled()
        with torch.enable_grad():
            seen.append(torch.is_grad_enabled())
        yield torch.is_grad_enabled()

    for inside in steps():
        seen += [inside, torch.is_grad_enabled()]
    with torch.set_grad_enabled(False):
        thread = threading.Thread(target=lambda: seen.append(torch.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [False, True, True, False, True, True]
    assert torch.is_grad_enabled()


def test_inference_tensors_stay_out_of_autograd():
    x = leaf(1)
    with torch.inference_mode():
        made = x * 2
    assert made.is_inference() and not made.requires_grad
    for mistake in (lambda: made * x, lambda: made.add_(1), made.requires_grad_):
        with pytest.raises(RuntimeError, match="inference_mode"):
            mistake()
    assert (made.clone() * x).requires_grad


def test_threads_train_on_one_leaf():
    x = torch.ones(600, 600, requires_grad=True)
    threads = [
        threading.Thread(target=lambda: [(x * 2).sum().backward() for _ in range(10)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert x.grad.min().item() == x.grad.max().item() == 80


def test_inputs_may_be_a_dict():
    inputs = {"a": leaf(1, 2), "b": leaf(3)}
    found = torch.autograd.grad((inputs["a"] * 2).sum(), inputs, allow_unused=True)
    assert (list(found), found["a"].tolist(), found["b"]) == (["a", "b"], [2, 2], None)
    other = leaf(5)
    (inputs["b"] * other).backward(inputs=inputs)
    assert (inputs["b"].grad.tolist(), other.grad) == ([5], None)


def test_grad_variables_stands_for_grad_tensors():
    x, seed = leaf(1, 2), torch.tensor([3.0, 4.0])
    torch.autograd.backward(x * 2, grad_variables=seed)
    assert x.grad.tolist() == [6, 8]
    with pytest.raises(RuntimeError, match="only one"):
        torch.autograd.backward(x * 2, seed, grad_variables=seed)


@pytest.mark.parametrize("bad", [1, torch.ones(1)])
def test_a_bad_input_changes_nothing(bad):
    y = leaf(1) * 2
    with pytest.raises(RuntimeError, match="input 1"):
        y.backward(inputs=[y, bad])
    assert not y.retains_grad


@pytest.mark.parametrize(
    ("seeds", "error"),
    [
        (None, RuntimeError),
        ([torch.ones(0, 2)] * 2, IndexError),
        ([torch.tensor(1.0)] * 2, IndexError),
        ([torch.ones(2, 2), torch.ones(3, 2)], ValueError),
    ],
)
def test_batched_gradients_need_a_batch(seeds, error):
    x = leaf(1, 2)
    with pytest.raises(error, match="is_grads_batched"):
        torch.autograd.grad([x * 2, x * 3], x, seeds, is_grads_batched=True)


def test_another_dtype_for_the_gradient_is_refused():
    x = leaf(1)
    x.grad_dtype = torch.float64
    with pytest.raises(NotImplementedError, match="float32"):
        x.grad_dtype = torch.float32
    assert x.grad_dtype is torch.float64


def test_a_gradient_handed_over_by_its_underscore_name_trains_the_model():
    weight = torch.nn.Parameter(torch.ones(2))
    weight._grad = torch.ones(2)
    torch.optim.SGD([weight], lr=0.5).step()
    assert weight.tolist() == [0.5, 0.5] and weight._grad is weight.grad


@pytest.mark.parametrize("name", ["_backward_hooks", "_post_accumulate_grad_hooks"])
def test_hooks_are_read_and_replaced_by_their_underscore_names(name):
    x, calls = torch.ones(2, requires_grad=True), []
    assert getattr(x, name) is None
    (x.register_hook if name == "_backward_hooks" else x.register_post_accumulate_grad_hook)(calls.append)
    kept = dict(getattr(x, name))
    assert list(kept.values()) == [calls.append]
    for hooks, count in (({}, 0), (kept, 1), (None, 1)):
        setattr(x, name, hooks)
        x.sum().backward()
        assert len(calls) == count


def test_detach_in_place_tells_a_reshaped_copy_from_a_view_of_a_held_tensor():
    x = torch.ones(2, 3, requires_grad=True)
    assert not x.t().reshape(6).detach_().requires_grad
    held = x.clone()
    with pytest.raises(RuntimeError):
        held.view(6).detach_()
