"""Writes an archive's pickles as TorchScript reads them: lists and dicts say their types."""

from __future__ import annotations

import enum
import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.storage import STORAGE_TYPES, UntypedStorage
from penlight.jit._program import Member, Type
from penlight.jit._values import NUMBERED_TYPES, NUMBERS

_LISTS = {"int": "int", "float": "double", "bool": "bool", "Tensor": "tensor"}
_ANY = Type("Any")


@dataclass
class Record:
    """An object: its class's name, and its attributes with their types. `packed` has one, of no name."""

    name: str
    fields: list[tuple[str, Any, Type]]
    packed: bool = False


def _is_of(value: Any, kind: Type) -> bool:
    """Enough to tell the parts of a union apart."""
    if kind.name == "List" and isinstance(value, list):
        return all(_is_of(item, kind.parts[0]) for item in value)
    if kind.name == "Dict" and isinstance(value, dict):
        return all(_is_of(key, kind.parts[0]) and _is_of(item, kind.parts[1]) for key, item in value.items())
    return kind.name.lower() == ("tensor" if isinstance(value, Tensor) else type(value).__name__.lower())


class Pickler:
    """`describe` gives an object's Record or an enum's name, and `fields` a named tuple's types."""

    def __init__(self, describe: Callable[[Any], Any], type_of: Callable[[Any], Type], fields: Any) -> None:
        self.describe, self.type_of, self.fields = describe, type_of, fields
        self.out = bytearray(pickle.PROTO + b"\x02")
        self.storages: dict[UntypedStorage, tuple[str, Any]] = {}
        self.memo: dict[int, tuple[int, Any]] = {}

    def dump(self, value: Any) -> bytes:
        self.write(value, _ANY)
        return bytes(self.out + pickle.STOP)

    def name(self, qualified: str) -> None:
        self.out += pickle.GLOBAL + "{0}\n{2}\n".format(*qualified.rpartition(".")).encode()

    def call(self, function: str, *args: Any) -> None:
        self.name(function)
        self.write(args, _ANY)
        self.out += pickle.REDUCE

    def write(self, value: Any, kind: Type) -> None:
        if id(value) in self.memo:
            self.out += pickle.LONG_BINGET + struct.pack("<I", self.memo[id(value)][0])
            return
        if kind.name in ("Optional", "Union"):
            kind = next(
                (x for x in kind.parts if _is_of(value, x)), kind.parts[0] if len(kind.parts) == 1 else _ANY
            )
        if self.write_plain(value, kind):
            return
        if isinstance(value, Tensor):
            self.write_tensor(value)
        elif isinstance(value, list | tuple | dict):
            self.write_container(value, kind if kind.parts else self.type_of(value))
        else:
            self.write_object(self.describe(value))
        self.out += pickle.LONG_BINPUT + struct.pack("<I", len(self.memo))
        self.memo[id(value)] = len(self.memo), value

    def write_plain(self, value: Any, kind: Type) -> bool:
        if isinstance(value, enum.Enum | Member):
            self.name(self.describe(value))
            self.write(value.value, _ANY)
            self.out += pickle.REDUCE
        elif value is None or isinstance(value, bool):
            self.out += pickle.NONE if value is None else pickle.NEWTRUE if value else pickle.NEWFALSE
        elif isinstance(value, float) or (isinstance(value, int) and kind.name == "float"):
            self.out += pickle.BINFLOAT + struct.pack(">d", value)
        elif isinstance(value, (int, *NUMBERED_TYPES)):
            self.out += pickle.LONG1 + struct.pack("<bq", 8, NUMBERS.get(value, value))
        elif isinstance(value, str):
            self.out += pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
        elif isinstance(value, complex):
            self.call("builtins.complex", value.real, value.imag)
        elif isinstance(value, penlight.device):
            self.call("torch.device", str(value))
        elif isinstance(value, tuple) and kind.name != "List":
            self.out += pickle.MARK
            parts = kind.parts or self.fields(kind) or [_ANY] * len(value)
            for item, part in zip(value, parts, strict=True):
                self.write(item, part)
            self.out += pickle.TUPLE
        else:
            return False
        return True

    def write_container(self, value: Any, kind: Type) -> None:
        is_dict = isinstance(value, dict)
        short = None if is_dict else _LISTS.get(kind.parts[0].name)
        self.name(f"torch.jit._pickle.{f'build_{short}list' if short else 'restore_type_tag'}")
        self.out += pickle.MARK + (pickle.EMPTY_DICT if is_dict else pickle.EMPTY_LIST) + pickle.MARK
        for entry in value.items() if is_dict else zip(value):
            for item, part in zip(entry, kind.parts):
                self.write(item, part)
        self.out += pickle.SETITEMS if is_dict else pickle.APPENDS
        if not short:
            self.write(str(kind), _ANY)
        self.out += pickle.TUPLE + pickle.REDUCE

    def write_tensor(self, tensor: Tensor) -> None:
        if tensor.layout is not penlight.strided or tensor.dtype not in STORAGE_TYPES or tensor.is_meta:
            what = f"{tensor.dtype}, with the layout {tensor.layout}, on {tensor.device}"
            raise RuntimeError(f"a TorchScript archive cannot hold a tensor of {what}")
        needs_grad, tensor = tensor.requires_grad, tensor.detach().resolve_conj().resolve_neg()
        if self.storages.get(tensor.untyped_storage(), ("", tensor.dtype))[1] is not tensor.dtype:
            tensor = tensor.clone()  # PyTorch gives a storage one dtype
        storage = tensor.untyped_storage()
        key, _ = self.storages.setdefault(storage, (str(len(self.storages)), tensor.dtype))
        self.name("torch._utils._rebuild_tensor_v2")
        self.out += pickle.MARK + pickle.MARK
        self.write("storage", _ANY)
        self.name(f"torch.{STORAGE_TYPES[tensor.dtype].__name__}")
        for part in (key, str(tensor.device), storage.nbytes() // tensor.itemsize):
            self.write(part, _ANY)
        self.out += pickle.TUPLE + pickle.BINPERSID
        for fact in (tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), needs_grad):
            self.write(fact, _ANY)
        self.name("collections.OrderedDict")
        self.out += pickle.EMPTY_TUPLE + pickle.REDUCE + pickle.TUPLE + pickle.REDUCE

    def write_object(self, record: Record) -> None:
        self.name(record.name)
        self.out += pickle.EMPTY_TUPLE + pickle.NEWOBJ
        if record.packed:
            self.write(*record.fields[0][1:])
        else:
            self.out += pickle.EMPTY_DICT + pickle.MARK
            for name, value, kind in record.fields:
                self.write(name, _ANY)
                self.write(value, kind)
            self.out += pickle.SETITEMS
        self.out += pickle.BUILD
