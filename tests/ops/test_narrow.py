"""Tensors of float8 and complex32."""

import copy
import io
import pickle
import struct
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import pytest

import penlight as torch
from penlight import nn

F8 = torch.float8_e4m3fn
VALUES = [[1.0, 2.0, -4.0], [0.5, 8.0, 16.0]]
each_kind = pytest.mark.parametrize("kind", [F8, torch.float8_e5m2fnuz, torch.complex32], ids=str)


def reloaded(value, **options):
    torch.save(value, stream := io.BytesIO(), **options)
    return torch.load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("e4m3fn", [128, 127, 126, 254, 60, 0]),
        ("e5m2", [128, 127, 124, 252, 62, 0]),
        ("e4m3fnuz", [0, 128, 128, 128, 68, 0]),
        ("e5m2fnuz", [0, 128, 128, 128, 66, 0]),
        ("e8m0fnu", [0, 255, 255, 157, 128, 27]),
    ],
)
def test_special_values(name, codes):
    values = torch.tensor([-0.0, torch.nan, torch.inf, -1e9, 1.5, 1e-30])
    assert values.to(getattr(torch, f"float8_{name}")).view(torch.uint8).tolist() == codes


@each_kind
def test_elements_move_as_in_other_dtypes(kind):
    wide, narrow = torch.tensor(VALUES), torch.tensor(VALUES, dtype=kind)
    for move in (
        lambda x: x.T.clone(),
        lambda x: x[[1, 0], 1:],
        lambda x: torch.cat([x, x], 1).view(-1),
        lambda x: x.split(2, 1)[1],
        lambda x: x.new_ones(2),
        lambda x: torch.full_like(x, 3),
    ):
        result = move(narrow)
        assert (result.dtype, result.stride()) == (kind, move(wide).stride())
        assert result.tolist() == move(wide).tolist()


def test_writes_reach_every_view():
    bits = torch.zeros(2, 2, dtype=torch.uint8)
    x = bits.view(F8)
    x[0] = 1
    x[1].copy_(torch.tensor([0.3, 1000]))
    assert bits.tolist() == [[56, 56], [42, 126]]
    assert torch.empty(2).copy_(x[1]).tolist() == [0.3125, 448]
    assert repr(x[0]) == "tensor([1., 1.], dtype=torch.float8_e4m3fn)"


@each_kind
@pytest.mark.parametrize(
    "twin",
    [
        reloaded,
        lambda value: reloaded(value, _use_new_zipfile_serialization=False),
        copy.deepcopy,
        lambda value: pickle.loads(pickle.dumps(value)),
    ],
)
def test_copies_keep_values_aliases_and_parameters(kind, twin):
    x = torch.tensor(VALUES, dtype=kind)
    x.note = "kept"
    whole, column, parameter = twin([x, x[:, 1], nn.Parameter(x.clone())])
    assert (whole.dtype, whole.tolist(), whole.note) == (kind, VALUES, "kept")
    whole[0, 1] = 32
    assert (column.tolist(), x.tolist()) == ([32, 8], VALUES)
    assert isinstance(parameter, nn.Parameter) and parameter.requires_grad


@each_kind
def test_multiprocessing_shares_the_bits(kind):
    x = torch.tensor(VALUES, dtype=kind)
    sent = pickle.loads(ForkingPickler.dumps(x[1]))
    x[1, 0] = 2
    assert (sent.dtype, sent.tolist()) == (kind, [2, 8, 16])


def test_safetensors():
    table = b'{"a":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]}}'
    loaded = torch.load(io.BytesIO(struct.pack("<Q", len(table)) + table + bytes([56, 126])))["a"]
    assert (loaded.dtype, loaded.tolist()) == (F8, [1, 448])


def test_a_module_converts_and_keeps_its_parameters():
    layer = nn.Linear(3, 2)
    layer.register_buffer("scale", torch.tensor(0.3))
    weight, expected = layer.weight, layer.weight.detach().to(F8).float()
    layer.to(F8).load_state_dict(reloaded(layer.state_dict()))
    assert (weight.dtype, layer.scale.dtype) == (F8, F8)
    layer.float()
    assert layer.weight is weight and type(weight) is nn.Parameter and weight.equal(expected)
    assert layer.scale.item() == 0.3125


def test_gradients_are_rounded():
    x, parameter = torch.ones(2, 2, requires_grad=True), nn.Parameter(torch.ones(2, 2, dtype=F8))
    ((x.to(F8)[0].float() + parameter.t()[0].float()) * 1.23).sum().backward()
    assert x.grad.tolist() == [[1.25, 1.25], [0, 0]]
    assert (parameter.grad.dtype, parameter.grad.tolist()) == (F8, [[1.25, 0], [1.25, 0]])


@pytest.mark.parametrize(
    "call", [lambda x: x + x, lambda x: x.sum(), lambda x: x.mul_(2), lambda x: torch.randn(2, dtype=x.dtype)]
)
def test_arithmetic_is_refused(call):
    with pytest.raises(NotImplementedError, match=r"not supported for torch\.float8_e4m3fn"):
        call(torch.ones(2, dtype=F8))


def test_ordinary_programs_do_not_load_them():
    code = "import sys, penlight; penlight.float8_e5m2, penlight.nn.Linear(1, 1).half(); print(*sys.modules)"
    assert "penlight._narrow" not in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_loaders_worker_sends_batches():
    loader = torch.utils.data.DataLoader(torch.tensor(VALUES, dtype=F8), batch_size=2, num_workers=1)
    assert [(batch.dtype, batch.tolist()) for batch in loader] == [(F8, VALUES)]
