"""Memory passes to and from NumPy, directly and by DLPack, with no copy and no dangling pointer."""

import gc
import weakref

import numpy as np
import pytest

import penlight as torch

DTYPES = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128"
IMPORTS = pytest.mark.parametrize(
    "take", [torch.from_numpy, torch.from_dlpack, torch.as_tensor, torch.asarray]
)
EXPORTS = pytest.mark.parametrize("give", [torch.Tensor.numpy, np.asarray, np.from_dlpack])


@IMPORTS
@EXPORTS
def test_a_round_trip_keeps_dtype_strides_and_memory(take, give):
    for dtype in DTYPES.split():
        array = np.arange(24).astype(dtype).reshape(4, 6).T[1::2]
        tensor = take(array)
        assert (tensor.dtype, tensor.stride()) == (getattr(torch, dtype), (2, 6))
        assert tensor.tolist() == array.tolist()
        back = give(tensor)
        assert (back.dtype, back.strides, back.ctypes.data) == (array.dtype, array.strides, array.ctypes.data)


@IMPORTS
@EXPORTS
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_shapes_with_one_element_or_none(take, give, shape):
    np.testing.assert_array_equal(give(take(np.ones(shape))), np.ones(shape), strict=True)


@IMPORTS
def test_a_tensor_keeps_its_array_alive_and_no_longer(take):
    array = np.ones(3)
    watch, tensor = weakref.ref(array), take(array)[1:]
    tensor += 1
    assert array.tolist() == [1, 2, 2]
    del array
    assert watch() is not None
    del tensor
    gc.collect()
    assert watch() is None


@EXPORTS
def test_an_array_outlives_its_tensors_memory(give):
    tensor = torch.full((50_000,), 7.0)
    array = give(tensor)
    tensor.resize_(500_000).zero_()
    del tensor
    torch.zeros(50_000)
    assert (array == 7).all()


@IMPORTS
def test_read_only_memory_is_never_written(take):
    array = np.frombuffer(bytes(3), "uint8")
    tensor = take(array)
    tensor += 1
    assert (tensor.tolist(), array.tolist()) == ([1, 1, 1], [0, 0, 0])


def test_a_capsule_serves_once():
    tensor = torch.ones(2, dtype=torch.bfloat16)
    capsule = torch.to_dlpack(tensor)
    twin = torch.from_dlpack(capsule)
    assert (twin.data_ptr(), twin.dtype) == (tensor.data_ptr(), torch.bfloat16)
    with pytest.raises(RuntimeError):
        torch.from_dlpack(capsule)


def test_copies_on_request():
    tensor, array = torch.ones(2), np.ones(2)
    np.from_dlpack(tensor, copy=True)[0] = np.array(tensor)[0] = 5
    torch.from_dlpack(array, copy=True)[0] = torch.tensor(array)[0] = 5
    assert tensor.tolist() == array.tolist() == [1, 1]


@pytest.mark.parametrize(
    "tensor", [torch.ones(2, requires_grad=True), torch.tensor([1j]).conj(), torch.ones(2, device="meta")]
)
def test_what_an_array_cannot_stand_for_is_refused(tensor):
    with pytest.raises(BufferError):
        np.from_dlpack(tensor)
    with pytest.raises((RuntimeError, TypeError)):
        tensor.numpy()


def test_reversed_arrays_are_copied_or_refused():
    array = np.arange(3)[::-1]
    assert torch.tensor(array).tolist() == torch.as_tensor(array).tolist() == [2, 1, 0]
    for take in (torch.from_numpy, torch.from_dlpack):
        with pytest.raises((ValueError, BufferError)):
            take(array)
