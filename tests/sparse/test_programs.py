"""Sparse tensors in modules, optimizers, checkpoints and other processes."""

import copy
import io
import subprocess
import sys
from pathlib import Path

import pytest

import penlight as torch
from penlight import nn, optim
from penlight._cli.inspect import summary
from penlight.testing import assert_close
from tests.sparse import programs


def graph_module(scale):
    module = nn.Module()
    module.weight = nn.Parameter((torch.eye(3) * scale).to_sparse())
    module.register_buffer("links", torch.ones(3, 3).tril(scale - 2).to_sparse_csr())
    module.register_buffer("again", module.links.detach())
    return module


def reloaded(value, weights_only=True, **options):
    stream = io.BytesIO()
    torch.save(value, stream, **options)
    return torch.load(io.BytesIO(stream.getvalue()), weights_only=weights_only)


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoints_keep_every_layout(zipped):
    given = programs.operands(torch)[0]
    given["buffer"] = nn.Buffer(given["c"], persistent=False)
    loaded = reloaded(given, _use_new_zipfile_serialization=zipped)
    assert repr(loaded) == repr(given)
    assert (loaded["c"].is_coalesced(), loaded["u"].is_coalesced(), loaded["buffer"].persistent) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_with_an_index_out_of_range_is_refused(zipped):
    broken = torch.eye(2).to_sparse()
    broken._indices()[0, 0] = 7
    with pytest.raises(RuntimeError, match="index 7"):
        reloaded(broken, _use_new_zipfile_serialization=zipped)


def test_a_module_converts_copies_and_loads():
    module, other = graph_module(1), graph_module(2)
    for twin in (copy.deepcopy(module), reloaded(module, weights_only=False)):
        assert repr(twin.state_dict(keep_vars=True)) == repr(module.state_dict(keep_vars=True))
        twin.load_state_dict(reloaded(other.state_dict()))
        assert repr(twin.state_dict()) == repr(other.state_dict()) != repr(module.state_dict())
    module.load_state_dict(module.state_dict())
    with pytest.raises(RuntimeError, match="strided in the state"):
        module.load_state_dict({**other.state_dict(), "links": torch.eye(3)})
    torch.sparse.sum(module.weight).backward()
    module.double()
    assert {module.weight.dtype, module.weight.grad.dtype, module.links.values().dtype} == {torch.float64}
    assert isinstance(module.weight, nn.Parameter) and not isinstance(module.weight.detach(), nn.Parameter)


def test_a_sparse_parameter_trains():
    module = graph_module(1)
    optimizer = optim.SGD(module.parameters(), lr=0.25)
    for _ in range(2):
        optimizer.zero_grad(set_to_none=False)
        torch.sparse.mm(module.weight, torch.ones(3, 1)).sum().backward()
        optimizer.step()
    assert_close(module.weight.to_dense(), torch.eye(3) / 2)


def test_a_write_in_place_reaches_aliases_and_is_seen_by_autograd():
    matrix, x = torch.eye(2).to_sparse(), torch.ones(2, 2, requires_grad=True)
    alias, product = matrix.detach(), matrix @ x
    matrix.data.mul_(2)
    assert alias.values().tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"modified|written|changed"):
        product.sum().backward()


def double(tensor):
    tensor.mul_(2)


def test_another_process_shares_the_values():
    shared = torch.eye(2).to_sparse_csr().share_memory_()
    process = torch.multiprocessing.get_context("spawn").Process(target=double, args=(shared,))
    process.start()
    process.join()
    assert shared.is_shared() and shared.values().tolist() == [2, 2]


def trained(name, options, sparse, rows, dense_step=None):
    torch.manual_seed(0)
    table = nn.Embedding(4, 3, padding_idx=3, sparse=sparse)
    optimizer = getattr(optim, name)(table.parameters(), lr=0.1, **options)
    for step, batch in enumerate(rows):
        optimizer.zero_grad()
        loss = table(torch.tensor(batch)).sin().sum() + table(torch.tensor(batch[:1])).sum()
        (loss + table.weight.sum() if step == dense_step else loss).backward()
        assert table.weight.grad.is_sparse == (sparse and step != dense_step)
        optimizer.step()
        optimizer.load_state_dict(reloaded(optimizer.state_dict()))
    return table.weight


@pytest.mark.parametrize("dense_step", [None, 1])
@pytest.mark.parametrize(("name", "options"), programs.TRAININGS[:4])
def test_sparse_gradients_train_as_dense_ones(name, options, dense_step):
    rows = [[0, 2, 0, 3], [1], [3], [2, 2, 1]]
    assert_close(*(trained(name, options, sparse, rows, dense_step) for sparse in (True, False)))


def test_sparse_adam_is_adam_on_rows_that_every_step_uses():
    rows = [[0, 2, 0], [2, 0], [0, 2]]
    assert_close(trained("SparseAdam", {}, True, rows), trained("Adam", {}, False, rows))


@pytest.mark.parametrize(
    ("name", "options", "sparse"),
    [
        ("Adam", {}, True),
        ("RMSprop", {}, True),
        ("Adafactor", {}, True),
        ("SparseAdam", {}, False),
        ("SGD", {"weight_decay": 0.1}, True),
    ],
)
def test_optimizers_refuse_gradients_of_the_wrong_kind(name, options, sparse):
    with pytest.raises(RuntimeError, match="sparse"):
        trained(name, options, sparse, [[0]])


def test_a_gradient_scaler_unscales_sparse_gradients():
    table, scaler = nn.Embedding(3, 1, sparse=True), torch.GradScaler("cpu")
    scaler.scale(table(torch.tensor([1, 1])).sum()).backward()
    scaler.unscale_(optim.SparseAdam(table.parameters()))
    assert table.weight.grad.to_dense().flatten().tolist() == [0, 2, 0]


def test_autocast_casts_a_product():
    with torch.autocast("cpu"):
        product = torch.eye(3).to_sparse() @ nn.Linear(3, 3)(torch.ones(3, 3))
    assert product.dtype is torch.bfloat16


def test_assert_close_takes_sparse_tensors():
    assert_close(torch.eye(2).to_sparse(), torch.eye(2).to_sparse())
    with pytest.raises(AssertionError):
        assert_close(torch.eye(2).to_sparse(), torch.eye(2).flip(0).to_sparse())


def test_inspect_lists_the_parts(tmp_path):
    torch.save({"a": torch.eye(2).to_sparse()}, tmp_path / "a.pt")
    facts = summary(str(tmp_path / "a.pt"))
    assert ([each["name"] for each in facts["tensors"]], facts["unused_bytes"]) == (
        ["a.indices", "a.values"],
        0,
    )


def test_the_example_finds_the_communities():
    example = Path(__file__).parents[2] / "examples" / "graph_convolution.py"
    done = subprocess.run(
        [sys.executable, "-m", "penlight", "run", example], capture_output=True, text=True, check=True
    )
    assert float(done.stdout.split()[-1]) > 0.9


def test_importing_penlight_loads_none_of_it():
    check = "import sys, penlight; assert 'penlight.sparse' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
