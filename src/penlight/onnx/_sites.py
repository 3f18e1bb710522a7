"""Where in a program a traced size or value is used, and whether that use can change the result."""

from __future__ import annotations

import ast
import linecache
import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType

_HERE = os.path.dirname(__file__)
_LIBRARY = os.path.dirname(_HERE) + os.sep
# These files only pass a question on; whoever called them is asking it.
_RELAYS = {
    *(os.path.join(_HERE, f"_{name}.py") for name in ("sites", "guards", "symbols", "traced", "stand_ins")),
    os.path.join(_LIBRARY, "_tensor.py"),
}
_RELAYING_FUNCTIONS = {(os.path.join(_LIBRARY, "distributions", "distribution.py"), "_holds")}
_CHECKING_FUNCTIONS = {"_assert", "_assert_async", "_check", "_check_with", "torch_compilable_check"}


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_line() -> str:
    """The innermost line that runs outside penlight, as a traceback shows it."""
    frame = next(frame for frame in _frames() if not frame.f_code.co_filename.startswith(_LIBRARY))
    file, line = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(file, line).strip()
    return f'  File "{file}", line {line}, in {frame.f_code.co_name}' + (f"\n    {text}" if text else "")


def is_called_by_penlight() -> bool:
    """Whether the function that asks was called from within the library."""
    return sys._getframe(2).f_code.co_filename.startswith(_LIBRARY)


def _only_raises(block: list[ast.stmt]) -> bool:
    plain = ast.Assign | ast.Expr | ast.Raise
    return bool(block) and isinstance(block[-1], ast.Raise) and all(isinstance(each, plain) for each in block)


def _checks(node: ast.AST) -> Iterator[ast.expr | ast.stmt]:
    """The parts of a program whose outcome decides nothing but whether it raises, and with what words."""
    if isinstance(node, ast.Try) and not all(_only_raises(handler.body) for handler in node.handlers):
        return
    if isinstance(node, ast.Assert | ast.Raise):
        yield node
    elif isinstance(node, ast.If) and (_only_raises(node.body) or _only_raises(node.orelse)):
        yield node.test
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        callee = node.value.func
        if getattr(callee, "attr", getattr(callee, "id", None)) in _CHECKING_FUNCTIONS:
            yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _checks(child)


@lru_cache(maxsize=32)
def _check_nodes(source: str) -> list[ast.expr | ast.stmt]:
    try:
        return list(_checks(ast.parse(source)))
    except SyntaxError:
        return []


def _is_within(place: tuple[int, int], node: ast.expr | ast.stmt) -> bool:
    return (node.lineno, node.col_offset) <= place < (node.end_lineno or 0, node.end_col_offset or 0)


def _is_relay(code: CodeType) -> bool:
    return code.co_filename in _RELAYS or (code.co_filename, code.co_name) in _RELAYING_FUNCTIONS


def is_only_a_check() -> bool:
    """Whether the caller is in an assertion, or in the test of an `if` that raises.

    The graph may leave such a check out: it still agrees with the model wherever the model has a result.
    """
    frames = (frame for frame in _frames() if not _is_relay(frame.f_code))
    frame = next(frames)
    while frame.f_code.co_name in ("<genexpr>", "<listcomp>", "<setcomp>"):
        frame = next(frames)
    line, _, column, _ = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    if line is None or column is None:
        return False
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    checks = [node for node in _check_nodes(source) if _is_within((line, column), node)]
    kept = (part for node in checks for part in ast.walk(node) if isinstance(part, ast.NamedExpr))
    return bool(checks) and not any(_is_within((line, column), part) for part in kept)
