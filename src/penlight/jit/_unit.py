"""The files of an archive that is being written: its classes, functions and constants."""

from __future__ import annotations

import contextlib
import enum
import inspect
import re
import typing
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from penlight import Tensor
from penlight._jit_internal import FunctionModifiers, get_torchscript_modifier
from penlight.jit import _spelling
from penlight.jit._expressions import annotation_in, is_data
from penlight.jit._layers import REPLACED
from penlight.jit._loaded import LoadedModule
from penlight.jit._lowering import call_method
from penlight.jit._pickling import Record
from penlight.jit._program import Member, Program, Type, read_type
from penlight.jit._script import python_class
from penlight.jit._spelling import Unwritable, home_of, identifier, is_constant, is_identifier, quoted
from penlight.jit._statements import Translation
from penlight.jit._values import Instance, conformed
from penlight.nn import Module

_BOOKKEEPING = {*vars(Module()), "_attribute_types", "original_name"} - {"training"}
_NAMES = re.compile(r'"(?:[^"\\]|\\.)*"|\b__torch__\b|\bCONSTANTS\.c(\d+)')


@dataclass
class ModuleCode:
    """What has been written for one module. Its `folded` attributes are in the code as constants."""

    names: dict[Any, str] = field(default_factory=dict)  # by function
    methods: dict[str, list[str]] = field(default_factory=dict)
    folded: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    class_name: str = ""
    fields: dict[str, Type] = field(default_factory=dict)


def class_member(kind: type, name: str, after: type | None = None) -> Any:
    """As Python finds it, but that some of penlight's own methods have versions in TorchScript."""
    bases = [*kind.__mro__]
    for base in bases[bases.index(after) + 1 if after else 0 :]:
        for table in (vars(REPLACED.get(base, base)), vars(base)):
            if name in table:
                return table[name]
    return None


class Unit:
    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self.constants: list[Any] = []
        self.method_names: set[str] = set()  # of the classes that are no modules
        self._defined: dict[tuple[str, str], str] = {}
        self._classes: dict[type, str] = {}
        self._tuple_fields: dict[str, list[Type]] = {}
        self._functions: dict[Any, str] = {}
        self._modules: dict[Module, ModuleCode] = {}
        self._programs: dict[Program, str] = {}
        self._open: list[Any] = []

    # Names and values

    def _new_name(self, name: str) -> str:
        """Each definition has a file of its own."""
        self.files[path := f"__torch__.___torch_mangle_{len(self.files)}"] = ""
        return f"{path}.{name}"

    def define(self, name: str, lines: list[str]) -> str:
        """Equal definitions share a name."""
        if (key := (name, "\n".join(lines) + "\n")) not in self._defined:
            self._defined[key] = self._new_name(name)
            self.files[self._defined[key].rpartition(".")[0]] = key[1]
        return self._defined[key]

    def adopt(self, program: Program) -> str:
        """Takes in a loaded file's code, and returns what `__torch__` has become in it."""
        if program not in self._programs:
            root = self._programs[program] = (
                f"__torch__.loaded{len(self.files)}" if self.files else "__torch__"
            )
            first = len(self.constants)

            def renamed(found: re.Match[str]) -> str:
                return (
                    f"CONSTANTS.c{first + int(found[1])}"
                    if found[1]
                    else root
                    if found[0] == "__torch__"
                    else found[0]
                )

            self.constants += program.constants
            for path, text in program.sources.items():
                self.files[root + path.removeprefix("__torch__")] = _NAMES.sub(renamed, text)
        return self._programs[program]

    def version(self, newest: int) -> int:
        """A loaded file keeps its own. Those from before `__buffers__` gave some ops another meaning."""
        for program, root in self._programs.items():
            if root == "__torch__":
                return program.version
            if program.version < 5 and not any("__buffers__" in text for text in program.sources.values()):
                raise Unwritable(f"a module from an archive of version {program.version} inside a new one")
        return newest

    def _adopted(self, program: Program, kind: Type) -> Type:
        name = re.sub(r"^__torch__\b", self.adopt(program), kind.name)
        return Type(name, tuple(self._adopted(program, part) for part in kind.parts))

    def type_of(self, value: Any) -> Type:
        return _spelling.type_of(value, self.class_of)

    def declared(self, annotation: Any, scope: Any) -> Type:
        """`scope` is the function or class in whose module the annotation stands."""
        return _spelling.declared_type(
            annotation, self.class_name, lambda text: annotation_in(self, scope, text)
        )

    def literal(self, value: Any) -> str:
        if isinstance(value, enum.Enum):
            return f"{self.class_name(type(value))}.{identifier(value.name)}"
        if isinstance(value, _spelling.SCALARS):
            return _spelling.scalar_text(value)
        if isinstance(value, Tensor):
            if all(each is not value for each in self.constants):
                self.constants.append(value)
            return f"CONSTANTS.c{next(at for at, each in enumerate(self.constants) if each is value)}"
        if isinstance(value, dict) and value:
            return (
                "{" + ", ".join(f"{self.literal(key)}: {self.literal(x)}" for key, x in value.items()) + "}"
            )
        if isinstance(value, range):
            return f"range({value.start}, {value.stop}, {value.step})"
        if not isinstance(value, list | tuple):
            raise Unwritable(f"a {type(value).__name__} as a value")
        items = [*map(self.literal, value)]
        if hasattr(value, "_fields"):
            return f"{self.class_name(type(value))}({', '.join(items)})"
        return _spelling.tuple_text(items) if type(value) is tuple else f"[{', '.join(items)}]"

    # Functions and classes

    def translated(self, function: Any, name: str, known: dict[str, Any], owner: Any = None) -> list[str]:
        if (key := (function, id(owner))) in self._open:
            raise Unwritable(f"recursion, in {function.__qualname__}")
        self._open.append(key)
        try:
            return Translation(self, function, owner).definition(name, known)
        finally:
            self._open.pop()

    def function(self, function: Any, known: dict[str, Any]) -> str:
        """The name of a version that has the `known` arguments built in."""
        if known or function not in self._functions:
            name = identifier(function.__name__)
            qualified = self.define(name, self.translated(function, name, known))
            return qualified if known else self._functions.setdefault(function, qualified)
        return self._functions[function]

    def class_of(self, value: Any) -> str:
        if isinstance(value, Instance):
            return self._adopted(value._kind.program, Type(value._kind.name)).name
        if isinstance(value, Member):
            owners = (program for program in self._programs if value.kind in program.definitions)
            return self._adopted(next(owners), Type(value.kind)).name
        if isinstance(value, Module):
            raise Unwritable("a module in a plain container; use ModuleList or ModuleDict")
        return self.class_name(type(value))

    def class_name(self, kind: type) -> str:
        kind = REPLACED.get(kind, kind) if not issubclass(kind, Module) else kind
        if kind not in self._classes:
            name = self._classes[kind] = self._new_name(short := identifier(kind.__name__))
            try:
                base, body = self._class_body(kind, name)
            except Unwritable:
                del self._classes[kind]
                raise
            self.files[name.rpartition(".")[0]] = "\n  ".join([f"class {short}{base}:", *body]) + "\n"
        return self._classes[kind]

    def _class_body(self, kind: Any, name: str) -> tuple[str, list[str]]:
        if issubclass(kind, enum.Enum):
            return "(Enum)", [
                f"{identifier(each.name)} = {self.literal(each.value).strip('()')}" for each in kind
            ]
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            annotations = getattr(kind, "__annotations__", {})
            types = [self.declared(annotations.get(each, Tensor), kind) for each in kind._fields]
            self._tuple_fields[name] = types
            self.method_names.update(kind._fields)
            return "(NamedTuple)", [f"{each} : {declared}" for each, declared in zip(kind._fields, types)]
        methods = {key: value for key, value in vars(kind).items() if isinstance(value, FunctionType)}
        self.method_names.update(methods)
        if vars(kind).get("__torch_script_interface__"):
            heads = (Translation(self, method, kind).heading(key, {}) for key, method in methods.items())
            base = "(ModuleInterface)" if issubclass(kind, Module) else "(Interface)"
            return base, [line for head in heads for line in (head, "  pass")]
        is_own = home_of(kind).startswith("penlight.") and not home_of(kind).startswith("penlight.jit.")
        if kind.__bases__ != (object,) or "__init__" not in methods or is_own:
            raise Unwritable(f"an object of the class {kind.__qualname__}")
        order = sorted(methods, key=lambda key: key != "__init__")
        return "", [line for key in order for line in self.translated(methods[key], key, {}, kind)]

    # Modules

    def code_of(self, module: Module) -> ModuleCode:
        return self._modules.setdefault(module, ModuleCode())

    def method(self, module: Module, function: Any, name: str) -> str:
        """Writes a method once, and returns its name, which is `name` if that is free."""
        code = self.code_of(module)
        if function not in code.names:
            is_free = is_identifier(name) and function is self.method_named(module, name)
            name = name if is_free else f"{identifier(name)}__{len(self._open)}_{len(code.names)}"
            code.methods[name] = self.translated(function, name, {}, module)
            code.names[function] = name
        return code.names[function]

    def method_named(self, module: Module, name: str) -> Any:
        if name in vars(module):
            found = vars(module)[name]
            return getattr(found, "__func__", None) if getattr(found, "__self__", None) is module else None
        return class_member(python_class(module), name)

    member = staticmethod(class_member)

    def forward(self, module: Module) -> None:
        if module._forward_hooks or module._forward_pre_hooks:
            raise Unwritable(f"the forward hooks of a {type(module).__name__}")
        if isinstance(module, LoadedModule):
            is_written = "forward" in module._kind.methods
        else:
            is_written = hasattr(type(module), "_written_methods") and "forward" in vars(module)
        if is_written:
            return
        if (function := self.method_named(module, "forward")) in (None, Module.forward) or hasattr(
            type(module), "_written_methods"
        ):
            raise Unwritable(f"a call of a {type(module).__name__}, which has no method forward")
        self.method(module, function, "forward")

    def translate(self, root: Module) -> None:
        """Writes the root's `forward` and all exported methods, then any other `forward` that can be."""
        if isinstance(root, LoadedModule):
            self.adopt(root._kind.program)
            return
        self._new_name("")  # so that no loaded part keeps its names
        if self.method_named(root, "forward") is not Module.forward and not hasattr(root, "_written_methods"):
            self.forward(root)
        for module in self._python_modules(root):
            if writer := getattr(type(module), "_written_methods", None):
                self.code_of(module).methods |= writer(module, self)
            for name in dir(python_class(module)):
                function = class_member(python_class(module), name)
                if (
                    isinstance(function, FunctionType)
                    and get_torchscript_modifier(function) == FunctionModifiers.EXPORT
                ):
                    self.method(module, function, name)
        for module in self._python_modules(root):
            try:
                self.forward(module)
            except Unwritable:
                continue

    def _python_modules(self, root: Module) -> Iterator[Module]:
        return (module for module in root.modules() if not isinstance(module, LoadedModule))

    def annotation(self, module: Module, name: str) -> tuple[Any, type] | None:
        """What the module's own class says of an attribute. What penlight's say is for editors."""
        if name in (given := vars(module).get("_attribute_types", ())):
            return given[name], python_class(module)
        for base in python_class(module).__mro__:
            if name in (given := inspect.get_annotations(base)) and not home_of(base).startswith("penlight."):
                return given[name], base
        return None

    def is_final(self, module: Module, name: str) -> bool:
        annotation, _ = self.annotation(module, name) or (None, None)
        is_marked = typing.Final in (annotation, typing.get_origin(annotation))
        is_marked |= isinstance(annotation, str) and bool(re.match(r"[\w.]*\bFinal\b", annotation))
        return is_marked or name in getattr(python_class(module), "__constants__", ())

    def attribute_type(self, module: Module, name: str) -> Type:
        value = getattr(module, name)
        if (found := self.annotation(module, name)) and not self.is_final(module, name):
            try:
                kind = self.declared(*found)
            except Unwritable:
                return self.type_of(value)
            if "__torch__" in str(kind):
                return (
                    kind if value is not None or kind.name in ("Optional", "Union") else self.type_of(value)
                )
            with contextlib.suppress(TypeError, ValueError):  # a wrong annotation says nothing
                conformed(value, kind, Program({}, 0))
                return kind
        return self.type_of(value)

    def _attributes(self, module: Module) -> Iterator[tuple[str, Type]]:
        for name in (*module._parameters, *module._buffers, *vars(module)):
            # Any other, such as a logger or a configuration, is saved only if the code uses it.
            is_wanted = is_data(getattr(module, name)) or name in self.code_of(module).read
            if is_wanted and name not in _BOOKKEEPING and name not in self.code_of(module).methods:
                try:
                    yield name, self.attribute_type(module, name)
                except (Unwritable, RecursionError):  # any code that uses it has been refused
                    continue

    def module_class(self, module: Module) -> str:
        if isinstance(module, LoadedModule):
            return self.class_of(module)
        code = self.code_of(module)
        if code.class_name:
            return code.class_name
        if both := code.folded & code.assigned:
            raise Unwritable(
                f"an assignment to {min(both)!r}, which is a constant of {type(module).__name__}"
            )
        lines = []
        for table in ("_parameters", "_buffers"):
            names = (name for name, tensor in vars(module)[table].items() if tensor is not None)
            lines.append(f"_{table}__ = [{', '.join(map(quoted, names))}]")
        children = (
            (name, Type(self.module_class(x))) for name, x in module._modules.items() if x is not None
        )
        for name, kind in (*self._attributes(module), *children):
            value = vars(module).get(name)
            is_fixed = name in code.folded - code.read or (
                name in vars(module) and self.is_final(module, name)
            )
            if (
                is_fixed
                and value is not None
                and is_constant(value)
                and is_identifier(name)
                and "__torch__" not in str(kind)
            ):
                lines.append(f"{name} : Final[{kind}] = {self.literal(value)}")
                continue
            code.fields[name] = kind
            lines.append(
                f"{name} : {kind}" if is_identifier(name) else f"__annotations__[{quoted(name)}] = {kind}"
            )
        lines += (line for method in code.methods.values() for line in method)
        name = identifier(getattr(module, "original_name", type(module).__name__))
        code.class_name = self.define(name, [f"class {name}(Module):", *(f"  {line}" for line in lines)])
        return code.class_name

    # What the pickler asks

    def tuple_fields(self, kind: Type) -> list[Type] | None:
        for program, root in self._programs.items():
            found: Any = program.definitions.get("__torch__" + kind.name.removeprefix(root))
            if found and kind.name.startswith(f"{root}."):
                return [self._adopted(program, each) for each in found.types.values()]
        return self._tuple_fields.get(kind.name)

    def describe(self, value: Any) -> Any:
        if isinstance(value, enum.Enum | Member):
            return self.class_of(value)
        if isinstance(value, Instance):
            return self._loaded_record(value)
        if not isinstance(value, Module):
            return Record(
                self.class_of(value), [(name, x, self.type_of(x)) for name, x in vars(value).items()]
            )
        name, code = self.module_class(value), self.code_of(value)
        if {"__getstate__", "__setstate__"} <= code.methods.keys():
            state = value.__getstate__()
            return Record(name, [("", state, self.type_of(state))], packed=True)
        return Record(name, [(key, getattr(value, key), kind) for key, kind in code.fields.items()])

    def _loaded_record(self, value: Instance) -> Record:
        kind, name = value._kind, self.class_of(value)
        if {"__getstate__", "__setstate__"} <= kind.methods.keys():
            declared = self._adopted(
                kind.program, read_type(kind.methods["__setstate__"].args.args[1].annotation)
            )
            return Record(name, [("", call_method(value, "__getstate__", (), ()), declared)], packed=True)
        types = kind.types or dict.fromkeys(value._attributes, Type("Any"))
        return Record(
            name, [(key, value._holder(key)[key], self._adopted(kind.program, x)) for key, x in types.items()]
        )
