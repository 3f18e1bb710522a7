"""Dynamically quantised recurrent layers and cells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import penlight
from penlight import Tensor, nn
from penlight._core.value_types import Ints
from penlight._ops.nn.recurrent import GATE_COUNTS, _low_bit_sweep, _row_counts, _step, _sweep
from penlight._quantized.kinds import qint8
from penlight._quantized.packed import PackedCell, PackedLinear
from penlight.ao.nn.quantized._packing import HoldsPacked, blank, from_floats, require_kind
from penlight.nn.modules._rnn_cells import PLAIN_MODES, single_state, state_pair
from penlight.nn.modules.utils import changed_settings

_FLOAT: Any = nn.RNNBase
_SETTINGS = ("input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout", "bidirectional")


def _run_cell(
    mode: str, rows: Tensor, counts: Ints, states: Sequence[Tensor], cell: PackedCell, reverse: bool
) -> tuple[Tensor, ...]:
    given, hh = cell.ih.apply(rows), cell.hh
    if hh.direct_inputs is None:
        return _sweep(mode, given, counts, states, hh.apply, reverse)
    return _low_bit_sweep(given, states, hh.codes, hh.scales, hh.bias, counts, mode, reverse)


class PackedParameter(HoldsPacked):
    """The child that keeps the weights of one direction of one layer."""

    _packed: ClassVar[dict[str, Any]] = {"param": PackedCell}

    def __init__(self, param: PackedCell) -> None:
        super().__init__()
        self.param = param


class RNNBase(nn.Module):
    """It takes and gives what the layer of floats does. The products of all steps' inputs are one call."""

    _version = 2
    mode: str
    proj_size = 0

    # What does not read the weights is the same as for floats.
    forward, permute_hidden = _FLOAT.forward, _FLOAT.permute_hidden
    check_input, check_hidden_size = _FLOAT.check_input, _FLOAT.check_hidden_size
    check_forward_args, _state_shapes = _FLOAT.check_forward_args, _FLOAT._state_shapes
    get_expected_hidden_size, extra_repr = _FLOAT.get_expected_hidden_size, _FLOAT.extra_repr
    _check_settings, _permuted = _FLOAT._check_settings, _FLOAT._permuted

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: penlight.dtype = qint8,
    ) -> None:
        super().__init__()
        self.mode, self.version, self.dtype = type(self).mode, self._version, dtype
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first = bias, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        self._check_settings()
        gates, directions = GATE_COUNTS[self.mode] * hidden_size, 1 + bidirectional
        widths = [input_size] * directions + [directions * hidden_size] * directions * (num_layers - 1)
        self._all_weight_values = nn.ModuleList(
            PackedParameter(PackedCell(*(blank(gates, size, bias, dtype) for size in (width, hidden_size))))
            for width in widths
        )

    @classmethod
    def from_float(cls, mod: Any, use_precomputed_fake_quant: bool = False) -> Self:
        """The quantised form of a layer, by its `qconfig` if it has one."""
        require_kind(mod, getattr(nn, cls.mode), cls)
        if mod.proj_size:
            raise NotImplementedError("an LSTM with proj_size cannot be quantised")
        cells = [
            PackedCell(*(from_floats(mod, own[at], own[at + 2] if mod.bias else None) for at in (0, 1)))
            for own in mod.all_weights
        ]
        layer = cls(**{name: getattr(mod, name) for name in _SETTINGS}, dtype=cells[0].ih.dtype)
        layer._all_weight_values = nn.ModuleList(map(PackedParameter, cells))
        return layer

    @property
    def _all_weights(self) -> list[PackedCell]:
        return [holder.param for holder in self._all_weight_values]

    def _named_halves(self) -> Iterator[tuple[str, PackedLinear]]:
        for at, cell in enumerate(self._all_weights):
            layer, is_reverse = divmod(at, 1 + self.bidirectional)
            for name, half in cell._asdict().items():
                yield f"{name}_l{layer}{'_reverse' * is_reverse}", half

    def get_weight(self) -> dict[str, Tensor]:
        """Copies of the weights, by their names in a layer of floats."""
        return {f"weight_{name}": half.weight() for name, half in self._named_halves()}

    def get_bias(self) -> dict[str, Tensor | None]:
        return {f"bias_{name}": half.bias for name, half in self._named_halves()}

    def flatten_parameters(self) -> None:
        """Does nothing, since the weights are packed already."""

    def _run(self, input: Any, states: Sequence[Tensor] | None) -> Any:
        if isinstance(input, Tensor) and input.ndim > 3:  # a RuntimeError here, and a ValueError for floats
            self.check_input(input, None)
        return _FLOAT._run(self, input, states)

    def _run_batch(
        self, input: Tensor, states: Sequence[Tensor] | None, batch_sizes: Tensor | None
    ) -> tuple[Tensor, ...]:
        self.check_input(input, batch_sizes)
        shapes = self._state_shapes(input, batch_sizes)
        states = [input.new_zeros(shape) for shape in shapes] if states is None else states
        for state, shape in zip(states, shapes):
            self.check_hidden_size(state, shape)
        transposes = self.batch_first and batch_sizes is None
        steps = input.transpose(0, 1) if transposes else input
        counts = _row_counts(self.mode, steps, None if batch_sizes is None else batch_sizes.tolist())
        rows, cells, directions = steps.flatten(0, -2), self._all_weights, 1 + self.bidirectional
        lasts = []
        for first in range(0, len(cells), directions):
            if first and self.training and self.dropout:
                rows = nn.functional.dropout(rows, self.dropout)
            sweeps = [
                _run_cell(self.mode, rows, counts, [each[at] for each in states], cells[at], at > first)
                for at in range(first, first + directions)
            ]
            rows = penlight.cat([output for output, *_ in sweeps], 1)
            lasts += [last for _, *last in sweeps]
        output = rows.view(*steps.shape[:-1], rows.shape[1])
        return output.transpose(0, 1) if transposes else output, *map(penlight.stack, zip(*lasts))

    def _get_name(self) -> str:
        return f"DynamicQuantized{self.mode}"

    def _describe_children(self) -> list[str]:
        return []


class LSTM(RNNBase):
    """An `nn.LSTM` whose weights are of qint8 or float16."""

    mode = "LSTM"


class GRU(RNNBase):
    """An `nn.GRU` whose weights are of qint8 or float16."""

    mode = "GRU"


class RNNCellBase(HoldsPacked):
    """One step of one layer."""

    _packed: ClassVar[dict[str, Any]] = dict.fromkeys(
        ("_packed_weight_ih", "_packed_weight_hh"), PackedLinear
    )
    _float: ClassVar[type]
    _mode: Any

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, dtype: penlight.dtype = qint8
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias, self.weight_dtype = input_size, hidden_size, bias, dtype
        gates = GATE_COUNTS[self._mode] * hidden_size
        self._packed_weight_ih = blank(gates, input_size, bias, dtype)
        self._packed_weight_hh = blank(gates, hidden_size, bias, dtype)

    @classmethod
    def from_float(cls, mod: Any, use_precomputed_fake_quant: bool = False) -> Self:
        """The quantised form of a cell, by its `qconfig` if it has one."""
        require_kind(mod, cls._float, cls)
        ih, hh = from_floats(mod, mod.weight_ih, mod.bias_ih), from_floats(mod, mod.weight_hh, mod.bias_hh)
        options = {"nonlinearity": mod.nonlinearity} if cls._float is nn.RNNCell else {}
        cell = cls(mod.input_size, mod.hidden_size, mod.bias, dtype=ih.dtype, **options)
        cell._packed_weight_ih, cell._packed_weight_hh = ih, hh
        return cell

    def get_weight(self) -> dict[str, Tensor]:
        """Copies of the weights."""
        return {"weight_ih": self._packed_weight_ih.weight(), "weight_hh": self._packed_weight_hh.weight()}

    def get_bias(self) -> dict[str, Tensor | None]:
        return {"bias_ih": self._packed_weight_ih.bias, "bias_hh": self._packed_weight_hh.bias}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | self.get_bias()  # PyTorch's cells need these too

    def _next(self, input: Tensor, states: Sequence[Tensor] | None) -> list[Tensor]:
        shape = (*input.shape[:-1], self.hidden_size)
        states = states or [input.new_zeros(shape)] * (1 + (self._mode == "LSTM"))
        if input.ndim not in (1, 2) or any(state.shape != shape for state in states):
            raise RuntimeError(
                f"{self._get_name()}: the input needs 1 or 2 dimensions and each state the shape {shape}, "
                f"but they have {[tuple(each.shape) for each in (input, *states)]}"
            )
        if input.ndim == 1:
            return [state[0] for state in self._next(input[None], [state[None] for state in states])]
        given, carried = self._packed_weight_ih.apply(input), self._packed_weight_hh.apply(states[0])
        return _step(self._mode, given, carried, states)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return self._next(input, single_state(self, hx))[0]

    def _get_name(self) -> str:
        return f"DynamicQuantized{self._float.__name__}"

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}{changed_settings(self, bias=True)}"


class RNNCell(RNNCellBase):
    """An `nn.RNNCell` whose weights are of qint8 or float16."""

    _float, nonlinearity = nn.RNNCell, "tanh"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        dtype: penlight.dtype = qint8,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, dtype)
        self.nonlinearity = nonlinearity

    @property
    def _mode(self) -> str:
        if self.nonlinearity not in PLAIN_MODES:
            raise RuntimeError(
                f"RNNCell: nonlinearity is {self.nonlinearity!r}, but must be 'tanh' or 'relu'"
            )
        return PLAIN_MODES[self.nonlinearity]

    def extra_repr(self) -> str:
        return super().extra_repr() + changed_settings(self, nonlinearity="tanh")


class LSTMCell(RNNCellBase):
    """An `nn.LSTMCell` whose weights are of qint8 or float16."""

    _float, _mode = nn.LSTMCell, "LSTM"

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return tuple(self._next(input, state_pair(self, hx)))


class GRUCell(RNNCellBase):
    """An `nn.GRUCell` whose weights are of qint8 or float16."""

    _float, _mode = nn.GRUCell, "GRU"
