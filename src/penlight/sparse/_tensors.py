"""The class of sparse tensors, the table of the ops that take them, and how autograd gets in and out.

The gradient of a sparse tensor may be sparse or dense: either way it stands for an array of the same shape.
"""

# mypy: disable-error-code="override"
from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, TypeVar

import penlight
from penlight import _C
from penlight._core.absent_types import sparse_coo, sparse_csr
from penlight._core.printing import _history, _notes, closed_with, with_notes
from penlight._core.tensor import Tensor
from penlight._core.value_types import layout as Layout
from penlight._core.value_types import strided
from penlight._dispatch.levels import parts_of
from penlight._names import upcalls
from penlight._tensor import _rebuild_from_type_v2
from penlight.autograd.function import Function
from penlight.sparse._entries import PLACE_NAMES, Entries, check_range

Handler = TypeVar("Handler", bound=Callable[..., Any])
HANDLERS: dict[str, Callable[..., Any]] = {}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}  # NumPy's names, which dense ops take too


def handles(names: str) -> Callable[[Handler], Handler]:
    """Registers what the ops of these names do with a sparse argument. The in-place forms follow."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def refuse(what: str, error: type[Exception] = NotImplementedError) -> NoReturn:
    raise error(f"{what} is not supported for sparse tensors; use to_dense(), or work on values()")


def is_tracked(*values: Any) -> bool:
    return _C.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in values)


def _call(name: str, args: Sequence[Any], kwargs: Any) -> Any:
    kwargs = {_KEYWORDS.get(key, key): value for key, value in (kwargs or {}).items()}
    out = kwargs.pop("out", None)
    if name not in HANDLERS and name.endswith("_") and name[:-1] in HANDLERS:
        return overwrite(args[0], HANDLERS[name[:-1]](*args, **kwargs))
    if name not in HANDLERS:
        refuse(name)
    if isinstance(out, SparseTensor):
        refuse(f"{name} with a sparse out=")
    result = HANDLERS[name](*args, **kwargs)
    if out is not None and isinstance(result, SparseTensor):
        refuse(f"{name} with out= and a sparse result")
    return result if out is None else overwrite(out, result)


class SparseTensor(Tensor):
    """It has a shape but no memory of its own, so a dense kernel cannot read it."""

    _cell: list[Entries]  # of one item, which `detach()` shares so that a write in place reaches both

    @property
    def _entries(self) -> Entries:
        return self._cell[0]

    @property
    def layout(self) -> Layout:
        return self._entries.layout

    @property
    def is_sparse(self) -> bool:
        return self.layout is sparse_coo

    @property
    def is_sparse_csr(self) -> bool:
        return self.layout is sparse_csr

    @property
    def real(self) -> Tensor:
        if not self.is_complex():
            return self
        own = terms_of(self)
        return tensor_of(own.holding(own.values.real), "Real")

    def sparse_dim(self) -> int:
        return self._entries.sparse_dim

    def dense_dim(self) -> int:
        return self._entries.values.ndim - 1

    def _nnz(self) -> int:
        return len(self._entries.values)

    def _place(self, name: str) -> Tensor:
        names = PLACE_NAMES[self.layout]
        if name not in names:
            raise RuntimeError(f"a tensor in {self.layout} has {' and '.join(names)}, not {name}")
        return self._entries.places[names.index(name)].detach()

    def _require_coo(self, name: str) -> None:
        if not self.is_sparse:
            raise RuntimeError(f"{name} is for the COO layout, not {self.layout}; use to_sparse_coo()")

    def _require_coalesced(self, name: str) -> None:
        if not self._entries.is_coalesced:
            raise RuntimeError(f"{name}() needs a tensor that has each place once; call coalesce() first")

    def _indices(self) -> Tensor:
        return self._place("indices")

    def _values(self) -> Tensor:
        return self._entries.values.detach()

    def indices(self) -> Tensor:
        self._require_coalesced("indices")
        return self._indices()

    def values(self) -> Tensor:
        own = self._entries
        if self.is_sparse:
            self._require_coalesced("values")
        if not is_tracked(self):
            return self._values()
        if len(own.coalesced().values) != len(own.values):
            raise RuntimeError("values() has no gradient where a place comes twice; use to_sparse_coo()")
        return _values_with_history(self, own)

    def crow_indices(self) -> Tensor:
        return self._place("crow_indices")

    def col_indices(self) -> Tensor:
        return self._place("col_indices")

    def ccol_indices(self) -> Tensor:
        return self._place("ccol_indices")

    def row_indices(self) -> Tensor:
        return self._place("row_indices")

    def is_coalesced(self) -> bool:
        self._require_coo("is_coalesced")
        return self._entries.is_coalesced

    def _coalesced_(self, coalesced: bool) -> Tensor:
        self._require_coo("_coalesced_")
        self._cell[0] = self._entries._replace(is_coalesced=coalesced)
        return self

    def coalesce(self) -> Tensor:
        return self if self.is_coalesced() else restated("Coalesce", self, self._entries.coalesced())

    def to_dense(self, dtype: Any = None, *, masked_grad: bool | None = True) -> Tensor:
        if masked_grad is False:
            dense = recorded("ToDense", self._entries.dense(), (self,), lambda grad: (grad,))
        else:
            dense = terms_of(self).dense()
        return dense.to(dtype=dtype)

    def item(self) -> Any:
        if self.numel() != 1:
            raise RuntimeError(f"item() needs a tensor of one element, but this one has {self.numel()}")
        return self._entries.dense().item()

    def tolist(self) -> Any:
        refuse("tolist", RuntimeError)

    def numpy(self, *, force: bool = False) -> Any:
        refuse("numpy", TypeError)

    def data_ptr(self) -> int:
        refuse("data_ptr", RuntimeError)

    def __dlpack__(self, **options: Any) -> Any:
        refuse("DLPack", BufferError)

    def is_contiguous(self, memory_format: Any = None) -> bool:
        return False

    def _parts(self) -> tuple[Tensor, ...]:
        return *self._entries.places, self._entries.values

    def _remade(self, change: Callable[[Tensor], Tensor]) -> SparseTensor:
        *places, values = map(change, self._parts())
        return wrapped(self._entries._replace(places=tuple(places), values=values), shares_indices=True)

    def share_memory_(self) -> Tensor:
        self._remade(Tensor.share_memory_)
        return self

    def is_shared(self) -> bool:
        return all(each.is_shared() for each in self._parts())

    def pin_memory(self, device: Any = None) -> Tensor:
        return restated("PinMemory", self, self._remade(Tensor.pin_memory)._entries)

    def _marks(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cell"}

    def __reduce_ex__(self, protocol: Any) -> Any:
        marks = self._marks()
        if marks.pop("_is_param", False):
            rebuild = upcalls._rebuild_parameter_with_state if marks else upcalls._rebuild_parameter
            return rebuild, (self.data, self.requires_grad, OrderedDict(), *([marks] if marks else []))
        flags = (self._entries.is_coalesced,) if self.is_sparse else ()
        args = self.layout, (*self._parts(), self.shape, *flags)
        if marks:
            return _rebuild_from_type_v2, (upcalls._rebuild_sparse_tensor, Tensor, args, marks)
        return upcalls._rebuild_sparse_tensor, args

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            raise RuntimeError("a tensor with history cannot be deep-copied; use detach(), or clone()")
        twin = memo[id(self)] = self._remade(Tensor.clone)
        twin.requires_grad = self.requires_grad
        if "_is_param" not in vars(self):
            twin.grad = copy.deepcopy(self.grad, memo)
        vars(twin).update(copy.deepcopy(self._marks(), memo))
        return twin

    def __repr__(self) -> str:
        own, indent = self._entries, "\n" + " " * len("tensor(")
        texts = []
        for name, part in zip((*PLACE_NAMES[own.layout], "values"), self._parts()):
            sizes = [] if part.numel() else [f"size={tuple(part.shape)}"]
            texts.append(with_notes(f"tensor({name}=tensor(", part, sizes).removeprefix("tensor("))
        facts = list(_notes(own.values.new_zeros(1)))
        notes = [each for each in facts if each.startswith("device")]
        notes += [f"size={own.shape}", f"nnz={len(own.values)}"]
        notes += [each for each in facts if each.startswith("dtype")]
        text = closed_with(
            "tensor(" + f",{indent}".join(texts),
            len("tensor("),
            [*notes, f"layout={own.layout}", *_history(self)],
            self.is_sparse,
        )
        return f"Parameter containing:\n{text}" if "_is_param" in vars(self) else text

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return _call(getattr(func, "__name__", str(func)), args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        """Ops come this way during backward, under ATen's names."""
        return _call(func.overloadpacket.__name__, args, kwargs)


def wrapped(entries: Entries, shares_indices: bool = False) -> SparseTensor:
    """The tensor of these entries, with no history. It gets indices of its own, which programs may edit."""
    values, shape = entries.values, tuple(entries.shape)
    if parts_of(values) or any(map(parts_of, entries.places)):
        refuse("vmap or forward mode")
    tensor = _C.alias_as(_C.hollow(shape, (0,) * len(shape), 0, values.dtype, values.device), SparseTensor)
    places = entries.places if shares_indices else tuple(each.clone() for each in entries.places)
    tensor._cell = [entries._replace(places=places, values=values.detach(), shape=shape)]
    return tensor


@cache
def _node(name: str) -> type[Function]:
    def forward(ctx: Any, result: list[Tensor], derivative: Any, *inputs: Tensor) -> Tensor:
        ctx.derivative = derivative
        return result[0]  # in a list, or it would count as an input

    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, None, *ctx.derivative(grad)

    return type(name, (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)})


def recorded(name: str, result: Tensor, inputs: Sequence[Tensor], derivative: Callable[[Tensor], Any]) -> Any:
    """Gives a new tensor the history of a linear op, whose derivative needs no values."""
    if not is_tracked(*inputs):
        return result
    return _node(name).apply([result], derivative, *inputs)


def values_at(tensor: Tensor, coordinates: Tensor) -> Tensor:
    if isinstance(tensor, SparseTensor):
        return terms_of(tensor).at(coordinates)
    check_range(coordinates, tensor.shape)
    return (
        tensor[tuple(coordinates)] if len(coordinates) else tensor.expand(coordinates.shape[1], *tensor.shape)
    )


def tensor_of(entries: Entries, name: str = "SparseTensor", shares_indices: bool = False) -> Any:
    """The tensor of these entries, through which gradients reach their values."""
    places = entries._replace(values=entries.values.detach())
    return recorded(
        name,
        wrapped(entries, shares_indices),
        (entries.values,),
        lambda grad: (values_at(grad, places.coordinates()),),
    )


def _values_with_history(tensor: SparseTensor, own: Entries) -> Tensor:
    return recorded("Values", own.values.detach(), (tensor,), lambda grad: (tensor_of(own.holding(grad)),))


def entries_of(tensor: Any) -> Entries:
    """The coalesced entries, whose values have the tensor's history."""
    own = tensor._entries.coalesced()
    return own.holding(_values_with_history(tensor, own)) if is_tracked(tensor) else own


def terms_of(tensor: Any) -> Entries:
    """`entries_of` for a linear op, to which it is all one if a place comes twice."""
    return entries_of(tensor) if is_tracked(tensor) else tensor._entries


def in_layout(tensor: Any, layout: Layout) -> Any:
    """A sparse tensor in `layout`. A dense one stays as it is."""
    if tensor.layout in (layout, strided):
        return tensor
    if layout is strided:
        return tensor.to_dense()
    own = tensor._entries.in_layout(layout)
    return restated("ToSparse", tensor, own.holding(own.values.clone()))


def restated(name: str, tensor: Tensor, entries: Entries) -> Any:
    """The same numbers as `tensor`, held in another way."""
    layout = tensor.layout
    return recorded(name, wrapped(entries), (tensor,), lambda grad: (in_layout(grad, layout),))


def overwrite(target: Any, source: Any) -> Any:
    """The last step of an op in place, or with `out=`."""
    if is_tracked(target, source):
        refuse("an op in place that autograd must follow", RuntimeError)
    if source.shape != target.shape or target.layout not in (source.layout, strided):
        raise RuntimeError(
            f"a tensor of shape {tuple(target.shape)} in {target.layout} cannot take a result of shape "
            f"{tuple(source.shape)} in {source.layout}; do the op out of place"
        )
    if not penlight.can_cast(source.dtype, target.dtype):
        raise RuntimeError(f"a result of {source.dtype} cannot be written to a tensor of {target.dtype}")
    if target.layout is strided:
        return target.copy_(source.to_dense())
    old, new = target._entries, source._entries
    pairs = zip(old.places, new.places)
    if (
        not target.is_meta
        and all(a.dtype is b.dtype and a.equal(b) for a, b in pairs)
        and not old.values._overlaps_itself()
    ):
        old.values.copy_(new.values)
    else:
        target._cell[0] = new.holding(new.values.to(target.dtype))
    _C.mark_written(target)
    return target
