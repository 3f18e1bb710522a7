"""The device as programs meet it: moves, errors, memory, generators, checkpoints and other libraries."""

import copy
import io
import pickle

import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import nn
from penlight.utils.checkpoint import checkpoint
from penlight.utils.data import DataLoader
from tests.ops.harness import assert_close, assert_same_bits


def test_a_tensor_says_where_it_is():
    x = torch.tensor([1.0, 2.0], device="cuda")
    assert (x.device, x.get_device(), x.is_cuda, x.is_cpu) == (torch.device("cuda", 0), 0, True, False)
    assert repr(x) == "tensor([1., 2.], device='cuda:0')"
    assert x.type() == "torch.cuda.FloatTensor" and isinstance(x, torch.cuda.FloatTensor)
    assert x.cuda() is x.to("cuda:0") is x.to(0) is x
    assert torch.cuda.LongTensor([3]).is_cuda and x.untyped_storage().device == x.device
    assert torch.cuda.device_count() == 1 and torch.accelerator.current_accelerator().type == "cuda"
    with pytest.raises(RuntimeError, match="CUDA_VISIBLE_DEVICES"):
        x.to("cuda:1")
    with pytest.raises(TypeError):
        x.numpy()


MIXES = {
    "add": lambda there, here: there + here,
    "in place": lambda there, here: here.add_(there),
    "out": lambda there, here: torch.mul(there, there, out=here),
    "product": lambda there, here: here @ there,
    "cat": lambda there, here: torch.cat([there, here]),
    "norm": lambda there, here: F.layer_norm(there, (3,), here[0]),
    "targets": lambda there, here: F.cross_entropy(there, here[0].long()),
    "lookup": lambda there, here: F.embedding(here.long(), there),
    "index": lambda there, here: here[there.long()],
    "convolution": lambda there, here: F.conv1d(here[None], there[:, :, None]),
    "gradient": lambda there, here: setattr(there, "grad", here),
    "generator": lambda there, here: there.normal_(generator=torch.Generator()),
}


@pytest.mark.parametrize("mix", MIXES.values(), ids=MIXES)
def test_mixed_devices_are_refused(mix):
    there, here = torch.ones(3, 3, device="cuda"), torch.ones(3, 3)
    with pytest.raises(RuntimeError, match=r"device|cuda"):
        mix(there, here)
    assert there.tolist() == here.tolist() == [[1] * 3] * 3


def test_numbers_and_indices_may_come_from_the_cpu():
    x, scale = torch.arange(4.0, device="cuda"), torch.tensor(2.0, requires_grad=True)
    (x * scale).sum().backward()
    assert scale.grad.is_cpu and scale.grad == 6
    assert x[torch.tensor([3, 0])].tolist() == x[[3, 0]].tolist() == [3, 0]
    x[torch.tensor([True, False, False, True])] = 9
    assert x.tolist() == [9, 1, 2, 9]


def test_gradients_cross_between_devices():
    x = torch.ones(3, requires_grad=True)
    (x.cuda() * 2).double().cpu().square().sum().backward()
    assert x.grad.is_cpu and x.grad.tolist() == [8] * 3


def test_a_bad_index_raises_and_leaves_the_device_usable():
    table = torch.ones(4, 2, device="cuda")
    for call in (
        lambda bad: F.embedding(bad, table),
        lambda bad: F.cross_entropy(table[:2], bad),
        lambda bad: table.index_add_(0, bad, table[:2].clone()),
    ):
        with pytest.raises(IndexError):
            call(torch.tensor([1, 4], device="cuda"))
    assert table.sum() == 8


def test_memory_figures_and_running_out():
    torch.cuda.reset_peak_memory_stats()
    before, block = torch.cuda.memory_allocated(), torch.empty(1 << 20, device="cuda")
    assert torch.cuda.memory_allocated() == before + (4 << 20) <= torch.cuda.memory_reserved()
    del block
    assert torch.cuda.memory_allocated() == before == torch.cuda.max_memory_allocated() - (4 << 20)
    reserved = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < reserved <= torch.cuda.max_memory_reserved()
    with pytest.raises(torch.cuda.OutOfMemoryError, match="out of memory"):
        torch.empty(2 * torch.cuda.mem_get_info()[1], dtype=torch.uint8, device="cuda")
    assert torch.ones(2, device="cuda").sum() == 2


def test_events_and_streams():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    side = torch.cuda.Stream()
    start.record()
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() is side
        x = torch.ones(100, device="cuda") * 2
    torch.cuda.current_stream().wait_stream(side)
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) > 0 and end.query() and x.sum() == 200
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(torch.cuda.Event())


def test_a_storage_grows_and_its_views_follow():
    x = torch.arange(4.0, device="cuda")
    view = x[2:]
    x.resize_(1000)[3] = 7
    assert view.tolist() == [2, 7] and x.untyped_storage()[8:16].tolist() == view.view(torch.uint8).tolist()


@pytest.mark.parametrize("how", ["deepcopy", "pickle", "zip", "legacy"])
def test_copies_and_checkpoints_keep_the_device_and_aliases(how):
    x = torch.arange(6.0, device="cuda")
    state = [x, x.view(2, 3).t(), nn.Parameter(x[4:].bfloat16())]
    if how in ("zip", "legacy"):
        pytest.importorskip("zlib_ng")
        torch.save(state, file := io.BytesIO(), _use_new_zipfile_serialization=how == "zip")
        loaded = torch.load(io.BytesIO(file.getvalue()))
        assert all(each.is_cpu for each in torch.load(io.BytesIO(file.getvalue()), map_location="cpu"))
    else:
        loaded = copy.deepcopy(state) if how == "deepcopy" else pickle.loads(pickle.dumps(state))
    assert all(each.is_cuda for each in loaded)
    assert_same_bits(loaded, state)
    loaded[0][1] = 9
    assert loaded[1][1, 0] == 9 and x[1] == 1


@pytest.mark.parametrize("place", ["cuda", {"cpu": "cuda:0"}, lambda storage, _: storage.cuda()])
def test_a_checkpoint_of_the_cpu_loads_onto_the_device(place):
    pytest.importorskip("zlib_ng")
    torch.save(torch.arange(3), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=place)
    assert loaded.is_cuda and loaded.tolist() == [0, 1, 2]


def test_a_module_keeps_its_parameters_ties_and_optimizer():
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
    model[1].weight = model[0].weight
    twin, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), 0.1)
    model.cuda()(torch.tensor([1, 3], device="cuda")).sum().backward()
    optimizer.step()
    assert model[1].weight is model[0].weight and not torch.equal(model[1].bias.cpu(), twin[1].bias)
    twin.load_state_dict(model.state_dict())
    assert_same_bits(list(twin.parameters()), list(model.parameters()))


def test_dlpack_shares_the_memory():
    x = torch.arange(6.0, device="cuda").view(2, 3).t()
    shared = torch.from_dlpack(x)
    shared += 1
    assert x.__dlpack_device__() == (2, 0) and shared.is_cuda and x.tolist() == [[1, 4], [2, 5], [3, 6]]
    assert x.__cuda_array_interface__["data"][0] == shared.data_ptr()


def test_pinned_memory():
    x = torch.arange(4.0)
    assert not x.is_pinned() and x.pin_memory().is_pinned() and torch.ones(2, pin_memory=True).is_pinned()
    batch = next(iter(DataLoader([{"x": x, "name": "a"}] * 2, batch_size=2, pin_memory=True)))
    assert batch["x"].is_pinned() and batch["x"].cuda(non_blocking=True).tolist() == [x.tolist()] * 2


DRAWS = {
    "uniform": (lambda x: x.uniform_(-1, 3), 1, 4 / 12**0.5),
    "normal": (lambda x: x.normal_(2, 3), 2, 3),
    "bernoulli": (lambda x: x.bernoulli_(0.2), 0.2, 0.4),
    "integers": (lambda x: x.random_(-3, 5), 0.5, (63 / 12) ** 0.5),
    "exponential": (lambda x: x.exponential_(2), 0.5, 0.5),
    "dropout": (lambda x: F.dropout(x.fill_(1), 0.2), 1, 0.5),
}


@pytest.mark.parametrize(("draw", "mean", "deviation"), DRAWS.values(), ids=DRAWS)
def test_draws(draw, mean, deviation):
    def drawn():
        return draw(torch.empty(20000, device="cuda")).cpu()

    cpu_state, first, state = torch.get_rng_state(), drawn(), torch.cuda.get_rng_state()
    second = drawn()
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.04 * deviation)
    for other in (second, first.roll(1)):
        assert abs(torch.corrcoef(torch.stack([first, other]))[0, 1]) < 0.04
    assert torch.equal(torch.get_rng_state(), cpu_state)
    torch.cuda.set_rng_state(state)
    assert torch.equal(drawn(), second)
    torch.manual_seed(0)
    assert torch.equal(drawn(), first)


def test_a_generator_of_the_device():
    generator = torch.Generator("cuda").manual_seed(3)
    twin = pickle.loads(pickle.dumps(generator))
    assert isinstance(twin, torch.Generator) and twin.device.type == "cuda"
    assert_same_bits(*(torch.randperm(9, device="cuda", generator=each) for each in (generator, twin)))


def test_an_activation_checkpoint_repeats_dropout():
    def gradient(run):
        torch.manual_seed(1)
        x = torch.ones(50, device="cuda", requires_grad=True)
        return torch.autograd.grad(run(lambda x: F.dropout(x).square(), x).sum(), x)

    plain = gradient(lambda function, x: function(x))
    assert_same_bits(gradient(lambda *call: checkpoint(*call, use_reentrant=False)), plain)
    with torch.autograd.graph.save_on_cpu():
        assert_same_bits(gradient(lambda function, x: function(x)), plain)


def test_autocast_and_the_scaler():
    model, x = nn.Linear(8, 4).cuda(), torch.randn(5, 8, device="cuda")
    expected = torch.autograd.grad(model(x).softmax(1)[:, 0].sum(), model.weight)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(init_scale=128)
    with torch.autocast("cuda"):
        scores = model(x)
        shares = scores.softmax(1)
        assert (scores.dtype, shares.dtype) == (torch.float16, torch.float32)
        assert (x.cpu() @ x.cpu().T).dtype is torch.float32
        with pytest.raises(RuntimeError, match="logits"):
            F.binary_cross_entropy(shares, shares)
    scaler.scale(shares[:, 0].sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert_close([model.weight.grad], expected, "float16")
    model.bias.grad[1] = torch.nan
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 64 and model.bias.isfinite().all()
