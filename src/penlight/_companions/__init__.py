"""The ops that torchvision and torchaudio ship as compiled code. Each set loads when its library asks."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

# By the end of the compiled file's path, less its suffixes: the modules here that stand for it.
_LIBRARIES = {
    "torchvision/_C": "boxes regions deformable",
    "torchvision/image": "images",
    "torchaudio/lib/_torchaudio": "filters alignment",
    "torchaudio/lib/libtorchaudio": "filters alignment",
}
# By package: what to do without its compiled code.
_WAYS_OUT = {
    "torchcodec": (
        "torchaudio.load and torchaudio.save need torchcodec, so they do not work either. Use the soundfile "
        'package for audio, as in `samples, rate = soundfile.read(path, dtype="float32", always_2d=True)` '
        "and `torch.from_numpy(samples.T)`, and the av package for video"
    ),
}


def way_out(path: Path) -> str:
    """What a user can do about a compiled library that has no stand-in."""
    return _WAYS_OUT.get(path.parent.name, "Use the package without its compiled ops, or run it with PyTorch")


def stand_in_for(path: Path) -> bool:
    """Defines the ops of the compiled library at `path`, if it is one of the above."""
    stem = path.parent / path.name.partition(".")[0]
    modules = next((names.split() for ending, names in _LIBRARIES.items() if stem.match(ending)), [])
    for module in modules:
        import_module(f"{__name__}.{module}")
    return bool(modules)
