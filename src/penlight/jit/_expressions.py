"""Translates Python's expressions into an archive's. What is known when saving is worked out then.

The result is TorchScript's own language, so its types are left for the reader to infer.
"""

from __future__ import annotations

import ast
import builtins
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeAlias

from penlight import Tensor, device
from penlight.jit import annotations as type_names
from penlight.jit._loaded import LoadedModule
from penlight.jit._program import dotted
from penlight.jit._script import python_class
from penlight.jit._spelling import Unwritable, home_of, identifier, is_constant, member, quoted, tuple_text
from penlight.jit._values import TENSOR_PROPERTIES
from penlight.nn import Module, ParameterDict, ParameterList
from penlight.nn.utils.parametrize import is_parametrized

if TYPE_CHECKING:
    from penlight.jit._unit import Unit


@dataclass(eq=False)
class Known:
    value: Any


@dataclass(eq=False)
class Code:
    """An attribute's code has a `sample` of its one type. A test can have a `truth` that never changes."""

    text: str
    sample: Any = None
    truth: bool | None = None
    parts: tuple[str, ...] = ()  # of a call: the function and its arguments
    items: tuple[Any, ...] | None = None  # of a new list of constants


@dataclass(eq=False)
class Parent:
    """What `super()` gives."""

    module: Module
    after: type


Term: TypeAlias = Known | Code
_A_TENSOR = Tensor()
_TYPE_NAMES = {**vars(type_names), "Tensor": Tensor, "Device": device}  # a type comment need not import them

SIGNS: dict[type, tuple[str, Callable[..., Any]]] = {
    getattr(ast, node): (sign.replace("_", " "), getattr(operator, name))
    for node, sign, name in map(
        str.split,
        """Add + add, Sub - sub, Mult * mul, Div / truediv, FloorDiv // floordiv, Mod % mod, Pow ** pow,
        MatMult @ matmul, LShift << lshift, RShift >> rshift, BitAnd & and_, BitOr | or_, BitXor ^ xor,
        Eq == eq, NotEq != ne, Lt < lt, LtE <= le, Gt > gt, GtE >= ge, Is is is_, IsNot is_not is_not,
        USub - neg, UAdd _ pos, Invert ~ invert, Not not_ not_""".split(","),  # noqa: SIM905
    )
} | {ast.In: ("in", lambda a, b: a in b), ast.NotIn: ("not in", lambda a, b: a not in b)}
_CONSTRUCTS = {
    "Try": "a try statement",
    "Lambda": "a lambda",
    "FunctionDef": "a nested function",
    "NamedExpr": "the := operator",
    "Starred": "a * in a list or tuple",
    "Set": "a set",
    "SetComp": "a set",
}


def unknown(node: ast.AST) -> Unwritable:
    name, kind = type(node).__name__, "statement" if isinstance(node, ast.stmt) else "expression"
    return Unwritable(_CONSTRUCTS.get(name) or f"Python's {name.lower()} {kind} in this form")


def is_static(term: Term) -> bool:
    """Whether Python may compute with it now. A tensor's values can change."""
    if not isinstance(term, Known):
        return False
    items = term.value if isinstance(term.value, tuple | list) else ()
    return not isinstance(term.value, Tensor) and all(is_static(Known(item)) for item in items)


def is_none(term: Term) -> bool:
    return isinstance(term, Known) and term.value is None


def is_data(value: Any) -> bool:
    """Whether it can be a value when the code runs, as a module or a function cannot."""
    if isinstance(value, dict):
        return all(map(is_data, value.items()))
    if isinstance(value, list | tuple):
        return all(map(is_data, value))
    return isinstance(value, Tensor | range) or is_constant(value)


def computed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Known:
    try:
        result = function(*args, **kwargs)
        return Known(tuple(result) if isinstance(result, Iterator) else result)
    except Exception as error:
        raise Unwritable(f"an expression that raises {error!r}") from None


def annotation_in(unit: Unit, scope: Any, text: str) -> Any:
    return Expressions(unit, scope, None).known(ast.parse(text.strip(), mode="eval").body, "a type")


class Expressions:
    """`scope` is a function or a class. `owner` is the module or the class whose method this is."""

    def __init__(self, unit: Unit, scope: Any, owner: Any) -> None:
        self.unit, self.scope, self.owner = unit, scope, owner
        self.is_own = home_of(scope).startswith(("penlight.nn.", "penlight.jit."))
        self.bindings: dict[str, Any] = {}  # the variables whose values are known
        self.variables: set[str] = set()
        self.tensors: set[str] = set()  # the parameters that still hold the tensors that they were given
        self.lost: set[str] = set()  # those that would hold different modules or functions on different paths
        self._paths: dict[int, str] = {}
        self._outer: dict[str, Any] = {}
        if isinstance(scope, FunctionType):
            self._globals = scope.__globals__
            for name, cell in zip(scope.__code__.co_freevars, scope.__closure__ or ()):
                with suppress(ValueError):  # of an empty one
                    self._outer[name] = cell.cell_contents
        else:
            self._globals, self._outer[scope.__name__] = vars(sys.modules[scope.__module__]), scope

    def call(self, node: ast.Call) -> Term:
        raise NotImplementedError

    def _find_paths(self, module: Module, path: str) -> None:
        if id(module) in self._paths:
            return
        self._paths[id(module)] = path
        if isinstance(module, ParameterList | ParameterDict):
            self._paths |= {id(value): member(path, name) for name, value in module._parameters.items()}
        for name, child in module._modules.items():
            if child is not None:
                self._find_paths(child, member(path, name))

    def path(self, value: Any) -> str | None:
        """How the code reaches a module, or a tensor in a ParameterList."""
        if value is self.owner:
            return "self"
        if isinstance(self.owner, Module):
            self._find_paths(self.owner, "self")
        return self._paths.get(id(value))

    def spelt(self, term: Term) -> str:
        if isinstance(term, Code):
            return term.text
        if isinstance(term.value, Module | Tensor) and (path := self.path(term.value)):
            return path
        if isinstance(term.value, Module):
            raise Unwritable(f"a {type(term.value).__name__} that is not a child of the module that uses it")
        if type(term.value) is tuple:
            return tuple_text([self.spelt(Known(item)) for item in term.value])
        return self.unit.literal(term.value)

    def text(self, node: ast.expr) -> str:
        return self.spelt(self.term(node))

    def known(self, node: ast.expr, what: str) -> Any:
        if not isinstance(term := self.term(node), Known):
            raise Unwritable(f"{what} that is not known until the code runs")
        return term.value

    def name(self, name: str) -> Term:
        if name in self.bindings:
            return Known(self.bindings[name])
        if name in self.lost:
            raise Unwritable(
                f"the variable {name!r}, which holds a module or a function that a branch chooses"
            )
        if name in self.variables:
            return Code(identifier(name), _A_TENSOR if name in self.tensors else None)
        for table in (self._outer, self._globals, vars(builtins), _TYPE_NAMES):
            if name in table:
                return Known(table[name])
        if isinstance(self.owner, type) and name == self.owner.__name__:
            return Known(self.owner)
        raise Unwritable(f"the name {name!r}, which is not defined")

    def attribute(self, owner: Term, name: str) -> Term:
        if isinstance(owner, Known) and isinstance(owner.value, Module):
            return self.module_attribute(owner.value, name)
        if isinstance(owner, Known) and isinstance(parent := owner.value, Parent):
            return Known(
                MethodType(self.unit.member(python_class(parent.module), name, parent.after), parent.module)
            )
        if isinstance(owner, Known) and not isinstance(owner.value, Tensor):
            return computed(getattr, owner.value, name)
        is_field = name in ("values", "indices", "type", "index", "name") or name in self.unit.method_names
        if (
            hasattr(Tensor, name)
            and name not in TENSOR_PROPERTIES
            and not is_field
            and self.spelt(owner) != "self"
        ):
            raise Unwritable(f"a tensor's attribute {name!r}")
        return Code(member(self.spelt(owner), name))

    def module_attribute(self, module: Module, name: str) -> Term:
        if name in module._modules:
            return Known(module._modules[name])
        if isinstance(module, LoadedModule):
            if name not in {*module._kind.types, *module._kind.constants}:
                return computed(getattr, module, name)
            return Code(member(self.spelt(Known(module)), name))
        if any(name in table for table in (vars(module), module._parameters, module._buffers)):
            return self.own_attribute(module, name)
        if is_parametrized(module, name):
            self.unit.forward(chain := module.parametrizations[name])
            return Code(f"{self.spelt(Known(chain))}.forward()")
        found = self.unit.member(python_class(module), name)
        if isinstance(found, property):
            return Code(f"{self.spelt(Known(module))}.{self.unit.method(module, found.fget, name)}()")
        if isinstance(found, FunctionType):
            return Known(MethodType(found, module))
        return computed(getattr, module, name)

    def own_attribute(self, module: Module, name: str) -> Term:
        value, is_final = getattr(module, name), self.unit.is_final(module, name)
        if callable(value) and not isinstance(value, Tensor):
            is_object = "__init__" in vars(type(value)) and type(value).__bases__ == (object,)
            if not is_object or home_of(type(value)).startswith("penlight."):
                return Known(value)
        is_final |= self.is_own or home_of(python_class(module)).startswith("penlight.nn.")
        if is_final and name != "training" and is_data(value) and is_static(Known(value)):
            self.unit.code_of(module).folded.add(name)
            return Known(tuple(value) if isinstance(value, list) else value)
        try:
            kind = self.unit.attribute_type(module, name)
        except Unwritable as cause:
            raise Unwritable(f"the attribute {name!r}, which is or holds {cause}") from None
        if kind.name == "NoneType":
            self.unit.code_of(module).folded.add(name)
            return Known(None)
        self.unit.code_of(module).read.add(name)
        is_open = kind.name in ("Optional", "Union", "Any")
        return Code(member(self.spelt(Known(module)), name), None if is_open else value)

    def index(self, node: ast.expr) -> str:
        if isinstance(node, ast.Call) and dotted(node.func) == "slice":  # as fx writes it
            node = ast.Slice(*([None] * (len(node.args) == 1) + node.args))
        if isinstance(node, ast.Slice):
            parts = [self.term(each) if each else Known(None) for each in (node.lower, node.upper, node.step)]
            return ":".join("" if is_none(each) else self.spelt(each) for each in parts).removesuffix(":")
        if isinstance(node, ast.Tuple) and node.elts:
            return ", ".join(map(self.index, node.elts))
        return "..." if getattr(term := self.term(node), "value", None) is ... else self.spelt(term)

    def subscript(self, node: ast.Subscript) -> Term:
        owner = self.term(node.value)
        if isinstance(owner, Known) and not isinstance(owner.value, Tensor):
            is_slice = isinstance(key := node.slice, ast.Slice)
            parts = [
                self.term(x or ast.Constant(None))
                for x in ((key.lower, key.upper, key.step) if isinstance(key, ast.Slice) else (key,))
            ]
            if len(values := [each.value for each in parts if isinstance(each, Known)]) == len(parts):
                return computed(operator.getitem, owner.value, slice(*values) if is_slice else values[0])
            if not is_data(owner.value):
                raise Unwritable(
                    "a module chosen by an index that varies; annotate the result with an interface"
                )
        return Code(f"{self.spelt(owner)}[{self.index(node.slice)}]")

    def applied(self, sign: ast.AST, *operands: Term) -> Term:
        text, function = SIGNS[type(sign)]
        if isinstance(sign, ast.Is | ast.IsNot):
            operands = tuple(
                Known(x.sample)
                if isinstance(x, Code) and x.sample is not None and any(map(is_none, operands))
                else x
                for x in operands
            )
        values = [each.value for each in operands if isinstance(each, Known)]
        if len(values) == len(operands) and (
            isinstance(sign, ast.Is | ast.IsNot) or all(map(is_static, operands))
        ):
            return computed(function, *values)
        if isinstance(sign, ast.In | ast.NotIn) and isinstance(items := operands[1], Known):
            operands = (
                operands[0],
                items if isinstance(items.value, str | dict) else computed(list, items.value),
            )
        *first, last = map(self.spelt, operands)
        truth = getattr(operands[0], "truth", None) if isinstance(sign, ast.Not) else None
        return Code(f"({' '.join([*first, text, last])})", truth=None if truth is None else not truth)

    def logical(self, is_and: bool, terms: Iterator[Term]) -> Term:
        """Later operands are not translated once one decides the result."""
        open_ones: list[Term] = []
        truth = None
        for term in terms:
            holds = (
                bool(term.value)
                if isinstance(term, Known) and is_static(term)
                else getattr(term, "truth", None)
            )
            if holds is None or isinstance(term, Code):
                open_ones.append(term)
            if holds is (not is_and):
                truth = holds
                break
        if not open_ones:
            return term
        parts = [*map(self.spelt, open_ones), *([str(truth)] if truth is not None else [])]
        if len(parts) == 1:
            parts.append(str(is_and))  # which makes it a bool
        return Code(f"({(' and ' if is_and else ' or ').join(parts)})", truth=truth)

    def sequence(self, items: Sequence[Term], is_list: bool) -> Term:
        values = [each.value for each in items if isinstance(each, Known)]
        if len(values) == len(items) and not (is_list and is_data(values)):
            return Known(tuple(values))
        texts = [*map(self.spelt, items)]
        fixed = tuple(x.value if isinstance(x, Known) else x.items or x for x in items)
        return Code(
            f"[{', '.join(texts)}]" if is_list else tuple_text(texts),
            items=fixed if is_constant(fixed) else None,
        )

    def unrolled(self, items: Term) -> tuple[Any, ...] | None:
        """The items, if a loop over them must be written out."""
        if not isinstance(items, Known) or isinstance(items.value, Tensor | str | range):
            return None
        return (
            None
            if isinstance(items.value, list | dict) and is_data(items.value)
            else computed(tuple, items.value).value
        )

    def bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.bindings[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List) and len(target.elts) == len(
            items := computed(tuple, value).value
        ):
            for part, item in zip(target.elts, items):
                self.bind(part, item)
        else:
            raise unknown(target)

    def target(self, node: ast.expr) -> str:
        """The text of what is assigned to when the code runs."""
        match node:
            case ast.Name(id=name):
                self.bindings.pop(name, None)
                self.lost.discard(name)
                self.tensors.discard(name)
                self.variables.add(name)
                return identifier(name)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return tuple_text([*map(self.target, parts)])
            case ast.Starred():
                return f"*{self.target(node.value)}"
            case ast.Attribute() | ast.Subscript():
                owner = self.term(node.value)
                if (
                    isinstance(node, ast.Attribute)
                    and isinstance(owner, Known)
                    and isinstance(owner.value, Module)
                ):
                    if not isinstance(
                        found := self.module_attribute(owner.value, node.attr), Code
                    ) or found.text.endswith("()"):
                        raise Unwritable(
                            f"an assignment to {node.attr!r}, which is constant or None with no type"
                        )
                    self.unit.code_of(owner.value).assigned.add(node.attr)
                elif isinstance(owner, Known) and not self.path(owner.value):
                    raise Unwritable(f"a change to {ast.unparse(node.value)}, which lives outside the module")
                return self.text(node)
        raise unknown(node)

    @contextmanager
    def inner_scope(self) -> Iterator[None]:
        before = self.bindings.copy(), self.variables.copy(), self.lost.copy()
        try:
            yield
        finally:
            self.bindings, self.variables, self.lost = before

    def entries(self, node: ast.ListComp | ast.GeneratorExp | ast.DictComp) -> tuple[list[Term], bool]:
        """What stands between a comprehension's brackets, and whether it has been written out."""
        source, *others = node.generators
        if others or source.ifs:
            raise Unwritable("a comprehension with an `if` or a second `for`")
        items = self.term(source.iter)

        def entry(bind: Callable[[], Any]) -> tuple[Term, Any]:
            with self.inner_scope():
                target = bind()
                if isinstance(node, ast.DictComp):
                    return Code(f"{self.text(node.key)}: {self.text(node.value)}"), target
                return self.term(node.elt), target

        if (each := self.unrolled(items)) is None:
            body, target = entry(lambda: self.target(source.target))
            entries: list[Term] = [Code(f"{self.spelt(body)} for {target} in {self.spelt(items)}")]
        else:
            entries = [entry(lambda: self.bind(source.target, item))[0] for item in each]  # noqa: B023
        return entries, each is not None

    def comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.DictComp) -> Term:
        entries, _ = self.entries(node)
        if isinstance(node, ast.DictComp):
            return Code("{" + ", ".join(map(self.spelt, entries)) + "}")
        return self.sequence(entries, True)

    def formatted(self, node: ast.JoinedStr) -> Term:
        parts: list[Term] = []
        for part in node.values:
            is_field = isinstance(part, ast.FormattedValue)
            term = self.term(part.value if isinstance(part, ast.FormattedValue) else part)
            if is_field and (part.format_spec or part.conversion not in (-1, ord("s"))):  # type: ignore[attr-defined]
                raise Unwritable("a format in an f-string")
            parts.append(Known(str(term.value)) if isinstance(term, Known) and is_static(term) else term)
        if all(map(is_static, parts)):
            return Known("".join(getattr(each, "value", "") for each in parts))
        return Code(f"torch.format({', '.join([quoted('{}' * len(parts)), *map(self.spelt, parts)])})")

    def term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant():
                return Known(node.value)
            case ast.Name():
                return self.name(node.id)
            case ast.Attribute():
                return self.attribute(self.term(node.value), node.attr)
            case ast.Call():
                return self.call(node)
            case ast.Subscript():
                return self.subscript(node)
            case ast.Tuple() | ast.List():
                return self.sequence([*map(self.term, node.elts)], isinstance(node, ast.List))
            case ast.Dict() if None not in node.keys:
                pairs = (
                    f"{self.text(key)}: {self.text(item)}" for key, item in zip(node.keys, node.values) if key
                )
                return Code("{" + ", ".join(pairs) + "}")
            case ast.UnaryOp():
                return self.applied(node.op, self.term(node.operand))
            case ast.BinOp():
                left, right = self.term(node.left), self.term(node.right)
                if (
                    isinstance(node.op, ast.Mod)
                    and isinstance(getattr(left, "value", None), str)
                    and not is_static(right)
                ):
                    items = (
                        map(self.text, node.right.elts)
                        if isinstance(node.right, ast.Tuple)
                        else [self.spelt(right)]
                    )
                    return Code(f"torch.percentFormat({', '.join([self.spelt(left), *items])})")
                return self.applied(node.op, left, right)
            case ast.Compare():
                terms = [*map(self.term, (node.left, *node.comparators))]
                tests = [*map(self.applied, node.ops, terms, terms[1:])]
                return tests[0] if len(tests) == 1 else self.logical(True, iter(tests))
            case ast.BoolOp():
                return self.logical(isinstance(node.op, ast.And), map(self.term, node.values))
            case ast.IfExp():
                if (holds := self.decided(test := self.term(node.test))) is not None:
                    return self.term(node.body if holds else node.orelse)
                return Code(f"({self.text(node.body)} if {self.spelt(test)} else {self.text(node.orelse)})")
            case ast.ListComp() | ast.GeneratorExp() | ast.DictComp():
                return self.comprehension(node)
            case ast.JoinedStr():
                return self.formatted(node)
        raise unknown(node)

    def decided(self, test: Term) -> bool | None:
        return test.truth if isinstance(test, Code) else bool(test.value) if is_static(test) else None
