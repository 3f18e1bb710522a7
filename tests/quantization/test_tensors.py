import copy
import io
import pickle

import numpy as np
import pytest

import penlight as torch
from penlight._cli.inspect import summary

VALUES = torch.arange(24.0).sin().view(2, 3, 4) * 20
SCALES, ZEROS = torch.tensor([0.125, 0.25, 0.5]), torch.tensor([0, 10, 100])


def per_tensor(dtype=torch.qint8):
    return torch.quantize_per_tensor(VALUES, 0.125, 3, dtype)


def per_channel(dtype=torch.qint8):
    return torch.quantize_per_channel(VALUES, SCALES, ZEROS, 1, dtype)


@pytest.mark.parametrize(("dtype", "integers"), [("qint8", "int8"), ("quint8", "uint8"), ("qint32", "int32")])
def test_values(dtype, integers):
    limits, dtype = np.iinfo(integers), getattr(torch, dtype)
    channels = SCALES.numpy()[:, None], ZEROS.numpy()[:, None]
    for tensor, (scale, zero) in ((per_tensor(dtype), (0.125, 3)), (per_channel(dtype), channels)):
        expected = np.clip(np.rint(VALUES.numpy() / scale) + zero, limits.min, limits.max)
        assert (tensor.dtype, tensor.is_quantized, tensor.int_repr().numpy().dtype) == (dtype, True, integers)
        np.testing.assert_array_equal(tensor.int_repr().numpy(), expected)
        np.testing.assert_array_equal(tensor.dequantize().numpy(), (expected - zero) * scale)


@pytest.mark.parametrize("make", [per_tensor, per_channel])
def test_views_and_copies_keep_the_values(make):
    tensor = make()
    for op in (
        lambda x: x[1],
        lambda x: x[:, 1],
        lambda x: x[:, 1:, ::2],
        lambda x: x[None, ..., 0],
        lambda x: x.transpose(0, 1).contiguous(),
        lambda x: x.unbind(1)[2],
        lambda x: x.split(2, 1)[0],
        lambda x: x.unflatten(2, (2, 2)),
        lambda x: x.data.clone(),
    ):
        assert torch.equal(op(tensor).dequantize(), op(tensor.dequantize()))


def test_ops_that_mix_channels_need_a_single_scale():
    for op in (lambda x: x.flatten(1), lambda x: x.repeat(1, 2, 1), lambda x: x[:, [2, 0]]):
        assert torch.equal(op(per_tensor()).dequantize(), op(per_tensor().dequantize()))
        with pytest.raises(RuntimeError, match="channels along one axis"):
            op(per_channel())


def through_a_file(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("make", [per_tensor, per_channel])
@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32], ids=str)
@pytest.mark.parametrize(
    "twin_of",
    [
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        through_a_file,
        lambda x: through_a_file(x, _use_new_zipfile_serialization=False),
    ],
)
def test_copies_keep_views_and_attributes(make, dtype, twin_of):
    tensor = make(dtype)
    tensor.note = "kept"
    twin, view = twin_of([tensor, tensor[1]])
    assert (twin.equal(tensor), view.equal(tensor[1]), twin.note) == (True, True, "kept")
    view.fill_(0)
    assert not twin[1].dequantize().any()
    assert tensor.equal(make(dtype))


def test_as_a_buffer():
    module, other = torch.nn.Module(), torch.nn.Module()
    module.register_buffer("table", per_tensor())
    other.register_buffer("table", torch.quantize_per_tensor(VALUES, 1.0, 0, torch.qint8))
    other.float().to("cpu").load_state_dict(module.state_dict())
    assert other.table.equal(module.table)


def test_inspect_lists_them(tmp_path):
    torch.save({"table": per_channel()}, tmp_path / "file")
    assert [(each["name"], each["dtype"]) for each in summary(tmp_path / "file")["tensors"]] == [
        ("table", "qint8")
    ]


def test_nothing_takes_the_integers_for_values():
    tensor = per_tensor()
    for use in (
        lambda x: x + 1,
        lambda x: VALUES * x,
        lambda x: x.sum(),
        lambda x: x.float(),
        lambda x: x.to(torch.int8),
        lambda x: x.view(torch.uint8),
        lambda x: VALUES.clone().copy_(x),
        lambda x: VALUES.clone().__setitem__(0, x[0]),
        lambda x: torch.cat([VALUES, x]),
        lambda x: torch.tensor(x, dtype=torch.float32),
        lambda x: torch.as_tensor(x, dtype=torch.float32),
        lambda x: torch.nn.functional.linear(VALUES, x[0]),
        lambda x: x.tolist(),
        np.asarray,
        np.from_dlpack,
    ):
        with pytest.raises((RuntimeError, TypeError, BufferError), match="quantised"):
            use(tensor)
    assert float(tensor[0, 0, 1]) == float(tensor.dequantize()[0, 0, 1])
