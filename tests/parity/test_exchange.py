"""Checkpoints pass between PyTorch and penlight."""

import subprocess
import sys
from pathlib import Path

EXCHANGE = Path(__file__).with_name("exchange.py")
PENLIGHT = [sys.executable, "-m", "penlight", "run"]


def exchange(writer, reader, folder, *options):
    for python, verb in [(writer, "write"), (reader, "read")]:
        result = subprocess.run([*python, EXCHANGE, verb, folder, *options], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_penlight_reads_what_pytorch_writes(peer, tmp_path):
    exchange([peer], PENLIGHT, tmp_path, "--torch-only")


def test_pytorch_reads_what_penlight_writes(peer, tmp_path):
    exchange(PENLIGHT, [peer], tmp_path)
