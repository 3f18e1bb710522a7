"""The `penlight` command. Each subcommand is a module here, with a `main(arguments)` that returns a status.

argparse is left to the subcommands: `run` must pass its arguments on untouched, and start quickly.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module

from penlight._platform.processes import is_broken_pipe, tolerate_any_text

COMMANDS = {
    "run": "run a PyTorch program with `torch` meaning penlight",
    "check": "list the PyTorch names in a program that penlight lacks, without running it",
    "demo": "train a character model on English text, in about a minute",
    "inspect": "list a checkpoint's tensors, or a graph's ops, without loading them",
    "info": "print the version, the instruction set, the threads and which `torch` is installed",
}
BAD_USAGE = 2
INTERRUPTED = 130  # what a shell reports after SIGINT
READER_LEFT = 141  # and after SIGPIPE


class UsageError(Exception):
    """A mistake in the command or in a file that it names. The message is shown without a traceback."""


def _usage() -> str:
    commands = "".join(f"  {name:<10}{summary}\n" for name, summary in COMMANDS.items())
    return f"usage: penlight COMMAND [ARGS]\n\n{commands}\n`penlight COMMAND --help` says more."


def main() -> int:
    name, *arguments = sys.argv[1:] or [""]
    if name in ("-h", "--help"):
        print(_usage())
        return 0
    if name not in COMMANDS:
        problem = f"{name!r} is not a command" if name else "a command is needed"
        if name.endswith(".py"):
            problem += f"; to run a program, use `penlight run {name}`"
        print(f"penlight: {problem}\n{_usage()}", file=sys.stderr)
        return BAD_USAGE
    tolerate_any_text()
    try:
        status: int = import_module(f"{__name__}.{name}").main(arguments)
        if name != "run":
            sys.stdout.flush()
    except OSError as error:
        if name == "run" or not is_broken_pipe(error):  # or it is the program's own
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
        return READER_LEFT
    except UsageError as error:
        print(f"penlight {name}: {error}", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        print(f"\npenlight {name}: interrupted", file=sys.stderr)
        return INTERRUPTED
    return status
