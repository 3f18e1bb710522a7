"""Writes the files of TensorBoard's projector: vectors, their labels and their pictures."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format  # type: ignore[import-untyped, unused-ignore]
from PIL import Image
from tensorboard.plugins.projector import ProjectorConfig

from penlight._core.tensor import Tensor
from penlight._platform import UNFIT_FOR_NAMES
from penlight.utils.tensorboard import _summaries

_ESCAPES = {ord(char): f"%{ord(char):02x}" for char in "%\\" + UNFIT_FOR_NAMES}
_SPACES = dict.fromkeys(map(ord, "\t\n\r"), " ")  # the format has no quoting, and these would shift the rows


def _table(rows: Any) -> str:
    return "".join("\t".join(str(cell).translate(_SPACES) for cell in row) + "\n" for row in rows)


def _labels(metadata: Any, header: Any) -> str:
    labels = metadata.tolist() if isinstance(metadata, Tensor | np.ndarray) else metadata
    labels = [label.item() if isinstance(label, Tensor) else label for label in labels]
    if header is None:
        return _table([str(label).strip() or "''"] for label in labels)  # an empty line would be skipped
    if any(len(row) != len(header) for row in labels):
        raise AssertionError(f"each row of metadata must have {len(header)} values, as metadata_header has")
    return _table([header, *labels] if len(header) > 1 else labels)  # one column is read as having no header


def add(log_dir: Path, mat: Any, metadata: Any, header: Any, images: Any, step: int, tag: str) -> None:
    vectors = _summaries.as_array(mat)
    if vectors.ndim != 2:
        raise AssertionError(f"mat must have a row for each point, but has the shape {vectors.shape}")
    for name, each in (("metadata", metadata), ("label_img", images)):
        if each is not None and len(each) != len(vectors):
            raise AssertionError(f"{name} has {len(each)} entries, but mat has {len(vectors)} rows")
    name, folder = (
        f"{tag}:{step:05}",
        f"{step:05}/{tag.translate(_ESCAPES) if tag.strip('.') else '%2e' * len(tag)}",
    )
    texts = {"tensors.tsv": _table(vectors.tolist())}
    entry: dict[str, Any] = {"tensor_name": name, "tensor_path": f"{folder}/tensors.tsv"}
    if metadata is not None:
        texts["metadata.tsv"], entry["metadata_path"] = _labels(metadata, header), f"{folder}/metadata.tsv"
    if images is not None:
        side = math.isqrt(len(images) - 1) + 1
        sprite = _summaries.grid(images, "NCHW", side)
        height, width = images.shape[2:]
        sprite = np.pad(
            sprite, [(0, max(side * height, side * width) - size) for size in sprite.shape[:2]] + [(0, 0)]
        )
        entry["sprite"] = {"image_path": f"{folder}/sprite.png", "single_image_dim": [width, height]}
    (log_dir / folder).mkdir(parents=True, exist_ok=True)
    for file, text in texts.items():
        (log_dir / folder / file).write_text(text, encoding="utf-8")
    if images is not None:
        Image.fromarray(sprite).save(log_dir / folder / "sprite.png")
    path, config = log_dir / "projector_config.pbtxt", ProjectorConfig()
    if path.exists():  # a resumed run keeps what the earlier one wrote
        text_format.Parse(path.read_text(encoding="utf-8"), config)
    kept = [each for each in config.embeddings if each.tensor_name != name]
    path.write_text(text_format.MessageToString(ProjectorConfig(embeddings=[*kept, entry])), encoding="utf-8")
