"""Connectionist temporal classification."""

from penlight import _C
from penlight._core.dtypes import float32, float64
from penlight._dispatch.kernels import tuned
from penlight._ops.nn import ctc

tuned(ctc._ctc_losses, float32, float64)(_C.ctc_losses)
tuned(ctc._ctc_slopes, float32, float64)(_C.ctc_slopes)
