"""Finds the demo's text, and decodes it however it was saved."""

from __future__ import annotations

import codecs
import re
import unicodedata
from pathlib import Path

MIN_CHARACTERS = 2_000
MAX_BYTES = 8_000_000  # more than the model can read in a minute
MAX_CONTROL_SHARE = 0.01  # a ninth of random bytes are control codes; text has next to none

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = {
    "UTF-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "UTF-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "UTF-8": (codecs.BOM_UTF8,),
}
_CONTROL_CODES = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f]")


class UnusableText(ValueError):
    """The demo cannot train on this file; the message says why."""


def python_documentation() -> tuple[str, str]:
    """The text behind `help()`, and a description of it."""
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise UnusableText("this Python was installed without pydoc_data; use --text FILE") from None
    # Topics quote each other at length. A repeated paragraph would leak into the held-out text.
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.strip().split("\n\n"))
    return "\n\n".join(paragraphs), "Python's documentation"


def read_text(path: Path) -> tuple[str, str]:
    """A file's text, with composed accents and "\\n" ending its lines, and a description of it."""
    try:
        with path.open("rb") as file:
            data, whole = file.read(MAX_BYTES), not file.read(1)
    except FileNotFoundError:
        raise UnusableText(f"{path} does not exist") from None
    except IsADirectoryError:
        raise UnusableText(f"{path} is a directory; name one text file") from None
    except OSError as error:
        raise UnusableText(f"{path} cannot be read: {error.strerror}") from None

    text, encoding = _decode(data, whole, path)
    if len(_CONTROL_CODES.findall(text)) > MAX_CONTROL_SHARE * len(text):
        raise UnusableText(f"{path} is binary, not text; unpack it, or save it as plain text in UTF-8")
    text = _CONTROL_CODES.sub("", text).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    text = unicodedata.normalize("NFC", text)
    if not text.strip():
        raise UnusableText(f"{path} is empty; at least {MIN_CHARACTERS:,} characters of text are needed")
    if len(text) < MIN_CHARACTERS:
        raise UnusableText(
            f"{path} is too short: {len(text):,} characters, where {MIN_CHARACTERS:,} are needed"
        )
    extent = "" if whole else f", the first {MAX_BYTES:,} bytes"
    return text, f"{path} ({encoding}{extent})"


def _decode(data: bytes, whole: bool, path: Path) -> tuple[str, str]:
    """The text and its encoding. Data that is not `whole` may stop in the middle of a character."""
    marked = [encoding for encoding, marks in _BYTE_ORDER_MARKS.items() if data.startswith(marks)]
    for encoding in marked[:1] or ["UTF-8", "Windows-1252", "Latin-1"]:
        try:
            return codecs.getincrementaldecoder(encoding)().decode(data, final=whole), encoding
        except UnicodeDecodeError:
            continue
    raise UnusableText(f"{path} is binary or damaged: it starts as {marked[0]} text but does not go on so")
