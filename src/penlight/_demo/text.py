"""Finds the demo's text, and decodes it however it was saved."""

from __future__ import annotations

import math
import os
import re
import unicodedata
from pathlib import Path
from typing import Any

import charset_normalizer

MIN_CHARACTERS = 2_000
MAX_BYTES = 8_000_000  # more than the model can read in a minute
MAX_CONTROL_SHARE = 0.01  # a ninth of random bytes are control codes; text has next to none

_COLOUR_CODES = re.compile("\x1b\\[[0-9;]*m")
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


def _start_of(data: bytes) -> bytes:
    """At most MAX_BYTES, cut before a blank so that no character is split."""
    if len(data) <= MAX_BYTES:
        return data
    unit = 4 if b"\0" in data else 1  # in wide characters, a byte that looks blank can be any part of one
    ends = (at for at in range(MAX_BYTES // unit * unit, MAX_BYTES // 2, -unit) if data[at] in b"\0\n\r ")
    return data[: next(ends, MAX_BYTES)]


def read_text(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """A file's text, with composed accents and "\\n" ending its lines, and a description of it."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise UnusableText(f"{path} does not exist") from None
    except OSError as error:
        if os.path.isdir(path):
            raise UnusableText(f"{path} is a directory; name one text file") from None
        raise UnusableText(f"{path} cannot be read: {error.strerror}") from None

    start = _start_of(data)
    named: dict[str, Any] = {"cp_isolation": [encoding], "threshold": math.inf} if encoding else {}
    match = charset_normalizer.from_bytes(start, **named).best()
    text = _COLOUR_CODES.sub("", str(match))
    if match is None or len(_CONTROL_CODES.findall(text)) > MAX_CONTROL_SHARE * len(text):
        raise UnusableText(
            f"{path} is binary, damaged or not in {encoding or 'an encoding that can be recognised'}; "
            "unpack it, save it as plain text in UTF-8, or name its --encoding"
        )
    text = _CONTROL_CODES.sub("", text).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    if not text.strip():
        raise UnusableText(f"{path} is empty; at least {MIN_CHARACTERS:,} characters of text are needed")
    if len(text) < MIN_CHARACTERS:
        raise UnusableText(
            f"{path} is too short: {len(text):,} characters, where {MIN_CHARACTERS:,} are needed"
        )
    extent = "" if len(start) == len(data) else f", the first {len(start):,} bytes"
    return text, f"{path} ({match.encoding}{extent})"
