"""`penlight run` starts a program exactly as Python does."""

import json
import os
import signal
import subprocess
import sys

import pytest

import penlight
from penlight._cli.run import split_command

REPORT = """
import json, sys
main = sys.modules["__main__"]
print(json.dumps([
    sys.argv, sys.path[0], __name__, globals().get("__file__"), __package__, vars(main) is globals(),
    list(sys.flags), sys.warnoptions, sys._xoptions,
]))
"""


def outcome(result):
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize(
    "program",
    [["folder/report.py"], ["-m", "folder.report"], ["-c", REPORT], ["-"], ["-O", "folder/report.py"]],
)
def test_program_sees_what_python_gives_it(python, penlight_command, tmp_path, program):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/report.py").write_text(REPORT)
    arguments = [*program, "--help", "-m", "-E", "two words", "", "--"]
    expected = python(*arguments, input=REPORT)
    assert json.loads(expected.stdout)[0][1:] == arguments[len(program) :]
    assert outcome(penlight_command("run", *arguments, input=REPORT)) == outcome(expected)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Puts a file on PATH as the command `serve`."""
    path = tmp_path / "bin/serve"
    path.parent.mkdir()
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)

    def write(first_lines):
        path.write_text(f"{first_lines}\nimport sys, torch\nprint(torch.ones(1).sum().item(), *sys.argv)")
        path.chmod(0o755)
        return path

    return write


@pytest.mark.parametrize(
    ("first_lines", "options"),
    [
        ("#!/usr/bin/env python3", []),
        ("#!/usr/bin/env python3", ["--profile", "-X", "utf8"]),
        ("#!/bin/sh\n'''exec' '/a b/python' \"$0\" \"$@\"\n' '''", ["-u"]),
    ],
)
@pytest.mark.posix
def test_console_script(penlight_command, command, tmp_path, first_lines, options):
    (tmp_path / "serve").mkdir()  # as a tool's folder of logs is often named
    path = command(first_lines)
    result = penlight_command("run", *options, "serve", "-c", "serve")
    assert result.stdout.splitlines()[:1] == [f"1.0 {path} -c serve"], result.stderr


@pytest.mark.parametrize("file", ["serve", "serve/__main__.py"])
def test_local_program_comes_before_a_command(penlight_command, command, tmp_path, file):
    command("#!/usr/bin/env python3")
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("print('local')")
    assert penlight_command("run", "serve").stdout == "local\n"


@pytest.mark.posix
def test_command_in_another_language_is_refused(penlight_command, command):
    path = command("#!/bin/sh\nset -e")
    result = penlight_command("run", "serve")
    assert result.returncode == 2
    assert f"{path} is not a Python script" in result.stderr


def test_interpreter_flags_are_kept(python):
    flags = ["-OO", "-W", "ignore::DeprecationWarning", "-Xutf8"]
    expected = python(*flags, "-B", "-c", REPORT)
    assert outcome(python(*flags, "-Bm", "penlight", "run", "-c", REPORT)) == outcome(expected)


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ("bin/penlight run -O", ""),
        ("-umpenlight run -O", "-u"),
        ("-uX dev -Wmodule -m penlight", "-u -Xdev -Wmodule"),
        ("--check-hash-based-pycs never -s -c -E", "--check-hash-based-pycs never -s"),
    ],
)
def test_flags_end_where_the_program_begins(arguments, flags):
    assert split_command(arguments.split())[0] == flags.split()


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("def fail():\n    1 / 0\nfail()", 1),
        ("not python", 1),
        ("import os; os.kill(os.getpid(), 15)", 15 if sys.platform == "win32" else -15),
        (None, 2),
    ],
)
def test_failure_looks_as_it_does_under_python(python, penlight_command, tmp_path, source, status):
    if source:
        (tmp_path / "program.py").write_text(source)
    result = penlight_command("run", "program.py")
    assert result.returncode == status
    assert outcome(result) == outcome(python("program.py"))


@pytest.mark.posix
def test_ctrl_c_reaches_the_program():
    # Python sleeps through a signal that comes just before the sleep begins, so each is short.
    program = "import time; print('ready', flush=True)\nfor _ in range(6000): time.sleep(0.01)"
    with subprocess.Popen(
        [sys.executable, "-m", "penlight", "run", "-c", program],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
    assert process.returncode == -signal.SIGINT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "a command is needed"),
        (["walk"], "'walk' is not a command"),
        (["train.py"], "use `penlight run train.py`"),
        (["run"], "a program is needed"),
        (["run", "-I", "-c", "import torch"], "ignore PYTHONPATH"),
        (["info", "--all"], "unrecognized arguments"),
    ],
)
def test_bad_usage_is_explained(penlight_command, arguments, message):
    result = penlight_command(*arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("command", [[], ["run"], ["demo"], ["info"]])
def test_help(penlight_command, command):
    result = penlight_command(*command, "--help")
    assert result.returncode == 0
    assert result.stdout.startswith(" ".join(["usage: penlight", *command]))


def test_info(penlight_command, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert penlight_command("info").stdout.splitlines()[:3] == [
        f"version: {penlight.version.penlight}",
        f"instruction set: {penlight._C.instruction_set}",
        "threads: 1",
    ]
