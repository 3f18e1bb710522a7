"""Writes `_stubs/*.pyi` and `__init__.pyi`, so that editors and type checkers see every op and lazy name.

python tools/stubs.py [--check]
"""

import ast
import inspect
import pkgutil
import re
import sys
import textwrap
from pathlib import Path

import penlight
from penlight._dispatch.registry import EXPORTS, Op

PACKAGE = Path(penlight.__file__).parent
NAMESPACES = ("torch", "Tensor", "functional", "linalg", "fft", "special")
PRIVATE_MODULES = ("_C", "_dynamo")  # which programs written for PyTorch name all the same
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


def render_package() -> str:
    """The top-level names, each marked as exported. With no `__getattr__`, a misspelt one is an error."""
    homes, values = dict(penlight._LAZY), []
    for node in ast.parse((PACKAGE / "__init__.py").read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module not in ("typing", "penlight"):
            homes |= {name.name: node.module for name in node.names if not name.asname}
        elif isinstance(node, ast.Assign) and not (name := ast.unparse(node.targets[0])).startswith("_"):
            is_plain = isinstance(node.value, ast.Name | ast.Constant)
            values.append(ast.unparse(node) if is_plain else f"{name}: Any")
    for _, name, _ in pkgutil.iter_modules([str(PACKAGE)]):
        is_private = name.startswith("_") and not name.endswith("__")
        if name in PRIVATE_MODULES or not (is_private or name == "__main__" or name in EXPORTS["torch"]):
            homes.setdefault(name, "penlight")
    for name in [name for name in homes if name.endswith("Tensor") and name != "Tensor"]:
        del homes[name]  # FloatTensor and its like are made at run time, but programs annotate with them
        values.append(f"class {name}(Tensor): ...")
    imports = sorted(f"from {home} import {name} as {name}" for name, home in homes.items())
    header = [HEADER.splitlines()[0], "from typing import Any", "", "from penlight._stubs.torch import *"]
    return "\n".join([*header, *imports, "", *values, ""])


def main() -> int:
    stale = []
    files = {PACKAGE / "_stubs" / f"{namespace}.pyi": render(namespace) for namespace in NAMESPACES}
    for path, text in (files | {PACKAGE / "__init__.pyi": render_package()}).items():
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
