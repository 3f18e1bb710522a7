"""Random indices of every kind, read, written and differentiated, against NumPy."""

import numpy as np
import pytest

import penlight
from tests.ops import harness

ROUNDS = 150
ALL = slice(None)


def random_part(rng, sizes, picked):
    """A part of an index for the dimensions `sizes`, and how many of them it uses."""
    kind, size = rng.choice(["int", "slice", "all", "positions", "mask", "none", "flag"]), sizes[0]
    if kind == "int" and size:
        return int(rng.integers(-size, size)), 1
    if kind == "slice":
        start, stop = (None if end == 7 else int(end) for end in rng.integers(-6, 8, 2))
        return slice(start, stop, int(rng.integers(1, 4))), 1
    if kind == "positions" and size:
        shape = [rng.choice([1, length, length]) for length in picked[rng.integers(len(picked)) :]]
        return rng.integers(-size, size, shape).astype(rng.choice([np.int64, np.int32])), 1
    if kind == "mask":
        width = rng.integers(1, min(len(sizes), 2) + 1)
        mask = np.zeros(sizes[:width], bool)
        if mask.size >= picked[-1]:
            mask.flat[rng.permutation(mask.size)[: picked[-1]]] = True
            return mask, width
    return {"none": (None, 0), "flag": (True, 0)}.get(kind, (ALL, 1))


def random_case(rng):
    """Each element's number, an index, and the numbers that it picks."""
    shape = tuple(rng.choice([0, 1, 2, 3, 4, 5], rng.integers(1, 5), p=[0.02, 0.08, 0.2, 0.3, 0.2, 0.2]))
    picked, parts, widths = tuple(rng.integers(1, 4, rng.integers(1, 3))), [], []
    while sum(widths) < len(shape):
        part, width = random_part(rng, shape[sum(widths) :], picked)
        parts.append(part)
        widths.append(width)
    numbers = np.arange(np.prod(shape)).reshape(shape)
    # Unlike NumPy, PyTorch applies integers first, so that they do not count among the arrays.
    integers = [
        part if type(part) is int else ALL for part, width in zip(parts, widths) for _ in range(width)
    ]
    chosen = np.asarray(numbers[tuple(integers)])[(*(part for part in parts if type(part) is not int), ...)]
    if whole := [at for at, part in enumerate(parts) if part is ALL]:
        parts[rng.choice(whole)] = rng.choice([ALL, ...])
    while parts and parts[-1] is ALL and not any(part is ... for part in parts):
        parts.pop()
    return numbers, parts, chosen


def as_index(rng, parts):
    def converted(part):
        if type(part) is int:
            return [part, np.int64(part), penlight.tensor(part)][rng.integers(3)]
        if not isinstance(part, np.ndarray):
            return part
        return [part, part.tolist(), harness.stepped(penlight.from_numpy(part))][rng.integers(3)]

    index = tuple(map(converted, parts))
    return index[0] if len(index) == 1 and not isinstance(index[0], list) else index


def random_tensor(rng, shape):
    layout = rng.choice([harness.dense, *harness.LAYOUTS])
    return layout(penlight.from_numpy(np.asarray(rng.integers(-99, 99, shape), float)))


@pytest.fixture(params=["tuned", "portable"])
def rng(request):
    before = penlight._C.set_tuned_kernels(request.param == "tuned")
    yield np.random.default_rng(len(request.param))
    penlight._C.set_tuned_kernels(before)


def assert_equal(tensor, expected):
    np.testing.assert_array_equal(harness.array(tensor), np.asarray(expected, float), strict=True)


def test_reading(rng):
    for _ in range(ROUNDS):
        numbers, parts, chosen = random_case(rng)
        x, seed = random_tensor(rng, numbers.shape).requires_grad_(), random_tensor(rng, chosen.shape)
        result = x[as_index(rng, parts)]
        assert_equal(result, harness.array(x).ravel()[chosen])
        is_basic = not any(isinstance(part, np.ndarray | bool) for part in parts)
        assert penlight._C.same_storage(result, x) == is_basic
        result.backward(seed)
        totals = np.bincount(chosen.ravel(), harness.array(seed).ravel(), numbers.size)
        assert_equal(x.grad, totals.reshape(numbers.shape))


def test_writing(rng):
    for _ in range(2 * ROUNDS):
        numbers, parts, chosen = random_case(rng)
        x = random_tensor(rng, numbers.shape)
        shape = [rng.choice([1, size, size]) for size in chosen.shape[rng.integers(chosen.ndim + 1) :]]
        values = random_tensor(rng, shape).requires_grad_(bool(shape))
        expected = harness.array(x).flatten()
        for number, value in zip(chosen.flat, np.broadcast_to(harness.array(values), chosen.shape).flat):
            expected[number] = value  # of repeated indices, the last wins
        x[as_index(rng, parts)] = values if shape else values.item()
        assert_equal(x, expected.reshape(numbers.shape))
        if shape and len(set(chosen.flat)) == chosen.size:
            seed = random_tensor(rng, numbers.shape)
            x.backward(seed)
            arrived = penlight.from_numpy(harness.array(seed).ravel()[chosen])
            assert_equal(values.grad, harness.array(arrived.sum_to_size(values.shape)))


def test_overwritten_elements_get_no_gradient(rng):
    for _ in range(ROUNDS):
        numbers, parts, chosen = random_case(rng)
        leaf = random_tensor(rng, numbers.shape).requires_grad_()
        x = leaf.clone()
        x[as_index(rng, parts)] = random_tensor(rng, chosen.shape)
        x.sum().backward()
        assert_equal(leaf.grad, ~np.isin(numbers, chosen))


def test_an_index_out_of_range_changes_nothing(rng):
    tried = 0
    while tried < ROUNDS:
        numbers, parts, chosen = random_case(rng)
        at = rng.integers(len(parts)) if parts and chosen.size else None
        part = None if at is None else parts[at]
        if type(part) is int:
            parts[at] = int(rng.choice([5, -6, 1 << 62]))
        elif isinstance(part, np.ndarray) and part.dtype == bool:
            parts[at] = np.concatenate([part, part])
        elif isinstance(part, np.ndarray):
            part.flat[-1] = rng.choice([5, -6, np.iinfo(part.dtype).max, np.iinfo(part.dtype).min])
        else:
            continue
        tried += 1
        x, index = random_tensor(rng, numbers.shape), as_index(rng, parts)
        before, version = harness.array(x), x._version
        with pytest.raises(IndexError):
            x[index]
        for values in (1000, random_tensor(rng, chosen.shape)):
            with pytest.raises(IndexError):
                x[index] = values
        assert_equal(x, before)
        assert x._version == version


def test_values_and_indices_may_share_memory_with_the_target(rng):
    x = penlight.tensor([2, 0, 3, 1])
    x[x] = x
    assert x.tolist() == [0, 1, 2, 3]
    x[penlight.tensor([1, 2, 3])] = x[:3]
    assert x.tolist() == [0, 0, 1, 2]
    assert x.index_add_(0, x, x).tolist() == [0, 1, 3, 2]


@pytest.mark.parametrize(
    ("error", "index"),
    [
        (IndexError, 1.5),
        (IndexError, (0, 0, 0)),
        (IndexError, penlight.ones(2)),
        (IndexError, ([0, 1], [0, 1, 2])),
        (TypeError, "a"),
        (TypeError, slice(0.5)),
        (ValueError, slice(None, None, -1)),
    ],
)
def test_bad_indices_are_refused(error, index):
    with pytest.raises(error):
        penlight.zeros(3, 4)[index]
