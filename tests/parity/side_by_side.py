"""Runs one-line programs in PyTorch and in penlight, and compares what they give or raise.

A program is Python whose last statement is an expression. It sees `torch`, `F`, `np`, `nan` and `inf`, starts
from the seed 0 and may change the defaults.
"""

import ast
import importlib
import pickle
import subprocess
import sys
import warnings
from dataclasses import dataclass

import numpy as np

TOLERANCES = {
    "torch.float16": 2e-3,
    "torch.bfloat16": 1.6e-2,
    "torch.float64": 1e-9,
    "torch.complex128": 1e-9,
}


@dataclass
class Seen:
    """A tensor or an array, as plain values."""

    kind: tuple
    values: np.ndarray | None


@dataclass
class Raised:
    classes: list  # the names of the exception's class and of its bases that Python has
    text: str


def plain(torch, value):
    if isinstance(value, torch.Tensor):
        kind = (str(value.dtype), tuple(value.shape), value.requires_grad, str(value.device))
        exact = value.float() if value.dtype == torch.bfloat16 else value
        return Seen(kind, None if value.is_meta else np.array(exact.numpy(force=True)))
    if isinstance(value, np.ndarray):
        return Seen((str(value.dtype), value.shape), value.copy())
    if isinstance(value, list | tuple):
        return [plain(torch, item) for item in value]
    return repr(value)


def evaluate(torch, program):
    names = {"torch": torch, "F": torch.nn.functional, "np": np, "nan": np.nan, "inf": np.inf}
    *statements, last = ast.parse(program).body
    torch.default_generator.manual_seed(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(compile(ast.Module(statements, []), program, "exec"), names)
            return plain(torch, eval(compile(ast.Expression(last.value), program, "eval"), names))
    except Exception as error:
        return Raised(
            [cls.__name__ for cls in type(error).__mro__ if cls.__module__ == "builtins"], str(error)
        )
    finally:
        if "set_" in program:
            torch.set_default_dtype(torch.float32)
            torch.set_default_device(None)
            torch.set_printoptions(profile="default")


def agree(got, wanted, exact):
    if isinstance(wanted, Raised):
        if wanted.classes[0] == "NotImplementedError" and not isinstance(got, Raised):
            return True  # penlight takes some dtypes that PyTorch has no kernel for
        return isinstance(got, Raised) and wanted.classes[0] in got.classes
    if type(got) is not type(wanted):
        return False
    if isinstance(wanted, list):
        return len(got) == len(wanted) and all(agree(a, b, exact) for a, b in zip(got, wanted))
    if not isinstance(wanted, Seen):
        return got == wanted
    if got.kind != wanted.kind or wanted.values is None:
        return got.kind == wanted.kind
    if exact or wanted.values.dtype.kind not in "fc":
        return np.array_equal(got.values, wanted.values, equal_nan=True)
    tolerance = TOLERANCES.get(wanted.kind[0], 1e-5)
    return np.allclose(got.values, wanted.values, tolerance, tolerance, equal_nan=True)


class Peer:
    """A process with PyTorch in it."""

    def __init__(self, python):
        command = [python, "-c", f"import {__name__} as module; module.serve()"]
        root = __file__.rpartition("tests")[0]
        self.process = subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def outcomes(self, programs):
        """What PyTorch gives or raises."""
        pickle.dump(programs, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def differences(self, programs, exact=False):
        """A line for each program that ends differently. With `exact`, values must be equal."""
        programs = programs.strip().splitlines() if isinstance(programs, str) else list(programs)
        programs = [program.strip() for program in programs]
        assert programs
        pickle.dump(programs, self.process.stdin)
        self.process.stdin.flush()
        ours = [evaluate(importlib.import_module("penlight"), program) for program in programs]
        return [
            f"{program}\n  penlight: {got}\n  PyTorch:  {wanted}"
            for program, got, wanted in zip(programs, ours, pickle.load(self.process.stdout))
            if not agree(got, wanted, exact)
        ]

    def check(self, programs, exact=False):
        __tracebackhide__ = True
        found = self.differences(programs, exact)
        assert not found, "\n".join([f"{len(found)} programs differ", *found[:20]])

    def close(self):
        self.process.kill()  # PyTorch takes seconds to leave by itself
        self.process.communicate()


def serve():
    torch = importlib.import_module("torch")
    while sys.stdin.buffer.peek(1):
        pickle.dump(
            [evaluate(torch, program) for program in pickle.load(sys.stdin.buffer)], sys.stdout.buffer
        )
        sys.stdout.buffer.flush()
