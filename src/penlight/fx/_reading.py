"""Makes a graph from the code and the imports in a pickled GraphModule, which PyTorch may have written."""

from __future__ import annotations

import ast
import builtins
import importlib
import operator
import pickle
from typing import Any

import penlight
from penlight._graph.expressions import BINARY, UNARY
from penlight._graph.graph import Graph
from penlight._graph.names import follow
from penlight._graph.node import Node
from penlight._names.pickled import HOMES
from penlight.fx._writes import keep_writes
from penlight.serialization._names import from_torch


def _operator_of(tree: Any) -> type:
    return type(tree.ops[0] if isinstance(tree, ast.Compare) else tree.op)


_OPERATORS = {
    _operator_of(ast.parse(f"{left}{symbol}b", mode="eval").body): function
    for left, table in (("", UNARY), ("a", BINARY))
    for function, symbol in table.items()
}


def find_member(module: str, name: str) -> Any:
    """A member of a module, of which `torch` and its parts mean penlight's."""
    module, name = from_torch(module, name)
    return follow(importlib.import_module(module), name)


class _Path(str):
    """An attribute of `self`, which may yet turn out to be on the way to another, or called."""


class _Reader:
    """Makes generated code a graph again. A trace would make a constant of each step without an input."""

    def __init__(self) -> None:
        self.graph = Graph()
        self._scope: dict[str, Any] = {"self": _Path(), "torch": penlight}
        self._wrapped: list[str] = []

    def _member(self, owner: Any, name: str) -> Any:
        if isinstance(owner, _Path):
            return _Path(f"{owner}.{name}" if owner else name)
        return (
            self.graph.call_function(getattr, (owner, name))
            if isinstance(owner, Node)
            else getattr(owner, name)
        )

    def _attribute(self, tree: ast.expr) -> tuple[ast.expr, Any] | None:
        match tree:
            case ast.Attribute(owner, name) | ast.Call(ast.Name("getattr"), [owner, ast.Constant(name)]):
                return owner, name
        return None

    def _place(self, tree: ast.expr) -> Any:
        if not (attribute := self._attribute(tree)):
            return self._scope["self"] if getattr(tree, "id", "") == "self" else self.value(tree)
        owner, name = attribute
        if (module := ast.unparse(owner)) in HOMES and self._scope["torch"] is penlight:
            return find_member(module, name)
        return self._member(self._place(owner), name)

    def _call(self, tree: ast.Call, is_step: bool) -> Any:
        attribute = self._attribute(tree.func)
        owner = self._scope.get(getattr(attribute[0], "id", "")) if attribute else None
        function: Any = None if isinstance(owner, Node) else self._place(tree.func)
        args, kwargs = tuple(map(self.value, tree.args)), dict[str, Any]()
        for keyword in tree.keywords:
            kwargs |= {keyword.arg: self.value(keyword.value)} if keyword.arg else self.value(keyword.value)
        if attribute and isinstance(owner, Node):
            return self.graph.call_method(attribute[1], (owner, *args), kwargs)
        if isinstance(function, _Path):
            return self.graph.call_module(str(function), args, kwargs)
        if not is_step:  # as `slice(...)` or `device(...)` in an argument
            return function(*args, **kwargs)
        node = self.graph.call_function(function, args, kwargs)
        if getattr(tree.func, "id", "") in self._wrapped:
            node.meta["is_wrapped"] = True
        return node

    def _apply(self, function: Any, operands: list[ast.expr], is_step: bool) -> Any:
        values = tuple(map(self.value, operands))
        is_traced = is_step or any(isinstance(value, Node) for value in values)
        return self.graph.call_function(function, values) if is_traced else function(*values)

    def value(self, tree: ast.expr, is_step: bool = False) -> Any:
        if self._attribute(tree):
            found = self._place(tree)
            return self.graph.get_attr(str(found)) if isinstance(found, _Path) else found
        match tree:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return self._scope[name] if name in self._scope else getattr(builtins, name)
            case ast.Tuple(items) | ast.List(items):
                return (tuple if isinstance(tree, ast.Tuple) else list)(map(self.value, items))
            case ast.Dict(keys, items):
                return {self.value(key): self.value(item) for key, item in zip(keys, items)}  # type: ignore[arg-type]
            case ast.Call():
                is_outer = getattr(tree.func, "attr", getattr(tree.func, "id", "")) == "tree_unflatten"
                return self._call(tree, is_step or is_outer)
            case ast.UnaryOp(op, operand):
                return self._apply(_OPERATORS[type(op)], [operand], is_step)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._apply(_OPERATORS[type(op)], [left, right], is_step)
            case ast.Subscript(whole, index):
                return self._apply(operator.getitem, [whole, index], is_step)
        raise pickle.UnpicklingError(
            f"a GraphModule's code has {ast.unparse(tree)!r}, which no graph generates"
        )

    def _annotation(self, tree: ast.expr | None) -> Any:
        return None if tree is None else self.value(tree)

    def _parameters(self, given: ast.arguments) -> None:
        defaults = [None] * (len(given.args) - len(given.defaults)) + [*given.defaults]
        rows = [*(("", *row) for row in zip(given.args[1:], defaults[1:])), ("*", given.vararg, None)]
        rows += [("", *row) for row in zip(given.kwonlyargs, given.kw_defaults)] + [("**", given.kwarg, None)]
        made = {}
        for stars, parameter, default in rows:
            if parameter is not None:
                kind, args = (
                    self._annotation(parameter.annotation),
                    () if default is None else (self.value(default),),
                )
                made[parameter.arg] = self.graph.create_node(
                    "placeholder", stars + parameter.arg, args, type_expr=kind
                )
        self._scope |= made

    def _assign(self, target: ast.expr, tree: ast.expr, kind: ast.expr | None = None) -> None:
        value = self.value(tree, is_step=True)
        match target:
            case ast.Name(name):
                self._scope[name] = value
                if isinstance(value, Node) and value.op != "placeholder":
                    value._rename(name)
                    value.type = self._annotation(kind)
            case ast.Tuple(names):
                for at, item in enumerate(names):
                    self._scope[ast.unparse(item)] = self.graph.call_function(operator.getitem, (value, at))
            case ast.Subscript(whole, index):
                self.graph.call_function(operator.setitem, (self.value(whole), self.value(index), value))
            case _:
                self.value(ast.Starred(target))

    def run(
        self, statements: list[ast.stmt], result: ast.expr | None = None, is_inside: bool = False
    ) -> None:
        for statement in statements:
            match statement:
                case ast.Import(aliases) if not is_inside:
                    for alias in aliases:
                        name = alias.name if alias.asname else alias.name.partition(".")[0]
                        importlib.import_module(from_torch(alias.name, "")[0])
                        self._scope[alias.asname or name] = importlib.import_module(from_torch(name, "")[0])
                case ast.ImportFrom(str(module), aliases) if not is_inside:
                    self._scope |= {
                        alias.asname or alias.name: find_member(module, alias.name) for alias in aliases
                    }
                case ast.Assign([ast.Name(name)], tree) if not is_inside:
                    self._scope[name] = self.value(tree)
                case ast.Expr(ast.Call(ast.Attribute(_, "wrap"), [ast.Constant(str(name))])):
                    self._wrapped.append(name)
                case ast.FunctionDef(_, parameters, body, _, returns):
                    self._parameters(parameters)
                    self.run(body, returns, True)
                case ast.Assign(_, ast.Constant(None)) | ast.Pass():
                    pass
                case ast.Assign([target], tree):
                    self._assign(target, tree)
                case ast.AnnAssign(target, kind, ast.expr() as tree):
                    self._assign(target, tree, kind)
                case ast.Return(ast.expr() as tree):
                    self.graph.output(self.value(tree), self._annotation(result))
                case _:
                    text = ast.unparse(statement)
                    raise pickle.UnpicklingError(
                        f"a GraphModule's code has {text!r}, which no graph generates"
                    )


def graph_from_code(code: str, imports: str) -> Graph:
    reader = _Reader()
    reader.run(ast.parse(f"{imports}\n{code}").body)
    keep_writes(reader.graph)
    return reader.graph
