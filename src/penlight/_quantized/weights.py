"""A weight that looks like a matrix of floats, and owns only its codes.

Products and look-ups use the codes. Any other op that reads it gets the floats that they stand for.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.pytree import tree_map
from penlight._core.tensor import Tensor
from penlight._dispatch.overrides import DisableTorchFunctionSubclass
from penlight._ops.nn.embedding import embedding
from penlight._ops.nn.low_bit import _low_bit_linear
from penlight._quantized.grouped import Grouped

_NOT_WRITABLE = "a quantised weight changes only as a whole, by copy_() or load_state_dict()"


class _Unpacked(Tensor):
    """A view of the floats that a weight stands for. A write to it would be lost, so it refuses one."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return _on_floats(func, args, kwargs or {})

    @property
    def data(self) -> Tensor:  # type: ignore[override]
        return self.detach()


def _on_floats(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    floats = []

    def plain(value: Any) -> Any:
        if not isinstance(value, LowBitWeight | _Unpacked):
            return value
        floats.append(value.dequantize() if isinstance(value, LowBitWeight) else _C.alias_as(value, Tensor))
        return floats[-1]

    def guarded(value: Any) -> Any:
        is_view = type(value) is Tensor and any(_C.same_storage(value, each) for each in floats)
        return _C.alias_as(value, _Unpacked) if is_view else value

    args, kwargs = tree_map(plain, (tuple(args), kwargs))
    writes = [*map(_C.memory_writes, floats)]
    with DisableTorchFunctionSubclass():
        result = func(*args, **kwargs)
    if any(_C.memory_writes(each) > before for each, before in zip(floats, writes)):
        raise RuntimeError(f"{func.__name__}: {_NOT_WRITABLE}")
    return tree_map(guarded, result)


class LowBitWeight(Tensor):
    """The matrix that `grouped` holds, or if `is_transposed` its transpose. It takes no gradient."""

    __module__ = "penlight.ao.low_bit"

    grouped: Grouped
    is_transposed: bool
    direct_inputs: int | None  # how many features `_low_bit_linear` takes, if `linear` is just that op

    @staticmethod
    def over(grouped: Grouped, dtype: dtypes.dtype, is_transposed: bool = False) -> LowBitWeight:
        shape = (grouped.outputs, grouped.inputs)[:: -1 if is_transposed else 1]
        weight = Tensor._make_wrapper_subclass(LowBitWeight, shape, dtype=dtype, device=grouped.codes.device)
        weight.grouped, weight.is_transposed = grouped, is_transposed
        weight.direct_inputs = None if is_transposed or dtype is dtypes.float64 else grouped.inputs
        return weight

    @staticmethod
    def of(matrix: Tensor, bits: int, is_transposed: bool) -> LowBitWeight:
        if matrix.ndim != 2 or not matrix.is_floating_point():
            raise RuntimeError(
                f"a quantised weight is a matrix of floats, not {matrix.dtype} of shape {tuple(matrix.shape)}"
            )
        if isinstance(matrix, LowBitWeight):
            if (matrix.grouped.bits, matrix.is_transposed) == (bits, is_transposed):
                return matrix.detach()
            matrix = matrix.dequantize()
        grouped = Grouped.of(matrix.t() if is_transposed else matrix, bits)
        return LowBitWeight.over(grouped, matrix.dtype, is_transposed)

    def _with(self, convert: Callable[[Tensor], Tensor], dtype: dtypes.dtype) -> LowBitWeight:
        grouped = self.grouped._replace(
            codes=convert(self.grouped.codes), scales=convert(self.grouped.scales)
        )
        return LowBitWeight.over(grouped, dtype, self.is_transposed)

    def dequantize(self) -> Tensor:
        """The floats that the codes stand for, in memory of their own."""
        matrix = self.grouped.matrix(self.dtype)
        return matrix.t().contiguous() if self.is_transposed else matrix

    def detach(self) -> LowBitWeight:
        return LowBitWeight.over(self.grouped, self.dtype, self.is_transposed)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        weight = LowBitWeight.of(values, self.grouped.bits, self.is_transposed)
        own = vars(self) | vars(weight)
        _C.TensorBase.data.__set__(self, weight)  # type: ignore[attr-defined]
        vars(self).update(own)

    @property
    def requires_grad(self) -> bool:
        return False

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted:
            raise RuntimeError(
                "a quantised weight takes no gradient; train the other parameters, or an adapter"
            )

    def tolist(self) -> Any:
        return self.dequantize().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = self.dequantize().numpy(force=force)
        array.flags.writeable = False
        return array

    def share_memory_(self) -> Tensor:
        self._with(Tensor.share_memory_, self.dtype)
        return self

    def is_shared(self) -> bool:
        return self.grouped.codes.is_shared()

    def __reduce_ex__(self, protocol: Any) -> Any:
        marks = {name: value for name, value in vars(self).items() if name not in vars(self.detach())}
        return _rebuild_weight, (tuple(self.grouped), self.dtype, self.is_transposed), marks

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        import copy

        rebuild, arguments, marks = self.__reduce_ex__(2)
        twin = memo[id(self)] = rebuild(*copy.deepcopy(arguments, memo))
        vars(twin).update(copy.deepcopy(marks, memo))
        return twin

    def __repr__(self) -> str:
        return f"LowBitWeight(size={tuple(self.shape)}, bits={self.grouped.bits}, dtype={self.dtype})"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        handler = None if "out" in kwargs else _HANDLERS.get(getattr(func, "__name__", ""))
        if handler is None or (result := handler(func, *args, **kwargs)) is NotImplemented:
            return _on_floats(func, args, kwargs)
        return result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{func} cannot read a quantised weight; give it weight.dequantize()")


def _rebuild_weight(grouped: tuple[Any, ...], dtype: dtypes.dtype, is_transposed: bool) -> LowBitWeight:
    return LowBitWeight.over(Grouped(*grouped), dtype, is_transposed)


_rebuild_weight.__module__ = LowBitWeight.__module__


def _product(input: Any, weight: Any, bias: Any, is_transposed: bool) -> Any:
    """Declines what the float op should compute or refuse."""
    if not isinstance(weight, LowBitWeight) or weight.is_transposed != is_transposed:
        return NotImplemented
    codes, scales, outputs, inputs, bits = weight.grouped
    fits = type(input) is not LowBitWeight and input.shape[-1:] == (inputs,)
    if not fits or input.dtype not in (dtypes.float32, *dtypes.HALVES):
        return NotImplemented
    if bias is not None and bias.shape != (outputs,):
        return NotImplemented
    return _low_bit_linear(input, codes, scales, bias, outputs, bits)


def _linear(func: Any, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return _product(input, weight, bias, False)


def _matmul(func: Any, input: Tensor, other: Tensor) -> Any:
    return _product(input, other, None, True)


def _addmm(func: Any, input: Tensor, mat1: Tensor, mat2: Tensor, **factors: Any) -> Any:
    return NotImplemented if factors or mat1.ndim != 2 else _product(mat1, mat2, input, True)


def _embedding(
    func: Any, input: Tensor, weight: Any, padding_idx: Any = None, max_norm: Any = None, *_: Any, **__: Any
) -> Any:
    if max_norm is not None:
        raise RuntimeError(f"embedding: max_norm would rewrite rows, but {_NOT_WRITABLE}")
    if not isinstance(weight, LowBitWeight) or weight.is_transposed:
        return NotImplemented
    embedding(input, weight.grouped.scales.new_empty((weight.grouped.outputs, 1)), padding_idx)  # its checks
    return weight.grouped.rows(input).to(weight.dtype)


def _transposed(func: Any, input: LowBitWeight) -> Tensor:
    return LowBitWeight.over(input.grouped, input.dtype, not input.is_transposed)


def _converted(func: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """What the op does to an empty tensor says which dtype and device are wanted."""
    if not isinstance(input, LowBitWeight):
        return func(input, *_blanks(args), **_blanks(kwargs))
    blank = _blanks(input)
    like = func(blank, *_blanks(args), **_blanks(kwargs))
    if like is blank or not isinstance(like, Tensor):
        return input if like is blank else like
    if not like.is_floating_point():
        return NotImplemented
    is_copy = (like.dtype, like.device) == (input.dtype, input.device)
    return input._with(lambda part: part.to(like.device, copy=is_copy), like.dtype)


def _blanks(values: Any) -> Any:
    def blank(value: Any) -> Any:
        return _C.empty((0, 0), None, value.dtype, value.device) if isinstance(value, LowBitWeight) else value

    return tree_map(blank, values)


def _new(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func(*_blanks(args), **_blanks(kwargs))


def _empty_like(func: Any, input: LowBitWeight, **options: Any) -> Any:
    """Given a device alone, as by `Module.to_empty`, it makes room for codes."""
    if options.keys() != {"device"}:
        return NotImplemented
    return input._with(lambda part: func(part, **options), input.dtype)


def _copy(func: Any, input: Any, src: Any, non_blocking: bool = False) -> Any:
    if not isinstance(input, LowBitWeight):
        return NotImplemented
    values = src if src.shape == input.shape else src.expand(input.shape)
    fresh = LowBitWeight.of(values, input.grouped.bits, input.is_transposed).grouped
    input.grouped.codes.copy_(fresh.codes)
    input.grouped.scales.copy_(fresh.scales)
    return input


_HANDLERS: dict[str, Callable[..., Any]] = {
    "linear": _linear,
    "matmul": _matmul,
    "addmm": _addmm,
    "embedding": _embedding,
    "copy_": _copy,
    "empty_like": _empty_like,
    **dict.fromkeys(("t", "T", "mT"), _transposed),
    **dict.fromkeys(("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor"), _new),
    **dict.fromkeys(
        ("to", "type", "type_as", "float", "double", "half", "bfloat16", "cpu", "contiguous", "clone"),
        _converted,
    ),
}
