"""Quantised tensors behave as in PyTorch, and quantised models pass both ways."""

import subprocess

import pytest

import penlight
from tests.quantization import models

SETUP = (
    "x = torch.arange(24.).view(2, 3, 4).sin() * 5; "
    "s, z = torch.tensor([.1, .02, .3]), torch.tensor([1, 100, 0]); "
    "q = torch.quantize_per_tensor(x, .1, 3, torch.qint8); "
    "c = torch.quantize_per_channel(x, s, z, 1, torch.quint8); "
)


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" | ")]


def test_tensors(pytorch):
    made = """
        q | c | q.t() | q[0].t() | q[0].T | q[0, 1, 2] | q[:0] | q[[1, 0]] | q[x > 4] | q.view(-1) | q.flip(0)
        q.permute(2, 0, 1).contiguous() | q.expand(2, 2, 3, 4) | q.split(1)[1] | q.reshape(4, 6) | q.to('cpu')
        c[:, 1:] | c[:, :, 1:] | c.select(1, 2) | c.unsqueeze(0) | c.clone() | c.detach() | c.view(24)
        torch.cat([q, q]) | torch.stack([q, q], 1) | q.to(torch.qint8) | q.float() | q.to(torch.int8) | q + q
        q.copy_(x * 2) | q.copy_(torch.quantize_per_tensor(x, .3, 0, torch.qint8)) | x.copy_(q) | q.fill_(1)
        __import__('copy').deepcopy(c) | __import__('pickle').loads(__import__('pickle').dumps([q, c]))
        torch.quantize_per_channel(x, s, z + .5, 1, torch.quint8) | q.data | q.requires_grad_()
        torch.quantize_per_channel(x, s, z, 0, torch.quint8)
        torch.quantize_per_channel(x, s, z, -2, q.dtype)
        torch.quantize_per_tensor(x, 1e-4, -7, torch.qint32) | torch.quantize_per_tensor(x, .1, 300, q.dtype)
        torch.quantize_per_tensor(x, s[0], z[1], torch.quint8) | torch.quantize_per_tensor(x, 0., 0, q.dtype)
        torch.quantize_per_tensor(x.double(), .1, 0, q.dtype)
        torch.quantize_per_tensor(x, .1, 0, torch.int8)
        torch.quantize_per_tensor([x, x], s[:2], z[:2], q.dtype)
        torch._make_per_tensor_quantized_tensor(z.byte(), .5, 2)
        torch._make_per_channel_quantized_tensor(z.char(), s, z, 0)
    """
    pytorch.check(f"{SETUP}repr({case})" for case in cases(made))
    facts = """
        q.int_repr() | c.int_repr() | q.dequantize() | torch.dequantize([q, c]) | x.half().dequantize()
        q.q_scale(), q.q_zero_point(), q.qscheme(), q.dtype, q.is_quantized, q.is_floating_point(), q.type()
        c.q_per_channel_scales(), c.q_per_channel_zero_points(), c.q_per_channel_axis(), c.qscheme()
        c.q_scale() | q.q_per_channel_axis() | x.q_scale() | x.int_repr() | q.tolist() | q.numpy() | q == q
        q[0, 0, 1].item() | q.equal(q.clone()), q.equal(q.flip(0))
        q.element_size(), q[0].t().stride(), len(q)
        v = q[0]; v.fill_(2); q.int_repr() | q[0, 1] = 2.5; q.int_repr()
    """
    pytorch.check(SETUP + case for case in cases(facts))


def test_rounding(pytorch):
    values = "torch.cat([torch.arange(-2048, 2048) * .025, torch.tensor([inf, -inf] * 32)])"
    pytorch.check(
        f"x = {values}; q = {case}; q.int_repr(), q.dequantize()"
        for case in (
            "torch.quantize_per_tensor(x, .25, 1, torch.qint8)",
            "torch.quantize_per_tensor(x, .1, 77, torch.quint8)",
            "torch.quantize_per_channel(x[None], torch.tensor([.25]), torch.tensor([1]), 0, torch.qint8)",
        )
    )
    pytorch.check(
        f"q = torch.quantize_per_tensor_dynamic(torch.tensor({values}), torch.{dtype}, {reduced}); repr(q)"
        for values in ([-1.0, 3.0], [0.0, 0.0], [1e-6, 2e-6], [-5.0, -1.0], [-0.3, 0.7, 0.11], [-1e-4, 3e-4])
        for dtype in ("qint8", "quint8")
        for reduced in (False, True)
    )


def test_observers(pytorch):
    pytorch.check(
        f"{SETUP}o = torch.ao.quantization.{kind}(dtype=torch.{dtype}, qscheme=torch.{scheme}_{form}, "
        f"reduce_range={reduced}); o(x + 1); o(x / 2); s, z = o.calculate_qparams(); s, z.long()"
        for kind, scheme in (("MinMaxObserver", "per_tensor"), ("PerChannelMinMaxObserver", "per_channel"))
        for dtype, reduced in (("qint8", False), ("qint8", True), ("quint8", False))
        for form in ("affine", "symmetric")
    )


def test_which_layers_are_chosen(pytorch):
    setup = (
        "nn, Q = torch.nn, torch.ao.quantization; "
        "i, h = Q.per_channel_dynamic_qconfig, Q.float16_dynamic_qconfig; "
        "m = nn.Sequential(nn.Sequential(nn.Linear(2, 3), nn.GRU(2, 3, 2, batch_first=True)), "
        "nn.Linear(2, 2), nn.RNNCell(2, 2, nonlinearity='relu'), nn.MultiheadAttention(2, 1), "
        "nn.LSTM(2, 2, bidirectional=True)); "
    )
    specs = """
        dtype=torch.float16 | {nn.Linear, '2'}, torch.float16 | {nn.Linear: i} | {'0': i, '0.0': None}
        {'0': i, nn.Linear: h} | {nn.Linear: i, nn.LSTM: i}, mapping={nn.LSTM: nn.quantized.dynamic.LSTM}
        dtype=torch.int8 | {nn.Linear}, torch.int8 | [nn.Linear] | set() | {'': i}
    """
    pytorch.check(f"{setup}repr(torch.quantization.quantize_dynamic(m, {spec}))" for spec in cases(specs))


EXCHANGE = """
import sys
import torch

sys.path.insert(0, sys.argv[1])
import models

results = {}
for name in models.QCONFIGS:
    theirs = models.quantized(torch, name, seed=1)
    torch.save(theirs, f"theirs-whole-{name}.pt")
    torch.save(theirs.state_dict(), f"theirs-{name}.pt")
    results["theirs", name] = models.outputs(torch, theirs), models.weights(theirs)
    theirs.load_state_dict(torch.load(f"ours-{name}.pt", weights_only=False))
    results["ours", name] = models.outputs(torch, theirs), models.weights(theirs)
    whole = torch.load(f"ours-whole-{name}.pt", weights_only=False)
    results["ours-whole", name] = models.outputs(torch, whole), models.weights(whole)
    theirs[0].load_state_dict(torch.load(f"ours-linear-{name}.pt", weights_only=True))
torch.save(results, "results.pt")
"""


@pytest.fixture(scope="module")
def folder(peer, tmp_path_factory):
    path = tmp_path_factory.mktemp("quantized")
    for name in models.QCONFIGS:
        model = models.quantized(penlight, name)
        penlight.save(model, path / f"ours-whole-{name}.pt")
        penlight.save(model.state_dict(), path / f"ours-{name}.pt")
        penlight.save(model[0].state_dict(), path / f"ours-linear-{name}.pt")
    command = [peer, "-W", "ignore", "-c", EXCHANGE, models.__file__.removesuffix("models.py")]
    subprocess.run(command, cwd=path, check=True)
    return path


def assert_alike(model, results):
    outputs, weights = results
    assert all(ours.equal(theirs) for ours, theirs in zip(models.weights(model), weights, strict=True))
    for ours, theirs in zip(models.outputs(penlight, model), outputs, strict=True):
        assert (ours - theirs).norm() < 0.04 * theirs.norm()  # PyTorch rounds activations to 7 bits


@pytest.mark.parametrize("name", models.QCONFIGS)
def test_models_pass_both_ways(folder, name):
    results, model = penlight.load(folder / "results.pt"), models.quantized(penlight, name)
    assert_alike(model, results["ours", name])
    assert_alike(model, results["ours-whole", name])
    model = models.quantized(penlight, "default")
    model.load_state_dict(penlight.load(folder / f"theirs-{name}.pt", weights_only=True))
    assert_alike(model, results["theirs", name])
    assert_alike(
        penlight.load(folder / f"theirs-whole-{name}.pt", weights_only=False), results["theirs", name]
    )
