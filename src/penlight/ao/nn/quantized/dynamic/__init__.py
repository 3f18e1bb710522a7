"""Layers with weights of int8 or float16, which take and give floats."""

from penlight._names import discovery
from penlight.ao.nn.quantized.dynamic.modules.linear import Linear
from penlight.ao.nn.quantized.dynamic.modules.rnn import GRU, LSTM, GRUCell, LSTMCell, RNNCell

__all__ = ["GRU", "LSTM", "GRUCell", "LSTMCell", "Linear", "RNNCell"]

discovery.explain_gaps(__name__)
