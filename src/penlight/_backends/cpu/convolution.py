"""The kernels of csrc/kernels/conv/."""

from penlight import _C
from penlight._core.dtypes import HALVES, float32
from penlight._dispatch.kernels import tuned
from penlight._dispatch.registry import EXPORTS
from penlight._ops.nn.convolution_primitives import _conv_forward, _conv_transposed, _conv_weight_gradient

tuned(_conv_forward, float32, *HALVES)(_C.conv_forward)
tuned(_conv_transposed, float32, *HALVES)(_C.conv_transposed)
tuned(_conv_weight_gradient, float32, *HALVES)(_C.conv_weight_gradient)
tuned(EXPORTS["torch"]["conv2d"], float32, *HALVES)(_C.conv2d)
