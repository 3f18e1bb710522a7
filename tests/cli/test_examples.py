"""The programs in examples/ run unchanged under the runner, and learn."""

import gzip
import os
import re
import struct
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def idx(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


@pytest.fixture
def classify(penlight_command, tmp_path):
    """Runs the classifier on noisy images whose class is one bright row. Only the labels are gzipped."""
    generator = np.random.default_rng(0)
    for split, count in [("train", 321), ("t10k", 40)]:
        labels, images = generator.integers(4, size=count), generator.integers(100, size=(count, 8, 6))
        images[np.arange(count), 2 * labels] = 255
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(idx(images))
        (tmp_path / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(labels)))
    return lambda: penlight_command("run", EXAMPLES / "classify_images.py", ".", "--batch-size", "8")


def test_classifier_learns_and_plots(classify, tmp_path):
    result = classify()
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"test accuracy (.*)%", result.stdout)[1]) > 90
    assert (tmp_path / "learning-curve.png").read_bytes().startswith(b"\x89PNG")


def test_classifier_says_at_once_that_it_cannot_plot(classify, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['matplotlib'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    result = classify()
    assert result.stdout.startswith("matplotlib is missing")
    assert (result.returncode, (tmp_path / "learning-curve.png").exists()) == (0, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(None, "has neither t10k-images-idx3-ubyte nor", id="missing"),
        pytest.param(b"<html>", "is not an IDX file", id="other"),
        pytest.param(gzip.compress(bytes(100))[:-9], "damaged gzip", id="damaged"),
        pytest.param(idx(np.zeros((40, 8, 6)))[:-1], "holds 1919 values", id="truncated"),
        pytest.param(idx(np.zeros((39, 8, 6))), "39 images but 40 labels", id="count"),
        pytest.param(idx(np.zeros((40, 8, 8))), "are not 8x6 pixels", id="size"),
    ],
)
def test_classifier_explains_a_bad_file(classify, tmp_path, content, message):
    path = tmp_path / "t10k-images-idx3-ubyte"
    path.unlink()
    if content:
        path.write_bytes(content)
    result = classify()
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ")
    assert message in result.stderr


def test_gpt_learns_and_writes(penlight_command, tmp_path):
    (tmp_path / "book.txt").write_text("penlight " * 200)
    options = "--text book.txt --steps 60 --width 32 --layers 1 --write 40"
    result = penlight_command("run", EXAMPLES / "gpt.py", *options.split())
    assert result.returncode == 0, result.stderr
    before, after = map(float, re.findall(r"training ([\d.]+)", result.stdout))
    assert after < before / 4
    assert "penlight" in result.stdout.splitlines()[-1]
