"""The base of every optimizer: groups of parameters, their state, and hooks."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from functools import wraps

from penlight import _C, Tensor
from penlight._core.hooks import RemovableHandle
from penlight._names.discovery import submodule
from penlight.optim import _state_dict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["Optimizer", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]

Group = dict[str, "Any"]
StateDict = dict[str, "Any"]
ParamsT = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]
Hook = Callable[..., "Any"]
Hooks = OrderedDict[int, Hook]

_global_optimizer_pre_hooks: Hooks = OrderedDict()
_global_optimizer_post_hooks: Hooks = OrderedDict()


class _RequiredParameter:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _RequiredParameter()
"""As the default of an option, says that each group has to give its own value."""


def _register(hooks: Hooks, hook: Hook, prepend: bool = False) -> RemovableHandle:
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """Like `Optimizer.register_step_pre_hook`, for every optimizer. It runs before their own hooks."""
    return _register(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """Like `Optimizer.register_step_post_hook`, for every optimizer. It runs after their own hooks."""
    return _register(_global_optimizer_post_hooks, hook)


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a class's `step`. When it calls the `step` of a base class, the hooks still run once."""

    @wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        self = args[0]
        if self._stepping:
            return step(*args, **kwargs)
        before, after = self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks
        if before or _global_optimizer_pre_hooks:
            for hook in (*_global_optimizer_pre_hooks.values(), *before.values()):
                replaced = hook(self, args, kwargs)
                if replaced is None:
                    continue
                if not (isinstance(replaced, tuple) and len(replaced) == 2):
                    raise RuntimeError(f"a step pre-hook gave {replaced!r}; return None or (args, kwargs)")
                args, kwargs = replaced
        if tracer := _C.get_tracer():
            tracer.enter(f"Optimizer.step#{type(self).__name__}.step", ())
        self._stepping = self._opt_called = True
        self._resumed = None
        try:
            result = step(*args, **kwargs)
        finally:
            self._stepping = False
            if tracer:
                tracer.exit()
        if after or _global_optimizer_post_hooks:
            for hook in (*after.values(), *_global_optimizer_post_hooks.values()):
                hook(self, args, kwargs)
        return result

    hooked.hooked = True  # type: ignore[attr-defined]
    return hooked


def _piped(hooks: Hooks, optimizer: Optimizer, state_dict: StateDict) -> StateDict:
    for hook in list(hooks.values()):
        replaced = hook(optimizer, state_dict)
        if replaced is not None:
            state_dict = replaced
    return state_dict


def _names_and_tensors(params: Any) -> tuple[list[str], list[Tensor]]:
    if isinstance(params, set):
        raise TypeError("params is a set, whose order changes from run to run; pass a list")
    entries = [params] if isinstance(params, Tensor) else list(params)
    names = [entry[0] for entry in entries if isinstance(entry, tuple)]
    if names and len(names) != len(entries):
        raise ValueError(f"{len(names)} of a group's {len(entries)} parameters are named; name all or none")
    tensors = [entry[1] for entry in entries] if names else entries
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"an optimizer updates tensors, but params holds a {type(tensor).__name__}")
    return names, tensors


class Optimizer:
    """Updates parameters from their gradients. A subclass defines `step`.

    `params` holds tensors, (name, tensor) pairs, or dicts that each describe a group: its "params", and the
    options in which it differs from `defaults`.
    """

    defaults: dict[str, Any]
    param_groups: list[Group]
    state: defaultdict[Tensor, Any]

    _stepping = False
    _opt_called = False  # schedulers, ours and those of other libraries, read this to see a wrong order
    # From a load until the next step: each group's options before a new scheduler changed them, if one has.
    _resumed: list[Group] | None = None

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params is one tensor, but has to be an iterable of them; pass [tensor]")
        entries: list[Any] = list(params)
        if not entries:
            raise ValueError("params is empty, so there is nothing to optimize; was it a used-up generator?")
        self.defaults = defaults
        self.state = defaultdict(dict)
        self.param_groups = []
        self._set_up_hooks()
        for group in entries if isinstance(entries[0], dict) else [{"params": entries}]:
            self.add_param_group(group)

    def _set_up_hooks(self) -> None:
        if "_optimizer_step_pre_hooks" in vars(self):
            return
        self._optimizer_step_pre_hooks: Hooks = OrderedDict()
        self._optimizer_step_post_hooks: Hooks = OrderedDict()
        self._optimizer_state_dict_pre_hooks: Hooks = OrderedDict()
        self._optimizer_state_dict_post_hooks: Hooks = OrderedDict()
        self._optimizer_load_state_dict_pre_hooks: Hooks = OrderedDict()
        self._optimizer_load_state_dict_post_hooks: Hooks = OrderedDict()
        self._patch_step_function()

    profile_hook_step = staticmethod(_with_hooks)
    _process_value_according_to_param_policy = staticmethod(_state_dict.value_for)
    _zero_grad_profile_name = "Optimizer.zero_grad"

    def _patch_step_function(self) -> None:
        # Not in __init_subclass__: wrappers that other libraries derive from Optimizer never call __init__.
        cls = type(self)
        if not hasattr(cls.step, "hooked"):
            cls.step = self.profile_hook_step(cls.step)  # type: ignore[method-assign]

    def _accelerator_graph_capture_health_check(self) -> None:
        """Subclasses call it to learn if they may be captured in a CUDA graph. Nothing ever is."""

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check

    @staticmethod
    def _group_tensors_by_device_and_dtype(tensorlistlist: Any, with_indices: bool = False) -> Any:
        from penlight.utils._foreach_utils import _group_tensors_by_device_and_dtype

        return _group_tensors_by_device_and_dtype(tensorlistlist, with_indices)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("defaults", "state", "param_groups")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_up_hooks()

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            if index:
                lines.append("")
            lines.append(f"Parameter Group {index}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters once. `closure` recomputes the loss and gradients; its loss is returned."""
        raise NotImplementedError(f"{type(self).__name__} does not define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops every parameter's gradient, or with `set_to_none=False` fills it with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param.grad = None
                elif (grad := param.grad) is not None:
                    (grad.requires_grad_(False) if grad.grad_fn is None else grad.detach_()).zero_()

    def add_param_group(self, param_group: Group) -> None:
        """Starts to optimize `param_group["params"]`. Options that the group lacks take their defaults."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group is a dict with 'params', not a {type(param_group).__name__}")
        names, params = _names_and_tensors(param_group["params"])
        if not self.defaults.get("differentiable") and not all(p.is_leaf or p.retains_grad for p in params):
            raise ValueError(
                "params holds a tensor computed from others, which gets no .grad; pass its leaves"
            )
        for name, default in self.defaults.items():
            if default is required and name not in param_group:
                raise ValueError(f"the option {name!r} has no default, so every parameter group must give it")
        named = bool(names) or "param_names" in param_group
        if self.param_groups and named != ("param_names" in self.param_groups[0]):
            raise ValueError(
                "some parameter groups name their parameters and others do not; name all or none"
            )
        distinct = set(params)
        if any(param in distinct for group in self.param_groups for param in group["params"]):
            raise ValueError("a parameter of the new group is in another group already; keep it in one")
        if len(distinct) < len(params):
            import warnings

            warnings.warn(
                "a parameter is listed twice in its group, so each step moves it twice", stacklevel=3
            )

        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def state_dict(self) -> StateDict:
        """The "state" and the "param_groups", with parameters replaced by numbers. Tensors are not copied."""
        for hook in list(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)
        packed = _state_dict.pack(self.state, self.param_groups)
        return _piped(self._optimizer_state_dict_post_hooks, self, packed)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Takes a copy of what `state_dict()` gave. Parameters are matched by their order."""
        state_dict = _piped(self._optimizer_load_state_dict_pre_hooks, self, dict(state_dict))
        state, groups = _state_dict.unpack(state_dict, self.param_groups)
        self.__setstate__({"state": state, "param_groups": groups})
        self._resumed = []
        for hook in list(self._optimizer_load_state_dict_post_hooks.values()):
            hook(self)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` before each step. It may return new `(args, kwargs)`."""
        return _register(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` after each step."""
        return _register(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer)` at the start of `state_dict()`."""
        return _register(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` on the result of `state_dict()`. It may return another."""
        return _register(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` on what is about to be loaded. It may return another."""
        return _register(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer)` at the end of `load_state_dict()`."""
        return _register(self._optimizer_load_state_dict_post_hooks, hook, prepend)


def __getattr__(name: str) -> Any:
    if name[:1] == "_" != name[1:2] and hasattr(
        helpers := submodule("penlight.optim", "_for_subclasses"), name
    ):
        return getattr(helpers, name)
    return submodule(__name__, name)
