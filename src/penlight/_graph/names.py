"""The names of nodes and of their functions. Both are PyTorch's, since programs select nodes by name."""

from __future__ import annotations

import builtins
import keyword
import re
import sys
from collections.abc import Iterable
from typing import Any

from penlight import _C
from penlight._aten.overloads import OpOverload, OpOverloadPacket

_RESERVED = frozenset(
    (*keyword.kwlist, *vars(builtins), "inf", "nan", "NoneType", "torch", "device", "fx_pytree", "pytree")
) - {"_"}

# PyTorch prints the module that defines a function, which is not always the one that programs import it from.
_HOMES = {
    "torch": """
        adaptive_avg_pool1d avg_pool1d bilinear celu_ channel_shuffle conv1d conv2d conv3d conv_tbc
        conv_transpose1d conv_transpose2d conv_transpose3d cosine_similarity hardshrink pairwise_distance
        pdist pixel_shuffle pixel_unshuffle prelu relu_ rrelu_ selu_ sigmoid tanh threshold_
    """,
    "torch._C._nn": """
        avg_pool2d avg_pool3d elu_ gelu hardtanh_ leaky_relu_ linear logsigmoid one_hot
        scaled_dot_product_attention softplus softshrink
    """,
}
_FUNCTIONAL_HOME = {name: home for home, names in _HOMES.items() for name in names.split()}
_RENAMED = {"logsigmoid": "log_sigmoid", "threshold": "_threshold"}
_TORCH_FUNCTIONAL = """
    atleast_1d atleast_2d atleast_3d block_diag broadcast_tensors cartesian_prod cdist chain_matmul einsum lu
    meshgrid norm split stft tensordot unique unique_consecutive unravel_index
""".split()  # noqa: SIM905


def is_identifier(text: object) -> bool:
    """Whether the text can stand in code as a name. Python would respell some that are not ASCII."""
    return type(text) is str and text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


class Namespace:
    """Hands out identifiers that differ from each other, from Python's own, and from those `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = re.sub(r"[^0-9a-zA-Z_]+", "_", hint) or "_unnamed"
        name = f"_{name}" if name[0].isdigit() else name
        numbered = re.fullmatch(r"(.+)_(\d{1,18})", name)
        stem, count = (numbered[1], int(numbered[2])) if numbered else (name, 0)
        if name in self.taken or name in _RESERVED:
            count = self._counts.get(stem, 0)
        while name in self.taken or name in _RESERVED:
            count += 1
            name = f"{stem}_{count}"
        self.taken.add(name)
        self._counts[stem] = count
        return name


def public_path(value: Any) -> str:
    """The dotted name by which a program that imports penlight as `torch` reaches a function or class."""
    if isinstance(value, OpOverload | OpOverloadPacket):
        return f"torch.ops.{value}"
    if getattr(getattr(value, "__objclass__", None), "__name__", "") == "TensorBase":
        return f"torch.Tensor.{value.__name__}"
    name = getattr(value, "__qualname__", "")
    if not name or "<" in name:
        name = getattr(value, "__name__", type(value).__name__)
    module = str(getattr(value, "__module__", None) or type(value).__module__)
    root, dot, rest = module.partition(".")
    if root not in ("penlight", "torch"):
        return f"{module}.{name}"
    if rest.startswith("_") and getattr(sys.modules["penlight"], name, None) is value:
        return f"torch.{name}"
    return f"torch{dot}{rest}.{name}"


def printed_path(value: Any) -> str:
    """What PyTorch calls a function in a printed graph."""
    module, _, name = public_path(value).rpartition(".")
    if isinstance(value, _C.Op):
        if module == "torch.nn.functional":
            module, name = _FUNCTIONAL_HOME.get(name, module), _RENAMED.get(name, name)
        elif module == "torch" and name in _TORCH_FUNCTIONAL:
            module = "torch.functional"
        elif (family := module.removeprefix("torch.")) in ("linalg", "fft", "special"):
            module, name = f"torch._C._{family}", f"{family}_{name}"
    return f"{'operator' if module == '_operator' else module}.{name}"


def name_for(target: Any) -> str:
    """What a node with this target is called, before it is made unique."""
    if isinstance(target, str):
        name = target[2:-2] if target.startswith("__") and target.endswith("__") else target
    elif isinstance(target, _C.Op):
        name = printed_path(target).rpartition(".")[2]
    else:
        name = getattr(target, "__name__", type(target).__name__)
    return re.sub(r"(?<=[a-z])([A-Z])", r"_\1", name).lower()


def follow(root: Any, path: str) -> Any:
    """The attribute at a dotted path."""
    for name in path.split("."):
        root = getattr(root, name)
    return root
