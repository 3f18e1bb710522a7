"""Reads from source which PyTorch names and which modules a file uses, and when it comes to them."""

from __future__ import annotations

import ast
import builtins
import enum
import pkgutil
import re
from collections.abc import Iterable
from typing import NamedTuple

from penlight._compat.coverage import Gap, find_gap, recorded_names

_ROOTS = ("torch", "penlight")
# Source does not say what is a tensor, and other objects often have these names.
_COMMON_NAMES = {"eig", "index", "lstsq", "name", "resize", "solve", "volatile"}


class When(enum.IntEnum):
    """Whether importing the file runs a piece of it."""

    ALWAYS = 0
    MAYBE = 1
    LATER = 2  # in a function, or never


class Context(NamedTuple):
    when: When = When.ALWAYS
    caught: frozenset[type] = frozenset()

    def within(self, outer: Context) -> Context:
        return Context(max(self.when, outer.when), self.caught | outer.caught)

    def lets_out(self, error: type | None) -> bool:
        return error is not None and not issubclass(error, tuple(self.caught))


class Use(NamedTuple):
    line: int
    name: str
    gap: Gap
    error: type | None  # what running the line raises
    context: Context


class Import(NamedTuple):
    line: int
    module: str  # with its leading dots
    names: dict[str, str]  # what `from` takes, by the name that it gets
    context: Context


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _exceptions(nodes: Iterable[ast.AST | None]) -> frozenset[type]:
    names = (
        getattr(each, "id", "") for node in nodes for each in ast.walk(node or ast.Name("BaseException"))
    )
    return frozenset(kind for name in names if isinstance(kind := getattr(builtins, name, None), type))


class Uses(ast.NodeVisitor):
    """Follows imports and simple aliases. Unless `thorough`, it skips what an import does not run."""

    def __init__(self, thorough: bool) -> None:
        self.gaps: list[Use] = []
        self.imports: list[Import] = []
        self._thorough, self._context, self._has_lazy_annotations = thorough, Context(), False
        self._aliases: dict[str, str] = {}
        self._assigned: set[str] = set()

    def read(self, tree: ast.Module) -> None:
        """Replaces the findings. The aliases stay, as they do between a notebook's cells."""
        # A function's body runs after the whole module has been read, so it sees imports that come later.
        self._visit_all(each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom))
        self.gaps, self.imports = [], []
        self.visit(tree)

    def _visit_all(
        self, nodes: Iterable[ast.AST | None], when: When = When.ALWAYS, caught: frozenset[type] = frozenset()
    ) -> None:
        outer = self._context
        self._context = Context(when, caught).within(outer)
        for node in filter(None, nodes):
            # A lazy package lists its members as imports that only type checkers run.
            if self._thorough or when < When.LATER or isinstance(node, ast.ImportFrom):
                self.visit(node)
        self._context = outer

    def _path(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self._path(node.value)
            return owner and f"{owner}.{node.attr}"
        return self._aliases.get(node.id) if isinstance(node, ast.Name) else None

    def _note(self, line: int, path: str, error: type | None, module: str = "") -> None:
        if (found := find_gap(path)) and found[0] not in self._assigned:
            name, gap = found
            if gap is not Gap.MISSING:
                error = None
            elif f"{module}.".startswith(f"{name}."):
                error = ModuleNotFoundError
            self.gaps.append(Use(line, name, gap, error, self._context))

    def _imported(self, line: int, module: str, source: str, name: str, meaning: str) -> None:
        self._aliases.pop(name, None)
        if module.partition(".")[0] in _ROOTS:
            module, source, self._aliases[name] = (
                re.sub("^penlight", "torch", each) for each in (module, source, meaning)
            )
            self._note(line, source, ImportError, module)

    def visit_Import(self, node: ast.Import) -> None:
        for each in node.names:
            bound = each.name if each.asname else each.name.partition(".")[0]
            self._imported(each.lineno, each.name, each.name, each.asname or bound, bound)
            if each.name.partition(".")[0] not in _ROOTS:
                self.imports.append(Import(each.lineno, each.name, {}, self._context))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        names = {each.asname or each.name: each.name for each in node.names}
        self._has_lazy_annotations |= module == "__future__" and "annotations" in names
        for each in node.names:
            path = module if each.name == "*" else f"{module}.{each.name}"
            self._imported(each.lineno, module, path, each.asname or each.name, path)
        if module.partition(".")[0] not in _ROOTS:
            self.imports.append(Import(node.lineno, module, names, self._context))

    def visit_Assign(self, node: ast.Assign) -> None:
        if isinstance(node.value, ast.Constant) and node.value.value is None:
            return  # as in `except ImportError: torch = None`
        self.visit(node.value)
        path = self._path(node.value)
        for target in node.targets:
            self.visit(target)
            if path and isinstance(target, ast.Name) and not find_gap(path):
                self._aliases[target.id] = path

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._visit_annotations([node.annotation])
        self._visit_all([node.value, node.target])

    def _visit_annotations(self, nodes: Iterable[ast.expr | None]) -> None:
        self._visit_all(nodes, When.LATER if self._has_lazy_annotations else When.ALWAYS)

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._aliases.pop(node.id, None)

    def visit_Constant(self, node: ast.Constant) -> None:
        pass

    def visit_Attribute(self, node: ast.Attribute) -> None:
        path = self._path(node)
        if not isinstance(node.ctx, ast.Load):
            self._assigned.update([path] if path else [])
            self.visit(node.value)
        elif path:
            self._note(node.lineno, path, AttributeError)
        else:
            if node.attr not in _COMMON_NAMES and node.attr in recorded_names()["torch.Tensor"]:
                self._note(node.end_lineno or node.lineno, f"torch.Tensor.{node.attr}", None)
            self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        if (path := self._path(node.func)) and find_gap(path) == (path, Gap.IMPORT_ONLY):
            self.gaps.append(Use(node.func.lineno, path, Gap.IMPORT_ONLY, NotImplementedError, self._context))

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        given = node.args
        parameters = [*given.posonlyargs, *given.args, *given.kwonlyargs]
        parameters += filter(None, [given.vararg, given.kwarg])
        self._visit_all([*getattr(node, "decorator_list", ()), *given.defaults, *given.kw_defaults])
        self._visit_annotations([getattr(node, "returns", None), *(each.annotation for each in parameters)])
        if self._thorough:
            outside = dict(self._aliases)
            for parameter in parameters:
                self._aliases.pop(parameter.arg, None)
            self._visit_all([node.body] if isinstance(node, ast.Lambda) else node.body, When.LATER)
            self._aliases = outside

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def _truth(self, node: ast.expr) -> bool | None:
        """What a condition comes to while a library is imported, if the source shows it."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return None if (truth := self._truth(operand)) is None else not truth
            case ast.BoolOp(op, values):
                truths, decisive = set(map(self._truth, values)), isinstance(op, ast.Or)
                return decisive if decisive in truths else None if None in truths else not decisive
            case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
                return False
            case ast.Call(ast.Name("hasattr"), [owner, ast.Constant(str(name))]) if path := self._path(owner):
                found = find_gap(f"{path}.{name}")
                return not found or found[1] is not Gap.MISSING
            case ast.Call(function, []) if _last_name(function) == "is_torch_available":
                return True
            case ast.Call(function, []) if _last_name(function) == "is_available":
                module = (self._path(function) or "").rpartition(".")[0].replace("torch", "penlight", 1)
                if module and not find_gap(f"{module}.is_available"):
                    return bool(pkgutil.resolve_name(module).is_available())
        return False if _last_name(node) == "TYPE_CHECKING" else None

    def _visit_if(self, truth: bool | None, nodes: Iterable[ast.AST]) -> None:
        self._visit_all(nodes, When.MAYBE if truth is None else When.ALWAYS if truth else When.LATER)

    def visit_If(self, node: ast.If | ast.IfExp) -> None:
        self.visit(node.test)
        truth = self._truth(node.test)
        for branch, runs in ((node.body, truth), (node.orelse, None if truth is None else not truth)):
            self._visit_if(runs, branch if isinstance(branch, list) else [branch])

    visit_IfExp = visit_If

    def visit_BoolOp(self, node: ast.BoolOp) -> None:
        for at, value in enumerate(node.values):
            truth = self._truth(ast.BoolOp(node.op, node.values[:at]))
            self._visit_if(None if truth is None else truth == isinstance(node.op, ast.And), [value])

    def visit_Try(self, node: ast.Try) -> None:
        handlers = [each for each in node.handlers if not isinstance(each.body[-1], ast.Raise)]
        first = len(self.gaps)
        self._visit_all(node.body, caught=_exceptions(each.type for each in handlers))
        raised = [use for use in self.gaps[first:] if use.error and use.context.when == self._context.when]
        for handler in node.handlers:
            catches = raised and not Context(caught=_exceptions([handler.type])).lets_out(raised[0].error)
            self._visit_if(bool(catches), handler.body)
        self._visit_if(False if raised else None if handlers else True, node.orelse)
        self._visit_all(node.finalbody)

    def visit_With(self, node: ast.With) -> None:
        calls = [item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call)]
        self._visit_all(node.items)
        self._visit_all(node.body, caught=_exceptions(c for c in calls if _last_name(c.func) == "suppress"))
