"""Reads an archive's pickles. They have few instructions, and can build only a file's own kinds of value."""

from __future__ import annotations

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import penlight
from penlight import Tensor, _utils
from penlight._core.storage import STORAGE_TYPES, TypedStorage
from penlight.jit._loaded import LoadedModule
from penlight.jit._lowering import call_method
from penlight.jit._program import MOST_NESTING, Program, Type, damaged, read_type
from penlight.jit._values import Instance, ScriptObject, conformed, fits
from penlight.nn import Parameter

MOST_VALUES = 5_000_000  # with shared ones counted each time
MOST_INSTRUCTIONS = 2_000_000  # a string takes two, and a number one

_STORAGES = {f"torch.{kind.__name__}": kind for kind in STORAGE_TYPES.values()}
_LISTS = tuple(f"torch.jit._pickle.build_{kind}list" for kind in ("int", "double", "bool", "tensor"))
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = ("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "BINUNICODE8")


@dataclass(frozen=True)
class _Global:
    name: str


def _weigh(value: Any, weights: dict[int, tuple[int, int, Any]], depth: int = 0) -> tuple[int, int]:
    """How many values it holds and how deeply. Refuses too many, and so also a value that holds itself."""
    if isinstance(value, _Global | TypedStorage):
        raise damaged("a class or a storage stands where a value should")
    if not isinstance(value, list | tuple | dict | Instance):
        return 1, 0
    if id(value) not in weights and depth <= MOST_NESTING:
        if isinstance(value, Instance):
            tables = vars(value).get("_tables", ())
            parts = [*value._attributes.values(), *(value._holder(name).get(name) for name in tables)]
        else:
            parts = [*value.values()] if isinstance(value, dict) else [*value]
        found = [_weigh(part, weights, depth + 1) for part in parts]
        weights[id(value)] = 1 + sum(x for x, _ in found), 1 + max((x for _, x in found), default=0), value
    count, height, _ = weights.get(id(value), (0, depth, None))
    if depth + height > MOST_NESTING or count > MOST_VALUES:
        raise damaged(
            f"its state is nested more than {MOST_NESTING} deep, or has more than {MOST_VALUES} values"
        )
    return count, height


class Unpickler:
    """Objects get their state last, when nothing can change it further and its size is known."""

    def __init__(self, program: Program, storage: Callable[[Any], Any]) -> None:
        self.program, self.storage = program, storage
        self.stack: list[Any] = []
        self.outer: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.states: dict[int, tuple[Instance, Any]] = {}
        self.count = 0

    def load(self, content: bytes) -> Any:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
            if count == MOST_INSTRUCTIONS:
                raise damaged(f"its pickle has more than {MOST_INSTRUCTIONS} instructions")
            if opcode.name in _LITERALS or opcode.name in _CONSTANTS:
                self.stack.append(_CONSTANTS.get(opcode.name, argument))
            else:
                self.step(opcode.name, argument)
        (root,) = self.stack
        if len(self.states) != self.count:
            raise damaged("an object has no state")
        weights: dict[int, Any] = {}
        for made, state in self.states.values():  # each after those that it holds
            _weigh(state, weights)
            if id(made) in weights:
                raise damaged("an object holds itself")
            self.restore(made, state)
            _weigh(made, weights)
        _weigh(root, weights)
        return root

    def marked(self) -> list[Any]:
        items, self.stack = self.stack, self.outer.pop()
        return items

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "MARK":
                if len(self.outer) > 4 * MOST_NESTING:  # a level of values can take several marks
                    raise damaged(f"its state is nested more than {MOST_NESTING} deep")
                self.outer.append(stack)
                self.stack = []
            case "TUPLE":
                items = self.marked()
                self.stack.append(tuple(items))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple([stack.pop() for _ in range(int(name[-1]))][::-1]))
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if name == "EMPTY_LIST" else {})
            case "APPENDS" | "APPEND":
                items = self.marked() if name == "APPENDS" else [stack.pop()]
                list.extend(self.stack[-1], items)
            case "SETITEMS" | "SETITEM":
                items = self.marked() if name == "SETITEMS" else [stack.pop(-2), stack.pop()]
                if not all(
                    isinstance(key, str | int | float | complex | Tensor | penlight.device)
                    for key in items[::2]
                ):
                    raise damaged("a dict has a key of a type that TorchScript does not allow")
                dict.update(self.stack[-1], zip(items[::2], items[1::2], strict=True))
            case "GLOBAL":
                stack.append(_Global(argument.replace(" ", ".")))
            case "BINPERSID":
                tag, kind, *rest = stack.pop()
                if self.name_of(kind) not in _STORAGES:
                    raise NotImplementedError(
                        f"penlight cannot read a {kind.name} from a TorchScript archive"
                    )
                if [*map(type, (tag, *rest))] != [str, str, str, int]:
                    raise damaged("a reference to a tensor's data is malformed")
                stack.append(self.storage((tag, _STORAGES[kind.name], *rest)))
            case "NEWOBJ":
                stack.pop()
                kind, self.count = self.program.kind(self.name_of(stack.pop())), self.count + 1
                stack.append(LoadedModule(kind) if kind.base == "Module" else ScriptObject(kind))
            case "REDUCE":
                arguments = stack.pop()
                stack.append(self.called(self.name_of(stack.pop()), arguments))
            case "BUILD" if isinstance(stack[-2], Instance) and id(stack[-2]) not in self.states:
                state = stack.pop()
                self.states[id(stack[-1])] = stack[-1], state
            case _ if name not in ("PROTO", "STOP"):
                raise damaged(f"its pickle has the instruction {name} where TorchScript writes none")

    def name_of(self, value: Any) -> str:
        if not isinstance(value, _Global):
            raise damaged(f"its pickle calls a {type(value).__name__}")
        return value.name

    def called(self, name: str, arguments: Any) -> Any:
        match name, arguments:
            case "torch._utils._rebuild_tensor_v2", (TypedStorage(), int(), tuple(), tuple(), bool(), *_):
                storage, offset, size, stride, needs_grad = arguments[:5]
                if all(type(each) is int for each in (*size, *stride)):
                    return _utils._rebuild_tensor_v2(storage, offset, size, stride, needs_grad, None)
            case "torch.jit._pickle.restore_type_tag", (list() | dict() as container, str()):
                return container
            case _, (list() as items,) if name in _LISTS:
                return items
            case "collections.OrderedDict", ():
                return {}
            case "torch.device", (str() as place,):
                return penlight.device(place)
            case "builtins.complex", (float() as real, float() as imaginary):
                return complex(real, imaginary)
            case _, int() | float() | str() if name.startswith("__torch__"):
                for member in self.program.kind(name).members.values():
                    if member.value == arguments:
                        return member
            case "torch._utils._rebuild_sparse_tensor" | "torch._utils._rebuild_qtensor", _:
                raise NotImplementedError(
                    "quantised and sparse tensors cannot be read from a TorchScript archive"
                )
        raise damaged(f"its pickle calls {name[:200]} in a way that TorchScript does not")

    def typed(self, value: Any, kind: Type) -> Any:
        """A named tuple is stored as a plain one."""
        return value if fits(value, kind, self.program) else conformed(value, kind, self.program)

    def restore(self, made: Instance, state: Any) -> None:
        kind = made._kind
        if setter := kind.methods.get("__setstate__"):
            call_method(
                made, "__setstate__", (), [self.typed(state, read_type(setter.args.args[1].annotation))]
            )
            return
        if not isinstance(state, dict) or not kind.types.keys() <= state.keys():
            raise damaged(f"the state of a {kind.name} lacks attributes that the class declares")
        # The attributes of a class that penlight wrote are those that its `__init__` sets.
        for name in kind.types or state:
            made._holder(name)[name] = value = self.typed(state[name], kind.types.get(name, Type("Any")))
            if type(value) is Tensor and name in kind.lists.get("__parameters__", ()):
                value.__class__ = Parameter  # in place, since a list among the attributes may hold it too
