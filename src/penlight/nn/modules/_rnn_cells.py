"""Cells, which take one step of a recurrent layer."""

from __future__ import annotations

import math

from penlight import Tensor
from penlight._ops.nn.recurrent import run_cell
from penlight.nn import init
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import changed_settings, new_parameter, require_rank

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from penlight.nn.common_types import Device, DType

PLAIN_MODES = {"tanh": "RNN_TANH", "relu": "RNN_RELU"}


def reset_evenly(module: Module, hidden_size: int) -> None:
    reach = 1 / math.sqrt(hidden_size) if hidden_size else 0
    for parameter in module.parameters():
        init.uniform_(parameter, -reach, reach)


def single_state(module: Module, hx: Any) -> Sequence[Tensor] | None:
    if hx is None:
        return None
    if not hasattr(hx, "dim"):  # objects that stand in for a tensor pass
        raise AttributeError(
            f"{type(module).__name__}: the state must be one tensor, not a {type(hx).__name__}"
        )
    return (hx,)


def state_pair(module: Module, hx: Any) -> Sequence[Tensor] | None:
    if hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
        given = "one tensor" if isinstance(hx, Tensor) else f"{len(hx)} tensors"
        raise TypeError(f"{type(module).__name__}: the state is {given}, but must be a pair (hidden, cell)")
    return hx


class RNNCellBase(Module):
    """One step of one layer. The input and the state have shapes (batch, size), or both (size,)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gates = num_chunks * hidden_size
        self.weight_ih = new_parameter((gates, input_size), device, dtype)
        self.weight_hh = new_parameter((gates, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, new_parameter((gates,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws every parameter evenly within 1 / sqrt(hidden_size)."""
        reset_evenly(self, self.hidden_size)

    def _step(self, mode: str, input: Tensor, states: Sequence[Tensor] | None) -> tuple[Tensor, ...]:
        if states is None:
            states = [input.new_zeros(*input.shape[:-1], self.hidden_size)] * (2 if mode == "LSTM" else 1)
        for tensor in (input, *states):
            require_rank(self, tensor, (1, 2))
        if input.dim() == 2:
            return run_cell(mode, input, states, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        if any(state.dim() == 2 for state in states):
            raise RuntimeError(
                f"{type(self).__name__}: the state has a batch dimension, but the input has none"
            )
        batched = self._step(mode, input.unsqueeze(0), [state.unsqueeze(0) for state in states])
        return tuple(state.squeeze(0) for state in batched)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}{changed_settings(self, bias=True)}"


class RNNCell(RNNCellBase):
    """One step of an RNN layer."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity not in PLAIN_MODES:
            raise RuntimeError(
                f"RNNCell: nonlinearity is {self.nonlinearity!r}, but must be 'tanh' or 'relu'"
            )
        return self._step(PLAIN_MODES[self.nonlinearity], input, single_state(self, hx))[0]

    def extra_repr(self) -> str:
        return super().extra_repr() + changed_settings(self, nonlinearity="tanh")


class LSTMCell(RNNCellBase):
    """One step of an LSTM layer, from and to a pair (hidden, cell)."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, ...]:
        return self._step("LSTM", input, state_pair(self, hx))


class GRUCell(RNNCellBase):
    """One step of a GRU layer."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: DType = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, single_state(self, hx))[0]
