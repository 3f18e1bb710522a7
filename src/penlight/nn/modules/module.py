"""The base class of every layer and model."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self, TypeVar

import penlight
from penlight import Tensor
from penlight.nn.common_types import Device
from penlight.nn.modules._conversion import Conversion, _parse_to, keeping_aliases
from penlight.nn.modules._hooks import (
    Hooks,
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_hooks_always_called,
    _global_forward_hooks_with_kwargs,
    _global_forward_pre_hooks,
    register_module_backward_hook,
    register_module_buffer_registration_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from penlight.nn.modules._later_settings import add_later_settings
from penlight.nn.modules._members import (
    TABLES,
    _global_buffer_registration_hooks,
    _global_module_registration_hooks,
    _global_parameter_registration_hooks,
    stored_modules,
)
from penlight.nn.modules._state import _EXTRA_STATE_KEY_SUFFIX, State, _IncompatibleKeys, _WrappedHook
from penlight.nn.parameter import is_lazy

__all__ = [
    "_EXTRA_STATE_KEY_SUFFIX",
    "Module",
    "_IncompatibleKeys",
    "_WrappedHook",
    "_global_backward_hooks",
    "_global_backward_pre_hooks",
    "_global_buffer_registration_hooks",
    "_global_forward_hooks",
    "_global_forward_hooks_always_called",
    "_global_forward_hooks_with_kwargs",
    "_global_forward_pre_hooks",
    "_global_module_registration_hooks",
    "_global_parameter_registration_hooks",
    "register_module_backward_hook",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

_HOOK_TABLES = (
    "_backward_pre_hooks",
    "_backward_hooks",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def _blank_attributes() -> dict[str, Any]:
    """What every module has. The names are PyTorch's, because pickles hold them."""
    attributes: dict[str, Any] = {"training": True, "_is_full_backward_hook": None}
    attributes["_non_persistent_buffers_set"] = set()
    for name in TABLES:
        attributes[name] = {}
    for name in _HOOK_TABLES:
        attributes[name] = OrderedDict()
    return attributes


def _forward_unimplemented(self: Module, *input: Any, **kwargs: Any) -> Any:
    """Computes the output. Subclasses define it; call the module itself, so that hooks run."""
    raise NotImplementedError(f"{type(self).__name__} cannot be called: it defines no forward() method")


def _addindent(s_: str, numSpaces: int) -> str:
    return s_.replace("\n", "\n" + " " * numSpaces)


class Module(Hooks, State):
    """A layer or a model: a tree of parameters, buffers and child modules, with a `forward` method."""

    training: bool
    call_super_init = False
    dump_patches = False
    T_destination = TypeVar("T_destination", bound=dict[str, Any])
    forward: Callable[..., Any] = _forward_unimplemented

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}() takes no arguments, but got {[*args, *kwargs]}")
        self.__dict__.update(_blank_attributes())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__.copy()
        for hook in self._forward_pre_hooks.values():
            # A weight that a hook computes before each call is copied without its history.
            if isinstance(derived := state.get(getattr(hook, "derived_name", "")), Tensor):
                state[hook.derived_name] = derived.detach()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_blank_attributes() | state)  # older files lack the newer kinds of hook
        add_later_settings(type(self), self.__dict__, is_early="_non_persistent_buffers_set" not in state)

    def train(self, mode: bool = True) -> Self:
        """Switches this module and all below it to training, or with False to evaluation."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Switches this module and all below it to evaluation."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreezes every parameter, or with False freezes it."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradient of every parameter, or fills it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif (grad := parameter.grad) is not None:
                (grad.requires_grad_(False) if grad.grad_fn is None else grad.detach_()).zero_()

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Replaces every parameter, gradient and buffer by `fn` of it. Every conversion passes here."""
        conversion = fn if isinstance(fn, Conversion) else Conversion(fn)
        for child in self.children() if recurse else ():
            child._apply(conversion)
        for table, convert in ((self._parameters, conversion.parameter), (self._buffers, conversion.buffer)):
            for name, tensor in table.items():
                if tensor is not None:
                    table[name] = convert(tensor)
        return self

    def _cast(self, cast: Callable[[Tensor], Tensor], memory_format: Any = None) -> Self:
        tables = (table for each in stored_modules(self) for table in (each._parameters, each._buffers))
        stored = {id(tensor): tensor for table in tables for tensor in table.values() if tensor is not None}
        convert = keeping_aliases(cast, stored.values())
        if memory_format is None:
            return self._apply(convert)
        ranks = {penlight.channels_last: (4,), penlight.channels_last_3d: (5,)}.get(memory_format, (4, 5))

        def convert_and_arrange(tensor: Tensor) -> Tensor:
            result = convert(tensor)
            return (
                result.to(memory_format=memory_format)
                if not is_lazy(result) and result.dim() in ranks
                else result
            )

        return self._apply(convert_and_arrange)

    def _cast_floats(self, dtype: penlight.dtype) -> Self:
        return self._cast(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Converts in place to a `device`, a `dtype`, both of a `tensor`, or a `memory_format`.

        Integer tensors keep their type. Tensors that were tied or shared a storage still do.
        """
        device, dtype, _, memory_format = _parse_to(*args, **kwargs)
        if not (dtype is None or dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"to: a module converts only to floating-point and complex types, not {dtype}")

        def cast(tensor: Tensor) -> Tensor:
            if tensor.is_meta and device is not None and device.type != "meta":
                raise NotImplementedError(
                    f"to: a meta tensor has no values to move to {device}; use to_empty()"
                )
            inexact = tensor.is_floating_point() or tensor.is_complex()
            return tensor.to(device or tensor.device, dtype if dtype and inexact else tensor.dtype)

        return self._cast(cast, memory_format)

    def to_empty(self, *, device: Device, recurse: bool = True) -> Self:
        """Moves to `device` without copying the values."""
        return self._apply(lambda tensor: penlight.empty_like(tensor, device=device), recurse=recurse)

    def type(self, dst_type: penlight.dtype | str) -> Self:
        """Converts every parameter and buffer, integer ones too."""
        return self._cast(lambda tensor: tensor.type(dst_type))

    def float(self) -> Self:
        """Converts the floating-point tensors to float32."""
        return self._cast_floats(penlight.float32)

    def double(self) -> Self:
        """Converts the floating-point tensors to float64."""
        return self._cast_floats(penlight.float64)

    def half(self) -> Self:
        """Converts the floating-point tensors to float16."""
        return self._cast_floats(penlight.float16)

    def bfloat16(self) -> Self:
        """Converts the floating-point tensors to bfloat16."""
        return self._cast_floats(penlight.bfloat16)

    def cpu(self) -> Self:
        """Moves to the CPU."""
        return Module.to(self, "cpu")

    def cuda(self, device: Device = None) -> Self:
        """Moves to a CUDA device."""
        return self._cast(lambda tensor: tensor.cuda(device))

    def _replicate_for_data_parallel(self) -> Self:
        """A shallow copy with tables of its own, and no parameters yet. NNCF wraps this method."""
        replica = object.__new__(type(self))
        vars(replica).update(vars(self), _parameters={}, _is_replica=True)
        vars(replica).update(_buffers=dict(self._buffers), _modules=dict(self._modules))
        return replica

    def share_memory(self) -> Self:
        """Moves every tensor to memory that other processes can map."""
        return self._apply(lambda tensor: tensor.share_memory_())

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Checks the arguments of `compile`. The module goes on running eagerly, which is fused already."""
        penlight.compile(self.forward, *args, **kwargs)

    def _get_name(self) -> str:
        return self.__class__.__name__

    def extra_repr(self) -> str:
        """The settings that the repr shows between the brackets."""
        return ""

    def _describe_children(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._describe_children()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join([extra, *children] if extra else children)
        return f"{self._get_name()}(\n  {_addindent(body, 2)}\n)"
