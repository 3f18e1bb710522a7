"""Packing and padding batches of sequences."""

import pytest

import penlight
from penlight.nn.utils import rnn


def sequences(*lengths):
    return [penlight.arange(float(length)) + 10 * at for at, length in enumerate(lengths)]


def test_packing_sorts_by_length_and_goes_step_by_step():
    packed = rnn.pack_sequence(sequences(1, 3, 2, 3), enforce_sorted=False)
    assert packed.data.tolist() == [10, 30, 20, 0, 11, 31, 21, 12, 32]
    assert [each.tolist() for each in packed[1:]] == [[4, 3, 2], [1, 3, 2, 0], [3, 0, 2, 1]]
    assert [each.tolist() for each in rnn.unpack_sequence(packed)] == [
        each.tolist() for each in sequences(1, 3, 2, 3)
    ]


def test_padding_a_packed_batch():
    packed = rnn.pack_sequence(sequences(2, 1))
    padded, lengths = rnn.pad_packed_sequence(packed, batch_first=True, padding_value=-1, total_length=3)
    assert (padded.tolist(), lengths.tolist()) == ([[0, 1, -1], [10, -1, -1]], [2, 1])
    assert packed.sorted_indices is None


def test_padding_sides():
    assert rnn.pad_sequence(sequences(1, 2), padding_value=9).tolist() == [[0, 10], [9, 11]]
    assert rnn.pad_sequence(sequences(1, 2), True, 9, "left").tolist() == [[9, 0], [10, 11]]


def test_gradient_skips_the_padding():
    padded = penlight.ones(2, 3, 2, requires_grad=True)
    packed = rnn.pack_padded_sequence(padded, penlight.tensor([1, 2]), batch_first=True, enforce_sorted=False)
    rnn.pad_packed_sequence(packed)[0].sum().backward()
    assert padded.grad[:, :, 0].tolist() == [[1, 0, 0], [1, 1, 0]]


def test_conversion_reaches_the_data_only():
    packed = rnn.pack_sequence(sequences(1, 2), enforce_sorted=False)
    assert packed.float() is packed
    assert [each.dtype for each in packed.double()] == [penlight.float64, *[penlight.int64] * 3]


@pytest.mark.parametrize("lengths", [[1, 2], [2, 0], [4, 1], [2], [[2, 1]]])
def test_bad_lengths(lengths):
    with pytest.raises(RuntimeError, match="length"):
        rnn.pack_padded_sequence(penlight.zeros(3, 2), lengths)


def test_bad_padding():
    with pytest.raises(ValueError, match="total_length"):
        rnn.pad_packed_sequence(rnn.pack_sequence(sequences(2)), total_length=1)
    with pytest.raises(RuntimeError, match="empty"):
        rnn.pad_sequence([])
    with pytest.raises(RuntimeError, match="differ"):
        rnn.pad_sequence([penlight.zeros(2, 1), penlight.zeros(3, 4)])
