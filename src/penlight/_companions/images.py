"""torchvision's image files, through Pillow. Decoded pixels are (channels, height, width)."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from penlight._companions.definitions import provides
from penlight._core.dtypes import uint8
from penlight._core.interop import from_numpy
from penlight._core.tensor import Tensor

_MODES = ("UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA")
_UNCHANGED, _GRAY, _GRAY_ALPHA, _RGB, _RGB_ALPHA = range(5)
_LUMA, _LUMA_BITS = np.array([9794, 19234, 3740], np.uint32), 15  # the shares of red, green and blue in gray
# By EXIF's orientation: whether to swap rows and columns, and the steps along each afterwards.
_TURNS = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}


def _bytes_of(data: Tensor) -> bytes:
    if data.dtype is not uint8 or data.ndim != 1 or not data.is_cpu:
        raise RuntimeError(
            f"a file's bytes are 1-d uint8 on the CPU, not {data.ndim}-d {data.dtype} on {data.device}"
        )
    return data.numpy().tobytes()


def _tensor_of(array: Any) -> Tensor:
    """In memory of its own, which can be resized and shared."""
    return from_numpy(array).clone()


@contextmanager
def _failing_as(action: str) -> Iterator[None]:
    """torchvision raises RuntimeError for all that is wrong with a file."""
    try:
        yield
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise RuntimeError(f"cannot {action}: {error}") from error


def _planes(image: Any) -> Any:
    """As (height, width, channels)."""
    return np.atleast_3d(np.asarray(image))


def _deep_pixels(content: bytes, layout: str) -> Any:
    """Of a PNG with 16 bits a channel. Pillow keeps one byte of each, so it is asked for both in turn."""

    def read(layout: str) -> Any:
        image: Any = Image.open(io.BytesIO(content), formats=["PNG"])
        image.tile = [(*tile[:3], layout) for tile in image.tile]
        return _planes(image).astype(np.uint16)

    if layout == "LA;16B":  # a pixel's four bytes fit four channels
        both = read("RGBA")
        return both[..., ::2] << 8 | both[..., 1::2]
    return read(layout) if layout == "I;16B" else read(layout) << 8 | read(layout.replace("16B", "16L"))


def _png(image: Any, content: bytes, mode: int) -> Any:
    layout = image.tile[0][3] if image.tile else ""
    if layout.endswith(";16B"):
        pixels = _deep_pixels(content, layout)
    elif image.mode == "P" and mode != _UNCHANGED:
        pixels = _planes(image.convert("RGBA"))
    else:
        pixels = _planes(image.convert("L") if image.mode == "1" else image)
    colours = 3 if pixels.shape[2] >= 3 else 1
    colour, alpha = pixels[..., :colours], pixels[..., colours:]
    if mode in (_GRAY, _GRAY_ALPHA) and colours == 3:
        rounding = (pixels.itemsize - 1) << (_LUMA_BITS - 1)  # libpng rounds only at 16 bits
        colour = ((colour @ _LUMA + rounding) >> _LUMA_BITS).astype(pixels.dtype)[..., None]
    elif mode in (_RGB, _RGB_ALPHA) and colours == 1:
        colour = colour.repeat(3, 2)
    if mode in (_GRAY_ALPHA, _RGB_ALPHA):
        opaque = np.full_like(colour[..., :1], np.iinfo(pixels.dtype).max)
        return np.concatenate((colour, alpha if alpha.size else opaque), 2)
    return pixels if mode == _UNCHANGED else colour


def _jpeg(image: Any, content: bytes, mode: int) -> Any:
    if mode in (_GRAY_ALPHA, _RGB_ALPHA):
        raise RuntimeError(f"a JPEG image has no alpha channel, so it cannot be read as {_MODES[mode]}")
    if mode == _UNCHANGED:  # files hold CMYK inverted, which Pillow undoes
        return 255 - _planes(image) if image.mode == "CMYK" else _planes(image)
    wanted = "L" if mode == _GRAY else "RGB"
    image.draft(wanted, None)  # gray is then the file's own luma
    return _planes(image if image.mode == wanted else image.convert(wanted))


def _webp(image: Any, content: bytes, mode: int) -> Any:
    if image.is_animated:
        raise RuntimeError("torchvision does not decode animated WebP images; read the frames with Pillow")
    if mode in (_GRAY, _GRAY_ALPHA):
        warnings.warn(
            "torchvision does not decode WebP images to gray, so this keeps its colours", stacklevel=1
        )
    return _planes(image.convert({_RGB: "RGB", _RGB_ALPHA: "RGBA"}.get(mode)))


def _gif(image: Any, content: bytes, mode: int) -> Any:
    if mode not in (_UNCHANGED, _RGB):
        warnings.warn(f"torchvision decodes GIF images to RGB, never to {_MODES[mode]}", stacklevel=1)
    start = 3 * image.info.get("background", 0)
    background = bytes(image.global_palette.palette[start : start + 3] if image.global_palette else b"")
    frames = np.stack([_planes(frame.convert("RGBA")) for frame in ImageSequence.Iterator(image)])
    frames[frames[..., 3] == 0, :3] = [*background.ljust(3, b"\0")]
    return frames[0, ..., :3] if len(frames) == 1 else frames[..., :3]


_DECODERS = {
    "PNG": _png,
    "JPEG": _jpeg,
    "MPO": _jpeg,
    "WEBP": _webp,
    "GIF": _gif,
}  # cameras' JPEG files are MPO


def _decode(formats: Sequence[str], data: Tensor, mode: int = _UNCHANGED, upright: bool = False) -> Tensor:
    if mode not in range(len(_MODES)):
        raise RuntimeError(f"an image's mode is one of {dict(enumerate(_MODES))}, not {mode}")
    content = _bytes_of(data)
    with _failing_as(f"decode these {len(content)} bytes as {' or '.join(formats)}"):
        image = Image.open(io.BytesIO(content), formats=[*formats])
        pixels = _DECODERS[str(image.format)](image, content, mode)
        is_turned = upright and image.format != "WEBP"
        if turn := is_turned and _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1)):
            swaps, down, across = turn
            pixels = (pixels.swapaxes(0, 1) if swaps else pixels)[::down, ::across]
    return _tensor_of(np.ascontiguousarray(pixels)).movedim(-1, -3)


_OPTIONS = "Tensor data, int mode, bool apply_exif_orientation=False"
for _schema, _formats in {
    f"decode_image({_OPTIONS})": ("JPEG", "PNG", "GIF", "WEBP"),
    f"decode_jpeg({_OPTIONS})": ("JPEG",),
    f"decode_png({_OPTIONS})": ("PNG",),
    "decode_webp(Tensor encoded_data, int mode)": ("WEBP",),
    "decode_gif(Tensor encoded_data)": ("GIF",),
}.items():
    provides(f"image::{_schema} -> Tensor")(partial(_decode, _formats))


def _encode(pixels: Tensor, format: str, **options: int) -> Tensor:
    if pixels.dtype is not uint8 or pixels.ndim != 3 or len(pixels) not in (1, 3) or not pixels.is_cpu:
        raise RuntimeError(
            f"a {format} file is made from uint8 of the shape (1 or 3, height, width) on the CPU, "
            f"not from {pixels.dtype} of {tuple(pixels.shape)} on {pixels.device}"
        )
    with _failing_as(f"encode an image of {tuple(pixels.shape)} as {format}"):
        image = Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).contiguous().numpy())
        image.save(file := io.BytesIO(), format, **options)
    return _tensor_of(np.frombuffer(file.getvalue(), np.uint8))


@provides("image::encode_png(Tensor data, int compression_level) -> Tensor")
def _encode_png(pixels: Tensor, level: int) -> Tensor:
    if level not in range(10):
        raise RuntimeError(f"a PNG file's compression level is from 0 to 9, not {level}")
    return _encode(pixels, "PNG", compress_level=level)


@provides("image::encode_jpeg(Tensor data, int quality) -> Tensor")
def _encode_jpeg(pixels: Tensor, quality: int) -> Tensor:
    return _encode(pixels, "JPEG", quality=quality)


@provides("image::decode_jpegs_cuda(Tensor[] encoded_images, int mode, Device device) -> Tensor[]")
def _decode_jpegs(files: Sequence[Tensor], mode: int, device: Any) -> list[Tensor]:
    return [_decode(("JPEG",), data, mode).to(device) for data in files]


@provides("image::encode_jpegs_cuda(Tensor[] decoded_images, int quality) -> Tensor[]", on_host=True)
def _encode_jpegs(images: Sequence[Tensor], quality: int) -> list[Tensor]:
    return [_encode_jpeg(pixels, quality) for pixels in images]


@provides("image::read_file(str filename) -> Tensor")
def _read_file(filename: str) -> Tensor:
    with _failing_as("read the file"):
        content = Path(filename).read_bytes()
    if not content:
        raise RuntimeError(f"the file {filename} is empty")
    return _tensor_of(np.frombuffer(content, np.uint8))


@provides("image::write_file(str filename, Tensor data) -> ()")
def _write_file(filename: str, data: Tensor) -> None:
    content = _bytes_of(data)
    with _failing_as("write the file"):
        Path(filename).write_bytes(content)
