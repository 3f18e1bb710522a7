"""The layers above the ops, as programs for a GPU use them."""

import io
import threading

import cupy
import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import distributions, nn
from penlight.nn.attention.bias import causal_lower_right
from penlight.optim.swa_utils import AveragedModel
from penlight.testing import assert_close
from penlight.utils import data

# CuPy's own, whether or not the simulated device has taken its place.
real_runtime = pytest.importorskip("cupy_backends.cuda.api.runtime")


def on_gpu(values):
    return torch.tensor(values, device="cuda")


def test_assert_close_reads_the_device():
    assert_close(on_gpu([1.0, 2.0]), on_gpu([1.0, 2.0]))
    assert_close(on_gpu([1, 2]), torch.tensor([1, 2]), check_device=False)
    with pytest.raises(AssertionError, match="1 of 2"):
        assert_close(on_gpu([1.0, 2.0]), on_gpu([1.0, 3.0]))
    with pytest.raises(TypeError, match=r"cpu\(\)"):
        on_gpu([1.0]).numpy()


def test_data_parallel_moves_its_module_and_arguments():
    class Scaled(nn.Linear):
        def forward(self, batch, *, scale):
            return super().forward(batch["x"][0]) * scale

    layer, x, scale = Scaled(2, 2), torch.ones(1, 2, requires_grad=True), torch.tensor([2.0, 3.0])
    expected, model = layer({"x": [x]}, scale=scale), nn.DataParallel(layer)
    found = model({"x": [x]}, scale=scale)
    found.sum().backward()
    assert_close(found, expected.cuda())
    assert model.device_ids == [0] and x.grad.is_cpu
    with pytest.raises(RuntimeError, match=r"\.module"):
        model.cpu()({"x": [x]}, scale=scale)
    with pytest.raises(RuntimeError, match="one GPU"):
        nn.DataParallel(layer, device_ids=[0, 1])


@pytest.mark.parametrize("places", [("cuda", "cpu"), ("cpu", "cuda")])
def test_clipping_and_averaging_across_devices(places):
    parameters = [nn.Parameter(torch.zeros(1, device=place)) for place in places]
    for parameter, slope in zip(parameters, (3, 4)):
        parameter.grad = torch.full_like(parameter, slope)
    total = nn.utils.clip_grad_norm_(parameters, 1)
    assert total == 5 and total.device.type == places[0]
    assert [each.grad.item() for each in parameters] == pytest.approx([0.6, 0.8])

    model = nn.Linear(1, 1, device=places[0])
    average = AveragedModel(model, places[1])
    for value in (1, 3):
        nn.init.constant_(model.weight, value)
        average.update_parameters(model)
    assert_close(average.module.weight, torch.tensor([[2.0]], device=places[1]))


def test_ctc_targets_and_causal_masks_may_be_on_the_cpu():
    x, rest = torch.randn(1, 3, 4), (torch.tensor([1, 2], dtype=torch.int32), [1] * 3, [1, 1, 0])
    assert_close(F.ctc_loss(x.cuda(), *rest), F.ctc_loss(x, *rest).cuda())
    here, there = (
        F.scaled_dot_product_attention(y[:, 1:], y, y, attn_mask=causal_lower_right(2, 3))
        for y in (x, x.cuda())
    )
    assert type(here) is type(there) is torch.Tensor
    assert_close(there, here.cuda())


@pytest.mark.parametrize(
    "fact",
    [
        lambda x: distributions.Binomial(3, x).entropy(),
        lambda x: distributions.Multinomial(3, x).entropy(),
        lambda x: distributions.OneHotCategorical(x).enumerate_support(),
        lambda x: distributions.Wishart(3.0, x.diag()).entropy(),
        lambda x: distributions.Gamma(x, x).log_prob(2.0),
    ],
)
def test_distributions_stay_on_the_device(fact):
    x = torch.tensor([0.25, 0.75])
    assert_close(fact(x.cuda()), fact(x).cuda())


def test_a_saved_causal_mask_is_a_plain_tensor():
    torch.save(causal_lower_right(1, 2), file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())).tolist() == [[True, True]]


def test_histc_counts_integers():
    assert_close(on_gpu([0, 2, 2, 3]).int().histc(4, 0, 3), on_gpu([1, 0, 2, 1]).int())


def test_normal_takes_a_number_of_the_cpu():
    assert_close(torch.normal(torch.tensor(3.0), on_gpu([0.0, 0.0])), on_gpu([3.0, 3.0]))
    assert_close(torch.normal(on_gpu([3.0]), torch.tensor(0.0)), on_gpu([3.0]))


def test_a_legacy_constructor_does_not_leave_a_tensor_on_the_cpu():
    for construct in (torch.cuda.FloatTensor, on_gpu([1.0]).new):
        with pytest.raises(TypeError, match="move it"):
            construct(torch.ones(2))


def test_gradgradcheck():
    assert torch.autograd.gradgradcheck(torch.sin, on_gpu([0.5, 2.0]).double().requires_grad_())


def test_a_generator_of_the_device_orders_data_and_thins_weights():
    def orders():
        source = torch.Generator("cuda").manual_seed(1)
        samplers = [
            data.DataLoader(range(6), None, shuffle=True, generator=source),
            data.SubsetRandomSampler(range(6), source),
            data.WeightedRandomSampler([1] * 6, 6, False, source),
            data.random_split(range(6), [6], source)[0].indices,
        ]
        return [list(each) for each in samplers]

    first = orders()
    assert all(sorted(order) == list(range(6)) for order in first)
    with torch.device("cuda"):
        assert orders() == first
    weights = nn.init.sparse_(torch.empty(4, 2, device="cuda"), 0.5, generator=torch.Generator("cuda"))
    assert (weights == 0).sum(0).tolist() == [2, 2]


def test_the_default_tensor_type_can_be_the_gpus():
    torch.set_default_tensor_type("torch.cuda.DoubleTensor")
    try:
        made = [torch.ones(1), torch.Tensor([1]), nn.Linear(1, 1).weight]
        (thread := threading.Thread(target=lambda: made.append(torch.ones(1)))).start()
        thread.join()
        assert [each.type() for each in made] == ["torch.cuda.DoubleTensor"] * 4
        assert torch.FloatTensor([1]).is_cpu
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.ones(1).type() == torch.Tensor([1]).type() == "torch.FloatTensor"


def test_the_last_word_on_tf32_counts():
    flags, x = torch.backends.cuda.matmul, on_gpu([[1 + 2**-20] * 16] * 16)
    exact = x @ x
    try:
        torch.set_float32_matmul_precision("high")
        assert flags.allow_tf32
        flags.allow_tf32 = False
        assert torch.equal(x @ x, exact)
        flags.allow_tf32 = True
    finally:
        torch.set_float32_matmul_precision("highest")
    assert not flags.allow_tf32 and torch.equal(x @ x, exact)


def test_streams_as_a_prefetcher_uses_them():
    side, other, x = torch.cuda.Stream(), torch.Stream(), on_gpu([1.0])
    with torch.cuda.device_of(x), torch.cuda.stream(side):
        x.record_stream(side)
        torch.cuda.set_stream(other)
        assert torch.cuda.current_stream() is other
    assert torch.cuda.current_stream() is torch.cuda.default_stream()
    with pytest.raises(NotImplementedError, match="GPU"):
        x.cpu().record_stream(side)


def test_properties_ask_for_the_right_attributes(monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "deviceGetAttribute", lambda number, _: number)
    names = {
        **{"max_threads_per_block": "MaxThreadsPerBlock", "is_integrated": "Integrated"},
        **{"shared_memory_per_block": "MaxSharedMemoryPerBlock", "L2_cache_size": "L2CacheSize"},
        **{"clock_rate": "ClockRate", "memory_clock_rate": "MemoryClockRate"},
        "memory_bus_width": "GlobalMemoryBusWidth",
        "max_threads_per_multi_processor": "MaxThreadsPerMultiProcessor",
    }
    facts = torch.cuda.get_device_properties(0)
    for ours, theirs in names.items():
        assert getattr(facts, ours) == getattr(real_runtime, f"cudaDevAttr{theirs}")


def test_onnx_export_of_a_module_on_the_device():
    pytest.importorskip("onnxruntime")

    class Model(nn.Linear):
        def forward(self, x):
            steps = torch.arange(x.shape[0], device=x.device) + torch.ones(1).cuda()
            return super().forward(x.cpu().cuda()) + steps[:, None]

    model, x = Model(2, 3).cuda(), torch.randn(5, 2, device="cuda")
    program = torch.onnx.export(
        model, (x[:2].clone(),), io.BytesIO(), input_names=["x"], dynamic_axes={"x": [0]}, verify=True
    )
    assert_close(program(x)[0], model(x).cpu())


def _through_packing(layer, x):
    packed = nn.utils.rnn.pack_padded_sequence(x, [2, 3], enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(layer(packed)[0])[0]


@pytest.mark.parametrize(
    "run",
    [
        lambda layer, x: layer(x)[0],
        _through_packing,
        lambda layer, x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
        lambda layer, x: x.clone().zero_() + F.one_hot((x > 0).long(), 2)[..., 0],
    ],
)
def test_onnx_export_makes_its_own_tensors_on_the_device(run):
    pytest.importorskip("onnxruntime")
    layer, x = nn.LSTM(2, 2).cuda(), torch.randn(3, 2, 2, device="cuda")
    assert_close(torch.onnx.export(lambda x: run(layer, x), (x,))(x)[0], run(layer, x).cpu())


def test_onnx_export_does_not_freeze_a_draw_of_the_device():
    pytest.importorskip("onnxruntime")
    x, state = torch.zeros(8, device="cuda"), torch.cuda.get_rng_state()
    program = torch.onnx.export(lambda x: x + torch.rand(8, device="cuda"), (x,))
    assert not torch.equal(program(x)[0], program(x)[0])
    assert torch.equal(torch.cuda.get_rng_state(), state)


def test_distributed_training_refuses_the_device():
    with pytest.raises(NotImplementedError, match="GPU"):
        nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda(), device_ids=[0])


def test_named_stretches_nest_and_close(monkeypatch):
    calls, library = [], pytest.importorskip("cupy.cuda.nvtx")
    monkeypatch.setattr(library, "RangePush", calls.append)
    monkeypatch.setattr(library, "RangePop", lambda: calls.append("pop"))
    with pytest.raises(KeyError), torch.cuda.nvtx.range("step {}", 3):
        torch.cuda.nvtx.mark("inside")
        raise KeyError
    assert calls == ["step 3", "pop"]


def test_a_forked_worker_is_told_to_keep_off_the_gpu():
    on_gpu([1.0])
    loader = data.DataLoader(range(4), 2, num_workers=1, multiprocessing_context="fork", collate_fn=on_gpu)
    with pytest.raises(RuntimeError, match="spawn"):
        next(iter(loader))


def test_fp32_precision_is_inherited_from_the_level_above(monkeypatch):
    torch.cuda.init()
    from penlight._backends.cuda.cudnn.library import allows_tf32

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert allows_tf32("conv")
    monkeypatch.setattr(torch.backends, "fp32_precision", "ieee")
    assert not allows_tf32("conv")
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", "tf32")
    assert allows_tf32("conv") and not allows_tf32("rnn")
