import subprocess
import sys

import pytest


@pytest.fixture
def python(tmp_path):
    """Runs Python with the given arguments in the test's own directory."""

    def run(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, **options)

    return run


@pytest.fixture
def penlight_command(python):
    """Runs `python -m penlight` with the given arguments."""
    return lambda *arguments, **options: python("-m", "penlight", *arguments, **options)
