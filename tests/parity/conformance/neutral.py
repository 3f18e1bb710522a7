"""Arguments as plain Python and NumPy. A dict with a "$" key stands for a framework object."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

Node = dict[str, Any]
MAX_ELEMENTS = 20_000
DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


class LeftOut(Exception):
    """An op or a sample is not recorded; the message says why."""


def lookup(root: Any, name: str) -> Any:
    return reduce(getattr, name.split("."), root)


def short_name(constant: Any) -> str:
    return str(constant).rpartition(".")[2]


def encode(fw: Any, value: Any, seen: dict[Any, Any]) -> Any:
    """Neutral form of `value`. `seen` keeps repeated tensors and shared storage shared."""
    if isinstance(value, fw.Tensor):
        return seen.setdefault(id(value), _encode_tensor(fw, value, seen))
    if isinstance(value, fw.dtype | fw.layout | fw.memory_format):
        return {"$": "name", "name": short_name(value)}
    if isinstance(value, fw.device):
        return {"$": "call", "name": "device", "args": [str(value)], "kwargs": {}}
    if isinstance(value, fw.Size):
        return {"$": "call", "name": "Size", "args": [list(value)], "kwargs": {}}
    if isinstance(value, fw.nn.Module):
        return {"$": "call", "name": f"nn.{type(value).__name__}", **encode(fw, value.built_from, seen)}
    if isinstance(value, dict):
        return {key: encode(fw, item, seen) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(encode(fw, item, seen) for item in value)
    if value is ... or isinstance(
        value, None | int | float | complex | str | slice | np.generic | np.ndarray
    ):
        return value
    if value is getattr(fw.nn.functional, getattr(value, "__name__", ""), None):
        return {"$": "name", "name": f"nn.functional.{value.__name__}"}
    raise LeftOut("no neutral form")


def _encode_tensor(fw: Any, tensor: Any, seen: dict[Any, Any]) -> Node:
    dtype = short_name(tensor.dtype)
    if tensor.layout != fw.strided or tensor.device.type != "cpu" or dtype not in DTYPES:
        raise LeftOut("no neutral form")
    plain = tensor.detach().resolve_conj().resolve_neg()
    length = plain.untyped_storage().nbytes() // plain.element_size()
    if max(length, plain.numel()) > MAX_ELEMENTS:
        raise LeftOut("too large")
    base = plain.as_strided((length,), (1,), 0)
    buffer = (base.view(fw.int16) if dtype == "bfloat16" else base).numpy().copy()
    buffer, _keep_alive = seen.setdefault((base.data_ptr(), dtype), (buffer, base))
    geometry = {"shape": tuple(plain.shape), "strides": plain.stride(), "offset": plain.storage_offset()}
    return {
        "$": "tensor",
        "dtype": dtype,
        "buffer": buffer,
        "requires_grad": tensor.requires_grad,
        **geometry,
    }


class Decoder:
    """Rebuilds neutral values in one framework, and remembers the tensors and buffers it made."""

    def __init__(self, fw: Any, grad: bool = False, layout: Callable[[Node], Node] | None = None) -> None:
        self.fw, self.grad, self.layout = fw, grad, layout
        self.tensors: dict[int, Any] = {}
        self.buffers: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # (recorded, the copy in use)

    def __call__(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(self, value))
        if not isinstance(value, dict):
            return value
        if "$" not in value:
            return {key: self(item) for key, item in value.items()}
        if value["$"] == "tensor":
            if id(value) not in self.tensors:
                self.tensors[id(value)] = self._tensor(self.layout(value) if self.layout else value)
            return self.tensors[id(value)]
        target = lookup(self.fw, value["name"])
        return target(*self(value["args"]), **self(value["kwargs"])) if value["$"] == "call" else target

    def _tensor(self, node: Node) -> Any:
        _, buffer = self.buffers.setdefault(id(node["buffer"]), (node["buffer"], node["buffer"].copy()))
        base = self.fw.from_numpy(buffer)
        if node["dtype"] == "bfloat16":
            base = base.view(self.fw.bfloat16)
        tensor = base.as_strided(node["shape"], node["strides"], node["offset"])
        return tensor.requires_grad_() if self.grad and node["requires_grad"] else tensor
