"""Three ranks, so that no power of two hides a mistake. NumPy says what each should end with."""

import multiprocessing
import time
from datetime import timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import penlight as torch
import penlight.distributed as dist
from penlight._core.dtypes import DTYPES
from penlight.distributed import ReduceOp
from tests.distributed.jobs import on_ranks

RANKS = range(3)
OPS = {
    ReduceOp.SUM: np.add, ReduceOp.PRODUCT: np.multiply, ReduceOp.MIN: np.minimum, ReduceOp.MAX: np.maximum,
    ReduceOp.BAND: np.bitwise_and, ReduceOp.BOR: np.bitwise_or, ReduceOp.BXOR: np.bitwise_xor,
}  # fmt: skip


def values(seed, shape=(2, 3), dtype=torch.float32):
    """Small whole numbers, whose sums and products every dtype holds exactly."""
    rng = np.random.default_rng(seed)
    real, imaginary = rng.integers(-3 if dtype.is_signed else 0, 4, (2, *shape))
    return torch.tensor(real + 1j * imaginary if dtype.is_complex else real).to(dtype)


def array(tensor):
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)


def layouts(tensor):
    """Tensors of equal values, in memory of their own."""
    yield tensor.clone()
    yield tensor.mT.contiguous().mT
    yield torch.stack([tensor, tensor], -1)[..., 1]
    yield torch.cat([tensor, tensor])[len(tensor) :]
    if tensor.is_complex():
        yield tensor.conj().resolve_conj().conj()


def same(got, expected):
    assert got.dtype is expected.dtype
    assert_array_equal(array(got), array(expected), strict=True)


def ops_for(dtype):
    if dtype.is_complex:
        return [ReduceOp.SUM]
    return list(OPS)[: 4 if dtype.is_floating_point else None]


@on_ranks(3)
def test_reductions_of_every_dtype_and_op(rank):
    for dtype in DTYPES:
        everyone = [values(each, (3, 4), dtype) for each in RANKS]
        for op in ops_for(dtype):
            expected = OPS[op].reduce([array(each) for each in everyone], dtype=array(everyone[0]).dtype)
            total, at_root, part = everyone[rank].clone(), everyone[rank].clone(), torch.empty(4, dtype=dtype)
            dist.all_reduce(total, op)
            dist.reduce(at_root, 1, op)
            dist.reduce_scatter_tensor(part, everyone[rank], op)
            assert_array_equal(array(total), expected, f"{dtype} {op}")
            assert_array_equal(array(at_root), expected if rank == 1 else array(everyone[rank]))
            assert_array_equal(array(part), expected[rank])


@on_ranks(3)
def test_awkward_numbers(rank):
    for dtype in (torch.float32, torch.bfloat16, torch.complex128):
        mean = torch.full((2,), 3 * rank, dtype=dtype)
        dist.all_reduce(mean, ReduceOp.AVG)
        assert mean.tolist() == [3, 3]
    rounded_once = torch.tensor([256, 1, 1], dtype=torch.bfloat16).roll(rank)
    dist.all_reduce(rounded_once)
    assert rounded_once.tolist() == [258] * 3
    for op, extreme in ((ReduceOp.MIN, 0), (ReduceOp.MAX, 2)):
        with_nan = torch.full((4,), float(rank))
        with_nan[rank] = float("nan")
        dist.all_reduce(with_nan, op)
        assert_array_equal(array(with_nan), [np.nan] * 3 + [extreme])
    for dtype, top in (
        (torch.uint8, 2**8),
        (torch.uint16, 2**16),
        (torch.uint32, 2**32),
        (torch.uint64, 2**63 + 9),
    ):
        large = torch.tensor([[1, top - 1, 2][rank]], dtype=dtype)
        dist.all_reduce(large, ReduceOp.MAX)
        assert large.item() == top - 1


@on_ranks(3)
def test_large_sums_have_equal_bits_on_all_ranks(rank):
    everyone = torch.randn(3, 700_001)
    total, copies = everyone[rank].clone(), torch.empty_like(everyone)
    dist.all_reduce(total)
    dist.all_gather_into_tensor(copies, total)
    np.testing.assert_allclose(array(total), array(everyone).sum(0), atol=1e-5)
    same(copies, total.expand(3, -1))


@on_ranks(3)
def test_every_collective_on_every_layout(rank):
    cases = [(dtype, (2, 3)) for dtype in (torch.bool, torch.bfloat16, torch.float32, torch.complex64)]
    for dtype, shape in [*cases, (torch.float32, (0, 3)), (torch.complex64, (2, 0))]:
        table = [[values(3 * sender + receiver, shape, dtype) for receiver in RANKS] for sender in RANKS]
        column = [row[rank] for row in table]
        for number in range(len(list(layouts(table[0][0])))):

            def laid(tensor, shift=rank, number=number):  # each rank has a layout of its own
                choices = list(layouts(tensor))
                return choices[(number + shift) % len(choices)]

            def blank(like=table[0][0], laid=laid):
                return laid(torch.ones_like(like))

            dist.all_reduce(got := laid(table[rank][0]))
            same(got, table[0][0] + table[1][0] + table[2][0])
            dist.reduce_scatter(got := blank(), list(map(laid, table[rank])))
            same(got, column[0] + column[1] + column[2])
            dist.broadcast(got := laid(table[rank][0]), 2)
            same(got, table[2][0])
            dist.scatter(got := blank(), list(map(laid, table[1])) if rank == 1 else None, 1)
            same(got, table[1][rank])
            dist.all_gather(got := [blank() for _ in RANKS], laid(table[rank][0]))
            same(torch.cat(got), firsts := torch.cat([row[0] for row in table]))
            dist.all_gather_into_tensor(got := blank(firsts), laid(table[rank][0]))
            same(got, firsts)
            dist.gather(laid(table[rank][0]), got := [blank() for _ in RANKS] if rank == 2 else None, 2)
            if rank == 2:
                same(torch.cat(got), firsts)
            dist.all_to_all(got := [blank() for _ in RANKS], list(map(laid, table[rank])))
            same(torch.cat(got), torch.cat(column))
            dist.all_to_all_single(got := blank(firsts), laid(torch.cat(table[rank])))
            same(got, torch.cat(column))
            sending = dist.isend(laid(table[rank][0]), (rank + 1) % 3)
            got = blank()
            assert dist.recv(got, (rank - 1) % 3) == (rank - 1) % 3
            same(got, table[rank - 1][0])
            sending.wait()


@on_ranks(3)
def test_uneven_scalar_expanded_and_aliased_operands(rank):
    dist.all_gather(got := [torch.empty(size) for size in RANKS], torch.tensor(float(rank)).expand(rank))
    assert torch.cat(got).tolist() == [1, 2, 2]
    received = torch.empty(3 * rank, dtype=torch.int64)
    dist.all_to_all_single(received, torch.arange(3) + 10 * rank, [rank] * 3, [0, 1, 2])
    assert received.tolist() == [[], [0, 10, 20], [1, 2, 11, 12, 21, 22]][rank]
    dist.all_reduce(scalar := torch.tensor(rank))
    assert scalar.item() == 3
    rows = torch.full((3, 2), rank)
    dist.all_gather_into_tensor(rows, rows[rank])
    assert rows.tolist() == [[0, 0], [1, 1], [2, 2]]
    dist.reduce_scatter_tensor(rows[rank], rows)
    assert rows[rank].tolist() == [3 * rank] * 2
    frozen = np.full(2, rank)
    frozen.flags.writeable = False
    dist.all_reduce(borrowed := torch.from_numpy(frozen))
    assert (borrowed.tolist(), frozen.tolist()) == ([3, 3], [rank, rank])
    with torch.inference_mode():
        metric = torch.ones(1)
        work = dist.all_reduce(metric, async_op=True)
    work.wait()
    assert metric.item() == 3


@on_ranks(3)
def test_writes_are_seen_by_autograd_and_by_packed_weights(rank):
    writes = [
        dist.all_reduce,
        lambda tensor: dist.all_reduce(tensor.T),
        lambda tensor: dist.all_gather_into_tensor(tensor, torch.ones(32, 96)),
        lambda tensor: dist.reduce_scatter(tensor, [torch.ones(96, 96)] * 3),
        lambda tensor: dist.broadcast(tensor.mul_(1) if rank == 0 else tensor, 0),
    ]
    for write in writes:
        weight, x = values(rank, (96, 96)), values(9, (16, 96))
        for _ in range(3):
            torch.nn.functional.linear(x, weight)
        product = (torch.ones(1, requires_grad=True) * weight).sum()
        write(weight)
        assert_array_equal(array(torch.nn.functional.linear(x, weight)), array(x) @ weight.clone().numpy().T)
        with pytest.raises(RuntimeError, match="modified"):
            product.backward()


@on_ranks(3)
def test_asynchronous_work_goes_in_order_and_without_being_waited_for(rank):
    total = torch.ones(2, 2).T[:, :1]
    works = [dist.all_reduce(total, async_op=True) for _ in range(3)]
    doubled = works[-1].get_future().then(lambda future: future.value()[0] * 2)
    deadline = time.monotonic() + 20
    while not doubled.done() and time.monotonic() < deadline:
        time.sleep(0.005)
    assert doubled.value().tolist() == [[54], [54]]
    assert all(work.is_completed() and work.wait() for work in works)
    same(works[0].result()[0], total)

    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait().item() == 9


@on_ranks(3)
def test_messages_match_by_tag_and_source(rank):
    if rank:
        for work in [dist.isend(torch.full((50_000,), 10 * rank + tag), 0, tag=tag) for tag in (1, 2)]:
            work.wait()
    else:
        got, senders = torch.empty(50_000, dtype=torch.int64), set()
        for tag in (2, 2, 1, 1):
            senders.add(sender := dist.recv(got, tag=tag))
            assert (got == 10 * sender + tag).all()
        assert senders == {1, 2}
    got = torch.empty(1)
    calls = [
        dist.P2POp(dist.isend, torch.tensor([float(rank)]), (rank + 1) % 3),
        dist.P2POp(dist.irecv, got, (rank - 1) % 3),
    ]
    works = dist.batch_isend_irecv(calls)
    assert all(work.wait() for work in works)
    assert got.item() == works[1].source_rank() == (rank - 1) % 3


@on_ranks(3)
def test_objects(rank):
    mine = {"rank": rank, "tensor": torch.full((30_000 * rank,), rank)}
    dist.all_gather_object(got := [None] * 3, mine)
    assert [(each["rank"], each["tensor"].sum()) for each in got] == [(0, 0), (1, 30_000), (2, 120_000)]
    dist.gather_object(None if rank else "x", got := [0] * 3 if rank == 1 else None, dst=1)
    assert got == (["x", None, None] if rank == 1 else None)
    dist.broadcast_object_list(got := [rank, str(rank)], src=2)
    assert got == [2, "2"]
    dist.scatter_object_list(got := [0], [None, "b", "c"] if rank == 0 else None)
    assert got == [[None, "b", "c"][rank]]
    if rank == 0:
        dist.send_object_list(["a", {1}], 2)
    if rank == 2:
        assert dist.recv_object_list(got := [None, None]) == 0
        assert got == ["a", {1}]


@on_ranks(3)
def test_groups(rank):
    ends, backwards = dist.new_group([2, 0]), dist.new_group([2, 1, 0], sort_ranks=False)
    tensor = torch.tensor([rank])
    if rank == 1:
        assert (ends, dist.get_rank(ends), dist.get_world_size(ends)) == (
            dist.GroupMember.NON_GROUP_MEMBER,
            -1,
            -1,
        )
        with pytest.warns(UserWarning, match="not in the group"):
            dist.broadcast(tensor, 2, ends)
    else:
        assert (dist.get_rank(ends), dist.get_process_group_ranks(ends)) == (rank // 2, [0, 2])
        assert (dist.get_group_rank(ends, 2), dist.get_global_rank(ends, 1)) == (1, 2)
        with pytest.raises(ValueError, match="rank 1 is not in"):
            dist.broadcast(tensor, 1, ends)
        dist.broadcast(tensor, 2, ends)
        dist.destroy_process_group(ends)
        with pytest.raises(ValueError, match="destroyed"):
            dist.barrier(ends)
    dist.all_gather_into_tensor(got := torch.empty(3, dtype=torch.int64), tensor + rank, backwards)
    assert got.tolist() == [4, 2, 2]
    alone, groups = dist.new_subgroups(1)
    assert (dist.get_process_group_ranks(alone), len(groups)) == ([rank], 3)


@on_ranks(3)
def test_ranks_that_disagree_all_get_an_error_and_can_go_on(rank):
    odd = rank == 2
    tensor, doubles = torch.ones(2, 3), torch.ones(2, 3, dtype=torch.float64)
    cases = {
        r"\(2, 3\).*\(2, 4\)": lambda: dist.all_reduce(torch.ones(2, 4) if odd else tensor),
        r"\(2, 3\).*\(3, 2\)": lambda: dist.broadcast(tensor.T if odd else tensor, 0),
        "float32.*float64": lambda: dist.all_reduce(doubles if odd else tensor),
        "SUM.*MAX": lambda: dist.all_reduce(tensor, ReduceOp.MAX if odd else ReduceOp.SUM),
        "from rank 0.*from rank 1": lambda: dist.broadcast(tensor, int(odd)),
        "all_reduce.*barrier": lambda: dist.barrier() if odd else dist.all_reduce(tensor),
        r"\(2,\).*\(1,\)": lambda: dist.all_gather([tensor[0, :1]] * 3, torch.zeros(1 + odd)),
        "list of 1.*list of 2": lambda: dist.broadcast_object_list([0] * (1 + odd)),
        "new_group": lambda: dist.new_group([0, 1, 2] if odd else [1, 0, 2], sort_ranks=False),
    }
    for message, case in cases.items():
        with pytest.raises(dist.DistBackendError, match=message):
            case()
    if rank == 0:
        dist.send(torch.zeros(7), 1)
    if rank == 1:
        with pytest.raises(dist.DistBackendError, match=r"\(7,\).*\(2, 3\)"):
            dist.recv(tensor, 0)
    dist.all_reduce(tensor.view(-1) if odd else tensor)
    assert (tensor == 3).all()


@on_ranks(3)
def test_a_timeout_names_the_missing_rank_and_waiting_sleeps(rank):
    hasty = dist.new_group()
    if rank != 1:
        before = time.process_time()
        with pytest.raises(RuntimeError, match=r"timed out after 0.5 s, waiting for ranks \[1"):
            dist.monitored_barrier(hasty, timedelta(seconds=0.5))
        assert time.process_time() - before < 0.25
        with pytest.raises(RuntimeError, match="failed earlier"):
            dist.barrier(hasty)
    dist.barrier()


def _communicate_from_a_fork():
    assert dist.get_world_size() == 3
    with pytest.raises(RuntimeError, match="forked child"):
        dist.barrier()


@on_ranks(3)
def test_forked_workers(rank):
    data = torch.utils.data
    loader = data.DataLoader(
        range(12),
        2,
        sampler=data.DistributedSampler(range(12)),
        num_workers=1,
        multiprocessing_context="fork",
    )
    total = 0
    for batch in loader:
        dist.all_reduce(batch)
        total += batch.sum()
    assert total == sum(range(12))
    child = multiprocessing.get_context("fork").Process(target=_communicate_from_a_fork)
    child.start()
    child.join()
    assert child.exitcode == 0


@on_ranks(3)
def test_each_differentiable_collective_passes_back_its_transpose(rank):
    """Summed over the ranks, <f(x), y> equals <x, the gradient that y gives>."""
    fn, size = dist.nn.functional, dist.get_world_size()
    torch.manual_seed(rank)
    for call in (
        fn.all_reduce,
        lambda x: fn.all_reduce(x, dist.ReduceOp.AVG),
        lambda x: fn.broadcast(x, 1),
        lambda x: fn.reduce(x, 1) * (rank == 1),
        lambda x: torch.stack(fn.all_gather(x)),
        lambda x: torch.stack(fn.gather(x, 1)),
        lambda x: fn.scatter(x.unbind(), 1),
        lambda x: fn.reduce_scatter(x.new_empty(2), x.unbind()),
        lambda x: torch.stack(fn.all_to_all([x.new_empty(2) for _ in x], x.unbind())),
        lambda x: fn.all_to_all_single(torch.empty_like(x), x),
    ):
        result = call(x := torch.randn(size, 2, dtype=torch.float64, requires_grad=True))
        result.backward(y := torch.randn_like(result))
        dist.all_reduce(sides := torch.stack([(result * y).sum(), (x * x.grad).sum()]).detach())
        assert sides[0] != 0 and torch.isclose(*sides)
    assert [each.item() for each in fn.all_gather(torch.tensor(rank))] == list(range(size))


@on_ranks(3)
def test_a_mesh_has_a_group_along_each_dimension(rank):
    from penlight.distributed._functional_collectives import (
        all_reduce,
        all_to_all_single_autograd,
        wait_tensor,
    )

    mesh = dist.init_device_mesh("cpu", (3, 1), mesh_dim_names=("rows", "columns"))
    assert (mesh.get_coordinate(), mesh.get_local_rank("rows")) == ((rank, 0), rank)
    assert (mesh["rows"].mesh.tolist(), mesh["columns"].mesh.tolist()) == ([0, 1, 2], [rank])
    got = all_to_all_single_autograd(torch.full((3,), rank), None, None, mesh["rows"])
    assert wait_tensor(got).tolist() == [0, 1, 2]
    assert all_reduce(mine := torch.tensor([rank]), "max", (mesh, 0)).item() == 2 and mine.item() == rank
    part = dist.DeviceMesh("cpu", [2, 0])
    assert part.get_coordinate() == [(1,), None, (0,)][rank]
    if rank != 1:
        dist.all_reduce(total := torch.tensor(rank + 1), group=part.get_group())
        assert total == 4
