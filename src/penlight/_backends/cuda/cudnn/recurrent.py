"""Stacks of recurrent layers. cuDNN reads all their weights from one buffer, at offsets of its choosing."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from penlight import _C
from penlight._backends.cuda.cudnn.library import (
    DATA_TYPES,
    Descriptor,
    allows_tf32,
    compute_type,
    cudnn,
    handle,
    ints,
    is_enabled,
    tensor_descriptor,
)
from penlight._backends.cuda.libraries import returned
from penlight._backends.cuda.memory import address, empty, workspace
from penlight._core.dtypes import dtype, float16, float32, float64
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA, Ints
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, tuned
from penlight._ops.nn.recurrent import GATE_COUNTS, _check_operands, _recurrent, _row_counts

_PROJECTION = 8  # cuDNN's number for that matrix


class _Network:
    """A stack's descriptor, and where each weight lies in cuDNN's buffer. `sizes` are in cuDNN's order."""

    def __init__(
        self, mode: str, kind: dtype, sizes: Ints, has_biases: bool, directions: int, tf32: bool
    ) -> None:
        self.kind, self.descriptor, self._dropout = kind, Descriptor("RNN"), Descriptor("Dropout")
        cudnn.SetDropoutDescriptor(self._dropout, handle(), 0, None, 0, 0)
        cudnn.SetRNNDescriptor_v8(
            *(self.descriptor, cudnn.RNN_ALGO_STANDARD, cudnn.constants[mode]),
            cudnn.RNN_DOUBLE_BIAS if has_biases else cudnn.RNN_NO_BIAS,
            cudnn.BIDIRECTIONAL if directions == 2 else cudnn.UNIDIRECTIONAL,
            *(cudnn.LINEAR_INPUT, DATA_TYPES[kind], compute_type(kind)),
            cudnn.FMA_MATH if kind is float32 and not tf32 else cudnn.DEFAULT_MATH,
            *(*sizes, self._dropout, 0),
        )
        self.bytes = returned(cudnn.GetRNNWeightSpaceSize, handle(), self.descriptor, kind=ctypes.c_size_t)
        _, hidden, width, layers = sizes
        self.offsets: list[int] = []
        for sweep in range(layers * directions):
            # The gates of a weight follow each other, in PyTorch's order.
            given, carried = (self._offsets(sweep, matrix) for matrix in (0, GATE_COUNTS[mode]))
            self.offsets += [given[0], carried[0], *([given[1], carried[1]] if has_biases else [])]
            self.offsets += self._offsets(sweep, _PROJECTION)[:1] if width != hidden else []

    def _offsets(self, sweep: int, matrix: int) -> list[int]:
        """Of a matrix and of its bias, in elements."""
        space, places = workspace(self.bytes), [ctypes.c_void_p(), ctypes.c_void_p()]
        outputs = (each for place in places for each in (Descriptor("Tensor"), ctypes.byref(place)))
        cudnn.GetRNNWeightParams(handle(), self.descriptor, sweep, self.bytes, space, matrix, *outputs)
        return [((place.value or 0) - address(space)) // self.kind.itemsize for place in places]

    def new_buffer(self) -> Tensor:
        return _C.full((self.bytes // self.kind.itemsize,), 0, self.kind, CUDA)

    def parts(self, buffer: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
        return [
            buffer[at : at + weight.numel()].view(weight.shape) for at, weight in zip(self.offsets, weights)
        ]

    def buffer_of(self, weights: Sequence[Tensor]) -> Tensor:
        """The memory under weights that lie as cuDNN wants them now, or else a packed copy."""
        storage, start = weights[0].untyped_storage(), weights[0].storage_offset() - self.offsets[0]
        if 0 <= start * self.kind.itemsize <= storage.nbytes() - self.bytes and all(
            _C.same_storage(weight, weights[0])
            and weight.storage_offset() == start + at
            and weight.is_contiguous()
            and not weight._lazy
            for at, weight in zip(self.offsets, weights)
        ):
            return _C.tensor_over(storage, self.kind, start, (self.bytes // self.kind.itemsize,), (1,))
        buffer = self.new_buffer()
        for part, weight in zip(self.parts(buffer, weights), weights):
            _C.assign(part, None, weight)
        return buffer


_network = lru_cache(maxsize=64)(_Network)


@lru_cache(maxsize=256)
def _sequences(counts: Ints, width: int, kind: dtype) -> Descriptor:
    """Rows in the order of a packed batch, which those of (steps, batch, width) are in too."""
    ends = [0] * (counts[0] + 1)
    for count in counts:
        ends[count] += 1
    lengths, descriptor = list(accumulate(ends[:0:-1]))[::-1], Descriptor("RNNData")
    layout = cudnn.RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED
    cudnn.SetRNNDataDescriptor(
        descriptor, DATA_TYPES[kind], layout, lengths[0], counts[0], width, ints(lengths), None
    )
    return descriptor


class _Pass:
    """One call's descriptors, and what its forward pass leaves for the backward one."""

    def __init__(
        self, network: _Network, counts: Ints, input: Tensor, width: int, states: Sequence[Tensor], mode: int
    ) -> None:
        self.network, self.start = network, (handle(), network.descriptor)
        self.inputs, self.outputs = (
            _sequences(counts, size, input.dtype) for size in (input.shape[-1], width)
        )
        self._states = [
            tensor_descriptor(tuple(state.shape), input.dtype) for state in (states[0], states[-1])
        ]
        sizes = ctypes.c_size_t(), ctypes.c_size_t()
        cudnn.GetRNNTempSpaceSizes(*self.start, mode, self.inputs, *map(ctypes.byref, sizes))
        self._scratch_bytes, self.record = sizes[0].value, workspace(sizes[1].value)

    def per_state(self, *groups: Sequence[Tensor]) -> list[Any]:
        """The hidden state's descriptor and its tensor from each group, and the same for the cell state."""
        return [
            value
            for at, descriptor in enumerate(self._states)
            for value in (descriptor, *(group[at] if at < len(group) else None for group in groups))
        ]

    def spaces(self, record: Tensor) -> tuple[Any, ...]:
        return self._scratch_bytes, workspace(self._scratch_bytes), record.numel(), record


def _forward(
    purpose: int,
    input: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    batch_sizes: Ints | None,
    mode: str,
    has_biases: bool,
    bidirectional: bool,
) -> Any:
    counts, directions = tuple(_row_counts(mode, input, batch_sizes)), 1 + bidirectional
    _check_operands(mode, input, counts[0], states, weights, has_biases, directions)
    hidden, width = states[-1].shape[-1], states[0].shape[-1]
    if not (is_enabled() and states[0].ndim == 3 and input.numel() and 0 < width <= hidden):
        return NotImplemented
    sizes = input.shape[-1], hidden, width, len(states[0]) // directions
    network = _network(mode, input.dtype, sizes, bool(has_biases), directions, allows_tf32("rnn"))
    run = _Pass(network, counts, input, width * directions, states, purpose)
    output = empty((*input.shape[:-1], width * directions), input.dtype)
    finals = [empty(state.shape, state.dtype) for state in states]
    cudnn.RNNForward(
        *(*run.start, purpose, None, run.inputs, input, run.outputs, output, *run.per_state(states, finals)),
        *(network.bytes, network.buffer_of(weights), *run.spaces(run.record)),
    )
    return ((output, *finals), run) if purpose == cudnn.FWD_MODE_TRAINING else (output, *finals)


tuned(_recurrent, float32, float64, float16, on=CUDA)(lambda *args: _forward(cudnn.FWD_MODE_INFERENCE, *args))
fused(_recurrent, on=CUDA)(lambda *args: _forward(cudnn.FWD_MODE_TRAINING, *args))


@derivative(_recurrent, "input", "states", "weights", on=CUDA)
def _(
    grad: tuple[Tensor, ...],
    needs: tuple[bool, ...],
    saved: _Pass,
    result: tuple[Tensor, ...],
    input: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
) -> Any:
    network = saved.network
    spaces = saved.spaces(saved.record.clone())  # cuDNN changes the record, and the graph may be run again
    of_input, *of_states = (empty(each.shape, each.dtype) for each in (input, *states))
    cudnn.RNNBackwardData_v8(
        *(*saved.start, None, saved.outputs, result[0], grad[0], saved.inputs, of_input),
        *(*saved.per_state(states, grad[1:], of_states), network.bytes, network.buffer_of(weights), *spaces),
    )
    if not needs[2]:
        return of_input, of_states, None
    of_weights = network.new_buffer()
    cudnn.RNNBackwardWeights_v8(
        *(*saved.start, cudnn.WGRAD_MODE_ADD, None, saved.inputs, input, *saved.per_state(states)[:2]),
        *(saved.outputs, result[0], network.bytes, of_weights, *spaces),
    )
    return of_input, of_states, network.parts(of_weights, weights)
