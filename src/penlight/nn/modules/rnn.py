"""Recurrent layers."""

from __future__ import annotations

import penlight
from penlight import _C, Tensor
from penlight._dispatch.exporting import is_in_onnx_export
from penlight._names import upcalls
from penlight._ops.nn.recurrent import GATE_COUNTS, run_layers
from penlight.nn.modules._flat import flatten, has_other_holders, is_flat
from penlight.nn.modules._rnn_cells import (
    PLAIN_MODES,
    GRUCell,
    LSTMCell,
    RNNCell,
    RNNCellBase,
    reset_evenly,
    single_state,
    state_pair,
)
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import changed_settings, new_parameter, require_rank, warn
from penlight.nn.parameter import Parameter
from penlight.nn.utils.rnn import PackedSequence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, Self

    from penlight.nn.common_types import Device, DType

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

# Pickles name a class by its module, and have to use the name that PyTorch does.
RNNCellBase.__module__ = RNNCell.__module__ = LSTMCell.__module__ = GRUCell.__module__ = __name__


class RNNBase(Module):
    """A stack of recurrent layers. Each call reads the weights afresh, however they were changed or replaced.

    The input has shape (steps, batch, input_size), with `batch_first` (batch, steps, input_size), or with no
    batch (steps, input_size); or it is a PackedSequence. Whatever `batch_first` says, a state has shape
    (layers * directions, batch, size). `dropout` applies between layers.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.num_layers = (
            mode,
            input_size,
            hidden_size,
            num_layers,
        )
        self.bias, self.batch_first, self.bidirectional, self.proj_size = (
            bias,
            batch_first,
            bidirectional,
            proj_size,
        )
        self.dropout = dropout
        self._check_settings()
        self.dropout = float(dropout)
        if dropout and num_layers == 1:
            warn(f"{type(self).__name__}: dropout={dropout} does nothing, for it applies between layers only")

        suffixes = ["", "_reverse"] if bidirectional else [""]
        gates, width = GATE_COUNTS[mode] * hidden_size, proj_size or hidden_size
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (gates, width * len(suffixes) if layer else input_size),
                "weight_hh": (gates, width),
            }
            if bias:
                shapes.update(bias_ih=(gates,), bias_hh=(gates,))
            if proj_size:
                shapes.update(weight_hr=(proj_size, hidden_size))
            for suffix in suffixes:
                self._all_weights.append([f"{kind}_l{layer}{suffix}" for kind in shapes])
                for name, shape in zip(self._all_weights[-1], shapes.values()):
                    setattr(self, name, new_parameter(shape, device, dtype))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()
        self._flatten_for_cudnn()

    def _check_settings(self) -> None:
        layer = type(self).__name__
        for name, kind in (("input_size", int), ("hidden_size", int), ("bias", bool), ("batch_first", bool)):
            if not isinstance(value := getattr(self, name), kind):
                raise TypeError(f"{layer}: {name} is {value!r}, but must be of type {kind.__name__}")
        for name in ("input_size", "hidden_size", "num_layers"):
            if getattr(self, name) < 1:
                raise ValueError(f"{layer}: {name} is {getattr(self, name)}, but must be at least 1")
        if isinstance(self.dropout, bool) or not hasattr(self.dropout, "real") or not 0 <= self.dropout <= 1:
            raise ValueError(f"{layer}: dropout is {self.dropout!r}, but must be a probability from 0 to 1")
        if self.mode not in GATE_COUNTS:
            raise ValueError(f"{layer}: mode is {self.mode!r}, but must be one of {', '.join(GATE_COUNTS)}")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError(f"{layer}: proj_size is {self.proj_size}, but only an LSTM has projections")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(f"{layer}: proj_size is {self.proj_size}, but must be from 0 to hidden_size - 1")

    def reset_parameters(self) -> None:
        """Draws every parameter evenly within 1 / sqrt(hidden_size)."""
        reset_evenly(self, self.hidden_size)

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights(self) -> list[Any]:
        return [getattr(self, name, None) for name in self._flat_weights_names]

    @_flat_weights.setter
    def _flat_weights(self, weights: list[Any]) -> None:
        # PyTorch computes from a list of this name, so libraries refresh it after they replace a weight.
        if list(map(id, weights)) != list(map(id, self._flat_weights)):
            raise RuntimeError(
                "_flat_weights only shows the layer's weights; assign to weight_ih_l0 and the like"
            )

    def _stored_weights(self) -> list[Tensor]:
        """The layer's parameters, and those that its parametrized weights are computed from.

        The matrices come before the biases, as in cuDNN's buffer.
        """
        found = [self._parameters[name] for name in sorted(self._parameters, key=lambda name: "bias" in name)]
        if "parametrizations" in self._modules:
            found += self._modules["parametrizations"].parameters()
        return [each for each in found if isinstance(each, Parameter)]

    def flatten_parameters(self) -> None:
        """Packs the weights into one storage. The Parameter objects, and ties between them, stay.

        Nothing moves if they lie in one storage already, are in shared memory or differ in dtype, or while
        something else, such as a state dict, shows their memory.
        """
        weights = self._stored_weights()
        if not (is_flat(weights) or has_other_holders(weights)):
            flatten(weights)

    _init_flat_weights = _update_flat_weights = flatten_parameters  # called after a weight is replaced

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        was_flat = is_flat(self._stored_weights())
        super()._apply(fn, recurse)
        if was_flat:
            flatten(self._stored_weights())
        self._flatten_for_cudnn()
        return self

    def _flatten_for_cudnn(self) -> None:
        if all(weight.is_cuda for weight in self._stored_weights()):
            self.flatten_parameters()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        # A weight that was computed from others is stored without its history, which cannot be copied.
        weights = [
            each.detach() if each is not None and each.grad_fn else each for each in self._flat_weights
        ]
        state.update((name, each) for name, each in zip(self._flat_weights_names, weights) if name in state)
        state["_flat_weights"] = weights  # for PyTorch, which cannot load the layer without it
        state["_was_flat"] = is_flat(self._stored_weights())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        derived = ("_flat_weights", "_flat_weight_refs", "_was_flat", "all_weights")
        super().__setstate__({name: state[name] for name in state if name not in derived})
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        if state.get("_was_flat"):
            flatten(self._stored_weights())

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """Raises unless `input`, the data of a packed batch if there are `batch_sizes`, suits the layer."""
        shape, rank = input.shape, 3 if batch_sizes is None else 2
        if len(shape) != rank or shape[-1] != self.input_size:
            raise RuntimeError(
                f"{type(self).__name__}: the input has shape {tuple(shape)}, but must have {rank} "
                f"dimensions, the last of size input_size={self.input_size}"
            )

    def get_expected_hidden_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """The shape of the hidden state that goes with `input`."""
        batch = input.shape[0 if self.batch_first else 1] if batch_sizes is None else int(batch_sizes[0])
        return len(self._all_weights), batch, self.proj_size or self.hidden_size

    def check_hidden_size(
        self,
        hx: Tensor,
        expected_hidden_size: Sequence[int],
        msg: str = "the state must have shape {}, not {}",
    ) -> None:
        """Raises unless `hx` has the expected shape."""
        if hx.shape != tuple(expected_hidden_size):
            raise RuntimeError(msg.format(tuple(expected_hidden_size), tuple(hx.shape)))

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """Raises unless a batched input and its state suit the layer."""
        self.check_input(input, batch_sizes)
        states = hidden if self.mode == "LSTM" else (hidden,)
        for state, shape in zip(states, self._state_shapes(input, batch_sizes)):
            self.check_hidden_size(state, shape)

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """Reorders the batch of a state, or of each of several."""
        if permutation is None:
            return hx
        if isinstance(hx, Tensor):
            return hx.index_select(1, permutation)
        return tuple(state.index_select(1, permutation) for state in hx)

    def _permuted(self, states: Sequence[Tensor], order: Tensor | None) -> Sequence[Tensor]:
        """Through `permute_hidden`, which a subclass may override, and which takes a pair only in an LSTM."""
        if self.mode == "LSTM":
            return self.permute_hidden(tuple(states), order)
        return (self.permute_hidden(states[0], order),)

    def _state_shapes(self, input: Tensor, batch_sizes: Tensor | None) -> list[tuple[int, int, int]]:
        shape = self.get_expected_hidden_size(input, batch_sizes)
        return [shape, (*shape[:2], self.hidden_size)] if self.mode == "LSTM" else [shape]

    def _run(self, input: Tensor | PackedSequence, states: Sequence[Tensor] | None) -> tuple[Any, ...]:
        """The output, and then each final state."""
        if isinstance(input, PackedSequence):
            if is_in_onnx_export() and not (self.proj_size or (self.training and self.dropout)):
                return upcalls.run_layer(self, input, states)
            data, batch_sizes, order, inverse = input
            if states is not None and order is not None:
                self.check_forward_args(data, states if self.mode == "LSTM" else states[0], batch_sizes)
            output, *last = self._run_batch(data, states and self._permuted(states, order), batch_sizes)
            return PackedSequence(output, batch_sizes, order, inverse), *self._permuted(last, inverse)
        if input.dim() == 3:
            output, *last = self._run_batch(input, states and self._permuted(states, None), None)
            return output, *self._permuted(last, None)
        require_rank(self, input, (2, 3))
        if states is not None and any(state.dim() != 2 for state in states):
            raise RuntimeError(
                f"{type(self).__name__}: an input with no batch needs a state of 2 dimensions, "
                f"not of shape {tuple(states[0].shape)}"
            )
        batch_dim = 0 if self.batch_first else 1
        batched = None if states is None else [state.unsqueeze(1) for state in states]
        output, *last = self._run(input.unsqueeze(batch_dim), batched)
        return output.squeeze(batch_dim), *(state.squeeze(1) for state in last)

    def _run_batch(
        self, input: Tensor, states: Sequence[Tensor] | None, batch_sizes: Tensor | None
    ) -> tuple[Tensor, ...]:
        weights = [getattr(self, name) for name in self._flat_weights_names]
        if _C.get_autocast() and penlight.is_autocast_enabled("cpu"):
            if self.mode == "LSTM" and input.dtype is not penlight.float64:  # the op then casts the weights
                input = input.to(penlight.get_autocast_dtype("cpu"))
                states = states and [state.to(input.dtype) for state in states]
        elif input.dtype != weights[0].dtype:
            raise ValueError(
                f"{type(self).__name__}: the input is {input.dtype} but the weights are {weights[0].dtype}; "
                "convert one with .to()"
            )
        # The op checks every shape against the weights, so a step of a stream pays for no check here.
        if states is None:
            self.check_input(input, batch_sizes)
            states = [input.new_zeros(shape) for shape in self._state_shapes(input, batch_sizes)]
        if type(self).check_forward_args is not RNNBase.check_forward_args:
            self.check_forward_args(input, tuple(states) if self.mode == "LSTM" else states[0], batch_sizes)
        return run_layers(
            self.mode,
            input,
            batch_sizes,
            states,
            weights,
            self.bias,
            self.num_layers,
            self.dropout,
            self.training,
            self.bidirectional,
            self.batch_first,
        )

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's output at every step, and the final state. `hx` is zeros if left out."""
        if self.mode == "LSTM":
            output, hidden, cell = self._run(input, state_pair(self, hx))
            return output, (hidden, cell)
        output, hidden = self._run(input, single_state(self, hx))
        return output, hidden

    def extra_repr(self) -> str:
        changed = changed_settings(
            self, proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )
        return f"{self.input_size}, {self.hidden_size}{changed}"


class RNN(RNNBase):
    """Elman layers: `h = nonlinearity(weight_ih @ x + bias_ih + weight_hh @ h + bias_hh)`. See RNNBase."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DType = None,
        *,
        proj_size: int = 0,
    ) -> None:
        if nonlinearity not in PLAIN_MODES:
            raise ValueError(f"RNN: nonlinearity is {nonlinearity!r}, but must be 'tanh' or 'relu'")
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__(PLAIN_MODES[nonlinearity], input_size, hidden_size, *options, device, dtype)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory layers, whose state is a pair (hidden, cell). See RNNBase.

    A weight's rows hold the input, forget, candidate and output gates in turn. With `proj_size`, each hidden
    state is multiplied by `weight_hr`, which narrows it to that size.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("LSTM", input_size, hidden_size, *options, device, dtype)

    def get_expected_cell_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """The shape of the cell state that goes with `input`."""
        return self._state_shapes(input, batch_sizes)[1]


class GRU(RNNBase):
    """Gated recurrent layers. A weight's rows hold the reset, update and candidate gates. See RNNBase."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DType = None,
        *,
        proj_size: int = 0,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("GRU", input_size, hidden_size, *options, device, dtype)
