"""The short-time Fourier transform, and what audio front ends do with it."""

import pytest

import penlight as torch
from penlight.onnx.errors import UnsupportedOperatorError
from tests.onnx.runtime import check, export, op_types

WINDOW = torch.hann_window(12)


def signals(batched=True):
    return [(torch.randn(shape[not batched :]),) for shape in ((2, 50), (1, 33), (3, 87))]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"n_fft": 12, "window": WINDOW},
        {"n_fft": 16, "hop_length": 5, "win_length": 12, "window": WINDOW, "normalized": True},
        {"n_fft": 15, "win_length": 12, "window": WINDOW, "center": False, "onesided": False},
        {"n_fft": 12, "window": WINDOW, "pad_mode": "constant"},
        {"n_fft": 12, "window": WINDOW, "pad_mode": "circular"},
        {"n_fft": 16, "win_length": 9},
    ],
)
@pytest.mark.filterwarnings("ignore:.*window")
def test_options(options, batched):
    proto = check(lambda x: torch.view_as_real(x.stft(**options, return_complex=True)), *signals(batched))
    assert "STFT" in op_types(proto)


def test_a_log_mel_front_end():
    filters = torch.rand(4, 7)

    def features(x):
        spectrum = torch.stft(x, 12, 4, window=WINDOW, return_complex=True)[..., :-1]
        mel = (filters @ spectrum.abs() ** 2).clamp(min=1e-3).log10()
        return mel, (spectrum.transpose(1, 2) * 2).real, spectrum.imag

    check(features, *signals())


@pytest.mark.parametrize(
    "after", [lambda z: z, lambda z: (z * z).real, lambda z: torch.istft(z, 12, window=WINDOW)]
)
def test_other_uses_of_the_complex_result_are_refused(after):
    with pytest.raises(UnsupportedOperatorError):
        export(lambda x: after(torch.stft(x, 12, window=WINDOW, return_complex=True)), signals()[0])


def test_it_needs_opset_17():
    with pytest.raises(UnsupportedOperatorError, match="opset_version=17"):
        export(lambda x: x.stft(12, window=WINDOW, return_complex=True).abs(), signals()[0], opset_version=16)
