"""torchaudio's ops, against plain loops and against every alignment written out."""

import math
from itertools import combinations, groupby, product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import penlight as torch

ops = torch.ops.torchaudio


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5), (torch.float16, 1e-2)]
)
@pytest.mark.parametrize("order", [1, 2, 3, 6])
def test_the_recursive_filter_goes_on_from_earlier_outputs(rng, order, dtype, tolerance):
    signal, coefficients = rng.normal(size=(2, 3, 40)), np.c_[rng.normal(size=(3, order - 1)) / 6, np.ones(3)]
    expected = np.concatenate((rng.normal(size=(2, 3, order - 1)), np.zeros_like(signal)), 2)
    output = torch.tensor(expected.T.copy(), dtype=dtype).permute(2, 1, 0)
    for time in range(40):
        earlier = (expected[..., time : time + order - 1] * coefficients[:, :-1]).sum(2)
        expected[..., time + order - 1] = signal[..., time] - earlier
    given = torch.tensor(signal, dtype=dtype), torch.tensor(coefficients, dtype=dtype)
    assert ops._lfilter_core_loop(*given, output) is output
    assert_allclose(output, expected, atol=tolerance)
    with pytest.raises(RuntimeError, match="a filter needs"):
        ops._lfilter_core_loop(*given, output[..., 1:])


def test_overdrive_carries_its_state_from_block_to_block(rng):
    dry, clipped = rng.normal(size=(2, 2, 30))
    steps = np.diff(clipped, prepend=0)
    wet = [sum(steps[:, back] * 0.995 ** (time - back) for back in range(time + 1)) for time in range(30)]
    state, output = torch.zeros(2, 2, dtype=torch.float64), torch.zeros(2, 30, dtype=torch.float64)
    for block in (np.s_[:, :11], np.s_[:, 11:11], np.s_[:, 11:]):
        ops._overdrive_core_loop(
            torch.tensor(dry[block]), torch.tensor(clipped[block]), *state, output[block]
        )
    assert_allclose(output, dry / 2 + np.transpose(wet) * 0.75, atol=1e-12)


def align(log_probs, labels, blank=0):
    return ops.forced_align(
        log_probs, ints([labels]), ints([log_probs.shape[1]]), ints([len(labels)]), blank
    )[0]


@pytest.mark.parametrize("blank", [0, 2])
@pytest.mark.parametrize("pattern", [[], [0], [0, 1], [1, 1], [0, 1, 1, 0], [0, 0, 0, 1]])
def test_forced_align_finds_the_likeliest_path(rng, pattern, blank):
    labels, log_probs = [(1, 2 - blank)[at] for at in pattern], rng.normal(size=(6, 3))
    paths = [
        path for path in product(range(3), repeat=6) if [c for c, _ in groupby(path) if c != blank] == labels
    ]
    best = max(paths, key=lambda path: log_probs[range(6), path].sum())
    found = align(torch.tensor(log_probs[None]), labels, blank)
    assert found.tolist() == [list(best)] and found.dtype is torch.int32


def test_forced_align_refuses_what_has_no_path():
    flat = torch.zeros(1, 4, 3)
    assert align(flat, [1, 2]).tolist() == [[1, 2, 2, 2]]
    for log_probs, labels, message in (
        (flat, [1, 1, 1], "take 5 frames of 4"),
        (flat, [3], "from 0 to 2"),
        (flat - math.inf, [1], "no alignment"),
        (flat * math.nan, [1], "NaN"),
        (flat.expand(2, 4, 3), [1], "one sequence"),
    ):
        with pytest.raises(RuntimeError, match=message):
            align(log_probs, labels)


def transducer_loss(log_probs, labels, frames, blank):
    moves, totals = frames - 1 + len(labels), []
    for emitting in combinations(range(moves), len(labels)):
        time, place, total = 0, 0, 0
        for move in range(moves + 1):
            emits = move in emitting
            total = total + log_probs[time, place, labels[place] if emits else blank]
            time, place = time + (not emits), place + emits
        totals.append(total)
    return -torch.stack(totals).logsumexp(0)


@pytest.mark.parametrize("fused", [True, False])
def test_the_transducer_loss_sums_over_all_paths(rng, fused):
    logits = torch.tensor(rng.normal(size=(4, 4, 4, 5)), requires_grad=True)
    targets, frames, lengths = [[1, 1, 3], [0, 2, -1], [9, 9, 9], [3, 0, 1]], [4, 3, 2, 1], [3, 2, 0, 3]
    log_probs = logits.log_softmax(3) if fused else logits
    expected = torch.stack(
        [transducer_loss(log_probs[at], targets[at][: lengths[at]], frames[at], 4) for at in range(4)]
    )
    [gradient] = torch.autograd.grad(expected.sum(), logits)
    padded = logits.detach().clone()
    padded[1, 3:] = padded[2, :, 1:] = math.nan
    for clamp, bound in ((-1.0, math.inf), (0.1, 0.1)):
        losses, slopes = ops.rnnt_loss_forward(
            padded, *map(ints, (targets, frames, lengths)), 4, clamp, fused
        )
        assert_allclose(losses, expected.detach())
        assert_allclose(slopes, gradient.clamp(-bound, bound), atol=1e-12)
    for wrong, message in (
        ((targets, [5, 3, 2, 1], lengths), "logit_lengths"),
        ((targets, frames, [3, 2, -1, 3]), "target_lengths"),
        ((targets, frames, [3, 3, 0, 3]), "from 0 to 4"),
    ):
        with pytest.raises(RuntimeError, match=message):
            ops.rnnt_loss_forward(padded, *map(ints, wrong), 4, -1.0, fused)


def test_torchcodec_is_refused_with_another_way_to_read_audio():
    with pytest.raises(OSError, match=r"compiled against PyTorch.*torchaudio\.load.*soundfile\.read"):
        torch.ops.load_library("site-packages/torchcodec/libtorchcodec_image.so")
