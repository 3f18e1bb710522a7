"""Whole programs, started in a way that every system has."""

import contextlib
import subprocess
import sys
import textwrap

HEADER = "import os, sys, time\nimport penlight as torch\nimport penlight.multiprocessing as mp\n"


@contextlib.contextmanager
def program(folder, source, *before):
    script = folder / "program.py"
    script.write_text(HEADER + textwrap.dedent(source), encoding="utf-8")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *before, script], cwd=folder, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(folder, source, *before):
    with program(folder, source, *before) as process:
        output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, ""), errors
    return output.strip()
