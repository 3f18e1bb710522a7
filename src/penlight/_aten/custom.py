"""An op that a program defines.

A call enters the core's dispatcher, as any op's does. Below the profiler and autocast, its derivative and its
vmap rule are those of a `Function`, and then modes and subclasses are offered the call.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from penlight import _C
from penlight._aten import modes
from penlight._aten.fakes import fake_call
from penlight._aten.keys import ANY_DEVICE, AUTOCAST, AUTOGRAD, DEFINITION, fallthrough_kernel, keys_from
from penlight._aten.overloads import Entries, OpOverload, OpOverloadPacket
from penlight._aten.schema import FunctionSchema, as_declared
from penlight._core.grad_mode import no_grad
from penlight._core.pytree import tree_flatten, tree_leaves, tree_unflatten
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import named
from penlight._dispatch.facts import AUTOCAST_BITS
from penlight._dispatch.levels import parts_of
from penlight._dispatch.registry import OPS, Op
from penlight.autograd.function import Function

Callback = Callable[..., Any]


def tensors_of(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _op_for(overload: CustomOverload) -> Op:
    """The core never frees an op, so it must not keep the overload and its kernels alive."""
    target = weakref.proxy(overload)

    def definition(*args: Any) -> Any:
        return target._interpret({each.name: value for each, value in zip(target._schema.arguments, args)})

    # Autocast stays on for the ops that a kernel calls, unless the op has a kernel for autocast.
    facts = {"autocast": "parts", "tags": "writes" * overload._schema.is_mutable}
    named(overload.name(), "A custom op.", "", **facts)(definition)
    return OPS.pop(overload.name())  # that table is of penlight's own ops


class CustomOverload(OpOverload):
    """An `opaque` op hides its kernel from autograd, and returns only new tensors."""

    def __init__(self, schema: FunctionSchema, packet: OpOverloadPacket, opaque: bool) -> None:
        super().__init__(schema, packet)
        self.opaque = opaque
        self.disabled: set[str] = set()  # roles
        self.rules = Entries()  # "backward", "setup_context" and "vmap"
        self.op = _op_for(self)

    def _device_kind(self, values: dict[str, Any]) -> str:
        if tensors := tensors_of(values):
            return next((tensor.device.type for tensor in tensors if not tensor.is_cpu), "cpu")
        return str(values.get("device") or "cpu").partition(":")[0]

    def run(self, values: dict[str, Any]) -> Any:
        return self.op(*values.values())

    def _interpret(self, values: dict[str, Any]) -> Any:
        kind = self._device_kind(values)
        if _C.get_autocast() & AUTOCAST_BITS.get(kind, 0) and (role := self._role(f"{AUTOCAST} {kind}")):
            return self._call(role, values)
        tensors = tensors_of(values)
        records = _C.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        has_levels = any(map(parts_of, tensors))
        has_rules = "backward" in self.rules or (has_levels and "vmap" in self.rules)
        if not has_rules and self._role(kind, ANY_DEVICE, DEFINITION) == DEFINITION:
            return self._call(DEFINITION, values)
        if records and (role := self._role(f"{AUTOGRAD} {kind}", AUTOGRAD)):
            return self._call(role, values)
        written = self._written(values)
        returns_written = any(each.is_write for each in self._schema.returns)
        if records and self.opaque and any(returns_written or not tensor.is_leaf for tensor in written):
            raise NotImplementedError(f"autograd cannot follow the writes of {self.name()}; use no_grad()")
        if has_levels and written:
            raise NotImplementedError(f"vmap and forward mode cannot follow the writes of {self.name()}")
        if has_levels or (records and (self.opaque or "backward" in self.rules or self._is_watched(values))):
            return self._as_one_step(values)
        return self._below_autograd(values)

    def _role(self, *roles: str) -> str | None:
        """The first for which the op has a kernel."""
        usable = (role for role in roles if role not in self.disabled)
        return next(
            (role for role in usable if self.kernels.get(role) not in (None, fallthrough_kernel)), None
        )

    def kernel_for(self, role: str) -> Callback | None:
        """The one that a call would run. It takes a key set first."""
        stage, _, kind = role.partition(" ")
        below = (AUTOGRAD,) if stage == AUTOGRAD else () if kind else (ANY_DEVICE, DEFINITION)
        found = self._role(role, *below)
        return self.kernels[found] if found else None

    def declares_gradients(self, values: dict[str, Any]) -> bool:
        kind = self._device_kind(values)
        has_key = {AUTOGRAD, f"{AUTOGRAD} {kind}"} & self.kernels.keys()
        return (
            bool(self.opaque or "backward" in self.rules or has_key) or self._role(kind, ANY_DEVICE) is None
        )

    def _call(self, role: str, values: dict[str, Any]) -> Any:
        args, kwargs = self._schema.spelt(values, short=not self.opaque)
        return self.kernels[role](keys_from(role, self._device_kind(values)), *args, **kwargs)

    def _written(self, values: dict[str, Any]) -> list[Tensor]:
        return tensors_of([values[each.name] for each in self._schema.arguments if each.is_write])

    def _is_watched(self, values: dict[str, Any]) -> bool:
        return bool(modes.thread.stack or modes.watching_types(values, ()))

    def bind(self, args: Any, kwargs: Any) -> dict[str, Any]:
        values = super().bind(args, kwargs)
        return {each.name: as_declared(each.type, values[each.name]) for each in self._schema.arguments}

    def _below_autograd(self, values: dict[str, Any]) -> Any:
        written = [(tensor, tensor._version) for tensor in self._written(values) if not tensor.is_inference()]
        try:
            if self._is_watched(values):
                return modes.offer(self, *self._schema.spelt(values))
            return self._run_kernel(values)
        finally:
            for tensor, version in written:
                if tensor._version == version:
                    _C.mark_written(tensor)

    def _run_kernel(self, values: dict[str, Any]) -> Any:
        kind = self._device_kind(values)
        role = (
            self._role(kind) if kind == "meta" and self.opaque else self._role(kind, ANY_DEVICE, DEFINITION)
        )
        if role is None:
            if kind == "meta" and all(each.is_write for each in self._schema.returns):
                return self._returned_arguments(values)
            remedy = "register_fake" if kind == "meta" else "register_kernel"
            raise NotImplementedError(f"{self.name()} has no function for the {kind} device; use {remedy}")
        with fake_call() if kind == "meta" else nullcontext(), no_grad() if self.opaque else nullcontext():
            result = self._call(role, values)
        if self.opaque:
            self._check_aliases(values, result)
        return result

    def _returned_arguments(self, values: dict[str, Any]) -> Any:
        """The result of an op that returns only what it has written to."""
        by_alias = {each.alias_info: values[each.name] for each in self._schema.arguments}
        found = tuple(by_alias[each.alias_info] for each in self._schema.returns)
        return found[0] if len(found) == 1 else found or None

    def _check_aliases(self, values: dict[str, Any], result: Any) -> None:
        if self._schema.returns and all(each.is_write for each in self._schema.returns):
            if [*map(id, tensors_of(result))] != [*map(id, tensors_of(self._returned_arguments(values)))]:
                raise RuntimeError(f"{self.name()} must return the arguments that it writes to")
            return
        seen = tensors_of(values)
        for output in tensors_of(result):
            if any(_C.same_storage(output, other) for other in seen):
                raise RuntimeError(
                    f"{self.name()} returned memory of an input or of another result; clone() it"
                )
            seen.append(output)

    def _as_one_step(self, values: dict[str, Any]) -> Any:
        """Through a Function of the arguments' leaves, so that tensors in lists get gradients too."""
        op, (args, kwargs) = self, self._schema.spelt(values, short=False)
        if any(parts_of(x) or (x.requires_grad and _C.is_grad_enabled()) for x in tensors_of(kwargs)):
            raise NotImplementedError(f"{self.name()}: gradients and vmap reach only positional arguments")
        leaves, inputs = tree_flatten(args)
        widths = [len(tree_leaves(arg)) for arg in args]
        outputs: Any = None
        required = len(self._schema.spelt(values)[0])
        count = len(args)

        def flattened(result: Any) -> tuple[Any, ...]:
            nonlocal outputs
            found, outputs = tree_flatten(result)
            return tuple(found)

        class Step(Function):
            @staticmethod
            def forward(*leaves: Any) -> Any:
                return flattened(op._below_autograd(op.bind(tree_unflatten(leaves, inputs), kwargs)))

            @staticmethod
            def setup_context(ctx: Any, leaves: tuple[Any, ...], output: Any) -> None:
                if setup := op.rules.get("setup_context"):
                    extra = {"keyword_only_inputs": kwargs} if kwargs else {}
                    given, made = tree_unflatten(leaves, inputs), tree_unflatten(output, outputs)
                    with_nested_needs(ctx, setup, ctx=ctx, inputs=given, output=made, **extra)

            @staticmethod
            def backward(ctx: Any, *gradients: Any) -> Any:
                if "backward" not in op.rules:
                    raise RuntimeError(f"{op.name()} has no derivative; give it one with register_autograd")
                given = tree_unflatten(gradients, outputs)
                found = with_nested_needs(
                    ctx, op.rules["backward"], ctx, *(given if len(op._schema.returns) > 1 else [given])
                )
                found = found if isinstance(found, tuple) else (found,)
                # Arguments that were left at their defaults need no entry.
                if not required <= len(found) <= count:
                    raise RuntimeError(f"{op.name()}: got {len(found)} gradients for {count} arguments")
                flat: list[Any] = []
                for each, width in zip((*found, *[None] * count), widths):
                    part = [None] * width if each is None else tree_leaves(each)
                    if len(part) != width:
                        raise RuntimeError(f"{op.name()}: got {len(part)} gradients for a list of {width}")
                    flat += part
                return tuple(flat)

            @staticmethod
            def vmap(info: Any, in_dims: Any, *leaves: Any) -> Any:
                given, dims = tree_unflatten(leaves, inputs), tree_unflatten(in_dims, inputs)
                if "vmap" not in op.rules:
                    return looped(info, in_dims, leaves)
                dims = tuple(dim if tensors_of(arg) else None for arg, dim in zip(given, dims))
                result, out_dims = op.rules["vmap"](info, dims, *given, **kwargs)
                nested = isinstance(out_dims, list | tuple)
                return flattened(result), tuple(tree_leaves(out_dims)) if nested else out_dims

        def looped(level: Any, in_dims: Any, leaves: Any) -> Any:
            """The level's own loop, as for any op without a rule."""
            mapped = [leaf if dim is None else level.join(leaf) for leaf, dim in zip(leaves, in_dims)]
            found = level.loop(
                lambda *row: flattened(op(*tree_unflatten(row, inputs), **kwargs)), mapped, op.name()
            )
            return tuple(level.whole(x) if isinstance(x, Tensor) else x for x in found), 0

        def with_nested_needs(context: Any, function: Callback, /, *args: Any, **kwargs: Any) -> Any:
            flat = context.needs_input_grad
            nested = tree_unflatten(flat, inputs)
            context.needs_input_grad = tuple(need if any(tree_leaves(need)) else False for need in nested)
            try:
                return function(*args, **kwargs)
            finally:
                context.needs_input_grad = flat

        Step._context_type.__name__ = f"{self.namespace}_{self._opname}Backward"
        results = Step.apply(*leaves)
        return tree_unflatten(results, outputs)
