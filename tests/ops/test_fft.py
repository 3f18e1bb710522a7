"""The tuned Fourier transforms, at lengths and batch sizes that reach each of their methods."""

import numpy as np
import pytest

import penlight
from tests.ops import harness

# Each radix, a folded line with even and odd sides, and large prime factors.
LENGTHS = [1, 2, 3, 6, 7, 16, 30, 64, 127, 131, 256, 262, 400, 1001, 1024, 4099, 4374, 6561, 40_000]


def noise(shape, dtype, real=False):
    parts = np.random.default_rng(0).standard_normal((2, *shape)).astype(dtype)
    return parts[0] if real else parts[0] + 1j * parts[1]


def assert_accurate(actual, expected, dtype):
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual.numpy() - expected) <= 6 * np.finfo(dtype).eps * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("length", LENGTHS)
def test_one_dimension(length, name, dtype):
    transform = getattr(penlight.fft, name)
    for lines in (1, 19 if length < 5000 else 3):
        values = noise((lines, length // 2 + 1 if name == "irfft" else length), dtype, name == "rfft")
        expected = getattr(np.fft, name)(values.astype(np.result_type(values, "float64")), length)
        x = penlight.from_numpy(values)
        with harness.threads(1):
            result = transform(x, length)
        assert_accurate(result, expected, dtype)
        with harness.threads(3):
            assert penlight.equal(transform(x.T.contiguous(), length, 0).T, result)
            assert penlight.equal(transform(harness.stepped(x), length), result)


@pytest.mark.parametrize("norm", ["backward", "forward", "ortho"])
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize("dims", [(1, 2), (2, 0), (0, 1, 2)])
def test_several_dimensions(dims, name, norm):
    values = noise((5, 36, 33), "float64", name == "rfftn")
    result = getattr(penlight.fft, name)(penlight.from_numpy(values), dim=dims, norm=norm)
    assert_accurate(result, getattr(np.fft, name)(values, axes=dims, norm=norm), "float64")


def test_a_line_is_untouched_by_its_neighbours():
    x = penlight.from_numpy(noise((20, 48), "float32", real=True))
    expected = penlight.fft.rfft(x)
    x[0, 3] = float("nan")
    assert penlight.equal(penlight.fft.rfft(x)[1:], expected[1:])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("samples", "size"), [(3000, 400), (3000, 45), (500, 400), (3000, 131)])
def test_stft_gives_the_same_bits_with_and_without_gradients(samples, size, dtype):
    x, window = (penlight.from_numpy(noise(shape, dtype, real=True)) for shape in [(2, samples), (size,)])
    plain = penlight.stft(x, size, 160, window=window, normalized=True, return_complex=True)
    tracked = penlight.stft(
        x.requires_grad_(), size, 160, window=window, normalized=True, return_complex=True
    )
    assert penlight.equal(plain, tracked)
