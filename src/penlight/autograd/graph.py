"""The nodes of the backward graph, and the hooks on them and on tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

from penlight import _C
from penlight._core.hooks import RemovableHandle
from penlight._core.tensor import Tensor
from penlight._names import discovery as _discovery
from penlight.autograd._hook_groups import GroupHandle, GroupMember, HookGroup
from penlight.autograd.saved import GradientEdge as GradientEdge
from penlight.autograd.saved import allow_mutation_on_saved_tensors as allow_mutation_on_saved_tensors
from penlight.autograd.saved import disable_saved_tensors_hooks as disable_saved_tensors_hooks
from penlight.autograd.saved import get_gradient_edge as get_gradient_edge
from penlight.autograd.saved import save_on_cpu as save_on_cpu
from penlight.autograd.saved import saved_tensors_hooks as saved_tensors_hooks

Gradients: TypeAlias = tuple[Tensor | None, ...]
Hook: TypeAlias = Callable[..., Any]


class _HookTable(dict[int, Any]):
    """Hooks in order of registration."""

    def add(self, hook: Any) -> RemovableHandle:
        handle = RemovableHandle(self)
        self[handle.id] = hook
        return handle


def _replacement(old: Tensor | None, new: Any) -> Tensor | None:
    if new is None or old is None:
        return new
    if not isinstance(new, Tensor):
        raise TypeError(f"a hook must return a tensor or None, but returned {type(new).__name__}")
    if new.shape != old.shape or new.dtype is not old.dtype:
        raise RuntimeError(
            f"a hook replaced a gradient of shape {tuple(old.shape)} and {old.dtype} "
            f"with one of shape {tuple(new.shape)} and {new.dtype}"
        )
    return new


def _replacements(old: Gradients, new: Iterable[Any] | None) -> Gradients:
    if new is None:
        return old
    new = tuple(new)
    if len(new) != len(old):
        raise RuntimeError(f"a hook returned {len(new)} gradients in place of {len(old)}")
    return tuple(map(_replacement, old, new))


class Hooks:
    """The hooks of a node or of a tensor. The engine calls the methods."""

    def __init__(self) -> None:
        self.tensor_hooks = _HookTable()  # of (output, hook)
        self.retainers = _HookTable()  # of (output, weak reference to the tensor)
        self.pre_hooks, self.post_hooks, self.accumulation_hooks = _HookTable(), _HookTable(), _HookTable()
        self.retaining: RemovableHandle | None = None

    def on_tensors(self, gradients: Gradients) -> Gradients:
        if not (self.tensor_hooks or self.retainers):
            return gradients
        changed = list(gradients)
        for output, hook in list(self.tensor_hooks.values()):
            if changed[output] is None and not isinstance(hook, GroupMember):
                continue
            if (new := hook(changed[output])) is not None:
                changed[output] = _replacement(changed[output], new)
        for output, reference in list(self.retainers.values()):
            if (tensor := reference()) is not None and (gradient := changed[output]) is not None:
                tensor.grad = gradient.clone() if tensor.grad is None else tensor.grad + gradient
        return tuple(changed)

    def before(self, gradients: Gradients) -> Gradients:
        for hook in list(self.pre_hooks.values()):
            gradients = _replacements(gradients, hook(gradients))
        return gradients

    def after(self, results: Gradients, gradients: Gradients) -> Gradients:
        for hook in list(self.post_hooks.values()):
            results = _replacements(results, hook(results, gradients))
        return results

    def accumulated(self, leaf: Tensor) -> None:
        for hook in list(self.accumulation_hooks.values()):
            if hook(leaf) is not None:
                raise RuntimeError(
                    "a post-accumulation hook changes the tensor in place and must return None"
                )

    def history_changed(self, tensor: Tensor) -> None:
        """A retained gradient is that of the tensor's latest value."""
        if self.retaining is not None:
            self.retaining.remove()
            self.retaining = None
            retain_gradient(tensor)


def _hooks_of(owner: Tensor | Node) -> Hooks:
    if owner._hooks is None:
        owner._hooks = Hooks()
    return owner._hooks


def _require_gradient(tensor: Tensor, action: str) -> None:
    if not tensor.requires_grad:
        raise RuntimeError(f"cannot {action}: the tensor does not require grad")


def _gradient_hooks(tensor: Tensor) -> Hooks:
    _require_gradient(tensor, "register a hook")
    return _hooks_of(tensor if tensor.is_leaf else tensor.grad_fn)


def add_tensor_hook(tensor: Tensor, hook: Hook) -> RemovableHandle:
    return _gradient_hooks(tensor).tensor_hooks.add((tensor.output_nr, hook))


def register_multi_grad_hook(tensors: Sequence[Tensor], fn: Hook, *, mode: str = "all") -> RemovableHandle:
    """Has `fn` called once in each backward pass that reaches any of `tensors`.

    In the mode "all" it gets a list of their gradients as soon as the last is known, with None for those that
    the pass does not reach. In the mode "any" it gets the first gradient to arrive.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: mode must be 'all' or 'any', not {mode!r}")
    watched = [tensor for tensor in tensors if tensor.requires_grad]
    if mode == "all" and len(watched) != len(tensors):
        raise AssertionError("register_multi_grad_hook: in the mode 'all', every tensor must require grad")
    group = HookGroup(list(map(_gradient_hooks, watched)), fn, mode == "all")
    return GroupHandle([add_tensor_hook(tensor, GroupMember(group, at)) for at, tensor in enumerate(watched)])


def add_accumulation_hook(tensor: Tensor, hook: Hook) -> RemovableHandle:
    _require_gradient(tensor, "register a hook")
    if not tensor.is_leaf:
        raise RuntimeError("only leaves accumulate gradients; use register_hook() on other tensors")
    return _hooks_of(tensor).accumulation_hooks.add(hook)


class _OwnHooks(MutableMapping[int, Hook]):
    """One tensor's part of a table that the other results of its op share."""

    def __init__(self, tensor: Tensor) -> None:
        self._table, self._output = _gradient_hooks(tensor).tensor_hooks, tensor.output_nr

    def __iter__(self) -> Iterator[int]:
        return iter([key for key, (output, _) in self._table.items() if output == self._output])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, key: int) -> Hook:
        return self._table[key][1]

    def __setitem__(self, key: int, hook: Hook) -> None:
        self._table[key] = self._output, hook

    def __delitem__(self, key: int) -> None:
        del self._table[key]


def _table_of(tensor: Tensor, after_accumulation: bool) -> MutableMapping[int, Hook]:
    return _hooks_of(tensor).accumulation_hooks if after_accumulation else _OwnHooks(tensor)


def hooks_on(tensor: Tensor, after_accumulation: bool) -> MutableMapping[int, Hook] | None:
    """A live view for `_backward_hooks` or `_post_accumulate_grad_hooks`, or None before the first hook."""
    owner = tensor if tensor.is_leaf or after_accumulation else tensor.grad_fn
    return _table_of(tensor, after_accumulation) if tensor.requires_grad and owner._hooks else None


def set_hooks_on(tensor: Tensor, after_accumulation: bool, hooks: Mapping[int, Hook] | None) -> None:
    given = dict(hooks or {})
    if given or hooks_on(tensor, after_accumulation):
        table = _table_of(tensor, after_accumulation)
        table.clear()
        table.update(given)


def retain_gradient(tensor: Tensor) -> None:
    _require_gradient(tensor, "retain the gradient")
    if not tensor.is_leaf and not tensor.retains_grad:
        retainer = (tensor.output_nr, weakref.ref(tensor))
        _hooks_of(tensor).retaining = _hooks_of(tensor.grad_fn).retainers.add(retainer)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tells autograd of a write that it could not see, such as one through NumPy."""
    for written in (tensor,) if isinstance(tensor, Tensor) else tensor:
        _C.mark_written(written)


class Node(_C.NodeBase):
    """A step of the backward pass: a tensor's `grad_fn`."""

    __slots__ = ()

    def name(self) -> str:
        """The step's name, such as `MulBackward0`."""
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"

    def __call__(self, *gradients: Tensor | None) -> Any:
        """Runs this step alone: from a gradient for each output, to one for each of `next_functions`."""
        if len(gradients) != len(self._slots):
            raise TypeError(f"{self.name()} takes {len(self._slots)} gradients, but got {len(gradients)}")
        results = _C.run_node(self, gradients)
        return results[0] if len(results) == 1 else results

    @property
    def metadata(self) -> dict[Any, Any]:
        """Room for the user's own notes."""
        return self.__dict__.setdefault("_metadata", {})

    def register_hook(self, fn: Hook) -> RemovableHandle:
        """Has `fn(grad_inputs, grad_outputs)` called after this step. It may return new `grad_inputs`."""
        return _hooks_of(self).post_hooks.add(fn)

    def register_prehook(self, fn: Hook) -> RemovableHandle:
        """Has `fn(grad_outputs)` called before this step. It may return new `grad_outputs`."""
        return _hooks_of(self).pre_hooks.add(fn)


class AccumulateGrad(Node):
    """Adds to a leaf's `.grad`."""

    __slots__ = ()

    @property
    def variable(self) -> Tensor | None:
        return self._leaf


class _OpNode(Node):
    """An op's step. `_saved_result`, and `_saved_NAME` for a parameter, show what it has kept."""

    __slots__ = ()

    def _saved_places(self) -> dict[str, int]:
        places = {f"_saved_{name}": at for at, name in enumerate(_C.parameter_names(self))}
        return {"_saved_self": 0, "_saved_result": -1} | places

    def __getattr__(self, name: str) -> Any:
        place = self._saved_places().get(name) if name.startswith("_saved_") else None
        if place is None or (value := _C.saved_value(self, place)) is None:
            raise AttributeError(f"{self.name()} has no {name!r}")
        leaf = getattr(getattr(value, "grad_fn", None), "_leaf", None)
        return leaf if leaf is not None and leaf.is_set_to(value) else value

    def __dir__(self) -> list[str]:
        try:
            saved = [name for name in self._saved_places() if hasattr(self, name)]
        except RuntimeError:  # they have been freed, or changed
            saved = []
        return [*super().__dir__(), *saved]


# A tensor's repr shows its node, so the commonest have the names that PyTorch's users know.
_USUAL_NAMES = {
    "Linear": "Addmm", "Matmul": "Mm", "ConvForward": "Convolution", "ConvTransposed": "Convolution",
    "CrossEntropyRows": "NllLoss", "LayerNorm": "NativeLayerNorm", "TrueDivide": "Div", "FixedPower": "Pow",
}  # fmt: skip


def node_type_named(op_name: str) -> type[Node]:
    name = op_name.title().replace("_", "")
    return type(_USUAL_NAMES.get(name, name) + "Backward0", (_OpNode,), {"__slots__": ()})


_discovery.explain_gaps(__name__)
