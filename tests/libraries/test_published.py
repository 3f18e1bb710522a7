"""The examples, on published weights. The expected figures are what they print under PyTorch."""

import importlib.metadata
import re

import numpy as np
import pytest
from PIL import Image
from transformers import pipeline


def test_pytorch_is_absent():
    found = {distribution.version for distribution in importlib.metadata.distributions(name="torch")}
    assert found == {"2.13.0+penlight"}


def test_text_generation(example):
    expected = "A lighthouse is a beacon that serves as a landmark"
    assert example("generate_text.py", "--tokens", 10).strip() == expected


def test_sentence_embeddings(example):
    lines = example("embed_sentences.py").splitlines()
    assert "lighthouse" in lines[0]
    assert [float(line.split()[0]) for line in lines] == pytest.approx(
        [0.439, 0.067, 0.042, -0.034], abs=2e-3
    )


def test_image_classification(example, tmp_path):
    board = 255 * (np.indices((224, 224)) // 28).sum(0) % 510
    Image.fromarray(board.astype(np.uint8)).save(tmp_path / "board.png")
    share, label = example("label_image.py", tmp_path / "board.png").splitlines()[0].split("%  ")
    assert (float(share), label) == (pytest.approx(98.1, abs=0.2), "crossword puzzle, crossword")


def test_fine_tuning(example, tmp_path):
    kinds = {"pet": "cat dog horse rabbit goat", "food": "bread soup cheese rice cake"}
    forms = ["a {}", "I like the {}", "that {} is ours", "one more {}"]
    lines = [
        f"{kind}\t{form.format(w)}" for kind, words in kinds.items() for w in words.split() for form in forms
    ]
    (tmp_path / "data.tsv").write_text("\n".join(lines))
    output = example("fine_tune.py", "--data", tmp_path / "data.tsv", "--output", tmp_path / "tuned")
    assert re.findall(r"(\d+)% right", output)[-1] == "100"
    classify = pipeline("text-classification", tmp_path.joinpath("tuned").as_posix())
    assert [answer["label"] for answer in classify(["my sheep", "my pasta"])] == ["pet", "food"]


@pytest.mark.parametrize(
    "command",
    [
        ("label_image.py", "absent.png"),
        ("fine_tune.py", "--data", "absent"),
        ("generate_text.py", "--model", "."),
    ],
)
def test_bad_input_is_explained(example, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=r"^error: "):
        example(*command)
