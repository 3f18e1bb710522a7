"""Prints penlight's version, its instruction set and threads here, and which `torch` is installed."""

from __future__ import annotations

import argparse
import sys
from importlib.metadata import distributions

import penlight
from penlight._compat.alias import SITE


def installed_torch() -> str:
    """What `import torch` gives in a plain Python of this environment."""
    found = next(iter(distributions(name="torch", path=[entry for entry in sys.path if entry != SITE])), None)
    if found is not None and found.version.endswith("+penlight"):
        return f"penlight, by the alias {found.version} in {found.locate_file('')}"
    what = "none" if found is None else f"PyTorch {found.version} in {found.locate_file('')}"
    return f"{what}; to make it penlight, use `penlight run` or install the repository's alias/ folder"


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(prog="penlight info", description=__doc__).parse_args(arguments)
    print(f"version: {penlight.version.penlight}")
    print(f"instruction set: {penlight._C.instruction_set}")
    print(f"threads: {penlight.get_num_threads()}")
    print(f"torch: {installed_torch()}")
    return 0
