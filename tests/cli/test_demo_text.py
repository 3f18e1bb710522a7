"""The demo reads text however it was saved, and says what is wrong with a file that it cannot use."""

import gzip
import random
import unicodedata

import pytest

from penlight._demo import text

PLAIN = "Zoë's café served crème brûlée.\n\tIt was très bon!\n" * 60
QUOTED = PLAIN + "“Twenty €,” she said.\n"


@pytest.fixture
def read(tmp_path):
    def read_bytes(data):
        (tmp_path / "book.txt").write_bytes(data)
        return text.read_text(tmp_path / "book.txt")

    return read_bytes


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_byte_order_marks_and_line_ends(read, encoding, newline):
    assert read(("\ufeff" + QUOTED.replace("\n", newline)).encode(encoding))[0] == QUOTED


@pytest.mark.parametrize(
    ("data", "expected", "encoding"),
    [
        (QUOTED.encode(), QUOTED, "UTF-8"),
        (unicodedata.normalize("NFD", QUOTED).encode(), QUOTED, "UTF-8"),
        (QUOTED.encode("cp1252") + b"\x1a", QUOTED, "Windows-1252"),
        (PLAIN.encode("latin-1") + b"\0", PLAIN, "Windows-1252"),
        (PLAIN.encode("latin-1") + b"\x81", PLAIN, "Latin-1"),
    ],
    ids=["utf-8", "decomposed", "windows", "latin-1", "not-windows"],
)
def test_accents(read, data, expected, encoding):
    content, description = read(data)
    assert content == expected
    assert description.endswith(f"({encoding})")


def test_long_file_is_cut_between_characters(read, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 5001)
    content, description = read("é".encode() * 4000)
    assert content == "é" * 2500
    assert description.endswith("(UTF-8, the first 5,001 bytes)")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(b"\xef\xbb\xbf" + b" \r\n" * 3000, "is empty", id="blank"),
        pytest.param(b"Call me later.", "too short: 14 characters", id="short"),
        pytest.param(gzip.compress(PLAIN.encode()), "is binary", id="gzip"),
        pytest.param(random.Random(0).randbytes(9000).replace(b"\0", b""), "is binary", id="noise"),
        pytest.param(PLAIN.encode("utf-16")[:-1], "starts as UTF-16", id="truncated"),
    ],
)
def test_unusable_content(read, data, message):
    with pytest.raises(text.UnusableText, match=message):
        read(data)


@pytest.mark.parametrize(("name", "message"), [("absent.txt", "does not exist"), (".", "is a directory")])
def test_unusable_path(penlight_command, name, message):
    result = penlight_command("demo", "--text", name)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"penlight demo: {name} {message}")


def test_default_text_repeats_no_paragraph():
    paragraphs = text.python_documentation()[0].split("\n\n")
    long_ones = [paragraph.strip() for paragraph in paragraphs if len(paragraph) > 200]
    assert len(long_ones) == len(set(long_ones)) > 100
