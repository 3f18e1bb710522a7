"""These tests need the libraries and the alias: `make libraries` sets up both."""

import importlib.util
import runpy
import sys

import pytest

if not (importlib.util.find_spec("torch") and importlib.import_module("torch").__spec__.name == "penlight"):
    collect_ignore_glob = ["*.py"]


@pytest.fixture
def example(request, monkeypatch, capsys):
    """Runs a program of examples/ in this process, where the libraries are loaded, and returns its output."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(request.config.rootpath / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run
