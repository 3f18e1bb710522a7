"""What `pickle` itself writes. tests/parity has PyTorch open it."""

import copy
import pickle
import subprocess
import sys

import pytest

import penlight as torch

NAMES = """
import pickle, pickletools, torch
from torch import nn

layer = nn.TransformerEncoderLayer(2, 1, 2, activation="gelu")
tensor = torch.ones(2)
values = [
    tensor, tensor.to(torch.uint16), tensor.storage(), tensor.untyped_storage(), tensor.max(0), tensor.shape,
    tensor.device, tensor.dtype, tensor.to("meta"), torch.relu, torch.Tensor.sum, torch.Generator(), layer,
    nn.LSTM(1, 1), nn.LazyLinear(1), torch.optim.lr_scheduler.StepLR(torch.optim.Adam(layer.parameters()), 1),
    torch.distributions.Normal(0.0, 1.0).expand([2]), torch.utils.data.TensorDataset(tensor),
]
for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
    for value in values if protocol >= 2 else values[:4]:
        pickled = pickle.dumps(value, protocol)
        assert b"penlight" not in pickled, (value, protocol)
        assert type(pickle.loads(pickled)) is type(value), value

assert pickle.loads(b"ctorch._C._nn\\ngelu\\n.") is nn.functional.gelu
assert pickle.loads(b"ctorch._C._linalg\\nlinalg_norm\\n.") is torch.linalg.norm
assert pickle.loads(b"ctorch._C\\n_VariableFunctionsClass\\n.").relu is torch.relu
assert pickle.loads(b"ctorch._C\\nGenerator\\n.") is torch.Generator
"""


@pytest.mark.parametrize("late", [False, True])
def test_under_the_alias_a_pickle_names_only_torch(late):
    start = "import penlight.nn, penlight.optim; penlight.ones(1).max(0); penlight.install_as_torch()"
    command = ["-c", start + NAMES] if late else ["-m", "penlight", "run", "-c", NAMES]
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("order", [1, -1])
def test_a_storage_is_written_once_however_it_is_seen(order):
    base = torch.zeros(10_000)
    views = [base, base[1::2], base.view(torch.int16), base.storage(), base.untyped_storage()]
    pickled = pickle.dumps(views[::order])
    assert len(pickled) < 42_000
    whole, odd, bits, typed, untyped = pickle.loads(pickled)[::order]
    odd.fill_(1)
    assert whole[:2].tolist() == typed.tolist()[:2] == [0, 1] and bits[3] == 0x3F80
    assert untyped.data_ptr() == whole.data_ptr() and untyped.resizable()


def test_a_pickler_that_lives_on_does_not_stale_the_next(tmp_path):
    tensor = torch.zeros(2)
    with open(tmp_path / "first", "wb") as file:
        (first := pickle.Pickler(file)).dump(tensor)
    tensor.add_(1)
    assert pickle.loads(pickle.dumps(tensor)).tolist() == [1, 1]
    assert copy.copy(tensor).data_ptr() == tensor.data_ptr()
    del first
