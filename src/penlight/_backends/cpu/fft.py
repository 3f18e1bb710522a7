"""Fourier transforms of any length, in single and double precision."""

from penlight import _C
from penlight._dispatch.kernels import tuned
from penlight._ops.signal import fft, stft

tuned(fft._fft)(_C.fft)
tuned(fft._rfft)(_C.rfft)
tuned(fft._irfft)(_C.irfft)
tuned(stft._windowed_rfft)(_C.windowed_rfft)
