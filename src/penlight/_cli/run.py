"""`penlight run`: becomes a fresh interpreter that has the `torch` alias on its path.

Python itself then starts the program, so its arguments, path, tracebacks, signals and status are Python's.
"""

from __future__ import annotations

import os
import sys

from penlight._cli import UsageError
from penlight._compat.alias import export_to_children

USAGE = """\
usage: penlight run [PYTHON FLAGS] script.py [ARGS]
       penlight run [PYTHON FLAGS] -m module [ARGS]
       penlight run [PYTHON FLAGS] -c code [ARGS]

Runs the program as `python` would, with `torch` meaning penlight there and in its child processes."""


def interpreter_flags(arguments: list[str]) -> list[str]:
    """The flags that come before the program in Python's arguments, one to an item."""
    flags = []
    words = iter(arguments)
    for word in words:
        if word in ("-", "--") or not word.startswith("-"):
            break
        if word == "--check-hash-based-pycs":
            flags += [word, next(words, "")]
        if word.startswith("--"):
            continue
        for after, letter in enumerate(word[1:], start=2):
            if letter in "cm":
                return flags
            if letter in "WX":
                flags.append(f"-{letter}{word[after:] or next(words, '')}")
                break
            flags.append(f"-{letter}")
    return flags


def main(arguments: list[str]) -> int:
    if not arguments:
        raise UsageError(f"a program is needed\n{USAGE}")
    if arguments[0] in ("-h", "--help"):
        print(USAGE)
        return 0
    command = [*interpreter_flags(sys.orig_argv[1:]), *arguments]
    if {"-E", "-I"} & set(interpreter_flags(command)):
        raise UsageError(
            "Python's -E and -I flags ignore PYTHONPATH, which is how `torch` comes to mean penlight; "
            "use -P and -s instead, or call penlight.install_as_torch() in the program"
        )
    export_to_children()
    os.execv(sys.executable, [sys.executable, *command])
