"""The short-time Fourier transform, and what can be done with its complex result, whose parts stay apart."""

from __future__ import annotations

from functools import partial
from typing import Any

import penlight
from penlight import Tensor
from penlight.onnx._graph import Complex, Graph, Unsupported, Value
from penlight.onnx._rules.shapes import padded
from penlight.onnx._rules.table import OF_COMPLEX, RULES, definition, rule

_PADDINGS = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


@rule("stft", declines=True)
def _stft(
    g: Graph, input: Any, n_fft: int, hop: Any, width: Any, window: Any, center: bool, *options: Any
) -> Any:
    pad_mode, normalized, onesided, return_complex, aligns = options
    if isinstance(input, Complex) or isinstance(window, Complex):
        raise Unsupported("ONNX Runtime's STFT takes a real signal and a real window")
    if center and pad_mode not in _PADDINGS:
        return NotImplemented
    n_fft, width = int(n_fft), int(n_fft if width is None else width)
    before = (n_fft - width) // 2
    window = g.expand(g.cast(1, g.dtype), (width,)) if window is None else g.cast(window, g.dtype)
    window = window if width == n_fft else padded(g, window, [before], [n_fft - width - before], "constant")
    signal = g.cast(input if input.ndim == 2 else g.unsqueeze(input, 0), g.dtype)
    if center or aligns:
        margin = [n_fft // 2 if center else before]
        signal = padded(g, signal, margin, margin, _PADDINGS[pad_mode] if center else "constant")
    steps = g.number(n_fft // 4 if hop is None else hop)
    shape = signal.shape[0], None, n_fft if onesided is False else n_fft // 2 + 1, 2
    spectra = g.op(
        "STFT",
        g.unsqueeze(signal, 2),
        steps,
        window,
        g.number(n_fft),
        onesided=int(onesided is not False),
        shape=shape,
    )
    spectra = g.transpose(g.arithmetic("Mul", spectra, n_fft**-0.5) if normalized else spectra, (0, 2, 1, 3))
    spectra = spectra if input.ndim == 2 else g.squeeze(spectra, 0)
    if return_complex is False:
        return spectra
    return Complex(*(g.op("Gather", spectra, g.number(part), axis=-1) for part in (0, 1)))


@definition("stft")
def _(
    input: Tensor, n_fft: int, hop: Any, width: Any, window: Any, center: bool, pad_mode: str, *options: Any
) -> Any:
    signal = penlight.nn.functional.pad(input.unsqueeze(0), (n_fft // 2,) * 2, pad_mode).squeeze(0)
    return penlight.stft(signal, n_fft, hop, width, window, False, "constant", *options)


def _on_each_part(name: str, g: Graph, input: Any, *others: Any) -> Complex:
    """For an op that only moves elements, or scales them by what is real."""
    if name == "mul" and not isinstance(input, Complex):
        input, others = others[0], (input,)
    if not isinstance(input, Complex) or any(isinstance(other, Complex | complex) for other in others):
        raise Unsupported("ONNX's ops do not compute with complex numbers")
    if not g.result.is_complex():
        raise Unsupported(f"ONNX's ops do not convert complex numbers to {g.result.dtype}")
    return Complex(RULES[name](g, input.real, *others), RULES[name](g, input.imag, *others))


def _magnitude(g: Graph, input: Complex) -> Value:
    return g.op("Sqrt", g.op("Add", *(g.op("Mul", part, part) for part in (input.real, input.imag))))


_BY_PARTS = """
    _slice _view clone contiguous detach mul narrow permute reshape select squeeze t to transpose true_divide
    unsqueeze
"""
OF_COMPLEX |= {name: partial(_on_each_part, name) for name in _BY_PARTS.split()}
OF_COMPLEX |= {
    "abs": _magnitude,
    "imag": lambda g, input: input.imag,
    "real": lambda g, input: input.real,
    "stft": _stft,
    "view_as_real": lambda g, input: g.concat(
        [g.unsqueeze(part, part.ndim) for part in (input.real, input.imag)], -1
    ),
}


@definition("angle")
def _(input: Tensor) -> Any:
    return penlight.atan2(input.imag, input.real) if input.is_complex() else NotImplemented
