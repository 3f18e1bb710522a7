import numpy as np

from tests.ops.table import call, data, entry, indices

TABLE, FROZEN = data(5, 3), data(5, 3, grad=False)
WORDS, OFFSETS = np.array([4, 1, 1, 0, 3, 2, 1]), np.array([0, 3, 3, 5])
ONCE = ("float32",)


def shortened(weight, words, max_norm, norm_type):
    for word in set(words.flat):
        norm = np.linalg.norm(weight[word], norm_type)
        weight[word] *= max_norm / (norm + 1e-7) if norm > max_norm else 1
    return weight


def looked_up(words, weight, max_norm=None, norm_type=2, **gradient_options):
    return (weight if max_norm is None else shortened(weight, words, max_norm, norm_type))[words]


def bags(
    words,
    weight,
    offsets=None,
    mode="mean",
    per_sample_weights=1,
    include_last_offset=False,
    padding_idx=None,
):
    rows = weight[words] * np.asarray(per_sample_weights)[..., None]
    if offsets is not None:
        count = len(offsets) - include_last_offset
        words, rows = np.split(words, offsets[1:])[:count], np.split(rows, offsets[1:])[:count]
    kept = [bag[names != padding_idx] for names, bag in zip(words, rows)]
    return np.array([getattr(np, mode)(bag, 0) if len(bag) else np.zeros(weight.shape[1]) for bag in kept])


entry(
    "nn.functional.embedding",
    looked_up,
    call(indices(2, 4, high=5), TABLE),
    call(WORDS.astype(np.int32), data(5, 19)),
    call(np.array(2), TABLE),
    call(indices(0, high=5), TABLE),
    call(np.array([0, 2]), TABLE, padding_idx=-1, scale_grad_by_freq=True),
    errors=[
        (IndexError, call(np.array([5]), TABLE)),
        (IndexError, call(np.array([-1]), TABLE)),
        (IndexError, call(np.array([0, 5]), TABLE, max_norm=0.1)),
        (RuntimeError, call(data(2), TABLE)),
        (RuntimeError, call(WORDS, data(5))),
        (AssertionError, call(WORDS, TABLE, padding_idx=5)),
    ],
)
entry("embedding", lambda weight, words: weight[words], call(TABLE, WORDS))
entry(
    "embedding_renorm_",
    shortened,
    call(FROZEN, WORDS[:4], 1.5, 2.0),
    call(FROZEN, indices(2, 2, high=5), 3.0, 1.0),
    writes=True,
    errors=[(IndexError, call(FROZEN, np.array([0, 5]), 0.1, 2.0))],
)
entry(
    "nn.functional.embedding_bag",
    bags,
    *(call(WORDS, TABLE, OFFSETS, mode=mode, padding_idx=3) for mode in ("sum", "mean", "max")),
    call(indices(2, 4, high=5), TABLE),
    call(WORDS, TABLE, np.array([0, 2, 7]), mode="sum", per_sample_weights=data(7), include_last_offset=True),
    errors=[
        (ValueError, call(WORDS, TABLE)),
        (ValueError, call(WORDS, TABLE, OFFSETS, mode="min")),
        (RuntimeError, call(WORDS, TABLE, OFFSETS + 1)),
        (RuntimeError, call(WORDS + 1, TABLE, OFFSETS)),
        (NotImplementedError, call(WORDS, TABLE, OFFSETS, per_sample_weights=data(7))),
    ],
)


def bags_and_their_contents(weight, words, offsets, mode, padding_idx=None):
    parts = np.split(words, offsets[1:])
    kept = [part[part != padding_idx] for part in parts]
    sizes = winners = np.array([len(part) for part in kept])
    if mode == 2:
        winners = np.array(
            [p[weight[p].argmax(0)] if len(p) else np.zeros(weight.shape[1], int) for p in kept]
        )
    result = bags(words, weight, offsets, mode=("sum", "mean", "max")[mode], padding_idx=padding_idx)
    return result, np.repeat(range(len(parts)), [len(part) for part in parts]), sizes, winners


entry(
    "embedding_bag",
    bags_and_their_contents,
    *(call(TABLE, WORDS, OFFSETS, mode=mode, padding_idx=row) for mode in range(3) for row in (None, 3)),
    errors=[
        (RuntimeError, call(TABLE, WORDS, OFFSETS, mode=3)),
        (RuntimeError, call(TABLE, WORDS, OFFSETS, padding_idx=5)),
        (RuntimeError, call(data(5), WORDS, OFFSETS)),
    ],
)
entry(
    "nn.functional.one_hot",
    lambda classes, num_classes: np.eye(num_classes, dtype=int)[classes],
    call(indices(2, 3, high=4), 4),
    call(np.array(1), 3),
    call(indices(0, high=4), 2),
    dtypes=ONCE,
    errors=[
        (RuntimeError, call(WORDS, 4)),
        (RuntimeError, call(-WORDS, 5)),
        (RuntimeError, call(data(2), 5)),
        (RuntimeError, call(indices(0, high=4))),
    ],
)
