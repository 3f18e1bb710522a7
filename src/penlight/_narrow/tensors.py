"""The class of float8 and complex32 tensors, and their casts, through which gradients flow."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from penlight import _C
from penlight._core import dtypes
from penlight._core.absent_types import complex32, narrow_dtype
from penlight._core.printing import _history, _notes, with_notes
from penlight._core.storage import UntypedStorage
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._names import upcalls
from penlight._narrow.formats import bits_type, decode, encode, wide_type
from penlight.autograd.function import Function


def refuse(what: str, kind: dtypes.dtype, error: type[Exception] = NotImplementedError) -> NoReturn:
    raise error(f"{what} is not supported for {kind}; convert with to({wide_type(kind)}) first")


def is_tracked(*values: Any) -> bool:
    return _C.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in values)


class NarrowTensor(Tensor):
    """To the core it is float32 or complex64 with no memory, so it can have a history but no reader."""

    _bits: Tensor
    _dtype: dtypes.dtype

    @staticmethod
    def over(bits: Tensor, kind: dtypes.dtype) -> NarrowTensor:
        hollow = _C.hollow(bits.shape, bits.stride(), bits.storage_offset(), wide_type(kind), bits.device)
        tensor = _C.alias_as(hollow, NarrowTensor)
        tensor._bits, tensor._dtype = bits, kind
        return tensor

    @property
    def dtype(self) -> dtypes.dtype:  # type: ignore[override]
        return self._dtype

    @property
    def real(self) -> Tensor:  # type: ignore[override]
        return self._halves()[..., 0] if self.is_complex() else self

    @property
    def imag(self) -> Tensor:  # type: ignore[override]
        return self._halves()[..., 1]

    def _halves(self) -> Tensor:
        if self.dtype is not complex32:
            raise RuntimeError(f"a tensor of {self.dtype} has no imaginary part")
        halves = self._bits.unsqueeze(-1).view(dtypes.float16)
        if not is_tracked(self):
            return halves
        return following(halves, widened(self), lambda grad: grad[..., 0].float() + 1j * grad[..., 1].float())

    def element_size(self) -> int:
        return self.dtype.itemsize

    def untyped_storage(self) -> UntypedStorage:
        return self._bits.untyped_storage()

    def data_ptr(self) -> int:
        return self._bits.data_ptr()

    const_data_ptr = data_ptr

    def item(self) -> Any:
        return decode(self._bits, self.dtype).item()

    def tolist(self) -> Any:
        return decode(self._bits, self.dtype).tolist()

    def numpy(self, *, force: bool = False) -> Any:
        refuse("numpy()", self.dtype, TypeError)

    def __dlpack__(self, **options: Any) -> Any:
        refuse("DLPack", self.dtype, BufferError)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_bits", "_dtype")}

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            raise RuntimeError("a tensor with history cannot be deep-copied; use detach(), or clone()")
        twin = memo[id(self)] = NarrowTensor.over(copy.deepcopy(self._bits, memo), self.dtype)
        twin.requires_grad = self.requires_grad
        if "_is_param" not in vars(self):
            twin.grad = copy.deepcopy(self.grad, memo)
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __repr__(self) -> str:
        text = with_notes("tensor(", decode(self._bits, self.dtype), [*_notes(self), *_history(self)])
        return f"Parameter containing:\n{text}" if "_is_param" in vars(self) else text

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return upcalls.call_narrow(func, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        """Ops come this way during backward, under ATen's names."""
        name = func.overloadpacket.__name__
        if name in ("detach", "alias", "clone"):
            bits = func(args[0]._bits, **(kwargs or {}))
            return NarrowTensor.over(bits, args[0].dtype)
        raise NotImplementedError(f"{func} is not supported for float8 or complex32 tensors or gradients")


class Convert(Function):
    @staticmethod
    def forward(ctx: Any, result: list[Tensor], source: Tensor, derivative: Any) -> Tensor:
        ctx.derivative = derivative
        return result[0]  # in a list, or it would count as an input

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, ctx.derivative(grad), None


def following(result: Tensor, source: Tensor, derivative: Callable[[Tensor], Tensor]) -> Any:
    """Gives a new tensor a history that leads to `source`."""
    return Convert.apply([result], source, derivative) if is_tracked(source) else result


def widened(value: Any) -> Any:
    """A narrow tensor in float32 or complex64, with its history. Anything else stays as it is."""
    if not isinstance(value, NarrowTensor):
        return value
    kind = value.dtype
    return following(decode(value._bits, kind), value, lambda grad: narrowed(grad, kind))


def narrowed(values: Tensor, kind: dtypes.dtype) -> NarrowTensor:
    values = widened(values)
    if values.layout is not Tensor.layout or values.is_quantized:
        raise NotImplementedError(f"a sparse or quantised tensor cannot become {kind}")
    if is_tracked(values):
        values = values.to(wide_type(kind))
    return following(NarrowTensor.over(encode(values, kind), kind), values, widened)


def rebuild_narrow(
    storage: UntypedStorage, kind: narrow_dtype, offset: int, size: Ints, stride: Ints
) -> Tensor:
    return NarrowTensor.over(_C.tensor_over(storage, bits_type(kind), offset, size, stride), kind)
