"""Translates a Python function. Its loops and branches stay, except those over modules and constants."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import FunctionType
from typing import TYPE_CHECKING, Any, Union

import penlight
from penlight import Tensor, _jit_internal, nn
from penlight._jit_internal import FunctionModifiers
from penlight.jit._calls import Calls
from penlight.jit._expressions import SIGNS, Code, Known, Term, is_data, is_static, unknown
from penlight.jit._program import Type
from penlight.jit._spelling import Unwritable, home_of, identifier, is_constant, quoted

if TYPE_CHECKING:
    from penlight.jit._unit import Unit

_LOST_ON_ITEMS = (ast.Pow, ast.BitAnd, ast.BitOr, ast.BitXor)  # PyTorch runs `x[i] &= y` without storing it


@lru_cache(maxsize=256)
def _parsed(code: Any) -> ast.FunctionDef:
    """Its lines keep their indentation, under a statement that allows it."""
    try:
        text = inspect.getsource(code)
        node = ast.parse(f"if 1:\n{text}" if text[0].isspace() else f"\n{text}", type_comments=True).body[0]
    except (OSError, SyntaxError) as error:
        raise Unwritable(f"the function {code.co_qualname}, whose source cannot be read ({error})") from None
    node = node.body[0] if isinstance(node, ast.If) else node
    if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
        raise Unwritable("a lambda" if code.co_name == "<lambda>" else f"the function {code.co_qualname}")
    return node


def _stores(nodes: Sequence[ast.AST]) -> list[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return [each.id for each in names if isinstance(each.ctx, ast.Store)]


def _undecorated(function: Any) -> Any:
    """As in PyTorch, a decorator such as `no_grad()` is left out. The program's own could do anything."""
    while hasattr(function, "__wrapped__"):
        if isinstance(function, FunctionType) and not function.__code__.co_filename.startswith(
            penlight.__path__[0]
        ):
            raise Unwritable(f"the decorator of {function.__qualname__}")
        function = function.__wrapped__
    return function


class Translation(Calls):
    def __init__(self, unit: Unit, function: Any, owner: Any) -> None:
        self.modifier = _jit_internal.get_torchscript_modifier(function)
        super().__init__(unit, _undecorated(function), owner)
        self.node = _parsed(self.scope.__code__)
        self.lines: list[str] = []
        self.depth = 0  # of the loops and branches that stay
        self.in_unrolled = False
        self.counts: Counter[str] = Counter()

    def annotations(self, function: Any) -> dict[str, Any]:
        found = dict(function.__annotations__)
        if (comment := (node := _parsed(function.__code__)).type_comment) and "->" in comment:
            declared = ast.parse(comment, mode="func_type")
            kinds = [x for x in declared.argtypes if not (isinstance(x, ast.Constant) and x.value is ...)]
            found |= {each.arg: ast.unparse(x) for each, x in zip(node.args.args[::-1], kinds[::-1])}
            found["return"] = ast.unparse(declared.returns)
        return found | {each.arg: each.type_comment for each in node.args.args if each.type_comment}

    def signature_types(self) -> dict[str, Any]:
        """A function with overloads takes whatever any of them does."""
        key = self.scope.__module__, self.scope.__qualname__
        if not (overloads := [*map(self.annotations, _jit_internal.OVERLOADS.get(key, {}).values())]):
            return self.annotations(self.scope)
        names = {name for each in overloads for name in each}
        return {name: Union[tuple(each.get(name, Tensor) for each in overloads)] for name in names}  # noqa: UP007

    def declared(self, annotation: Any) -> Type:
        try:
            return self.unit.declared(annotation, self.scope)
        except Unwritable:
            if self.modifier != FunctionModifiers.UNUSED:
                raise
            return Type("Any")

    def heading(self, name: str, known: dict[str, Any]) -> str:
        types, parts = self.signature_types(), []
        for at, (key, each) in enumerate(inspect.signature(self.scope).parameters.items()):
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise Unwritable(f"the parameter {each}")
            self.counts[key] += 1
            if at == 0 and self.owner is not None:
                parts.append("self" if isinstance(self.owner, nn.Module) else identifier(key))
                self.bindings |= {key: self.owner} if isinstance(self.owner, nn.Module) else {}
            elif key in known:
                self.bindings[key] = known[key]
            else:
                has_default = each.default is not each.empty and not known
                implied = (
                    Tensor | None
                    if each.default is None
                    else type(each.default)
                    if has_default and is_constant(each.default)
                    else Tensor
                )
                kind = self.declared(types.get(key, implied))
                if each.default is None and kind.name not in ("Optional", "Union", "Any", "NoneType"):
                    kind = Type("Optional", (kind,))
                self.tensors |= {key} if kind.name == "Tensor" else set()
                default = float(each.default) if has_default and kind.name == "float" else each.default
                parts.append(
                    f"{identifier(key)}: {kind}{f'={self.unit.literal(default)}' if has_default else ''}"
                )
            self.variables.add(key)
        # penlight's layers are annotated for editors, and their results' types are inferred.
        is_typed = "return" in types and not home_of(self.scope).startswith("penlight.nn.")
        result = self.declared(types["return"]) if is_typed else None
        if result is None and self.modifier == FunctionModifiers.UNUSED:
            result = Type("Tensor")
        return f"def {name}({', '.join(parts)}){f' -> {result}' * (result is not None)}:"

    def definition(self, name: str, known: dict[str, Any]) -> list[str]:
        with self.placed(self.node):
            if self.modifier == FunctionModifiers.IGNORE:
                raise Unwritable(
                    f"a call of {name}, which jit.ignore leaves to Python; mark it with jit.unused"
                )
            heading = self.heading(name, known)
        if self.modifier == FunctionModifiers.UNUSED:
            return [heading, f"  assert False, {quoted(f'{name} was marked unused, and was not saved')}"]
        self.counts.update(stores := _stores(self.node.body))
        self.variables.update(stores)
        self.block(heading, self.node.body)
        return self.lines

    @contextmanager
    def placed(self, node: ast.stmt) -> Iterator[None]:
        try:
            yield
        except Unwritable as error:
            if error.is_placed:
                raise
            code = self.scope.__code__
            place = f"{code.co_filename}:{code.co_firstlineno + node.lineno - 2}, in {code.co_qualname}"
            shown = textwrap.shorten(ast.unparse(node).partition("\n")[0], 200)
            placed = Unwritable(f"{error}\n  {place}\n    {shown}")
            placed.is_placed = True
            raise placed from None

    def block(self, heading: str, body: Sequence[ast.stmt]) -> bool:
        outer, self.lines = self.lines, []
        ends = self.statements(body)
        self.lines = [*outer, heading, *(f"  {line}" for line in self.lines or ["pass"])]
        return ends

    def statements(self, body: Sequence[ast.stmt]) -> bool:
        """Whether nothing after them can run."""
        for node in body:
            with self.placed(node):
                if self.statement(node):
                    return True
        return False

    def release(self, names: Sequence[str]) -> None:
        """Makes variables of known values that the code is about to change."""
        for name in dict.fromkeys(names):
            if name in self.bindings:
                if is_data(value := self.bindings.pop(name)):
                    self.lines.append(f"{identifier(name)} = {self.spelt(Known(value))}")
                else:
                    self.lost.add(name)

    def kept_block(self, heading: str, body: Sequence[ast.stmt], is_loop: bool = False) -> bool:
        before, in_unrolled = set(self.bindings), self.in_unrolled
        self.depth, self.in_unrolled = self.depth + 1, in_unrolled and not is_loop
        ends = self.block(heading, body)
        self.depth, self.in_unrolled = self.depth - 1, in_unrolled
        for name in [name for name in self.bindings if name not in before and self.counts[name] > 1]:
            del self.bindings[name]
            self.lost.add(name)
        return ends

    def is_kept_in_mind(self, target: ast.expr, value: Any) -> bool:
        if isinstance(target, ast.Tuple) and isinstance(value, tuple) and len(value) == len(target.elts):
            return all(map(self.is_kept_in_mind, target.elts, value))
        if not isinstance(target, ast.Name):
            return False
        return not is_data(value) or (is_constant(value) and (self.depth == 0 or self.counts[target.id] == 1))

    def assign(self, target: ast.expr, value: Term) -> None:
        if isinstance(value, Known) and self.is_kept_in_mind(target, value.value):
            self.bind(target, value.value)
        else:
            text = self.spelt(value)
            self.lines.append(f"{self.target(target)} = {text}")

    def temporary(self) -> str:
        self.counts["__held"] += 1
        return f"__held{self.counts['__held']}"

    def update_item(self, target: ast.Subscript, sign: ast.operator, value: Term) -> None:
        """Through a variable. The target is written twice, so each call in it is made once, beforehand."""

        def held(part: Any) -> Any:
            if isinstance(part, ast.Call):
                self.assign(name := ast.Name(self.temporary()), self.term(part))
                return name
            if isinstance(part, list):
                return [*map(held, part)]
            if isinstance(
                part, ast.Subscript | ast.Attribute | ast.Slice | ast.Tuple | ast.BinOp | ast.Compare
            ):
                return type(part)(**{key: held(field) for key, field in ast.iter_fields(part)})
            return part

        place, item = self.target(held(target)), self.temporary()
        self.lines += [
            f"{item} = {place}",
            f"{item} {SIGNS[type(sign)][0]}= {self.spelt(value)}",
            f"{place} = {item}",
        ]

    def annotated(self, target: ast.expr, annotation: ast.expr, node: ast.expr) -> None:
        declared = self.known(annotation, "a type")
        kind = self.unit.declared(declared, self.scope)
        owner = self.term(node.value) if isinstance(node, ast.Subscript) else None
        if (
            isinstance(node, ast.Subscript)
            and isinstance(owner, Known)
            and isinstance(owner.value, nn.Module)
        ):
            for child in owner.value.children():
                for name in filter(self.unit.method_names.__contains__, vars(declared)):
                    self.unit.method(child, self.unit.method_named(child, name), name)
            text = f"{self.spelt(owner)}[{self.text(node.slice)}]"
            self.lines.append(f"{self.target(target)} : {kind} = {text}")
        elif isinstance(target, ast.Name):
            text = self.text(node)
            self.lines.append(f"{self.target(target)} : {kind} = {text}")
        else:
            self.assign(target, Code(f"annotate({kind}, {self.text(node)})"))

    def message(self, node: ast.expr | None) -> str:
        """One that cannot be worked out is given as its source."""
        try:
            term = self.term(node) if node else Known("")
            return quoted(str(term.value)) if isinstance(term, Known) else f"str({term.text})"
        except Unwritable:
            return quoted(ast.unparse(node) if node else "")

    def is_assert(self, node: ast.expr) -> bool:
        return (
            ast.unparse(node).endswith("_assert")
            and getattr(self.term(node), "value", None) is penlight._assert
        )

    def branch(self, node: ast.If) -> bool:
        if (holds := self.decided(test := self.term(node.test))) is not None:
            return self.statements(node.body if holds else node.orelse)
        text = self.spelt(test)
        self.release(_stores([node]))
        ends = self.kept_block(f"if {text}:", node.body)
        return bool(node.orelse) and self.kept_block("else:", node.orelse) and ends

    def loop(self, node: ast.For) -> bool:
        if (each := self.unrolled(items := self.term(node.iter))) is None:
            text = self.spelt(items)
            self.release([name for name in _stores(node.body) if name not in _stores([node.target])])
            self.kept_block(f"for {self.target(node.target)} in {text}:", node.body, is_loop=True)
            return False
        outer, self.in_unrolled = self.in_unrolled, True
        ends = any(self.bind(node.target, item) or self.statements(node.body) for item in each)  # type: ignore
        self.in_unrolled = outer
        return ends

    def statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign(targets=[target], type_comment=str(comment)) if not comment.startswith("ignore"):
                self.annotated(target, ast.Constant(comment), node.value)
            case ast.Assign(targets=[first, *others]):
                value = self.term(node.value)
                if others and isinstance(value, Code):
                    self.lines.append(f"__chained = {value.text}")
                    value = Code("__chained")
                for target in (first, *others):
                    self.assign(target, value)
            case ast.AnnAssign():
                if node.value:
                    self.annotated(node.target, node.annotation, node.value)
            case ast.AugAssign():
                value = self.term(node.value)
                if (
                    isinstance(node.target, ast.Name)
                    and is_static(old := self.name(node.target.id))
                    and is_static(value)
                ):
                    self.assign(node.target, self.applied(node.op, old, value))
                elif isinstance(node.target, ast.Subscript) and isinstance(node.op, _LOST_ON_ITEMS):
                    self.update_item(node.target, node.op, value)
                else:
                    self.release(_stores([node.target]))
                    self.lines.append(
                        f"{self.target(node.target)} {SIGNS[type(node.op)][0]}= {self.spelt(value)}"
                    )
            case ast.Expr(value=ast.Call(func=function, args=[test, note])) if self.is_assert(function):
                self.lines.append(f"assert bool({self.text(test)}), {self.message(note)}")
            case ast.Expr():
                if isinstance(value := self.term(node.value), Code):
                    self.lines.append(value.text)
            case ast.Return():
                self.lines.append(f"return {self.text(node.value or ast.Constant(None))}")
                return True
            case ast.If():
                return self.branch(node)
            case ast.For(orelse=[]):
                return self.loop(node)
            case ast.While(orelse=[]):
                self.release(_stores(node.body))
                self.kept_block(f"while {self.text(node.test)}:", node.body, is_loop=True)
            case ast.Break() | ast.Continue():
                if self.in_unrolled:
                    raise Unwritable("a break or a continue in a loop over modules or over a tuple")
                self.lines.append(ast.unparse(node))
                return True
            case ast.With():
                items = [(self.text(x.context_expr), x.optional_vars) for x in node.items]
                texts = (text + (f" as {self.target(name)}" if name else "") for text, name in items)
                self.release(_stores(node.body))
                return self.kept_block(f"with {', '.join(texts)}:", node.body)
            case ast.Raise(exc=ast.expr() as raised):
                kind = self.known(raised.func if isinstance(raised, ast.Call) else raised, "an exception")
                message = self.message(next(iter(getattr(raised, "args", ())), None))
                name = quoted(f"{kind.__module__}.{kind.__name__}")
                # The op keeps the class's name, and the statement tells the reader that the path ends.
                self.lines += f"ops.prim.RaiseException({message}, {name})", "assert False"
                return True
            case ast.Assert():
                if not self.decided(held := self.term(node.test)):
                    self.lines.append(f"assert {self.spelt(held)}, {self.message(node.msg)}")
                    return self.decided(held) is False
            case ast.Delete():
                self.lines += (f"del {self.target(x)}" for x in node.targets if not isinstance(x, ast.Name))
            case ast.Pass():
                pass
            case _:
                raise unknown(node)
        return False
