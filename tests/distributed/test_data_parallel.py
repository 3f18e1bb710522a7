"""Two ranks on halves of each batch, against one process on the whole of it."""

import contextlib
import copy
import gc
import pickle

import pytest

import penlight as torch
import penlight.distributed as dist
from penlight import nn
from penlight.distributed.algorithms.join import Join
from penlight.nn.parallel import DistributedDataParallel as DDP
from penlight.utils.checkpoint import checkpoint
from tests.distributed.jobs import on_ranks


def close(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-5)


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def network():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(36, 8),
        nn.Tanh(),
        nn.Linear(8, 3),
    )


def mlp():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))


def train(model, batches, accumulate=1, set_to_none=True):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step, (x, labels) in enumerate(batches, start=1):
        waits = step % accumulate
        with model.no_sync() if waits and isinstance(model, DDP) else contextlib.nullcontext():
            nn.functional.cross_entropy(model(x), labels).backward()
        if not waits:
            optimizer.step()
            optimizer.zero_grad(set_to_none)


@on_ranks(2)
def test_two_ranks_end_with_the_weights_of_one_process(rank):
    batches = [(torch.randn(8, 2, 5, 5), torch.randint(3, (8,))) for _ in range(8)]
    halves = [(x.chunk(2)[rank], labels.chunk(2)[rank]) for x, labels in batches]
    for options, loop in [
        ({}, {}),
        ({"bucket_cap_mb": 1e-4}, {"accumulate": 2}),
        ({"gradient_as_bucket_view": True}, {"accumulate": 2}),
        ({"gradient_as_bucket_view": True, "bucket_cap_mb": 1e-4}, {"set_to_none": False}),
        ({"find_unused_parameters": True}, {"accumulate": 2}),
    ]:
        torch.manual_seed(0)
        train(alone := network(), batches, **loop)
        torch.manual_seed(rank)  # only rank 0 starts where the single process did
        replica = nn.SyncBatchNorm.convert_sync_batchnorm(network()).to(memory_format=torch.channels_last)
        train(model := DDP(replica, **options), halves, **loop)
        close(model.state_dict(), {f"module.{key}": value for key, value in alone.state_dict().items()})


@on_ranks(2)
def test_buckets_are_reduced_before_backward_ends(rank):
    model, x, seen = DDP(mlp(), bucket_cap_mb=1e-5), torch.randn(2, 4), []

    def look(gradient):
        seen.extend(work.wait() for work in model.reducer.started)

    model.module[0].weight.register_hook(look)
    model(x).sum().backward()
    assert len(seen) >= 3


@on_ranks(2)
def test_tied_frozen_and_mixed_parameters_with_plain_accumulation(rank):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = mlp()
            self.layers[2].weight = self.layers[0].weight
            self.layers[0].bias.requires_grad_(False)
            self.scale = nn.Parameter(torch.randn(1, dtype=torch.complex128))

        def forward(self, x):
            return {"loss": (self.layers(x) * self.scale).abs().mean()}

    alone, x = Mixed(), torch.randn(2, 2, 3, 4)
    model = DDP(copy.deepcopy(alone))
    for batch in x:
        alone(batch)["loss"].backward()
        model(x=batch[rank])["loss"].backward()
    close(gradients(model), gradients(alone))


@on_ranks(2)
def test_no_sync_keeps_gradients_local(rank):
    model = DDP(nn.Linear(1, 1, bias=False))
    with model.no_sync():
        model(torch.tensor([4.0 * rank])).backward()
    assert model.module.weight.grad.item() == 4 * rank
    model(torch.tensor([1.0])).backward()
    assert model.module.weight.grad.item() == 3


class Branches(nn.ModuleList):
    def __init__(self):
        super().__init__(nn.Linear(1, 1, bias=False) for _ in range(4))

    def forward(self, branch):
        return self[branch](torch.tensor([2.0 + branch]))


@on_ranks(2)
def test_unused_parameters(rank):
    model = DDP(Branches(), find_unused_parameters=True)
    with model.no_sync():
        model(2 * rank).backward()
    model(rank).backward()
    assert [None if each is None else each.item() for each in gradients(model)] == [2, 1.5, 2, None]
    strict = DDP(Branches())
    strict(0).backward()
    with pytest.raises(RuntimeError, match=r"1\.weight, 2\.weight, 3\.weight.*find_unused_parameters"):
        strict(0)


@on_ranks(2)
def test_checkpoints(rank):
    class Repeated(nn.Linear):
        def forward(self, x, times, reentrant):
            for _ in range(times):
                x = checkpoint(super().forward, x, use_reentrant=reentrant)
            return x.square().mean()

    x = torch.randn(2, 3, 4, requires_grad=True)
    for times, reentrant, static in [(1, True, False), (2, False, False), (2, True, True)]:
        alone = Repeated(4, 4)
        model = DDP(copy.deepcopy(alone), static_graph=static)
        alone(x, times, reentrant).backward()
        model(x[rank], times, reentrant).backward()
        close(gradients(model), gradients(alone))
    model = DDP(Repeated(4, 4))
    with pytest.raises(RuntimeError, match="static_graph=True"):
        model(x[rank], 2, True).backward()


@on_ranks(2)
def test_buffers(rank):
    for options, at_start, after_forward in [
        ({}, 0, 0),
        ({"broadcast_buffers": False}, rank, rank),
        ({"forward_sync_buffers": False}, 0, rank),
        ({"init_sync": False}, rank, 0),
    ]:
        norm = nn.BatchNorm1d(1).eval()
        norm.running_mean.fill_(rank)
        model = DDP(norm, **options)
        assert norm.running_mean == at_start
        norm.running_mean.fill_(rank)
        (model(torch.ones(2, 1)) + model(torch.ones(2, 1))).sum().backward()
        assert norm.running_mean == after_forward


def odd_buffers(value):
    return {
        "empty": torch.zeros(0, 3, dtype=torch.int16),
        "scalar": torch.tensor(value),
        "truths": torch.tensor([True, bool(value)]),
        "stepped": torch.full((6,), value, dtype=torch.int8)[::2],
        "transposed": (torch.arange(6.0).view(2, 3) + value).t(),
        "conjugate": torch.tensor([1 + value * 1j]).conj(),
        "zero": torch.tensor([0.0]) * (1 - 2 * value),
        "same": torch.tensor([float("nan"), 2.0]),
    }


@on_ranks(2)
def test_buffers_of_any_kind_get_the_first_ranks_bits_and_equal_ones_are_not_written(rank):
    layer = nn.Linear(1, 1)
    for name, buffer in odd_buffers(rank).items():
        layer.register_buffer(name, buffer)
    DDP(layer)
    torch.testing.assert_close(dict(layer.named_buffers()), odd_buffers(0), equal_nan=True)
    assert not layer.zero.signbit()
    assert layer.same._version == 0


@on_ranks(2)
def test_models_that_differ_give_every_rank_an_error(rank):
    for model, message in [
        (nn.Linear(2, 3 + rank), r"weight of torch.float32 and shape \(3, 2\).*\(4, 2\)"),
        (nn.Linear(2, 3, bias=bool(rank)), "nothing more where rank 1 has bias"),
        (nn.Linear(2, 3).to(torch.float64 if rank else torch.float32), "float32.*float64"),
        (nn.Linear(2, 3).requires_grad_(bool(rank)), "trained"),
    ]:
        before = copy.deepcopy(model.state_dict())
        with pytest.raises(RuntimeError, match=message):
            DDP(model)
        close(model.state_dict(), before)


@on_ranks(2)
def test_copies_and_rewrapped_modules_still_average(rank):
    model = DDP(nn.Linear(1, 1, bias=False))
    model(torch.ones(1))
    twins = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model), DDP(model.module)]
    del model
    gc.collect()
    for twin in twins:
        twin(torch.tensor([2.0 * rank])).backward()
        assert twin.module.weight.grad.item() == 1


@on_ranks(2)
def test_communication_hook(rank):
    def largest(sizes, bucket):
        sizes.append((bucket.index(), bucket.is_last(), [tuple(each.shape) for each in bucket.gradients()]))
        work = dist.all_reduce(bucket.buffer().half(), dist.ReduceOp.MAX, async_op=True)
        return work.get_future().then(lambda future: future.value()[0].float())

    model, sizes = DDP(nn.Linear(2, 1)), []
    model.register_comm_hook(sizes, largest)
    model(torch.tensor([rank, 2.0 - rank])).backward()
    assert model.module.weight.grad.tolist() == [[1, 2]]
    assert sizes == [(0, True, [(1,), (1, 2)])]


@on_ranks(2)
def test_sync_batch_norm_on_uneven_batches(rank):
    for cut, options in [
        (5, {}),
        (0, {"momentum": None}),
        (1, {"affine": False, "track_running_stats": False}),
    ]:
        alone, synced = nn.BatchNorm1d(3, **options).double(), nn.SyncBatchNorm(3, **options).double()
        for shape in [(7, 3), (7, 3, 2)]:
            x, weights = (torch.randn(shape).double() + 100).requires_grad_(), torch.randn(shape)
            mine = slice(cut, None) if rank else slice(cut)
            part = x[mine].detach().requires_grad_()
            expected, got = alone(x), synced(part)
            (expected * weights).sum().backward()
            (got * weights[mine]).sum().backward()
            close((got, part.grad), (expected[mine], x.grad[mine]))
        for gradient in gradients(synced):
            dist.all_reduce(gradient)
        close(gradients(synced), gradients(alone))
        close(synced.state_dict(), alone.state_dict())
    assert nn.SyncBatchNorm(3)(torch.randn(4, 3).bfloat16()).dtype is torch.bfloat16
    if rank == 0:  # evaluation needs no other rank
        close(synced.eval()(x), alone.eval()(x))


@on_ranks(2)
def test_join_on_uneven_inputs(rank):
    inputs = [list(torch.randn(count, 3, 4)) for count in (1, 3)]  # the first rank runs out first
    for by_world, options in [
        (True, {}),
        (False, {"bucket_cap_mb": 1e-5, "gradient_as_bucket_view": True}),
        (False, {"find_unused_parameters": True}),
    ]:
        alone = mlp()
        alone.register_buffer("steps", torch.zeros(()))
        alone.register_forward_hook(lambda module, x, y: y + 0 * module.steps.add_(1))
        model = DDP(copy.deepcopy(alone), **options)
        optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (alone, model)]
        for step in range(3):
            present = [own[step] for own in inputs if step < len(own)]
            (alone(torch.cat(present)).sum() / (2 if by_world else len(present))).backward()
            optimizers[0].step()
            alone.zero_grad()
        with model.join(divide_by_initial_world_size=by_world):
            for x in inputs[rank]:
                model(x).sum().backward()
                optimizers[1].step()
                model.zero_grad()
        close(model.module.state_dict(), alone.state_dict())
        for each in (model, alone):  # the ranks are still in step, and average as before
            each(inputs[0][0]).sum().backward()
        close(gradients(model), gradients(alone))


@on_ranks(2)
def test_join_can_raise_on_all_ranks_instead(rank):
    model, steps = DDP(mlp()), 0
    with pytest.raises(RuntimeError, match="1 of 2 ranks"), Join([model], throw_on_early_termination=True):
        for _ in range(2 + 2 * rank):
            model(torch.ones(4)).backward()
            steps += 1
    assert steps == 2


@on_ranks(2)
def test_the_private_setters_that_scripts_call(rank):
    module = nn.Linear(2, 1)
    module.spare = nn.Parameter(torch.ones(1))
    nn.init.constant_(module.bias, rank)
    DDP._set_params_and_buffers_to_ignore_for_model(module, ["bias"])
    model = DDP(module)
    model._set_static_graph()
    model(torch.full((2,), 1.0 + rank)).backward()
    assert (module.bias.item(), module.weight.grad.tolist()) == (rank, [[1.5, 1.5]])


@on_ranks(2)
def test_the_ready_made_hooks_average(rank):
    from penlight.distributed.algorithms.ddp_comm_hooks import default_hooks as hooks

    fine = 1 + 2**-9  # float16 holds it, and bfloat16 does not
    for hook, mean in [
        (hooks.allreduce_hook, fine),
        (hooks.fp16_compress_hook, fine),
        (hooks.bf16_compress_hook, 1),
    ]:
        model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1, bias=False))
        model.register_comm_hook(None, hook)
        model(torch.tensor([2 * fine * rank])).backward()
        assert model.module.weight.grad.item() == mean


@on_ranks(2)
def test_what_lightning_calls_to_evaluate_and_to_optimize_by_hand(rank):
    from penlight.distributed.utils import _sync_module_states

    nn.init.constant_((layer := nn.Linear(1, 1, bias=False)).weight, rank + 5)
    _sync_module_states(layer, None, 0, src=1, params_and_buffers_to_ignore=())
    assert layer.weight.item() == 6
    model = nn.parallel.DistributedDataParallel(layer)
    model.reducer.prepare_for_backward([])
    layer(torch.tensor([float(rank)])).backward()
    assert (layer.weight.grad.item(), model._get_ddp_logging_data()["rank"]) == (0.5, rank)
