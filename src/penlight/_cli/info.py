"""Prints penlight's version, the instruction set that its kernels use here, and the number of threads."""

from __future__ import annotations

import argparse

import penlight


def main(arguments: list[str]) -> int:
    argparse.ArgumentParser(prog="penlight info", description=__doc__).parse_args(arguments)
    print(f"version: {penlight.version.penlight}")
    print(f"instruction set: {penlight._C.instruction_set}")
    print(f"threads: {penlight.get_num_threads()}")
    return 0
