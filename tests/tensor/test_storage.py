import copy
import pickle

import pytest

import penlight as torch


def test_a_storage_is_one_object_for_all_its_views():
    x = torch.arange(4, dtype=torch.uint8)
    storage = x.untyped_storage()
    assert x[2:].untyped_storage() is storage
    storage[1:3].fill_(9)
    storage[0] = 7
    assert (x.tolist(), storage[-1], len(storage[1:])) == ([7, 9, 9, 3], 3, 3)


def test_a_slice_outlives_a_resize_of_its_storage():
    storage = torch.UntypedStorage([1, 2, 3])
    part = storage[1:]
    storage.resize_(0)
    assert part.tolist() == [2, 3]
    with pytest.raises(RuntimeError, match="clone"):
        part.resize_(10)


def test_every_use_of_a_tensor_that_no_longer_fits_raises():
    x = torch.ones(4, 4)
    first_row = x[0]
    x.untyped_storage().resize_(16)
    uses = [
        x.tolist,
        x.sum,
        x.clone,
        x.zero_,
        x.numpy,
        x.data_ptr,
        x[3, 3].item,
        lambda: x @ x,
        lambda: pickle.dumps(x),
    ]
    for use in uses:
        with pytest.raises(RuntimeError, match="storage"):
            use()
    assert first_row.tolist() == [1] * 4


def test_set_grows_the_storage_and_data_keeps_the_leaf():
    storage = torch.arange(2.0).untyped_storage()
    x = torch.empty(0).set_(storage, 1, (3,))
    assert (x[0].item(), storage.nbytes()) == (1, 16)
    weight = torch.ones(2, requires_grad=True)
    earlier = (weight * weight).sum()
    weight.data = torch.full((2,), 5.0, dtype=torch.float64)
    (earlier + weight.sum()).backward()
    assert (weight.grad.dtype, weight.grad.tolist()) == (torch.float64, [3, 3])


@pytest.mark.parametrize("shared", [False, True])
def test_from_file(tmp_path, shared):
    path = tmp_path / "bytes"
    path.write_bytes(b"abcd")
    storage = torch.UntypedStorage.from_file(str(path), shared, 3)
    storage[0] = ord("z")
    assert (bytes(storage.tolist()), path.read_bytes()) == (b"zbc", b"zbcd" if shared else b"abcd")
    for mistake in [(path, False, 5), (tmp_path / "missing", False, 1), (path, False, -1)]:
        with pytest.raises(RuntimeError):
            torch.UntypedStorage.from_file(*mistake)


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_aliasing_classes_attributes_and_signs(duplicate):
    base = torch.tensor([1 + 2j, 3 + 4j])
    tagged = base.as_subclass(Tagged)
    tagged.note = ["kept"]
    twin, conjugate, bits, twin_tagged, meta = duplicate(
        [base, base.conj(), base.view(torch.int32), tagged, base.to("meta")]
    )
    twin.mul_(2)
    assert (base.tolist(), conjugate.tolist()) == ([1 + 2j, 3 + 4j], [2 - 4j, 6 - 8j])
    assert bits.view(torch.float32).tolist() == [2, 4, 6, 8]
    assert (type(twin_tagged), twin_tagged.note, meta.is_meta) == (Tagged, ["kept"], True)


def test_deep_copy_takes_a_leafs_gradient_and_refuses_history():
    x = torch.ones(2, requires_grad=True)
    x.sum().backward()
    twin = copy.deepcopy(x)
    assert twin.requires_grad and twin.grad.tolist() == [1, 1] and twin.grad is not x.grad
    with pytest.raises(RuntimeError, match="detach"):
        copy.deepcopy(x * 2)


def test_asarray_views_a_slice_of_a_storage():
    """safetensors reads every tensor this way."""
    values = torch.arange(6.0)
    part = torch.asarray(values.untyped_storage()[8:16], dtype=torch.uint8).view(torch.float32)
    assert (part.tolist(), part.data_ptr()) == ([2, 3], values[2:].data_ptr())


@pytest.mark.posix
def test_asarray_copies_from_a_privately_mapped_file_unless_told_not_to(tmp_path):
    (path := tmp_path / "bytes").write_bytes(bytes(range(8)))
    part = torch.UntypedStorage.from_file(path, nbytes=8)[1:4]
    assert torch.asarray(part, copy=False).data_ptr() == part.data_ptr()
    copied = torch.asarray(part)
    path.write_bytes(b"")
    assert copied.tolist() == [1, 2, 3]


def test_a_tensor_can_be_set_to_itself():
    x = torch.arange(3)
    x.data = x
    assert x.set_(x).tolist() == [0, 1, 2]


@pytest.mark.parametrize("change", [lambda x: x.resize_(2), lambda x: x.set_(torch.zeros(3))])
def test_autograd_sees_resizing_and_setting(change):
    x = torch.ones(3)
    loss = (x * torch.ones(3, requires_grad=True)).sum()
    change(x)
    with pytest.raises(RuntimeError):
        loss.backward()


@pytest.mark.parametrize("part", ["base", "view"])
def test_a_write_with_gradients_beyond_the_base_is_refused(part):
    base = torch.zeros(6)
    view = base[2:4]
    base.resize_(2) if part == "base" else view.resize_(8).zero_()
    with pytest.raises(RuntimeError, match="outside"):
        view.add_(torch.ones(view.shape, requires_grad=True))
    assert not view.any()


def test_a_long_chain_of_borrowed_memory_is_freed():
    memory = bytearray(b"ab")
    x = torch.frombuffer(memory, dtype=torch.uint8)
    for _ in range(100_000):
        x = torch.from_numpy(x.numpy())
    del x
    memory.extend(b"c")  # raises while anything borrows it
    assert memory == b"abc"


def test_a_tensor_from_a_shared_file_writes_to_it(tmp_path):
    path = tmp_path / "values"
    x = torch.from_file(path, shared=True, size=3, dtype=torch.uint8).fill_(7)
    assert path.read_bytes() == b"\7\7\7"
    assert (x.untyped_storage().filename, x.clone().untyped_storage().filename) == (str(path), None)


def test_indices_are_stored_only_as_int64():
    values = torch.zeros(2)
    with pytest.raises(RuntimeError, match="int64"):
        torch.sort(torch.ones(2), out=(values, torch.zeros(2, dtype=torch.int8)))
    assert not values.any()


def test_storages_from_buffers_and_files(tmp_path):
    assert torch.ByteStorage.from_buffer(b"abc", count=1, offset=1).tolist() == [98]
    assert torch.ShortStorage.from_buffer(b"\1\0\0\2", "big").tolist() == [256, 2]
    with pytest.raises(ValueError, match="whole elements"):
        torch.FloatStorage.from_buffer(b"abc", "little")
    with pytest.raises(RuntimeError, match="byte_order"):
        torch.FloatStorage.from_buffer(b"abcd")
    torch.ShortStorage.from_file(tmp_path / "data", shared=True, size=2).fill_(1)
    assert (tmp_path / "data").read_bytes() == b"\1\0\1\0"


def test_a_storage_is_of_the_class_of_its_dtype():
    storage = torch.ones(2).storage()
    assert isinstance(storage.new(), torch.FloatStorage) and not isinstance(storage, torch.LongStorage)


class Slotted(torch.Tensor):
    __slots__ = ("unit",)


def test_copies_keep_slots():
    tensor = torch.ones(2).as_subclass(Slotted)
    tensor.unit = "m"
    assert copy.deepcopy(tensor).unit == pickle.loads(pickle.dumps(tensor)).unit == "m"


@pytest.mark.parametrize("over", [torch.as_tensor, torch.FloatTensor, torch.Tensor, torch.zeros(1).new])
def test_a_tensor_made_from_a_typed_storage_aliases_it(over):
    x = torch.zeros(3)
    over(x.storage()).add_(1)
    assert x.tolist() == [1, 1, 1]


def test_a_tensor_whose_storage_was_freed_has_a_null_pointer():
    x = torch.zeros(3)
    x.untyped_storage().resize_(0)
    assert x.data_ptr() == 0
