"""The demo reads text however it was saved, and says what is wrong with a file that it cannot use."""

import gzip
import random
import unicodedata

import pytest

from penlight._demo import text

PLAIN = "Zoë's café served crème brûlée.\n\tIt was très bon!\n" * 60
QUOTED = PLAIN + "“Twenty €,” she said.\n"
FRENCH = (
    "Il était une fois, dans un village près de la forêt, une fillette qui aimait beaucoup sa grand-mère. "
    "Où vas-tu ? demanda le loup. Ça dépend, répondit-elle, à côté du château.\n"
) * 30
RUSSIAN = "Мы долго шли по лесу и вышли к реке, где стоял старый дом с высокой крышей.\n" * 40  # noqa: RUF001
CHINESE = "我们沿着河边走了很久。终于看见一座老房子。门前有一棵很高的树。\n" * 80
JAPANESE = "私たちは川沿いを長い間歩き、ようやく古い家を見つけました。\n" * 80


@pytest.fixture
def read(tmp_path):
    def read_bytes(data, encoding=None):
        (tmp_path / "book.txt").write_bytes(data)
        return text.read_text(tmp_path / "book.txt", encoding)

    return read_bytes


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_byte_order_marks_and_line_ends(read, encoding, newline):
    assert read(("\ufeff" + QUOTED.replace("\n", newline)).encode(encoding))[0] == QUOTED


@pytest.mark.parametrize(
    ("content", "encoding", "printed"),
    [
        (QUOTED, "utf-8", "utf_8"),
        (QUOTED, "utf-16-le", "utf_16_le"),
        (FRENCH, "cp1252", "cp1252"),
        (RUSSIAN, "cp1251", "cp1251"),
        (RUSSIAN, "koi8-r", "koi8_r"),
        (CHINESE, "gbk", "gb18030"),
        (JAPANESE, "shift-jis", "cp932"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_the_encoding_is_found_and_named(read, content, encoding, printed):
    found, description = read(content.encode(encoding))
    assert found == content
    assert description.endswith(f"({printed})")


@pytest.mark.parametrize(
    ("data", "expected"),
    [(QUOTED.encode("cp1252") + b"\x1a", QUOTED), (PLAIN.encode("latin-1") + b"\0", PLAIN)],
)
def test_a_named_encoding_is_used(read, data, expected):
    assert read(data, "Windows-1252")[0] == expected
    with pytest.raises(text.UnusableText, match="not in utf-8"):
        read(data, "utf-8")


def test_what_editors_and_terminals_leave_is_dropped(read):
    marked = unicodedata.normalize("NFD", QUOTED).replace("It was", "\x1b[32mIt\xa0was\x1b[0m")
    assert read(marked.encode())[0] == QUOTED


@pytest.mark.parametrize("limit", range(9000, 9004))
@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16", "utf-16-be", "utf-32"])
def test_long_file_is_cut_between_characters(read, monkeypatch, encoding, limit):
    monkeypatch.setattr(text, "MAX_BYTES", limit)
    whole = CHINESE.replace("\n", "\n\n") * 4
    content, description = read(whole.encode(encoding))
    assert whole.startswith(content) and limit - 500 < len(content.encode(encoding)) <= limit
    assert description.endswith(f"the first {len(content.encode(encoding)):,} bytes)")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(b"\xef\xbb\xbf" + b" \r\n" * 3000, "is empty", id="blank"),
        pytest.param(b"Call me later.", "too short: 14 characters", id="short"),
        pytest.param(gzip.compress(PLAIN.encode()), "is binary", id="gzip"),
        pytest.param(random.Random(0).randbytes(9000).replace(b"\0", b""), "is binary", id="noise"),
        pytest.param(PLAIN.encode("utf-16")[:-1], "damaged", id="truncated"),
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
