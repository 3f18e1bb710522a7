"""PyTorch's private functions that libraries call."""

import math

import pytest

import penlight as torch
from penlight import futures
from penlight.testing import assert_close


def test_the_arguments_of_to_are_parsed():
    assert torch._C._nn._parse_to("cpu", torch.int32, True) == (torch.device("cpu"), torch.int32, True, None)
    assert torch._C._nn._parse_to(torch.ones(1))[:2] == (torch.device("cpu"), torch.float32)


def test_a_checkpoint_is_read_entry_by_entry(tmp_path):
    torch.save(torch.tensor([1.5, 2.5]), path := tmp_path / "a.pt")
    reader = torch.PyTorchFileReader(str(path))
    assert reader.has_record("data.pkl") and "data/0" in reader.get_all_records()
    assert reader.get_storage_from_record("data/0", 2, torch.float32).tolist() == [1.5, 2.5]
    with pytest.raises(RuntimeError, match="too few"):
        reader.get_storage_from_record("data/0", 3, torch.float32)


def test_row_numbers_become_offsets_and_back():
    offsets = torch._convert_indices_from_coo_to_csr(torch.tensor([0, 2, 2]), 3)
    assert offsets.tolist() == [0, 1, 1, 3]
    assert torch._convert_indices_from_csr_to_coo(offsets, torch.tensor([4, 5, 6])).tolist() == [
        [0, 2, 2],
        [4, 5, 6],
    ]


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [("sum", [2, 0, 12]), ("mean", [2, math.nan, 4]), ("max", [2, -math.inf, 5]), ("prod", [2, 1, 60])],
)
def test_segments_are_reduced(reduce, expected):
    data, expected = torch.arange(2.0, 6), torch.tensor(expected, dtype=torch.float32)
    assert_close(
        torch.segment_reduce(data, reduce, lengths=torch.tensor([1, 0, 3])), expected, equal_nan=True
    )
    found = torch.segment_reduce(data[:, None], reduce, offsets=torch.tensor([0, 1, 1, 4]))
    assert_close(found[:, 0], expected, equal_nan=True)


def test_a_subclass_can_write_its_text_from_the_parts():
    x, parts = torch.tensor([[1, 2], [3, 4]]), torch._tensor_str
    assert parts._add_suffixes("tensor(" + parts._tensor_str(x, 7), [], 7, force_newline=False) == repr(x)
    assert parts.PRINT_OPTS.threshold == 1000


def test_tensors_are_flattened_together_and_parted():
    tensors = (torch.ones(2, 2), torch.zeros(3))
    assert_close(
        torch._utils._unflatten_dense_tensors(torch._utils._flatten_dense_tensors(tensors), tensors), tensors
    )


def test_futures_are_collected():
    parts = [torch.Future(), torch.Future()]
    whole = futures.collect_all(parts)
    parts[1].set_result(2)
    assert not whole.done()
    parts[0].set_result(1)
    assert [part.value() for part in whole.wait()] == [1, 2]
    assert futures.collect_all([]).wait() == []
    (failed := torch.Future()).set_exception(KeyError())
    with pytest.raises(KeyError):
        futures.collect_all([failed]).wait()


def test_a_tensor_is_rebuilt_over_a_storage_that_is_still_to_be_read():
    storage = torch.TypedStorage(dtype=torch.float32, device="meta", _internal=True)
    assert torch._utils._rebuild_tensor_v2(storage, 1, (2, 3), (3, 1), False, {}).shape == (2, 3)


def test_the_dual_level_can_be_read():
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        assert forward_ad._current_level == 0
    assert forward_ad._current_level == -1
