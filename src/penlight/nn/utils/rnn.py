"""Batches of sequences of different lengths, padded or packed."""

from __future__ import annotations

from collections import namedtuple
from itertools import pairwise

import penlight
from penlight import Tensor
from penlight._dispatch.exporting import is_in_onnx_export
from penlight._names import upcalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any, Self

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]

PackedSequence_ = namedtuple("PackedSequence_", ["data", "batch_sizes", "sorted_indices", "unsorted_indices"])


class PackedSequence(PackedSequence_):
    """Sequences without padding, as `pack_padded_sequence` makes them and recurrent layers take them.

    `data` holds step 0 of every sequence, longest sequence first, then step 1 of those that have one, and so
    on; `batch_sizes` counts each step's rows. Row i of a step belongs to sequence `sorted_indices[i]` of the
    original batch, and `unsorted_indices` is the inverse. Both are None if the batch came sorted.
    """

    def __new__(
        cls,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            if not isinstance(data, (list, tuple)) or len(data) != 2:
                raise AssertionError(
                    "PackedSequence needs batch_sizes too; make one with pack_padded_sequence()"
                )
            data, batch_sizes = data
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Converts `data` as `Tensor.to` does. The indices follow it to its device; `batch_sizes` stays."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return type(self)(data, self.batch_sizes, *orders)

    def cpu(self, *args: Any, **kwargs: Any) -> Self:
        return self.to("cpu", *args, **kwargs)

    def cuda(self, device: Any = "cuda", **kwargs: Any) -> Self:
        return self.to(device, **kwargs)

    def double(self) -> Self:
        return self.to(penlight.float64)

    def float(self) -> Self:
        return self.to(penlight.float32)

    def half(self) -> Self:
        return self.to(penlight.float16)

    def long(self) -> Self:
        return self.to(penlight.int64)

    def int(self) -> Self:
        return self.to(penlight.int32)

    def short(self) -> Self:
        return self.to(penlight.int16)

    def char(self) -> Self:
        return self.to(penlight.int8)

    def byte(self) -> Self:
        return self.to(penlight.uint8)

    def pin_memory(self) -> Self:
        return self._replace(data=self.data.pin_memory())

    def is_pinned(self) -> bool:
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The order that undoes `permutation`; None for None."""
    return None if permutation is None else permutation.argsort()


def _indices(values: Sequence[int], device: Any = "cpu") -> Tensor:
    return penlight.tensor(values, dtype=penlight.int64, device=device)


def _transposed_counts(counts: list[int]) -> list[int]:
    """From falling lengths, the batch size of each step; and from batch sizes, the lengths."""
    result: list[int] = []
    for reaching in range(len(counts), 0, -1):
        result += [reaching] * (counts[reaching - 1] - len(result))
    return result


def _padded_rows(batch_sizes: Tensor, columns: Tensor) -> Tensor:
    """Where each row of a packed batch lies in the padded one, with its first two axes flattened."""
    batch, device = len(columns), columns.device
    present = penlight.arange(batch, device="cpu") < batch_sizes.unsqueeze(1)
    places = present.view(-1).nonzero().view(-1).to(device)
    slots = places % batch
    return places - slots + columns.index_select(0, slots)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drops the padding from `input`, of shape (steps, batch, *) or with `batch_first` (batch, steps, *).

    With `enforce_sorted` the `lengths` must not rise. Without it, sequences of one length keep their order.
    """
    padded = input.transpose(0, 1) if batch_first else input
    steps, batch = padded.size(0), padded.size(1)
    given = penlight.as_tensor(lengths, dtype=penlight.int64, device="cpu")
    if given.shape != (batch,):
        raise RuntimeError(
            f"pack_padded_sequence: lengths has shape {tuple(given.shape)}, but there are {batch} sequences; "
            "give one length for each, and check batch_first"
        )
    if input.numel() == 0:
        raise RuntimeError(f"pack_padded_sequence: the input, of shape {tuple(input.shape)}, is empty")
    if is_in_onnx_export():
        return upcalls.pack(padded, given, enforce_sorted)
    sizes: list[int] = given.tolist()
    if min(sizes) < 1 or max(sizes) > steps:
        raise RuntimeError(
            f"pack_padded_sequence: the lengths run from {min(sizes)} to {max(sizes)}, but each must be "
            f"from 1 to the input's {steps} steps"
        )
    if enforce_sorted and any(first < second for first, second in pairwise(sizes)):
        raise RuntimeError(
            "pack_padded_sequence: the lengths rise; sort the batch, or pass enforce_sorted=False"
        )

    order = _indices(sorted(range(batch), key=sizes.__getitem__, reverse=True), input.device)
    batch_sizes = _indices(_transposed_counts(sorted(sizes, reverse=True)))
    data = padded.flatten(0, 1).index_select(0, _padded_rows(batch_sizes, order))
    return PackedSequence(data, batch_sizes, None if enforce_sorted else order)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undoes `pack_padded_sequence`: gives the padded batch, in its original order, and the lengths."""
    if is_in_onnx_export():
        return upcalls.unpack(sequence, batch_first, padding_value, total_length)
    data, batch_sizes, order, inverse = sequence
    counts: list[int] = batch_sizes.tolist()
    if not counts or sum(counts) != len(data) or any(first < second for first, second in pairwise(counts)):
        raise RuntimeError(
            f"pad_packed_sequence: batch_sizes is {counts}, but must sum to {len(data)} rows and never rise"
        )
    steps, batch = len(counts) if total_length is None else total_length, counts[0]
    if steps < len(counts):
        raise ValueError(
            f"pad_packed_sequence: total_length is {steps}, but a sequence has {len(counts)} steps"
        )

    if order is None:
        order = invert_permutation(inverse)
    rows = _padded_rows(batch_sizes, penlight.arange(batch, device=data.device) if order is None else order)
    padded = data.new_full((steps * batch, *data.shape[1:]), padding_value).index_copy(0, rows, data)
    padded, lengths = padded.view(steps, batch, *data.shape[1:]), _indices(_transposed_counts(counts))
    if batch_first:
        padded = padded.transpose(0, 1)
    if inverse is None:
        return padded, lengths
    # Programs call view() on the result for an unsorted batch, which PyTorch makes contiguous.
    return padded.contiguous(), lengths.index_select(0, inverse.cpu())


def pad_sequence(
    sequences: Tensor | Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks tensors of shapes (length, *) into one of (longest, batch, *), or (batch, longest, *)."""
    if not hasattr(sequences, "__iter__"):
        raise RuntimeError(f"pad_sequence: needs a list of tensors, not a {type(sequences).__name__}")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side is {padding_side!r}, but must be 'left' or 'right'")
    items = list(sequences)
    if not items:
        raise RuntimeError("pad_sequence: the list of sequences is empty")
    first, longest = items[0], max(item.size(0) for item in items)
    filler = first.new_full((longest, *first.shape[1:]), padding_value)
    pieces = []
    for item in items:
        if item.shape[1:] != first.shape[1:]:
            raise RuntimeError(
                f"pad_sequence: shapes {tuple(first.shape)} and {tuple(item.shape)} differ past dimension 0"
            )
        pair = [item.to(first.dtype), filler[len(item) :]]
        pieces += pair if padding_side == "right" else pair[::-1]
    padded = penlight.cat(pieces).view(len(items), *filler.shape)
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """Undoes `pad_sequence`: gives a copy of each sequence, cut to its length."""
    items = padded_sequences.unbind(0 if batch_first else 1)
    if len(items) != len(lengths):
        raise ValueError(f"unpad_sequence: there are {len(items)} sequences, but {len(lengths)} lengths")
    return [
        item[: int(length)].clone(memory_format=penlight.contiguous_format)
        for item, length in zip(items, lengths)
    ]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors of shapes (length, *). With `enforce_sorted` the lengths must not rise."""
    lengths = [item.size(0) for item in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undoes `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
