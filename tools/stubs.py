"""Writes src/penlight/_stubs/*.pyi from the op registry, so that editors and type checkers see every op.

python tools/stubs.py [--check]
"""

import ast
import inspect
import re
import sys
import textwrap
from pathlib import Path

import penlight
from penlight._dispatch.registry import EXPORTS, Op

FOLDER = Path(penlight.__file__).parent / "_stubs"
HEADER = """\
# Written by tools/stubs.py; do not edit.
import builtins as _b
from collections.abc import Sequence
from typing import Any

from penlight import _C
from penlight._core import dtypes as _dtypes
from penlight._core import value_types as _types
from penlight._core.tensor import Tensor

"""
# Ops such as `int` and `dtype` hide the usual meaning of those words here. Any other word becomes Any.
WORDS = {name: f"_b.{name}" for name in ("bool", "int", "float", "complex", "str", "tuple", "list")}
WORDS |= {name: f"_types.{name}" for name in ("Number", "DeviceLike", "Size", "memory_format", "layout")}
WORDS |= {name: name for name in ("Tensor", "Sequence", "None")}
WORDS |= {"Ints": "_b.int | _types.Ints"}
WORDS |= {"dtype": "_dtypes.dtype", "Array": "Tensor", "PromotedArray": "Tensor"}
WORDS |= dict.fromkeys(("Operand", "ArrayOperand"), "Tensor | _types.Number")


def translated(annotation: str) -> str:
    if not all(word in WORDS for word in re.findall(r"[A-Za-z_][\w.]*", annotation)):
        return "Any"
    return re.sub(r"[A-Za-z_]\w*", lambda word: WORDS[word[0]], annotation)


def parameter_text(parameter: inspect.Parameter, annotation: str) -> str:
    stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
    return f"{stars}{parameter.name}: {annotation}" + (
        "" if parameter.default is parameter.empty else " = ..."
    )


def stub(name: str, op: Op, method: bool) -> str:
    annotations = op.definition.__annotations__
    parameters = list(inspect.signature(op).parameters.values())
    positional = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    texts = [parameter_text(p, translated(annotations[p.name])) for p in parameters]
    kinds = [p.kind for p in parameters]
    gathers = positional and "Ints" in annotations[positional[-1].name]
    gathers = gathers and [annotations[p.name] for p in positional[:-1]] in ([], ["Tensor"], ["Array"])
    takes_out = not (
        method or op.writes_to_input or name.endswith("_") or inspect.Parameter.VAR_KEYWORD in kinds
    )
    if takes_out and "out" not in annotations:
        texts.append("out: Any = ...")
    if gathers:
        texts.insert(len(positional), "*more: _b.int")
    elif len(texts) > len(positional) and kinds[len(positional) :][:1] not in (
        [inspect.Parameter.VAR_POSITIONAL],
        [inspect.Parameter.VAR_KEYWORD],
    ):
        texts.insert(len(positional), "*")
    if method:
        texts[: int(bool(positional))] = ["self"]
    # A kernel that updates its first array returns nothing, but its op returns the tensor.
    updates = hasattr(op, "rule") and annotations["return"] == "None"
    result = "Tensor" if op.writes_to_input or updates else translated(annotations["return"])
    return f"def {name}({', '.join(texts)}) -> {'Any' if '|' in result else result}: ...\n"


def render(namespace: str) -> str:
    ops = sorted(EXPORTS[namespace].items())
    if namespace != "Tensor":
        body = f"__all__ = {[name for name, _ in ops]}\n\n" + "".join(
            stub(*entry, method=False) for entry in ops
        )
        return HEADER + body
    body = "".join(f"{name}: Tensor\n" for name in sorted(EXPORTS["Tensor.property"]))
    body += "".join(stub(*entry, method=True) for entry in ops)
    return f"{HEADER}class Methods(_C.TensorBase):\n{textwrap.indent(body, '    ')}"


def main() -> int:
    stale = []
    for namespace in ("torch", "Tensor", "functional", "linalg", "fft", "special"):
        path, text = FOLDER / f"{namespace}.pyi", render(namespace)
        ast.parse(text)
        if not path.exists() or path.read_text() != text:
            stale.append(path.name)
            if "--check" not in sys.argv:
                path.write_text(text)
    if stale and "--check" in sys.argv:
        sys.exit(f"out of date: {', '.join(stale)}; run `make stubs`")
    return 0


if __name__ == "__main__":
    sys.exit(main())
