"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import require_kind
from penlight._ops.creation.ranges import arange
from penlight._ops.shape.complex_views import view_as_real
from penlight._ops.shape.padding import pad
from penlight._ops.signal.fft import fft, fitted, ifft, irfft, rfft

# Where the windows' squares add up to less than this, the signal cannot be recovered.
_LEAST_COVER = 1e-11


def _framing(
    name: str,
    input: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
) -> tuple[int, int, Tensor]:
    """The hop, the window's length, and the window in the middle of `n_fft` zeros."""
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    if hop < 1 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name} needs hop_length > 0 and 0 < win_length <= n_fft, but got {hop}, {width} and {n_fft}"
        )
    if window is None:
        window = input.new_ones(width, dtype=input.dtype.to_real())
    if window.shape != (width,):
        raise RuntimeError(f"{name} needs a window of shape ({width},), but got {tuple(window.shape)}")
    before = (n_fft - width) // 2
    return hop, width, pad(window, (before, n_fft - width - before))


@composite()
def _windowed_rfft(frames: Tensor, window: Tensor, norm: str) -> Tensor:
    return rfft(frames * window, norm=norm)


@composite(autocast="cpu:float32")
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of windowed frames of `n_fft` samples, `hop_length` apart, as (..., frequencies, frames).

    With `center`, the signal is padded so that the first frame's middle is its first sample. Otherwise the
    first frame starts there, or with `align_to_window` its window does. Real signals give half a spectrum
    unless `onesided=False`, and need `return_complex`: False puts the parts along a last dimension.
    """
    require_kind("stft", input.dtype, "float complex")
    if input.ndim not in (1, 2):
        raise RuntimeError(f"stft needs a signal or a batch of them, but the shape is {tuple(input.shape)}")
    hop, width, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or window.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft of a real signal needs the argument return_complex; pass True")
    if onesided and is_complex:
        raise RuntimeError("stft: a complex signal or window has no one-sided spectrum; drop onesided=True")
    if center and align_to_window is not None:
        raise RuntimeError("stft takes align_to_window only with center=False")
    if center:
        input = pad(input.unsqueeze(0), (n_fft // 2,) * 2, pad_mode).squeeze(0)
    if input.shape[-1] < n_fft:
        raise RuntimeError(f"stft: a frame of {n_fft} does not fit in a signal of {input.shape[-1]} samples")
    if align_to_window:
        input = pad(input, ((n_fft - width) // 2,) * 2)
    frames, norm = input.unfold(-1, n_fft, hop), "ortho" if normalized else "backward"
    if is_complex or onesided is False:
        spectra = fft(frames * window, norm=norm).mT
    else:
        spectra = _windowed_rfft(frames, window, norm).mT
    return view_as_real(spectra) if return_complex is False else spectra


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    count, size = frames.shape[-2:]
    length = size + hop * (count - 1)
    positions = arange(length, device=frames.device).unfold(0, size, hop).flatten()
    return frames.new_zeros(*frames.shape[:-2], length).index_add(-1, positions, frames.flatten(-2))


@composite()
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest the input, cut or padded to `length`. The windows must cover it."""
    if not input.is_complex() or input.ndim not in (2, 3) or not input.numel():
        raise RuntimeError(
            "istft needs complex spectra of shape (frequencies, frames), or a batch of them, but got "
            f"{input.dtype} of {tuple(input.shape)}"
        )
    hop, width, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    onesided = input.shape[-2] != n_fft if onesided is None else onesided
    frequencies = n_fft // 2 + 1 if onesided else n_fft
    if input.shape[-2] != frequencies:
        raise RuntimeError(f"istft needs {frequencies} frequencies, but the shape is {tuple(input.shape)}")
    if hop > width:
        raise RuntimeError(f"istft: hops of {hop} leave gaps between windows of {width}")
    if onesided if return_complex else window.is_complex():
        raise RuntimeError("istft: a complex window needs return_complex=True, and that needs onesided=False")
    frames = (ifft if return_complex else irfft)(input.mT, n_fft, norm="ortho" if normalized else None)
    signal, cover = (
        _overlap_add(frames * window, hop),
        _overlap_add((window**2).expand(frames.shape[-2:]), hop),
    )
    start = n_fft // 2 if center else 0
    length = len(cover) - 2 * start if length is None else length
    if length < 1:
        raise RuntimeError(f"istft needs a length of 1 or more, but it is {length}")
    signal, cover = signal[..., start : start + length], cover[start : start + length]
    if not cover.is_meta and (cover.abs() < _LEAST_COVER).any():
        raise RuntimeError("istft: every window is zero at some sample; use center=True or a shorter hop")
    return fitted(signal / cover, (-1,), (length,))
