"""The Tensor class. Its fields are in the compiled core, and the op registry adds a method for each op."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from penlight import _C
from penlight._core import value_types
from penlight._core.value_types import Number
from penlight._names import upcalls
from penlight._platform.shared_memory import reduce_if_sent

if TYPE_CHECKING:
    from penlight._core.hooks import RemovableHandle
    from penlight._core.storage import TypedStorage, UntypedStorage
    from penlight._stubs.Tensor import Methods as _Base
else:
    _Base = _C.TensorBase


class _HookAttribute:
    def __init__(self, after_accumulation: bool) -> None:
        self.after_accumulation = after_accumulation

    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        return self if tensor is None else upcalls.hooks_on(tensor, self.after_accumulation)

    def __set__(self, tensor: Tensor, hooks: Any) -> None:
        upcalls.set_hooks_on(tensor, self.after_accumulation, hooks)


class Tensor(_Base):
    """An array of numbers that views a storage and can record how it was computed."""

    __module__ = "penlight"
    __slots__ = ()
    __array_priority__ = 1000  # NumPy leaves mixed arithmetic to the tensor

    layout = value_types.strided
    is_mps = is_xpu = is_xla = is_ipu = is_maia = is_mtia = is_vulkan = False
    is_sparse = is_sparse_csr = is_quantized = is_nested = is_mkldnn = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        tensor = upcalls.construct(None, *args, **kwargs)
        return tensor if cls is Tensor else tensor.as_subclass(cls)

    @staticmethod
    def _make_subclass(cls: type, data: Tensor, require_grad: bool = False) -> Any:
        tensor = _C.alias_as(data, cls)
        tensor.requires_grad = bool(require_grad)
        return tensor

    @staticmethod
    def _make_wrapper_subclass(
        cls: type,
        size: Sequence[int],
        strides: Sequence[int] | None = None,
        storage_offset: int | None = None,
        memory_format: value_types.memory_format | None = None,
        dtype: value_types.dtype | None = None,
        layout: value_types.layout = value_types.strided,
        device: value_types.DeviceLike | None = None,
        pin_memory: bool = False,
        requires_grad: bool = False,
    ) -> Any:
        """An instance of `cls` with a shape but no memory, whose `__torch_dispatch__` does all the work."""
        if getattr(cls.__torch_dispatch__, "__func__", None) is Tensor.__torch_dispatch__.__func__:  # type: ignore[attr-defined]
            raise TypeError(f"{cls.__name__} must define __torch_dispatch__ to be a wrapper")
        if layout is not value_types.strided or pin_memory:
            raise NotImplementedError("a wrapper subclass is strided, and has no memory to pin")
        if strides is None and memory_format is not None:
            strides = upcalls.format_strides(size, memory_format)
        kind, place = dtype or _C.get_default_dtype(), upcalls.resolve_device(device)
        return Tensor._make_subclass(
            cls, _C.hollow(size, strides, storage_offset or 0, kind, place), requires_grad
        )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Its results have the class that `__torch_dispatch__` gives them.
        is_default = (
            getattr(cls.__torch_function__, "__func__", None) is vars(Tensor)["__torch_function__"].__func__
        )
        if "__torch_dispatch__" in vars(cls) and is_default:
            cls.__torch_function__ = upcalls.disabled_torch_function  # type: ignore[method-assign]
        if not getattr(cls, "__module__", "").startswith("penlight."):  # type() can make one without
            upcalls.offer_data(cls)

    @classmethod
    def __torch_dispatch__(
        cls, func: Callable[..., Any], types: Sequence[type], args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        with upcalls.no_dispatch():
            return func(*args, **(kwargs or {}))

    def as_subclass(self, cls: type) -> Any:
        """The same tensor, with its history, as an instance of `cls`."""
        return _C.stand_in_as(self, cls)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Sequence[type], args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return upcalls.call_for_subclass(cls, func, types, args, kwargs or {})

    @property
    def itemsize(self) -> int:
        return self.element_size()

    @property
    def nbytes(self) -> int:
        return self.numel() * self.element_size()

    # Programs assign to these, and without them would only make attributes that nothing reads.
    _grad, _grad_fn = _C.TensorBase.grad, _C.TensorBase.grad_fn
    _backward_hooks, _post_accumulate_grad_hooks = _HookAttribute(False), _HookAttribute(True)

    ndimension = _C.TensorBase.dim
    nelement = _C.TensorBase.numel

    def is_signed(self) -> bool:
        """Whether the dtype has negative numbers."""
        return self.dtype.is_signed

    def get_device(self) -> int:
        """The GPU's index, or -1 off it."""
        return 0 if self.is_cuda else -1

    def cuda(
        self,
        device: value_types.DeviceLike | None = None,
        non_blocking: bool = False,
        memory_format: value_types.memory_format = value_types.preserve_format,
    ) -> Tensor:
        """The tensor on the GPU."""
        place = value_types.device(f"cuda:{device}" if isinstance(device, int) else device or "cuda")
        if place.type != "cuda":
            raise RuntimeError(f"cuda() takes a CUDA device, not {place}; use to()")
        return self.to(place, memory_format=memory_format)

    def record_stream(self, stream: Any) -> None:
        """Keeps the memory from reuse until a stream's work is done, as the one order of all work does."""
        if not self.is_cuda:
            raise NotImplementedError(f"record_stream is for a tensor on the GPU, not on {self.device}")

    def xpu(self, device: value_types.DeviceLike | None = None, non_blocking: bool = False) -> Tensor:
        """Raises, because there is no XPU device."""
        return self.to("xpu")

    def is_distributed(self) -> bool:
        """Whether the elements are spread over processes. They never are."""
        return False

    def to_dense(self, dtype: value_types.dtype | None = None, *, masked_grad: bool = True) -> Tensor:
        """The tensor with all its elements stored, in `dtype`."""
        return self.to(dtype=dtype)

    def to_sparse(
        self,
        sparse_dim: int | None = None,
        *,
        layout: value_types.layout | None = None,
        blocksize: Sequence[int] | None = None,
        dense_dim: int | None = None,
    ) -> Tensor:
        """The elements that are not zero, in COO by default. Dimensions after `sparse_dim` stay dense."""
        return upcalls.to_sparse(self, sparse_dim, layout, blocksize, dense_dim)

    def to_sparse_coo(self) -> Tensor:
        """The tensor as a list of coordinates and values."""
        return self.to_sparse()

    def to_sparse_csr(self, dense_dim: int | None = None) -> Tensor:
        """The matrix with its entries listed row by row."""
        return self.to_sparse(layout=upcalls.sparse_csr, dense_dim=dense_dim)

    def to_sparse_csc(self, dense_dim: int | None = None) -> Tensor:
        """The matrix with its entries listed column by column."""
        return self.to_sparse(layout=upcalls.sparse_csc, dense_dim=dense_dim)

    def sparse_mask(self, mask: Tensor) -> Tensor:
        """A sparse tensor of the elements at which the sparse `mask` has an entry."""
        return upcalls.sparse_mask(self, mask)

    def sparse_dim(self) -> int:
        """The number of dimensions along which only some elements are stored."""
        return 0

    def dense_dim(self) -> int:
        """The number of dimensions along which all elements are stored."""
        return self.ndim

    def coalesce(self) -> Any:
        """Something that only a sparse tensor has."""
        raise RuntimeError("this tensor is dense, and has no list of entries; see to_sparse()")

    is_coalesced = indices = values = crow_indices = col_indices = ccol_indices = row_indices = coalesce

    def chalf(self, memory_format: value_types.memory_format = value_types.preserve_format) -> Tensor:
        """The tensor as complex32; itself if it is already."""
        return self.to(upcalls.complex32, memory_format=memory_format)

    def dequantize(self) -> Tensor:
        """The values in float32."""
        return self.float()

    def int_repr(self) -> Any:
        """A fact that only a quantised tensor has."""
        raise NotImplementedError(f"this tensor of {self.dtype} is not quantised; see quantize_per_tensor()")

    qscheme = q_scale = q_zero_point = int_repr
    q_per_channel_scales = q_per_channel_zero_points = q_per_channel_axis = int_repr

    const_data_ptr = _C.TensorBase.data_ptr

    def apply_(self, callable: Callable[[Any], Any]) -> Tensor:
        """Replaces each element with what a Python function makes of it."""
        return self.map_(self, lambda element, _: callable(element))

    def map_(self, tensor: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
        """Replaces each element with what a Python function makes of it and of `tensor`'s."""
        return self.map2_(tensor, tensor, lambda own, other, _: callable(own, other))

    def map2_(self, x: Tensor, y: Tensor, callable: Callable[[Any, Any, Any], Any]) -> Tensor:
        """`map_` with two other tensors."""
        if self.requires_grad or x.requires_grad or y.requires_grad:
            raise RuntimeError("autograd cannot follow a Python function of elements; use detach()")
        if self.is_meta:
            return self
        columns = (each.expand_as(self).flatten().tolist() for each in (self, x, y))
        return self.copy_(self.new_tensor(list(map(callable, *columns))).view(self.shape))

    def dim_order(
        self, *, ambiguity_check: bool | list[value_types.memory_format] = False
    ) -> tuple[int, ...]:
        """The dimensions from the outermost in memory to the innermost.

        `ambiguity_check` raises if another order would do, unless it lists formats of which just one fits.
        """
        if not isinstance(ambiguity_check, bool | list):
            raise TypeError(f"ambiguity_check is a bool or a list of formats, not {ambiguity_check!r}")
        sizes, strides = self.shape, self.stride()
        if ambiguity_check is not False:
            formats = [] if ambiguity_check is True else ambiguity_check
            fitting = sum(self.is_contiguous(memory_format=each) for each in formats)
            if fitting != 1 and (1 in sizes or len(set(strides)) < len(strides)):
                raise RuntimeError(f"shape {tuple(sizes)} with strides {strides} has more than one order")
        placed = [dim for dim in range(self.ndim) if strides[dim] and self.numel()]  # the others stay put
        ordered = iter(sorted(placed, key=lambda dim: (-strides[dim], -sizes[dim])))
        return tuple(next(ordered) if dim in placed else dim for dim in range(self.ndim))

    def _is_wrapper(self) -> bool:
        return _C.dispatches(self) and not self.untyped_storage().nbytes()

    def _is_sole_view(self) -> bool:
        """Whether it shows the whole of a copy that nothing else holds."""
        base = self._base
        if base is None or _C.parts_of(self) or base.numel() != self.numel():
            return False
        is_copy = (
            base.grad_fn.name().startswith(("Clone", "Copy")) if base.grad_fn else not base.requires_grad
        )
        holder = [object()]  # Python's versions count a variable's references differently
        held_once = holder[0]
        return is_copy and sys.getrefcount(base) == sys.getrefcount(held_once)

    def _is_view(self) -> bool:
        return self._base is not None

    def pin_memory(self, device: value_types.DeviceLike | None = None) -> Tensor:
        """The tensor in host memory that the GPU can read directly."""
        return self if self.is_pinned() else upcalls.empty_like(self, pin_memory=True).copy_(self)

    @property
    def _cdata(self) -> int:
        """A number that no other living tensor has."""
        return id(self)

    def module_load(self, other: Tensor, assign: bool = False) -> Tensor:
        """What `load_state_dict` swaps into this tensor, if it swaps. A subclass may convert `other` here."""
        return other.detach() if assign else self.copy_(other).detach()

    def untyped_storage(self) -> UntypedStorage:
        """The bytes that this tensor views."""
        return _C.untyped_storage(self)

    def storage(self) -> TypedStorage:
        """The storage as elements of this tensor's dtype."""
        from penlight._core.storage import TypedStorage

        return TypedStorage(wrap_storage=self.untyped_storage(), dtype=self.dtype)

    _typed_storage = storage  # many a `collate_fn` calls it

    def storage_type(self) -> type[TypedStorage]:
        """The class that checkpoints name for a storage of this dtype, such as FloatStorage."""
        return self.storage()._legacy_class()

    def share_memory_(self) -> Tensor:
        """Moves the storage to memory that other processes can map."""
        self.untyped_storage().share_memory_()
        return self

    def is_shared(self) -> bool:
        """Whether the storage is in memory that other processes can map."""
        return self.untyped_storage().is_shared()

    def __reduce_ex__(self, protocol: Any) -> Any:
        if shared := reduce_if_sent(self):
            return shared
        return upcalls.reduce_tensor(self)

    def __setstate__(self, state: Any) -> None:
        upcalls.restore_state(self, state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return upcalls.deep_copy_tensor(self, memo)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Sets whether gradients are computed for this leaf."""
        self.requires_grad = requires_grad
        return self

    def detach_(self) -> Tensor:
        """Drops the tensor's history, which makes it a leaf."""
        if self._is_sole_view():  # as a reshape that had to copy is
            _C.swap_states(self, _C.detach(self))
        _C.detach_in_place(self)
        if _C.parts_of(self):
            self.data = self.detach()
        return self

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Adds this tensor's gradient to the `.grad` of each leaf that it depends on."""
        upcalls.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Has `hook` see, and if it likes replace, each gradient of this tensor."""
        return upcalls.add_tensor_hook(self, hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        """Has `hook` called with this leaf each time its `.grad` has been updated."""
        return upcalls.add_accumulation_hook(self, hook)

    def retain_grad(self) -> None:
        """Has `.grad` filled in although this is no leaf."""
        upcalls.retain_gradient(self)

    @property
    def retains_grad(self) -> bool:
        return self._hooks is not None and self._hooks.retaining is not None

    @property
    def grad_dtype(self) -> Any:
        return self.dtype

    @grad_dtype.setter
    def grad_dtype(self, dtype: Any) -> None:
        if dtype is not self.dtype:
            raise NotImplementedError(f"a gradient has its tensor's {self.dtype}; it cannot be made {dtype}")

    def numpy(self, *, force: bool = False) -> Any:
        """A NumPy array over the same memory. With `force`, a tensor with history or lazy signs will do."""
        from penlight._core.interop import to_numpy

        return to_numpy(self, force)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        return numpy.array(self.numpy(), dtype=dtype, copy=copy)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
        from penlight._core.interop import from_ufunc

        return from_ufunc(array)

    def __dlpack__(
        self, *, stream: Any = -1, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        from penlight._core.dlpack import export

        return export(self, stream, max_version, dl_device, copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        from penlight._core.interop import cuda_array_interface

        return cuda_array_interface(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        from penlight._core.dlpack import device_of

        return device_of(self)

    def __bool__(self) -> bool:
        if self.numel() != 1:
            raise RuntimeError(
                f"a tensor of {self.numel()} elements is neither true nor false; use any() or all()"
            )
        return bool(self.item())

    def _number(self) -> Any:
        if self.numel() != 1:
            raise ValueError(
                f"only a tensor of one element converts to a number; this one has {self.numel()}"
            )
        return self.item()

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    # Python 2's names, which some libraries still call.
    __div__ = _C.TensorBase.__truediv__
    __rdiv__ = _C.TensorBase.__rtruediv__
    __idiv__ = _C.TensorBase.__itruediv__
    __long__, __nonzero__ = __int__, __bool__

    def __index__(self) -> int:
        if self.numel() != 1 or self.is_floating_point() or self.is_complex():
            raise TypeError("only an integer tensor of one element can serve as an index")
        return int(self.item())

    def __iter__(self) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise TypeError("a 0-d tensor cannot be iterated over")
        return iter(self.unbind(0))

    def __reversed__(self) -> Tensor:
        return self.flip(0) if self.ndim else self

    def __contains__(self, element: object) -> bool:
        if not isinstance(element, Tensor | Number):
            raise RuntimeError(f"a tensor holds numbers, so `in` cannot look for {type(element).__name__}")
        return bool((self == element).any())

    def __format__(self, spec: str) -> str:
        if self.ndim == 0 and not self.is_meta:
            return format(self.item(), spec)
        return object.__format__(self, spec)

    def __repr__(self) -> str:
        from penlight._core.printing import tensor_text

        if self._is_wrapper():
            return f"{type(self).__name__}(..., size={tuple(self.shape)}, dtype={self.dtype})"
        return tensor_text(self)


_C.set_tensor_class(Tensor)

Operand: TypeAlias = Tensor | Number


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)
