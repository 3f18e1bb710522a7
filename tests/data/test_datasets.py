"""Datasets, samplers, collation, and loading without workers."""

import collections
import copy
import pickle
import types

import numpy as np
import pytest

import penlight as torch
from penlight.utils import data
from penlight.utils.data import DataLoader, default_collate, default_convert
from penlight.utils.data._utils.collate import collate, default_collate_fn_map

FOUR = range(4)
Point = collections.namedtuple("Point", "x y")


class Stream(data.IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(range(self.count))

    def __len__(self):
        return self.count


class Together(data.Dataset):
    def __len__(self):
        return 4

    def __getitems__(self, keys):
        return [10 * len(keys) + key for key in keys]


def listed(loader):
    return [batch.tolist() for batch in loader]


def test_datasets_combine():
    joined = data.Subset("abcd", [3, 0]) + data.ConcatDataset([[], "xy", [], "z"])
    assert ("".join(joined), joined[-2], joined.cumulative_sizes) == ("daxyz", "y", [2, 5])
    assert (list(Stream(2) + Stream(1)), len(Stream(2) + Stream(1))) == ([0, 1, 0], 3)
    assert data.StackDataset("ab", [1, 2])[1] == ("b", 2)
    assert data.StackDataset(a="abcd", b=Together()).__getitems__([1]) == [{"a": "b", "b": 11}]
    assert data.Subset(torch.arange(4), [2, 1])[[1, 0]].tolist() == [1, 2]


def test_getitems_is_preferred_but_never_bypasses_an_override():
    class Negated(data.Subset):
        def __getitem__(self, index):
            return -super().__getitem__(index)

    assert listed(DataLoader(data.Subset(Together(), [3, 2, 1]), 2)) == [[23, 22], [11]]
    assert listed(DataLoader(Negated(torch.arange(4), [3, 2]), 2)) == [[-3, -2]]


@pytest.mark.parametrize(("lengths", "expected"), [([7, 0, 3], [7, 0, 3]), ([0.25] * 4, [3, 3, 2, 2])])
def test_random_split_divides_every_sample(lengths, expected):
    parts = data.random_split(range(10), lengths)
    assert [len(part) for part in parts] == expected
    order = [sample for part in parts for sample in part]
    assert sorted(order) == list(range(10)) != order


def test_samplers():
    repeated = list(data.RandomSampler(FOUR, num_samples=10))
    assert len(repeated) == 10 and sorted(repeated[:4]) == sorted(repeated[4:8]) == list(FOUR)
    drawn = list(data.RandomSampler(FOUR, replacement=True, num_samples=70))
    assert (len(drawn), set(drawn)) == (70, set(FOUR))
    assert sorted(data.SubsetRandomSampler([9, 5, 7])) == [5, 7, 9]
    assert sorted(data.WeightedRandomSampler([1, 0, 5], 2, replacement=False)) == [0, 2]
    for drop_last, expected in [(False, [[0, 1, 2], [3]]), (True, [[0, 1, 2]])]:
        sampler = data.BatchSampler(data.SequentialSampler(FOUR), 3, drop_last)
        assert (list(sampler), len(sampler)) == (expected, len(expected))


def test_a_generator_alone_decides_the_shuffles():
    state = torch.get_rng_state()
    one, two = (DataLoader(range(20), 20, True, generator=torch.Generator().manual_seed(1)) for _ in "12")
    assert listed(one) == listed(two) != listed(one)
    assert torch.equal(torch.get_rng_state(), state)


def test_collation_keeps_the_structure():
    def sample(i):
        numbers = Point(i, [i / 2, i > 0, np.float32(i), np.full(2, i, "i2")])
        return collections.OrderedDict(
            numbers=numbers, rest=(str(i), types.MappingProxyType({"t": torch.tensor(i)}))
        )

    batch = default_collate([sample(0), sample(1)])
    numbers, (names, proxy) = batch.values()
    assert [type(each) for each in (batch, numbers, batch["rest"])] == [collections.OrderedDict, Point, list]
    assert [(each.dtype, each.tolist()) for each in (numbers.x, *numbers.y)] == [
        (torch.int64, [0, 1]),
        (torch.float64, [0, 0.5]),
        (torch.bool, [False, True]),
        (torch.float32, [0, 1]),
        (torch.int16, [[0, 0], [1, 1]]),
    ]
    assert (names, type(proxy), proxy["t"].tolist()) == (("0", "1"), types.MappingProxyType, [0, 1])


def test_collation_of_unusual_tensors_is_stack():
    base, leaf = torch.arange(24.0).view(2, 3, 4), torch.ones(2, requires_grad=True)
    for samples in [
        [base.permute(2, 0, 1), base.permute(2, 0, 1).contiguous()],
        [base[0, 0].long(), base[0, 1] / 8],
        [torch.tensor([1j]).conj()] * 2,
        [torch.empty(0, 2)] * 3,
    ]:
        batch = default_collate(samples)
        assert batch.is_contiguous() and batch.tolist() == [sample.tolist() for sample in samples]
    default_collate([leaf.detach(), leaf]).sum().backward()
    assert leaf.grad.tolist() == [1, 1]
    assert default_collate([torch.empty(2, device="meta")]).is_meta


def test_collation_can_be_extended(monkeypatch):
    custom = {**default_collate_fn_map, (set, frozenset): lambda batch, collate_fn_map: set().union(*batch)}
    assert collate([[{1}], [{2}]], collate_fn_map=custom) == [{1, 2}]
    monkeypatch.setitem(default_collate_fn_map, torch.Tensor, lambda batch, collate_fn_map: len(batch))
    assert list(DataLoader(data.TensorDataset(torch.ones(3)), 2)) == [[2], [1]]


def test_without_batches_only_numpy_numbers_are_converted():
    words = np.array(["a"])
    (sample,) = DataLoader([(np.ones(2), {"k": np.int8(3)}, 4, words)], batch_size=None)
    assert (sample[0].tolist(), sample[1]["k"].dtype, sample[2]) == ([1, 1], torch.int8, 4)
    assert sample[3] is words and default_convert(None) is None


@pytest.mark.parametrize(
    "keys", [[4, 0, -1, 0], [np.int64(1), 2], [True], [torch.tensor(3)], [slice(2)], (1, 2)]
)
def test_rows_fetched_together_equal_rows_fetched_singly(keys):
    base = torch.randn(5, 3, 4, 2)
    tables = [
        base,
        base.permute(0, 3, 1, 2),
        base[:, 1, ::2],
        base[:, 0, 0, 0],
        base[:1].expand(5, -1, -1, -1),
    ]
    tables += [base.bfloat16(), base[:, :0], torch.arange(10)[::2], base.permute(3, 0, 1, 2)[1]]
    for dataset in (data.TensorDataset(*tables), data.TensorDataset(base.clone().requires_grad_())):
        (together,) = DataLoader(dataset, batch_sampler=[keys])
        for column, table in zip(together, dataset.tensors, strict=True):
            assert torch.equal(column, torch.stack([table[key] for key in keys]))
            assert column.is_contiguous() and column.requires_grad == table.requires_grad


def test_a_tensor_dataset_with_its_own_lookup_is_asked():
    class Doubled(data.TensorDataset):
        def __getitem__(self, index):
            return 2 * self.tensors[0][index]

    assert listed(DataLoader(data.Subset(Doubled(torch.arange(3)), [2, 1]), 2)) == [[4, 2]]


def test_streams_are_cut_into_batches():
    for options, expected in [({}, [[0, 1], [2]]), ({"drop_last": True}, [[0, 1]])]:
        loader = DataLoader(Stream(3), 2, **options)
        assert (listed(loader), listed(loader), len(loader)) == (expected, expected, len(expected))
    assert list(DataLoader(Stream(3), None)) == [0, 1, 2]


def test_a_loader_can_be_copied_and_warns_of_what_has_no_use():
    loader = DataLoader(FOUR, 2, pin_memory=True)
    with pytest.warns(UserWarning, match="pin_memory"):
        assert listed(copy.deepcopy(loader)) == [[0, 1], [2, 3]]
    with pytest.warns(UserWarning, match="cores"):
        DataLoader(FOUR, num_workers=5000)
    with pytest.warns(UserWarning, match="none of"):
        data.random_split(FOUR, [0.9, 0.1])


@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        (ValueError, lambda: DataLoader(FOUR, 0)),
        (ValueError, lambda: DataLoader(FOUR, num_workers=-1)),
        (ValueError, lambda: DataLoader(FOUR, timeout=-1)),
        (ValueError, lambda: DataLoader(FOUR, prefetch_factor=2)),
        (ValueError, lambda: DataLoader(FOUR, persistent_workers=True)),
        (ValueError, lambda: DataLoader(FOUR, shuffle=True, sampler=FOUR)),
        (ValueError, lambda: DataLoader(FOUR, 2, batch_sampler=[FOUR])),
        (ValueError, lambda: DataLoader(FOUR, None, drop_last=True)),
        (ValueError, lambda: DataLoader(Stream(1), shuffle=True)),
        (ValueError, lambda: DataLoader([], shuffle=True)),
        (ValueError, lambda: DataLoader(FOUR, multiprocessing_context="fork")),
        (ValueError, lambda: DataLoader(FOUR, num_workers=1, multiprocessing_context="clone")),
        (TypeError, lambda: DataLoader(FOUR, num_workers=1, multiprocessing_context=3)),
        (ValueError, lambda: setattr(DataLoader(FOUR), "batch_size", 2)),
        (AssertionError, lambda: iter(DataLoader(FOUR, timeout=1))),
        (AssertionError, lambda: iter(DataLoader(FOUR, num_workers=1, prefetch_factor=0))),
        (NotImplementedError, lambda: pickle.dumps(iter(DataLoader(FOUR)))),
        (IndexError, lambda: list(DataLoader(data.TensorDataset(torch.ones(2)), sampler=[2]))),
        (AssertionError, lambda: data.TensorDataset(torch.ones(2), torch.ones(3))),
        (AssertionError, lambda: data.ConcatDataset([Stream(1)])),
        (AssertionError, lambda: list(data.ChainDataset([FOUR]))),
        (ValueError, lambda: data.ConcatDataset([FOUR])[-5]),
        (ValueError, lambda: data.StackDataset(FOUR, [1])),
        (ValueError, lambda: data.random_split(FOUR, [1, 1])),
        (ValueError, lambda: data.random_split(FOUR, [5, -1])),
        (ValueError, lambda: data.random_split(FOUR, [1.5, -0.5])),
        (TypeError, lambda: data.RandomSampler(FOUR, replacement=1)),
        (ValueError, lambda: data.WeightedRandomSampler([[1]], 1)),
        (TypeError, lambda: default_collate([None])),
        (TypeError, lambda: default_collate([np.array(["a"])])),
        (RuntimeError, lambda: default_collate([[1], [1, 2]])),
        (RuntimeError, lambda: default_collate([torch.ones(1), torch.ones(2)])),
    ],
)
def test_mistakes_raise(kind, mistake):
    with pytest.raises(kind):
        mistake()
