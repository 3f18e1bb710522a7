"""Small public tools, and functions that older programs call."""

import copy
import itertools
import pickle

import pytest

import penlight as torch
from penlight.utils import benchmark, collect_env
from penlight.utils._contextlib import _DecoratorContextManager
from penlight.utils.weak import WeakIdKeyDictionary


def test_the_order_of_dimensions():
    for order in itertools.permutations(range(3)):
        permuted = torch.empty(2, 3, 4).permute(order)
        assert permuted.permute(permuted.dim_order(ambiguity_check=True)).shape == (2, 3, 4)
    for shape in [(2, 3, 1, 1), (2, 1, 4, 4), (1, 3, 4, 4)]:
        assert torch.empty(shape, memory_format=torch.channels_last).dim_order() == (0, 2, 3, 1)
    assert torch.empty(1, 3).expand(4, 3).T.dim_order() == torch.empty(0, 3).T.dim_order() == (0, 1)
    assert torch.empty(2, 1, 4).dim_order(ambiguity_check=[torch.contiguous_format]) == (0, 1, 2)
    with pytest.raises(RuntimeError):
        torch.empty(2, 1, 4).dim_order(ambiguity_check=True)


def test_older_functions():
    x = torch.tensor([[3.0, 0.0], [0.0, -4.0]])
    assert (torch.nuclear_norm(x, True).tolist(), torch.frobenius_norm(x, (0, 1)).item()) == ([[7]], 5)
    assert x.clone().map2_(x[0], x, lambda a, b, c: a * b + c).tolist() == [[12, 0], [0, -4]]
    running = torch.zeros(2), torch.ones(2)
    found = torch.batch_norm_update_stats(torch.arange(6.0).view(3, 2), *running, 0.1)
    expected = torch.tensor([[2, 3], [8 / 3, 8 / 3], [0.2, 0.3], [1.3, 1.3]])
    torch.testing.assert_close(torch.stack([*found, *running]), expected)


def test_gamma_numbers_have_the_mean_and_the_slope_of_their_shape():
    shapes = torch.full((4000,), 2.5, requires_grad=True)
    draws, again = (torch._standard_gamma(shapes, torch.Generator().manual_seed(0)) for _ in range(2))
    draws.sum().backward()
    assert draws.equal(again) and abs(draws.mean() - 2.5) < 0.1 and abs(shapes.grad.mean() - 1) < 0.05


def test_kinds_of_storage():
    x = torch.ones(2)
    assert (x.storage().type(), x.storage_type()) == ("torch.FloatStorage", torch.FloatStorage)
    assert x.untyped_storage().type() == "torch.storage.UntypedStorage"
    assert x.storage().type(torch.IntStorage).tolist() == [1, 1]
    mine = type("Mine", (torch.UntypedStorage,), {})
    assert type(storage := mine([1, 2])) is mine and storage.tolist() == [1, 2]


def test_weak_keys_are_told_apart_by_identity():
    one, equal = torch.ones(2), torch.ones(2)
    table = WeakIdKeyDictionary([(one, [1])])
    assert (one in table, equal in table, 5 in table) == (True, False, False)
    table[equal] = [2]
    assert copy.deepcopy(table) == table
    del one
    assert list(table.values()) == [[2]]


def test_a_context_manager_decorates_a_generator():
    class Inside(_DecoratorContextManager):
        def __enter__(self):
            depth.append(1)

        def __exit__(self, *error):
            depth.pop()

    @Inside()
    def steps():
        yield from (len(depth) for _ in range(2))

    depth = []
    assert [(inner, len(depth)) for inner in steps()] == [(1, 0), (1, 0)]


def test_statistics_of_a_measurement():
    found = benchmark.Measurement(10, [1, 2, 3, 5.0], benchmark.TaskSpec("a", "pass"))
    assert (found.median, found.mean, found.iqr) == pytest.approx((0.25, 0.275, 0.175))
    assert found.has_warnings and pickle.loads(pickle.dumps(found)).title == "a"
    assert benchmark.Measurement.merge([found, found])[0].raw_times == found.times * 2


def test_timers_and_their_table():
    def timer(ticks, description):
        clock = [0]
        scope = {"clock": clock, "ticks": ticks}
        statement = "clock[0] += ticks * torch.get_num_threads()"
        options = {"label": "L", "sub_label": "row", "description": description, "num_threads": 2}
        return benchmark.Timer(statement, timer=lambda: clock[0] / 1e4, globals=scope, **options)

    threads = torch.get_num_threads()
    results = [timer(1, "a").timeit(5), timer(2, "b").blocked_autorange(), timer(3, "c").adaptive_autorange()]
    assert [each.median for each in results] == pytest.approx([2e-4, 4e-4, 6e-4])
    assert sum(results[1].raw_times) >= 0.2 and torch.get_num_threads() == threads
    assert all(word in str(benchmark.Compare(results)) for word in ("row", "200.0", "400.0", "600.0", "us"))


def test_the_environment_is_described():
    assert torch.__version__ in collect_env.get_pretty_env_info()
    assert "numpy==" in collect_env.get_env_info().pip_packages


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_equals_its_loop(reverse):
    from penlight._higher_order_ops.associative_scan import associative_scan

    def combine(earlier, later):
        return later[0] @ earlier[0], later[0] @ earlier[1] + later[1]

    torch.manual_seed(0)
    xs, totals = (torch.rand(5, 2, 2), torch.rand(5, 2, 1)), []
    for each in list(zip(*xs))[:: -1 if reverse else 1]:
        totals.append(combine(totals[-1], each) if totals else each)
    expected = tuple(map(torch.stack, zip(*totals[:: -1 if reverse else 1])))
    torch.testing.assert_close(associative_scan(combine, xs, 0, reverse, "generic"), expected)


def test_fused_layers_compute_the_same():
    nn, quantization = torch.nn, torch.ao.quantization
    torch.manual_seed(0)
    layers = [
        nn.Conv1d(2, 3, 2),
        nn.BatchNorm1d(3),
        nn.ReLU(),
        nn.ConvTranspose1d(3, 2, 2),
        nn.BatchNorm1d(2),
    ]
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
    model(x := torch.randn(4, 2, 5))
    with pytest.raises(AssertionError):
        quantization.fuse_modules(model, ["1", "2"])
    fused = quantization.fuse_modules(model.eval(), [["1", "2", "3"], ["4", "5"]])
    torch.testing.assert_close(fused(x), model(x))
    assert list(fused.state_dict()) == ["1.0.weight", "1.0.bias", "4.weight", "4.bias"]
    with pytest.raises(AssertionError):
        quantization.fuse_modules(model, ["3", "4"])
