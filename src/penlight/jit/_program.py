"""The code of an archive: parsed into classes and functions, and never executed."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import penlight

LITERALS = {"inf": math.inf, "nan": math.nan, "infj": complex(0, math.inf), "nanj": complex(0, math.nan)}
MOST_CODE_BYTES = 16 << 20
MOST_TOKENS = 2_000_000  # the parser takes some hundred bytes for each
MOST_NESTING = 100  # of types, of values, and of calls


class Type(NamedTuple):
    """`Tensor`, `List[int]` or the qualified name of a class."""

    name: str
    parts: tuple[Type, ...] = ()

    def __str__(self) -> str:
        if self.parts or self.name == "Tuple":
            return f"{self.name}[{', '.join(map(str, self.parts)) or '()'}]"
        return self.name


def damaged(what: str) -> RuntimeError:
    return RuntimeError(f"the TorchScript archive is damaged, or is not one that penlight can read: {what}")


def dotted(node: ast.AST) -> str | None:
    """The text of `a.b.c`."""
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(names)]) if isinstance(node, ast.Name) else None


def read_type(node: ast.AST | None, depth: int = 0) -> Type:
    if depth > MOST_NESTING:
        raise damaged(f"a type is nested more than {MOST_NESTING} deep")
    if node is None:
        return Type("Tensor")
    if isinstance(node, ast.Constant) and node.value is None:
        return Type("NoneType")
    if isinstance(node, ast.Tuple):
        return Type("Union", tuple(read_type(part, depth + 1) for part in node.elts))
    if isinstance(node, ast.Subscript) and (name := dotted(node.value)):
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if name not in ("Tuple", "Union") and len(parts) != 1 + (name == "Dict"):
            raise damaged(f"the type {name} has {len(parts)} parts")
        return Type(name, tuple(read_type(part, depth + 1) for part in parts))
    if name := dotted(node):
        return Type(name)
    raise damaged(f"a {type(node).__name__} stands where a type should")


def read_literal(node: ast.AST | None) -> Any:
    """A number, a string or None. A file's text is read as Latin-1, since its escapes stand for bytes."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        if isinstance(node.operand, ast.Constant) and isinstance(node.operand.value, int | float):
            return -node.operand.value
    elif isinstance(node, ast.Constant):
        if isinstance(node.value, str):
            return node.value.encode("latin1", "replace").decode(errors="replace")
        if isinstance(node.value, int | float | complex | None):
            return node.value
    raise damaged(f"a {type(node).__name__} stands where a literal should")


@cache
def named_tuple(name: str, fields: tuple[str, ...]) -> type[tuple[Any, ...]]:
    """Not from `collections`, which would write the file's names into code."""

    def show(self: Any) -> str:
        return f"{name}({', '.join(f'{key}={item!r}' for key, item in zip(fields, self))})"

    members = {key: property(operator.itemgetter(at)) for at, key in enumerate(fields) if key[:1] != "_"}
    protocol = {
        "_fields": fields,
        "_asdict": lambda self: dict(zip(fields, self)),
        "__new__": lambda cls, *items: tuple.__new__(cls, items),
        "__reduce__": lambda self: (_rebuild_tuple, (name, fields, *self)),
        "__repr__": show,
    }
    return type(name, (tuple,), members | protocol)


def _rebuild_tuple(name: str, fields: tuple[str, ...], *items: Any) -> tuple[Any, ...]:
    return named_tuple(name, fields)(*items)


@dataclass(frozen=True)
class Member:
    """A value of an enum."""

    kind: str
    name: str
    value: Any


@dataclass(eq=False)
class Kind:
    """A class. Its `base` is `Module`, `NamedTuple`, `Enum`, an interface's or empty."""

    program: Program
    name: str
    base: str
    types: dict[str, Type] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    methods: dict[str, ast.FunctionDef] = field(default_factory=dict)
    lists: dict[str, list[str]] = field(default_factory=dict)  # such as `__parameters__`
    members: dict[str, Member] = field(default_factory=dict)
    routines: dict[Any, Any] = field(default_factory=dict)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def tuple_class(self) -> Any:
        return named_tuple(self.short_name, tuple(self.types))

    def __deepcopy__(self, memo: Any) -> Kind:
        return self

    def declare(self, node: ast.stmt) -> None:
        match node:
            case ast.FunctionDef(name=name):
                self.methods[name] = node
            case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation, value=value):
                kind = read_type(annotation)
                if kind.name != "Final":
                    self.types[name] = kind
                if value is not None:
                    self.constants[name] = value  # until `Program.define` reads it
            case ast.Assign(targets=[ast.Subscript(value=ast.Name(id="__annotations__"), slice=key)]):
                self.types[str(read_literal(key))] = read_type(node.value)
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if self.base == "Enum":
                self.members[name] = Member(self.name, name, read_literal(value))
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.List(elts=items)):
                self.lists[name] = [str(read_literal(item)) for item in items]
            case ast.Pass():
                pass
            case _:
                raise damaged(f"the class {self.name} holds a {type(node).__name__} on line {node.lineno}")


class Program:
    """`sources` has the text of each file by its dotted path. `version` says what some ops mean."""

    def __init__(self, sources: Mapping[str, str], version: int) -> None:
        self.sources, self.version = sources, version
        self.constants: Sequence[Any] = ()
        self.definitions: dict[str, Kind | ast.FunctionDef] = {}
        self.routines: dict[Any, Any] = {}  # for the calls that are not inlined
        self.changing = {"training"}  # the attributes that code or Python sets; the others are as constants
        code = "\n".join(sources.values())
        if len(code) > MOST_TOKENS and any(islice(re.finditer(r"\w+|\S", code), MOST_TOKENS, None)):
            raise RuntimeError(f"a TorchScript file's code can have at most {MOST_TOKENS:,} words and signs")
        for path, text in sources.items():
            try:
                body = ast.parse(text).body
            except (SyntaxError, ValueError) as error:
                raise damaged(f"the code of {path} does not parse ({error})") from None
            except (RecursionError, MemoryError):
                raise damaged(f"the code of {path} is nested too deeply") from None
            for node in body:
                self._define(path, node)

    def define(self, constants: Sequence[Any]) -> None:
        """Takes the constants, which can be objects of the classes, as those can have constants."""
        self.constants = tuple(constants)
        for kind in self.definitions.values():
            if isinstance(kind, Kind):
                kind.constants = {name: self.constant(node) for name, node in kind.constants.items()}

    def _define(self, path: str, node: ast.stmt) -> None:
        self._note_stores(node)
        if isinstance(node, ast.FunctionDef):
            self.definitions[f"{path}.{node.name}"] = node
        elif isinstance(node, ast.ClassDef):
            kind = Kind(self, f"{path}.{node.name}", "".join(dotted(base) or "?" for base in node.bases))
            for statement in node.body:
                kind.declare(statement)
            self.definitions[kind.name] = kind
        elif not (isinstance(node, ast.Assign) and dotted(node.targets[0]) == "op_version_set"):
            raise damaged(f"the code of {path} holds a {type(node).__name__} on line {node.lineno}")

    def _note_stores(self, root: ast.stmt) -> None:
        pending: list[Any] = [root]
        for node in pending:
            if isinstance(node, ast.Attribute):
                self.changing.add(node.attr)
            elif isinstance(node, ast.stmt | ast.withitem | ast.Tuple | ast.List):
                for part in map(
                    vars(node).get, ("body", "orelse", "items", "targets", "target", "optional_vars", "elts")
                ):
                    pending += part if isinstance(part, list) else [part] * (part is not None)

    def constant(self, node: ast.expr) -> Any:
        """The value of a class's `Final` attribute, or a field's default."""
        match node:
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return (tuple if isinstance(node, ast.Tuple) else list)(map(self.constant, items))
            case ast.Name(id=name) if name in LITERALS:
                return LITERALS[name]
            case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id=name)) if name in LITERALS:
                return -LITERALS[name]
            case ast.Attribute(value=ast.Name(id="CONSTANTS"), attr=name):
                return self.numbered_constant(name)
            case ast.Call(func=function, args=[*_, last]) if dotted(function) in ("annotate", "torch.device"):
                value = self.constant(last)
                return value if dotted(function) == "annotate" else penlight.device(str(value))
        return read_literal(node)

    def numbered_constant(self, name: str) -> Any:
        if not (name[1:].isdecimal() and int(name[1:20]) < len(self.constants)):
            raise damaged(f"it has no constant {name[:200]}")
        return self.constants[int(name[1:20])]

    def kind(self, name: str) -> Kind:
        if isinstance(found := self.definitions.get(name), Kind):
            return found
        if name.startswith("__torch__.torch.classes."):
            raise NotImplementedError(
                f"the archive needs {name}, a C++ class of PyTorch's that penlight lacks"
            )
        raise damaged(f"it does not define the class {name[:200]}")
