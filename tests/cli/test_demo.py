"""The demo's model is scored fairly, and the command reports what happened."""

import math
import random
import signal
import subprocess
import sys

import pytest

import penlight
from penlight._cli import demo
from penlight._demo import corpus, training
from penlight._demo.model import CharacterModel

PATTERN = "aabbaéab" * 300  # two characters of context say much more than one


def test_model_does_not_see_the_future():
    model, codes = CharacterModel(5).eval(), penlight.randint(5, (2, 12))
    changed = codes.clone()
    changed[:, 7:] = (codes[:, 7:] + 1) % 5
    assert penlight.equal(model(codes)[:, :7], model(changed)[:, :7])
    assert not penlight.equal(model(codes)[:, 7], model(changed)[:, 7])


def test_generation_agrees_with_reading_the_whole_text(monkeypatch):
    monkeypatch.setattr(penlight, "multinomial", lambda chances, count: chances.argmax())
    model, prompt = CharacterModel(20), [1, 2, 3]
    written = model.generate(prompt, 12)
    assert model(penlight.tensor([prompt + written]))[0, 2:-1].argmax(1).tolist() == written


def test_parts_cover_the_text_without_overlap():
    data = corpus.Corpus(PATTERN)
    assert data.decode(data.training + data.validation + data.held_out) == PATTERN
    assert (len(data.validation), len(data.held_out)) == (corpus.WINDOW + 1, 3 * corpus.WINDOW + 1)


def test_bigram_baseline_reaches_the_entropy_of_its_source():
    assert corpus.Corpus("abc" * 5000).bigram_loss() == pytest.approx(0, abs=0.01)
    noise = "".join(random.Random(0).choices("abcd", k=15_000))
    assert corpus.Corpus(noise).bigram_loss() == pytest.approx(math.log(4), abs=0.01)
    assert math.isfinite(corpus.Corpus(PATTERN + "unseen").bigram_loss())


def test_demo_learns_and_beats_the_baseline(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(training, "MIN_STEPS", 40)
    monkeypatch.setattr(training, "BATCH", 4)
    monkeypatch.setattr(training, "MAX_PASSES", 1)
    (tmp_path / "book.txt").write_text(PATTERN, encoding="utf-16")
    assert demo.main(["--text", str(tmp_path / "book.txt"), "--seconds", "600"]) == 0
    output = capsys.readouterr()
    assert "after 40 steps" in output.out
    assert "aabbaéab" in output.out.partition("Generated text:")[2]
    assert "Training 100%" in output.err


def test_demo_out_of_time_reports_that_it_lost(penlight_command):
    result = penlight_command("demo", "--seconds", "1e-9")
    assert result.returncode == 1
    assert "after 1 steps" in result.stdout
    assert "did not beat the baseline" in result.stderr


@pytest.mark.posix
def test_ctrl_c_ends_the_demo_cleanly():
    with subprocess.Popen(
        [sys.executable, "-m", "penlight", "demo"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        shown = b""
        while b"loss" not in shown and (more := process.stderr.read1()):
            shown += more
        process.send_signal(signal.SIGINT)
        shown += process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert shown.endswith(b"penlight demo: interrupted\n")
    assert b"Traceback" not in shown
