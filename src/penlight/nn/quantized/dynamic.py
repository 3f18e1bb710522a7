"""The older path of `ao.nn.quantized.dynamic`."""

from penlight._names import discovery
from penlight.ao.nn.quantized.dynamic import GRU, LSTM, GRUCell, Linear, LSTMCell, RNNCell

__all__ = ["GRU", "LSTM", "GRUCell", "LSTMCell", "Linear", "RNNCell"]

discovery.explain_gaps(__name__)
