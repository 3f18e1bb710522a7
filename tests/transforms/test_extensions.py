"""The ways in which libraries extend vmap, and the rest of `func`."""

import pytest

import penlight as torch
from penlight import func, nn
from penlight._compat import stateless_modules
from penlight._functorch import vmap as stages
from penlight.testing import assert_close
from penlight.utils._python_dispatch import TorchDispatchMode
from penlight.utils._pytree import tree_leaves, tree_map_only


@pytest.fixture
def cache(monkeypatch):
    """As tensordict does, it maps each argument once for each level's number, and keeps the result."""
    kept = {}

    def create(dims, values, level, spec):
        if level not in kept:
            kept[level] = [torch._C._functorch._add_batch_dim(x, dim, level) for x, dim in zip(values, dims)]
        return spec.unflatten(kept[level])

    monkeypatch.setattr(stages, "_create_batched_inputs", create)
    return kept


def test_a_library_can_keep_mapped_tensors_between_calls(cache):
    weight = torch.tensor([[1.0], [2.0]], requires_grad=True)
    for _ in range(3):
        with torch.no_grad():
            weight.add_(1)
            assert_close(func.vmap(torch.square)(weight), weight.square())
        total = func.vmap(torch.square)(weight).sum() + func.vmap(torch.square)(weight).sum()
        assert_close(torch.autograd.grad(total, weight)[0], 4 * weight)
    assert len(cache) == 2  # with gradients and without


def test_a_kept_tensor_is_not_used_once_its_original_has_other_memory(cache):
    weight = torch.ones(2, 1)
    func.vmap(torch.neg)(weight)
    weight.data = torch.full((2, 1), 5.0)
    assert func.vmap(torch.neg)(weight).tolist() == [[-5], [-5]]


def test_a_mapped_tensor_can_be_told_and_looked_at():
    def look(row):
        assert torch._C._functorch.is_batchedtensor(row) and torch._C._are_functorch_transforms_active()
        assert func.debug_unwrap(row).tolist() == [0, 1]
        return row

    assert not torch._C._functorch.is_batchedtensor(func.vmap(look)(torch.arange(2)))


class Recorder(TorchDispatchMode):
    def __init__(self):
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls.append((op, args, kwargs or {}, op(*args, **(kwargs or {}))))
        return self.calls[-1][-1]

    def replay(self, values):
        for op, args, kwargs, results in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, lambda x: values[id(x)], (args, kwargs))
            values.update(zip(map(id, tree_leaves(results)), tree_leaves(op(*args, **kwargs))))
        return values


def writing(x):
    y = x * 2
    column = y[:, 1]
    y.add_(x)
    column.mul_(x[0])
    x[1].sub_(y[0])
    return y + x, column


def test_functionalize_shows_a_program_that_writes_only_its_argument_at_the_end():
    x, other = torch.arange(4.0).view(2, 2).clone(), torch.tensor([[3.0, 1], [4, 2]])
    plain, expected = x.clone(), other.clone()
    with Recorder() as recorder:
        results = func.functionalize(writing)(x)
    assert_close((results, x), (writing(plain), plain))
    assert [str(op) for op, *_ in recorder.calls if op._schema.is_mutable] == ["aten.copy_.default"]
    values = recorder.replay({id(x): other})
    assert_close(([values[id(each)] for each in results], other), (list(writing(expected)), expected))
    assert_close(func.functionalize(writing)(x.clone()), writing(x.clone()))


def test_an_ensemble_of_functional_modules():
    torch.manual_seed(0)
    models = [nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)) for _ in range(2)]
    with pytest.raises(RuntimeError, match="has buffers"):
        stateless_modules.make_functional(models[0])
    models, x = [*map(func.replace_all_batch_norm_modules_, models)], torch.randn(4, 2)
    function, params, buffers = stateless_modules.combine_state_for_ensemble(models)
    assert_close(
        func.vmap(function, (0, 0, None))(params, buffers, x), torch.stack([each(x) for each in models])
    )
    function, params = stateless_modules.make_functional(models[0])
    assert_close(function(params, x), models[0](x))
