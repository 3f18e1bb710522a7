import numpy as np
import scipy.fft
import scipy.linalg
import scipy.signal

import penlight
from tests.ops.matrices import LAPACK
from tests.ops.table import call, data, entry

BAD_LINES = [
    (IndexError, call(data())),
    (RuntimeError, call(data(3), 0)),
    (RuntimeError, call(data(0))),
    (RuntimeError, call(data(3), norm="unit")),
]
BAD_PLANES = [(RuntimeError, call(data(3, 3), dim=(0, 0))), (RuntimeError, call(data(3, 3), (2,), (0, 1)))]

for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    real = name in ("rfft", "ihfft")
    dtypes = ("float64", "float32") if real else LAPACK
    entry(
        f"fft.{name}",
        getattr(scipy.fft, name),
        call(data(2, 6)),
        call(data(5, 2), 3, 0, "ortho"),
        call(data(3), 7, -1, "forward"),
        dtypes=(*dtypes, "int64") if name in ("rfft", "irfft") else dtypes,
        errors=BAD_LINES + real * [(RuntimeError, call(np.ones(4, complex)))],
    )
    entry(f"fft.{name}2", getattr(scipy.fft, f"{name}2"), call(data(2, 3, 4)), dtypes=dtypes)
    entry(
        f"fft.{name}n",
        getattr(scipy.fft, f"{name}n"),
        call(data(2, 3, 4), (4, 3)),
        call(data(3, 2, 4), None, (2, 0), "ortho"),
        dtypes=dtypes,
        errors=BAD_PLANES,
    )

for name in ("fftshift", "ifftshift"):
    entry(f"fft.{name}", getattr(np.fft, name), call(data(3, 4)), call(data(5, 3), 0))
for name in ("fftfreq", "rfftfreq"):
    entry(
        f"fft.{name}",
        getattr(np.fft, name),
        call(6),
        call(5, 0.25),
        dtypes=("float32",),
        errors=[(RuntimeError, call(-1))],
    )


def centred(window, n_fft):
    return np.pad(window, ((n_fft - len(window)) // 2, (n_fft - len(window) + 1) // 2))


def stft(x, n_fft, hop, width, window, center=True, pad_mode="reflect", normalized=False, **options):
    margin = n_fft // 2 if center else (n_fft - width) // 2 * options.get("align_to_window", False)
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(margin, margin)], pad_mode if center else "constant")
    frames = np.stack([x[..., at : at + n_fft] for at in range(0, x.shape[-1] - n_fft + 1, hop)], -1)
    window = centred(np.ones(width) if window is None else window, n_fft)
    spectra = scipy.linalg.dft(n_fft, "sqrtn" if normalized else None) @ (frames * window[:, None])
    spectra = spectra[..., : n_fft // 2 + 1, :] if options.get("onesided", x.dtype.kind == "f") else spectra
    return spectra if options["return_complex"] else np.stack([spectra.real, spectra.imag], -1)


entry(
    "stft",
    stft,
    call(data(2, 12), 6, 2, 6, data(6), return_complex=True),
    call(data(13), 7, 3, 4, None, True, "constant", True, onesided=False, return_complex=False),
    call(data(12), 8, 2, 4, data(4), False, return_complex=True, align_to_window=True),
    dtypes=LAPACK,
    errors=[
        (RuntimeError, call(data(16), 8)),
        (RuntimeError, call(data(16), 8, window=data(4), return_complex=True)),
        (RuntimeError, call(data(4), 8, center=False, return_complex=True)),
        (RuntimeError, call(data(16), 8, 0, return_complex=True)),
    ],
)

SIGNALS = np.random.default_rng(4).normal(size=(2, 1, 12))
WINDOW = np.array([0.5, 1, 2, 1, 0.25])


def inverse_of(signal, n_fft, hop, width, window, center=True, normalized=False, **options):
    spectra = stft(signal, n_fft, hop, width, window, center, "reflect", normalized, return_complex=True)
    return call(spectra, n_fft, hop, width, window, center, normalized, **options)


entry(
    "istft",
    lambda *_, length=12, return_complex=False: np.pad(
        SIGNALS[0] + 1j * SIGNALS[1] if return_complex else SIGNALS[0], ((0, 0), (0, 9))
    )[:, :length],
    inverse_of(SIGNALS[0], 6, 2, 6, None),
    inverse_of(SIGNALS[0], 5, 1, 5, WINDOW, False, True, length=15),
    inverse_of(SIGNALS[0] + 1j * SIGNALS[1], 7, 2, 5, WINDOW, length=9, return_complex=True),
    dtypes=("float64",),
    errors=[
        (RuntimeError, call(data(5, 4), 8)),
        (RuntimeError, call(np.ones((4, 4), complex), 8)),
        (RuntimeError, call(np.ones((5, 4), complex), 8, window=np.zeros(8))),
        (RuntimeError, call(np.ones((5, 4), complex), 8, return_complex=True)),
    ],
)

SHAPES = {"hamming": (0.6,), "kaiser": (5.0,), "bartlett": (), "blackman": (), "hann": ()}
for name, more in SHAPES.items():
    window = getattr(scipy.signal.windows, {"hamming": "general_hamming"}.get(name, name))
    extra = (*more, 0.4) if name == "hamming" else more
    entry(
        f"{name}_window",
        lambda count, periodic, *_, window=window, more=more: window(count, *more, sym=not periodic),
        *(call(count, periodic, *extra) for count in (0, 1, 6, 7) for periodic in (False, True)),
        dtypes=("float32",),
        errors=[(RuntimeError, call(-1)), (RuntimeError, call(3, dtype=penlight.int64))],
    )

PARAMETERS = {
    "exponential": {"tau": 2.0},
    "gaussian": {"std": 1.5},
    "general_cosine": {"a": [0.5, 0.3, 0.2]},
    "general_hamming": {"alpha": 0.7},
    "kaiser": {"beta": 5.0},
}
for name in penlight.signal.windows.__all__:
    more = PARAMETERS.get(name, {})
    entry(
        f"signal.windows.{name}",
        getattr(scipy.signal.windows, name),
        *(call(count, sym=sym, **more) for count in (0, 1, 6, 7) for sym in (False, True)),
        dtypes=("float32",),
        errors=[(ValueError, call(-1, **more)), (ValueError, call(3, dtype=penlight.float16, **more))],
    )
