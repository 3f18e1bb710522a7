"""`freeze`: a copy for inference, whose tensors are no parameters and whose mode cannot change."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from penlight import Tensor
from penlight._core.pytree import tree_leaves
from penlight.jit._loaded import LoadedModule
from penlight.jit._saving import entries_of, reloaded
from penlight.jit._script import ScriptModule

_STRING = r'"(?:[^"\\]|\\.)*"'
_CLASS = re.compile(r"^class \w+\(Module\):\n(?:[ \n].*\n?)*", re.M)
_CHANGES = re.compile(
    rf"^(  __(?:parameters|buffers)__ = )(.*)|{_STRING}|(\bself\.training\b(?! = |, .* = ))", re.M
)


def freeze(
    mod: Any, preserved_attrs: Sequence[str] | None = None, optimize_numerics: bool = True
) -> LoadedModule:
    """The module must be scripted, traced or loaded, and in evaluation. `preserved_attrs` stay parameters."""
    if not isinstance(mod, ScriptModule):
        raise RuntimeError(f"freeze needs what jit.script or jit.trace returns, not a {type(mod).__name__}")
    if mod.training:
        raise RuntimeError("freeze needs a module in evaluation; call eval() first")
    kept = set()
    for path in preserved_attrs or ():
        owner, _, name = path.rpartition(".")
        if not hasattr(mod.get_submodule(owner), name):
            raise RuntimeError(f"freeze is to preserve {path!r}, which the module lacks")
        kept.add(f'"{name}"')

    def changed(found: re.Match[str]) -> str:
        if found[1]:
            return f"{found[1]}[{', '.join(name for name in re.findall(_STRING, found[2]) if name in kept)}]"
        return "False" if found[3] and is_all_evaluating else found[0]

    is_all_evaluating = not any(
        vars(each).get("_attributes", vars(each)).get("training") for each in mod.modules()
    )
    entries = entries_of(mod)
    for name, content in entries.items():
        if name.startswith("code/"):
            text = _CLASS.sub(lambda kind: _CHANGES.sub(changed, kind[0]), bytes(content).decode("latin1"))
            entries[name] = text.encode("latin1")
    frozen = reloaded(entries)
    for value in tree_leaves(
        [frozen._kind.program.constants, *(each._attributes for each in frozen.modules())]
    ):
        if isinstance(value, Tensor):
            value.requires_grad_(False)
    return frozen


def optimize_for_inference(mod: Any, other_methods: Sequence[str] | None = None) -> LoadedModule:
    """Freezes the module, in evaluation. Ops are fused as they run, so there is nothing more to do."""
    return freeze(mod.eval() if isinstance(mod, ScriptModule) else mod, other_methods)
