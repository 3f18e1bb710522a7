"""What one process can check: a world of one, bad arguments, and the sampler."""

import pickle
import subprocess
import sys
from datetime import timedelta

import pytest

import penlight as torch
import penlight.distributed as dist
from penlight import nn
from penlight.distributed import ReduceOp
from penlight.futures import Future
from penlight.nn.parallel import DistributedDataParallel as DDP
from penlight.utils.data import DistributedSampler


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def world():
    dist.init_process_group()
    yield
    dist.destroy_process_group()


def test_without_the_extra_only_real_use_fails():
    code = """if True:
        import sys
        import penlight.distributed as dist, penlight.nn.parallel.distributed
        assert dist.is_available() and not dist.is_initialized() and dist.ReduceOp.SUM.name == "SUM"
        dist.init_process_group()
        dist.destroy_process_group()
        assert not {"mpi4py", "numpy"} & set(sys.modules)
        sys.modules["mpi4py"] = None
        assert not dist.is_available()
        from penlight._cli import main
        sys.argv = ["penlight", "run", "--nproc", "2", "script.py"]
        assert main() == 2
        dist.init_process_group()
    """
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()
    assert errors[0].startswith("penlight run: --nproc") and "`mpi` extra" in errors[0]
    assert errors[-1].startswith("RuntimeError") and "`mpi` extra" in errors[-1]


def test_a_world_of_one(world):
    assert (dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (0, 1, "gloo")
    x, out = torch.arange(6.0).view(2, 3).T, torch.empty(3, 2)
    dist.all_reduce(x, ReduceOp.AVG)
    for collective in (dist.all_gather_into_tensor, dist.reduce_scatter_tensor, dist.all_to_all_single):
        assert collective(out.zero_(), x, async_op=True).wait()
        assert out.tolist() == [[0, 3], [1, 4], [2, 5]]
    dist.all_gather_object(objects := [None], "a")
    assert objects == ["a"]
    model = DDP(nn.Linear(2, 1))
    model(x).sum().backward()
    assert model.module.weight.grad.tolist() == [[3, 12]]
    with pytest.raises(ValueError, match="exists already"):
        dist.init_process_group()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"backend": "nccl"}, RuntimeError, "no GPUs"),
        ({"backend": "smoke"}, ValueError, "not a backend"),
        ({"timeout": 3}, TypeError, "timedelta"),
        ({"timeout": timedelta(-1)}, ValueError, "negative"),
        ({"init_method": "udp://127.0.0.1:1"}, RuntimeError, "tcp://"),
        ({"init_method": "tcp://127.0.0.1", "rank": 0, "world_size": 2}, ValueError, "HOST:PORT"),
        ({"world_size": 2}, ValueError, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, ValueError, "no rank 2"),
        ({"rank": 0, "world_size": 2}, ValueError, "MASTER_ADDR"),
        ({"store": dist.HashStore()}, AssertionError, "rank and world_size"),
        ({"device_id": 0}, ValueError, "accelerator"),
    ],
)
def test_bad_starts(arguments, error, message):
    with pytest.raises(error, match=message):
        dist.init_process_group(**arguments)
    assert not dist.is_initialized()
    with pytest.raises(ValueError, match="init_process_group"):
        dist.get_rank()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: dist.all_reduce([x]), TypeError),
        (lambda x: dist.all_reduce(x, "sum"), TypeError),
        (lambda x: dist.all_reduce(x, ReduceOp.BAND), RuntimeError),
        (lambda x: dist.all_reduce(x.long(), ReduceOp.AVG), RuntimeError),
        (lambda x: dist.all_reduce(x * 1j, ReduceOp.MAX), ValueError),
        (lambda x: dist.all_reduce(x.expand(2, 2)), RuntimeError),
        (lambda x: dist.all_reduce(x.to("meta")), RuntimeError),
        (lambda x: dist.all_reduce(x, group="world"), TypeError),
        (lambda x: dist.broadcast(x), ValueError),
        (lambda x: dist.broadcast(x, 1), RuntimeError),
        (lambda x: dist.all_gather([x, x], x), RuntimeError),
        (lambda x: dist.all_gather([x], x.long()), ValueError),
        (lambda x: dist.all_gather([x], torch.zeros(3)), RuntimeError),
        (lambda x: dist.all_gather_into_tensor(x, torch.zeros(3)), RuntimeError),
        (lambda x: dist.reduce_scatter(x, [torch.zeros(3)]), RuntimeError),
        (lambda x: dist.all_to_all_single(x, x, [1], [1]), RuntimeError),
        (lambda x: dist.gather(x), ValueError),
        (lambda x: dist.send(x, 0), ValueError),
        (lambda x: dist.P2POp(dist.send, x, 0), ValueError),
        (lambda x: dist.new_group([0, 0]), ValueError),
        (lambda x: dist.new_group([1]), ValueError),
        (lambda x: DDP(nn.ReLU()), RuntimeError),
        (lambda x: DDP(nn.LazyLinear(1)), RuntimeError),
        (lambda x: DDP(nn.Linear(1, 1), device_ids=[0]), ValueError),
        (lambda x: dist.algorithms.join.Join([]), ValueError),
    ],
)
def test_bad_calls_change_nothing(world, call, error):
    x = torch.ones(2)
    with pytest.raises(error):
        call(x)
    dist.all_reduce(x)
    assert x.tolist() == [1, 1]


def test_the_sampler_gives_pytorchs_indices():
    shuffled = [DistributedSampler(range(10), 3, rank, seed=5) for rank in range(3)]
    for sampler in shuffled:
        sampler.set_epoch(2)
    assert list(map(list, shuffled)) == [[5, 4, 9, 2], [0, 1, 6, 5], [3, 7, 8, 0]]
    cut = [DistributedSampler(range(10), 3, rank, drop_last=True) for rank in range(3)]
    assert list(map(list, cut)) == [[4, 5, 0], [1, 3, 8], [7, 9, 6]]
    assert (len(shuffled[0]), len(cut[0])) == (4, 3)
    assert [list(DistributedSampler("ab", 5, rank, shuffle=False)) for rank in (2, 3, 4)] == [[0], [1], [0]]
    assert list(DistributedSampler([], 3, 2)) == []
    with pytest.raises(ValueError, match="no rank 2"):
        DistributedSampler("ab", 2, 2)


def test_sync_batch_norm_in_one_process_is_batch_norm():
    plain, x = nn.BatchNorm2d(2), torch.randn(3, 2, 2, 2)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(plain)
    assert synced.weight is plain.weight and synced(x).equal(plain(x))
    assert b"nn.modules.batchnorm" in (stored := pickle.dumps(synced))
    assert type(pickle.loads(stored)) is nn.SyncBatchNorm


def test_futures_chain_values_and_errors():
    first = Future()
    half = first.then(lambda future: future.value() / 2)
    failed = half.then(lambda future: future.value() / 0)
    with pytest.raises(RuntimeError, match="no value yet"):
        half.value()
    first.set_result(3)
    assert torch.futures.wait_all([first, half]) == [3, 1.5]
    with pytest.raises(ZeroDivisionError):
        failed.wait()
    with pytest.raises(RuntimeError, match="already"):
        first.set_result(4)


def test_libraries_can_see_which_groups_are_left():
    from penlight.distributed.distributed_c10d import _pg_map

    dist.init_process_group()
    try:
        first, second = dist.new_group([0]), dist.new_group([0], backend="mpi")
        assert list(_pg_map) == [dist.group.WORLD, first, second]
        assert [backend for backend, _ in _pg_map.values()] == ["gloo", "gloo", "mpi"]
        dist.destroy_process_group(first)
        assert list(_pg_map) == [dist.group.WORLD, second]
    finally:
        dist.destroy_process_group()
    assert not _pg_map
