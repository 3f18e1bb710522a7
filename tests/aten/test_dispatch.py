"""What modes and subclasses are shown, and what is counted."""

import copy
import pickle
import subprocess
import sys

import pytest

import penlight as torch
from penlight import nn
from penlight.testing import assert_close
from penlight.utils.flop_counter import FlopCounterMode
from tests.aten.watchers import Boxed, Log, boxed, unboxed

aten = torch.ops.aten


def test_importing_loads_none_of_it():
    code = "import sys, penlight; penlight.ones(2).sum().item(); print('penlight._aten' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_overloads_check_their_arguments():
    x = torch.ones(2)
    assert pickle.loads(pickle.dumps(aten.add.Tensor)) is aten.add.Tensor
    assert aten.add_.Tensor._schema.is_mutable and aten.view.default.is_view
    assert aten.add.out(x, x, out=torch.empty(0)).tolist() == [2, 2]
    for call in (lambda: aten.add.Scalar(x, x), lambda: aten.mm(x), lambda: aten.neg.default(x, other=1)):
        with pytest.raises(RuntimeError):
            call()
    assert not hasattr(aten, "no_such_op") and not hasattr(aten.add, "no_such_overload")


def test_a_mode_sees_atens_names():
    x = torch.ones(2, 3)
    with Log() as log:
        y = torch.zeros(2, 3).add_(x)[0, 1:] * 2
        (y / y).softmax(0).double().sum().item()
    names = "zeros.default add_.Tensor select.int slice.Tensor mul.Tensor div.Tensor _softmax.default"
    names += " _to_copy.default sum.default _local_scalar_dense.default"
    assert log.seen == [f"aten.{name}" for name in names.split()]


def test_modes_nest_and_outlast_errors():
    x = torch.ones(2)
    with Log() as outer, Log() as inner:
        with pytest.raises(RuntimeError):
            x.view(3)
        x.neg()
    x.abs()
    assert outer.seen == inner.seen == ["aten.view.default", "aten.neg.default"]


def test_a_mode_sees_a_fused_backward_and_whole_batches():
    x = torch.randn(2, 4, requires_grad=True)
    loss = nn.functional.layer_norm(x, (4,)).square().sum()
    with Log() as log:
        loss.backward()
    assert "aten.rsqrt.default" in log.seen
    with Log() as log:
        result = torch.vmap(torch.sin)(x)
    assert log.seen.count("aten.sin.default") == 1
    assert_close(result, x.sin())


def test_a_wrapper_trains_as_a_parameter():
    plain = nn.Linear(3, 2)
    layer, x = copy.deepcopy(plain), torch.randn(4, 3)
    layer.weight = nn.Parameter(Boxed(layer.weight.detach()))
    for model in (plain, layer):
        model(x).square().sum().backward()
        with torch.no_grad():
            model.weight -= model.weight.grad
    assert_close(layer.weight.inner, plain.weight.detach())


def test_a_wrapper_has_no_values_to_read():
    box = Boxed(torch.ones(2))
    assert "Boxed" in repr(box) and box.sum().item() == 2 and box.data.inner.tolist() == [1, 1]
    for use in (box.numpy, box.tolist, lambda: torch.vmap(torch.sin)(box), lambda: box.resize_(3)):
        with pytest.raises(RuntimeError):
            use()
    with pytest.raises(RuntimeError, match="view"):
        boxed(torch.ones(2, requires_grad=True)).clone()[0].mul_(2)


def test_copies_of_a_wrapper_keep_its_values():
    box = Boxed(torch.tensor([1.0, 2.0]))
    for twin in (copy.deepcopy(box), pickle.loads(pickle.dumps(box))):
        assert (twin + 1).inner.tolist() == [2, 3] and twin.inner is not box.inner


def counted(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter


def test_attention_and_lstm_are_counted():
    q = torch.randn(2, 3, 5, 8)
    attention = counted(lambda: nn.functional.scaled_dot_product_attention(q, q, q))
    assert attention.get_total_flops() == 2 * 2 * (2 * 3 * 5 * 5 * 8)
    assert counted(lambda: nn.LSTM(4, 6)(torch.ones(7, 2, 4))).get_total_flops() == 2 * 14 * 24 * (4 + 6)


def test_backward_is_counted_for_each_module():
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Flatten(), nn.Linear(12, 5))
    counter = counted(lambda: model(torch.ones(1, 2, 4, 4)).sum().backward())
    totals = {place: sum(counts.values()) for place, counts in counter.get_flop_counts().items()}
    assert totals == {"Global": 1224, "Sequential": 1224, "Sequential.0": 864, "Sequential.2": 360}
    assert "1,224" in counter.get_table()


def test_a_view_of_a_wrapper_keeps_no_stale_history():
    box = boxed(torch.ones(2, requires_grad=True)).clone()
    first = box[0]
    box.mul_(2)
    with pytest.raises(RuntimeError, match="views"):
        first.backward()


def test_a_mode_sees_each_factory_once():
    with Log() as log:
        assert torch.arange(3).tolist() == [0, 1, 2]
        assert torch.ones(2, requires_grad=True).requires_grad
        torch.randint(3, (2,))
    assert [name.split(".")[1] for name in log.seen] == ["arange", "ones", "randint"]
    assert log.seen[0].startswith("aten.")


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_optimizers_step_wrappers_and_are_seen(kind):
    values = torch.arange(3.0)
    plain, seen, wrapped = (
        torch.nn.Parameter(each) for each in (values.clone(), values.clone(), boxed(values.clone()))
    )
    plain.grad, seen.grad, wrapped.grad = values + 1, values + 1, boxed(values + 1)
    kind([plain, wrapped], lr=0.5).step()
    with Log() as log:
        kind([seen], lr=0.5).step()
    assert "aten.copy_.default" in log.seen
    torch.testing.assert_close((seen.detach(), unboxed(wrapped)), (plain.detach(),) * 2)


@pytest.mark.parametrize("weights_only", [True, False])
def test_a_saved_wrapper_loads(tmp_path, weights_only):
    path, values = tmp_path / "boxed.pt", torch.arange(6.0).view(2, 3).t()
    torch.save({"plain": Boxed(values), "weight": nn.Parameter(Boxed(values))}, path)
    assert torch.serialization.get_unsafe_globals_in_checkpoint(path) == ["tests.aten.watchers.Boxed"]
    with pytest.raises(pickle.UnpicklingError, match="Boxed"):
        torch.load(path)
    with torch.serialization.safe_globals([Boxed]):
        loaded = torch.load(path, weights_only=weights_only)
        moved = torch.load(path, "meta", weights_only=weights_only)["plain"]
    for each in loaded.values():
        assert type(each) is Boxed and each.stride() == values.stride()
        assert_close(unboxed(each + 1), values + 1)
    assert isinstance(loaded["weight"], nn.Parameter) and loaded["weight"].requires_grad
    assert moved.is_meta and moved.inner.is_meta


def test_a_view_as_another_dtype_is_shown():
    values = torch.ones(2)
    bits = Boxed(values).view(torch.int32)
    assert unboxed(bits).tolist() == [0x3F800000] * 2
    with Log() as log:
        values.view(torch.int32).zero_()
    assert log.seen[0] == "aten.view.dtype" and values.tolist() == [0, 0]


def test_assert_close_compares_wrappers():
    assert_close(Boxed(torch.ones(2)), Boxed(torch.ones(2)))
    with pytest.raises(AssertionError):
        assert_close(Boxed(torch.ones(2)), Boxed(torch.zeros(2)))
