"""`penlight run`: becomes a fresh interpreter that has the `torch` alias on its path.

Python itself then starts the program, so its arguments, path, tracebacks, signals and status are Python's.
"""

from __future__ import annotations

import os
import sys

from penlight._cli import UsageError, ranks
from penlight._compat.alias import export_to_children
from penlight._platform.processes import become, script_of

USAGE = """\
usage: penlight run [OPTIONS] [PYTHON FLAGS] script.py [ARGS]
       penlight run [OPTIONS] [PYTHON FLAGS] -m module [ARGS]
       penlight run [OPTIONS] [PYTHON FLAGS] -c code [ARGS]
       penlight run [OPTIONS] [PYTHON FLAGS] command [ARGS]

Runs the program as `python` would, with `torch` meaning penlight there and in its child processes.
A command is one that a Python package installed, such as pytest or gunicorn.

  --nproc N  start N ranks of the program on this machine, for torch.distributed
  --profile  at the end, print the time in each op and the hidden layout copies"""


def split_command(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Python's own flags, one to an item, and the program that follows them with its arguments."""
    flags: list[str] = []
    words = iter(arguments)
    for word in words:
        if word in ("-", "--") or not word.startswith("-"):
            return flags, [*words] if word == "--" else [word, *words]
        if word == "--check-hash-based-pycs":
            flags += [word, next(words, "")]
        if word.startswith("--"):
            continue
        for after, letter in enumerate(word[1:], start=2):
            if letter in "cm":
                return flags, [f"-{letter}", *filter(None, [word[after:]]), *words]
            if letter in "WX":
                flags.append(f"-{letter}{word[after:] or next(words, '')}")
                break
            flags.append(f"-{letter}")
    return flags, []


def _console_script(name: str) -> str:
    """The file behind a command. This Python's own come first, since its environment may not be active."""
    import shutil
    import sysconfig

    path = shutil.which(name, path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if path is None:
        return name  # Python says that there is no such file
    if (script := script_of(path)) is None:
        raise UsageError(f"there is no file {name!r} here, and the command {path} is not a Python script")
    return script


def located(arguments: list[str]) -> list[str]:
    """Puts a command's file in place of its name, unless Python itself could run something of that name."""
    program = split_command(arguments)[1]
    name = program[0] if program else "-"
    if name.startswith("-") or os.path.dirname(name) or name.endswith(".py"):
        return arguments
    if os.path.isfile(name) or os.path.isfile(os.path.join(name, "__main__.py")):
        return arguments
    return [*arguments[: -len(program)], _console_script(name), *program[1:]]


def profiled(arguments: list[str]) -> list[str]:
    flags, program = split_command(arguments)
    if not program or program[0] == "-" or program in (["-m"], ["-c"]):
        raise UsageError(f"--profile needs a script, a module or code\n{USAGE}")
    return [*flags, "-m", "penlight.profiler", *program]


def main(arguments: list[str]) -> int:
    count, arguments = ranks.take_count(arguments)
    if not arguments:
        raise UsageError(f"a program is needed\n{USAGE}")
    if arguments[0] in ("-h", "--help"):
        print(USAGE)
        return 0
    arguments = located(arguments)
    if arguments[0] == "--profile":
        arguments = profiled(arguments[1:])
    command = [*split_command(sys.orig_argv[1:])[0], *arguments]
    if {"-E", "-I"} & set(split_command(command)[0]):
        raise UsageError(
            "Python's -E and -I flags ignore PYTHONPATH, which is how `torch` comes to mean penlight; "
            "use -P and -s instead, or install the repository's alias/ folder and start Python directly"
        )
    export_to_children()
    if count is not None:
        from penlight._cli.launcher import launch

        return launch(count, [sys.executable, *command])
    ranks.adopt_mpi_rank()
    become([sys.executable, *command])
