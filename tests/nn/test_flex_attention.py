"""`flex_attention`, against a loop over the queries."""

import math
from itertools import product

import pytest

import penlight as torch
from penlight.nn.attention import flex_attention as flex
from penlight.testing import assert_close

DOCUMENTS, SLOPES = torch.tensor([[0, 0, 1, 1, 1], [0, 1, 1, 1, 2]]), torch.tensor([0.5, 1, 2, 4])
MASKS = {
    "none": None,
    "strictly earlier": lambda b, h, q, k: q > k,
    "mixed": flex.or_masks(
        flex.and_masks(lambda b, h, q, k: DOCUMENTS[b, q] == DOCUMENTS[b][k], lambda b, h, q, k: q >= k),
        lambda b, h, q, k: k == h,
    ),
}
SCORES = {"plain": None, "sloped": lambda score, b, h, q, k: score.tanh() - SLOPES[h] * (q - k).abs()}


def operands():
    torch.manual_seed(0)
    shapes = (2, 4, 5, 3), (2, 2, 5, 3), (2, 2, 5, 2)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def looped(query, key, value, score_mod, mask_mod):
    rows, totals = [], []
    for b, h, q in product(*map(torch.arange, query.shape[:3])):
        seen = [k for k in torch.arange(5) if not mask_mod or mask_mod(b, h, q, k)]
        scores = [query[b, h, q] @ key[b, h // 2, k] / math.sqrt(3) for k in seen]
        weights = [
            (score_mod(score, b, h, q, k) if score_mod else score).exp() for score, k in zip(scores, seen)
        ]
        total = sum(weights, query.new_zeros(()))
        rows.append(sum((w / total * value[b, h // 2, k] for w, k in zip(weights, seen)), query.new_zeros(2)))
        totals.append(total.log())
    return torch.stack(rows).view(2, 4, 5, 2), torch.stack(totals).view(2, 4, 5)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("mask", MASKS)
def test_values_and_gradients(mask, score):
    tensors = operands()
    blocks = MASKS[mask] and flex.create_block_mask(MASKS[mask], 2, 4, 5, 5, BLOCK_SIZE=(2, 3))
    expected, lse = looped(*tensors, SCORES[score], MASKS[mask])
    plain = flex.flex_attention(*tensors, SCORES[score], blocks, enable_gqa=True)
    same, aux = flex.flex_attention(
        *tensors, SCORES[score], blocks, None, True, return_aux=flex.AuxRequest(True, True)
    )
    assert_close(aux.lse, lse)
    assert (aux.max_scores <= lse + 1e-9).all() and (aux.max_scores >= lse - math.log(5)).all()
    gradients = torch.autograd.grad(expected.square().sum(), tensors)
    for result in (plain, same):
        assert_close(result, expected)
        assert_close(torch.autograd.grad(result.square().sum(), tensors), gradients)


def test_a_tensor_that_the_function_reads_gets_a_gradient():
    tensors, bias = operands(), torch.zeros(5, 5, dtype=torch.float64, requires_grad=True)

    def attend(bias):
        return flex.flex_attention(*tensors, lambda s, b, h, q, k: s + bias[q, k], enable_gqa=True)

    assert torch.autograd.gradcheck(attend, bias, fast_mode=True)


def test_the_lists_of_blocks():
    causal = flex.create_block_mask(lambda b, h, q, k: q >= k, None, None, 5, 5, BLOCK_SIZE=2)
    counts = causal.kv_num_blocks, causal.full_kv_num_blocks, causal.q_num_blocks, causal.full_q_num_blocks
    assert [each.flatten().tolist() for each in counts] == [[1, 1, 3], [0, 1, 0], [2, 2, 1], [1, 0, 0]]
    assert causal.shape == (1, 1, 5, 5) and torch.equal(
        causal.to_dense()[0, 0], torch.ones(3, 3).int().tril()
    )
    assert causal.to("meta").kv_indices.is_meta and causal.kv_indices.is_cpu

    ones, places = torch.ones(1, 1, 5, 1), torch.arange(5.0).view(1, 1, 5, 1)
    diagonal = flex.BlockMask.from_kv_blocks(
        torch.ones(1, 1, 3).int(), torch.arange(3).view(1, 1, 3, 1).int(), BLOCK_SIZE=2, seq_lengths=(5, 5)
    )
    assert flex.flex_attention(ones, ones, places, block_mask=diagonal).flatten().tolist() == [
        0.5,
        0.5,
        2.5,
        2.5,
        4,
    ]

    step = causal[:, :, 1]  # as in decoding the token at 2
    step.seq_lengths = (1, 5)
    with pytest.raises(RuntimeError, match="set its mask_mod"):
        flex.flex_attention(ones[:, :, :1], ones, places, block_mask=step)
    step.mask_mod = lambda b, h, q, k: q + 2 >= k
    assert flex.flex_attention(ones[:, :, :1], ones, places, block_mask=step).item() == pytest.approx(1)
    with pytest.raises(ValueError, match="lengths"):
        flex.flex_attention(ones[:, :, :3], ones, places, block_mask=causal)
    with pytest.raises(ValueError, match="enable_gqa"):
        flex.flex_attention(*operands())


def test_a_dense_mask_from_either_kind_of_function():
    expected = torch.ones(1, 2, 3, 4).bool().tril()
    assert torch.equal(flex.create_mask(lambda b, h, q, k: q >= k, None, 2, 3, 4), expected)
    assert torch.equal(
        flex.create_mask(lambda s, b, h, q, k: s.where(q >= k, -math.inf), 1, 2, 3, 4), expected
    )
