"""Says what a file is, or holds, when that is why it cannot be loaded."""

from __future__ import annotations

import pickle
from collections.abc import Collection

from penlight.serialization._names import lacking

_QUANTIZED_LAYERS = ("torch.ao.nn.", "torch.nn.quantized.", "torch.nn.intrinsic.")
_DYNAMIC_LAYERS = (
    "torch.nn.quantized.dynamic.modules.linear.",
    "torch.nn.quantized.dynamic.modules.rnn.",
    "torch.nn.quantized.modules.linear.LinearPackedParams",
)


class Unloadable(pickle.UnpicklingError, RuntimeError):
    """The file may be sound, but is no checkpoint or holds what penlight lacks.

    PyTorch raises either of these types, by chance of the first bytes.
    """


class UndecodableText(UnicodeDecodeError, pickle.UnpicklingError):
    """A string from Python 2 is not in the encoding that `load` was given."""


def not_a_checkpoint(kind: str) -> Unloadable:
    return Unloadable(f"this is no checkpoint: the file is {kind}")


def check_provided(full_name: str) -> None:
    if kind := lacking(full_name):
        raise Unloadable(f"the checkpoint holds {kind} tensors, which penlight does not provide")
    if full_name.startswith(_QUANTIZED_LAYERS) and not full_name.replace(".ao.", ".").startswith(
        _DYNAMIC_LAYERS
    ):
        raise Unloadable(
            f"the checkpoint holds {full_name}, but of the quantized layers penlight provides only the "
            "dynamic Linear and recurrent ones"
        )


def kind_of_file(head: bytes) -> str:
    """Names the files that people mistake for a checkpoint."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer; fetch the real file with `git lfs pull`"
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--")):
        return "an HTML page or XML reply, perhaps from a download that failed or needed a login"
    if head.startswith(b"\x1f\x8b"):
        return "compressed with gzip; unpack it first"
    if b"PK\x03\x04".startswith(head) or (head.startswith(b"\x80") and len(head) < 16):
        return "cut off after its first few bytes"
    if head.startswith(b"\x80"):
        return "a plain pickle; read it with pickle.load"
    return f"of an unknown kind, and begins with {head[:16]!r}"


def kind_of_zip(names: Collection[str]) -> str | None:
    """Names a zip archive that is no checkpoint, from its entries."""

    def has(*endings: str) -> bool:
        return any(f"/{name}".endswith(endings) for name in names)

    if has("/archive_format", "/serialized_exported_program.json"):
        return "a .pt2 program from torch.export; read it with export.load"
    if has("/.data/extern_modules"):
        return "an archive from torch.package, which penlight cannot read; save the model's state_dict()"
    if has("/data.pkl"):
        return None
    if has("/model.json"):
        return "a TorchScript or C++ archive from before PyTorch 1.3, which penlight cannot read"
    if names and all(name.endswith(".npy") for name in names):
        return "an archive of NumPy arrays; read it with numpy.load"
    return "a zip archive with no data.pkl; if there is a checkpoint in it, unpack it first"
