"""torchvision's image files. PNG files are written here by hand, and the others by Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import penlight as torch

ops = torch.ops.image
UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = range(5)


def tensor_of(content):
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return tensor_of(file.getvalue())


def png(pixels, size=None):
    height, width, channels = pixels.shape
    header = struct.pack(
        ">2I5B", *size or (width, height), 8 * pixels.itemsize, (0, 4, 2, 6)[channels - 1], 0, 0, 0
    )
    rows = b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in pixels)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return tensor_of(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def decoded(data, mode=UNCHANGED, upright=False):
    return ops.decode_image(data, mode, upright).movedim(-3, -1).numpy()


@pytest.fixture
def picture(rng):
    return Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8)).resize((24, 16))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_every_bit_in_each_mode(rng, channels, dtype):
    most = np.iinfo(dtype).max
    pixels = rng.integers(0, most, (5, 7, channels), dtype)
    colour = pixels[..., :3] if channels > 2 else pixels[..., [0, 0, 0]]
    alpha = np.full((5, 7, 1), most) if channels % 2 else pixels[..., -1:]
    gray = (colour @ [0.2989, 0.587, 0.1141])[..., None]
    data = png(pixels)
    assert_array_equal(decoded(data), pixels, strict=True)
    assert_array_equal(decoded(data, RGB), colour, strict=True)
    assert_array_equal(decoded(data, RGB_ALPHA), np.dstack((colour, alpha)))
    assert_allclose(decoded(data, GRAY), gray, atol=1 + most / 2**14)
    assert_array_equal(decoded(data, GRAY_ALPHA), np.dstack((decoded(data, GRAY), alpha)))


def test_palettes_and_single_bits(picture):
    indexed, bits = picture.quantize(9), picture.convert("1")
    data = saved(indexed, "PNG", transparency=2)
    assert_array_equal(decoded(data)[..., 0], indexed)
    assert_array_equal(decoded(data, RGB), indexed.convert("RGB"))
    assert_array_equal(decoded(data, RGB_ALPHA)[..., 3] == 0, np.asarray(indexed) == 2)
    assert_array_equal(decoded(saved(bits, "PNG"))[..., 0], np.asarray(bits) * 255)


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("JPEG", "RGB", {"subsampling": 0}),
        ("JPEG", "RGB", {"subsampling": 0, "progressive": True}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "L", {}),
        ("MPO", "RGB", {"subsampling": 0, "save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
    ],
)
def test_jpeg(picture, format, mode, options):
    stored = picture.convert(mode)
    data = saved(stored, format, quality=100, **options)
    assert decoded(data).shape == (16, 24, len(mode))
    assert_allclose(decoded(data, RGB), stored.convert("RGB"), atol=4)
    assert_allclose(decoded(data, GRAY)[..., 0], stored.convert("L"), atol=3)


def test_webp_and_gif(picture):
    data = saved(picture, "WEBP", lossless=True)
    assert_array_equal(decoded(data), picture)
    assert_array_equal(decoded(data, RGB_ALPHA), picture.convert("RGBA"))
    with pytest.warns(UserWarning, match="keeps its colours"):
        decoded(data, GRAY)
    frames = [picture.quantize(20), picture.rotate(180).quantize(30)]
    assert_array_equal(decoded(saved(frames[0], "GIF")), frames[0].convert("RGB"))
    film = saved(frames[0], "GIF", save_all=True, append_images=frames[1:])
    assert_array_equal(decoded(film), [np.asarray(frame.convert("RGB")) for frame in frames])


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize("orientation", range(9))
def test_orientation_is_applied_on_request(picture, format, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    data = saved(picture, format, exif=exif)
    stored = Image.open(io.BytesIO(data.numpy()))
    assert_array_equal(decoded(data), stored)
    assert_array_equal(decoded(data, upright=True), ImageOps.exif_transpose(stored))


@pytest.mark.parametrize("channels", [1, 3])
def test_images_go_through_files_and_back(picture, tmp_path, channels):
    pixels, path = torch.tensor(np.asarray(picture)).permute(2, 0, 1)[:channels], str(tmp_path / "é.png")
    ops.write_file(path, ops.encode_png(pixels, 6))
    back = ops.decode_png(ops.read_file(path), UNCHANGED)
    assert torch.equal(back, pixels) and back.zero_().share_memory_().sum() == 0
    fine, coarse = (ops.encode_jpeg(pixels, quality) for quality in (100, 10))
    assert len(coarse) < len(fine) and (ops.decode_jpeg(fine, UNCHANGED).float() - pixels).abs().mean() < 6


def test_what_cannot_be_read_or_written_is_a_runtime_error(picture, tmp_path):
    jpeg, one = saved(picture, "JPEG"), np.zeros((1, 1, 1), np.uint8)
    (tmp_path / "empty").touch()
    for call, message in (
        (lambda: decoded(jpeg[:-30]), "truncated"),
        (lambda: decoded(saved(picture, "PNG")[:80]), "truncated"),
        (lambda: decoded(jpeg[:0]), "0 bytes"),
        (lambda: decoded(saved(picture, "BMP")), "JPEG or PNG or GIF or WEBP"),
        (lambda: decoded(png(one, (100_000, 100_000))), "exceeds limit"),
        (lambda: decoded(jpeg.float()), "uint8"),
        (lambda: decoded(jpeg, 5), "mode"),
        (lambda: decoded(jpeg, RGB_ALPHA), "no alpha"),
        (lambda: ops.decode_png(jpeg, RGB), "as PNG"),
        (lambda: ops.encode_png(torch.zeros(4, 2, 2).byte(), 6), "1 or 3"),
        (lambda: ops.encode_png(torch.tensor(one), 10), "level"),
        (lambda: ops.read_file(str(tmp_path / "absent")), "No such file"),
        (lambda: ops.read_file(str(tmp_path / "empty")), "is empty"),
    ):
        with pytest.raises(RuntimeError, match=message):
            call()
