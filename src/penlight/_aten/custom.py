"""An op that a program defines. A call passes every op's stages: vmap, autograd, modes, a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from penlight import _C
from penlight._aten import modes
from penlight._aten.overloads import OpOverload, OpOverloadPacket
from penlight._aten.schema import FunctionSchema
from penlight._core.grad_mode import no_grad
from penlight._core.pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import parts_of
from penlight._dispatch.registry import OPS
from penlight._names import upcalls
from penlight.autograd.function import Function

Callback = Callable[..., Any]
# The keys of `kernels` besides kinds of device.
ANY_DEVICE, DEFINITION, AUTOGRAD = "any device", "definition", "autograd"


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class CustomOverload(OpOverload):
    """An `opaque` op hides its kernel from autograd, and returns only new tensors."""

    def __init__(self, schema: FunctionSchema, packet: OpOverloadPacket, opaque: bool) -> None:
        super().__init__(schema, packet)
        self.opaque = opaque
        self.kernels: dict[str, Callback] = {}
        self.dispatch_rules: dict[type, Callback] = {}
        self.autocast_types: dict[str, Any] = {}
        self.backward: Callback | None = None
        self.setup_context: Callback | None = None
        self.vmap_rule: Callback | None = None

    def _device_kind(self, values: dict[str, Any]) -> str:
        if tensors := _tensors(values):
            return next((tensor.device.type for tensor in tensors if not tensor.is_cpu), "cpu")
        return str(values.get("device") or "cpu").partition(":")[0]

    def run(self, values: dict[str, Any]) -> Any:
        kind = self._device_kind(values)
        if kind in self.autocast_types and upcalls.is_autocast_enabled(kind):

            def cast(tensor: Tensor) -> Tensor:
                return tensor.to(self.autocast_types[kind]) if upcalls.is_eligible(tensor, kind) else tensor

            with upcalls.autocast(kind, enabled=False):
                return self.run(tree_map_only(Tensor, cast, values))
        tensors = _tensors(values)
        records = _C.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        has_levels = any(map(parts_of, tensors))
        has_rules = self.backward or (has_levels and self.vmap_rule)
        if not has_rules and DEFINITION in self.kernels and not {kind, ANY_DEVICE} & self.kernels.keys():
            return self._call(self.kernels[DEFINITION], values)
        if records and AUTOGRAD in self.kernels:
            return self._call(self.kernels[AUTOGRAD], values)
        written = self._written(values)
        if records and self.opaque and any(not tensor.is_leaf for tensor in written):
            raise NotImplementedError(
                f"{self.name()} writes to a tensor with history, which autograd cannot follow"
            )
        if has_levels and written:
            raise NotImplementedError(f"vmap and forward mode cannot follow the writes of {self.name()}")
        if has_levels or (records and (self.opaque or self.backward or self._is_watched(values))):
            return self._as_one_step(values)
        return self._below_autograd(values)

    def _call(self, function: Callback, values: dict[str, Any]) -> Any:
        args, kwargs = self._schema.spelt(values, short=not self.opaque)
        return function(*args, **kwargs)

    def _written(self, values: dict[str, Any]) -> list[Tensor]:
        return _tensors([values[each.name] for each in self._schema.arguments if each.is_write])

    def _is_watched(self, values: dict[str, Any]) -> bool:
        return bool(modes.thread.stack or modes.watching_types(values, ()))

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
        keys = (kind,) if kind == "meta" and self.opaque else (kind, ANY_DEVICE, DEFINITION)
        kernel = next((self.kernels[key] for key in keys if key in self.kernels), None)
        if kernel is None:
            if kind == "meta" and not self._schema.returns:
                return None
            raise NotImplementedError(f"{self.name()} has no function for the {kind} device")
        if not self.opaque:
            return self._call(kernel, values)
        with no_grad():
            result = self._call(kernel, values)
        seen = _tensors(values)
        for output in _tensors(result):
            if any(_C.same_storage(output, other) for other in seen):
                raise RuntimeError(
                    f"{self.name()} returned memory of an input or of another result; clone() it"
                )
            seen.append(output)
        return result

    def _loop(self, info: Any, in_dims: Any, args: Any, kwargs: Any) -> Any:
        """The rule of an op that has none: one call for each slice."""
        if not info.batch_size:
            raise RuntimeError(f"vmap over no slices needs a rule for {self.name()}; use register_vmap")
        (leaves, shape), dims = tree_flatten(args), tree_leaves(in_dims)
        results = [
            tree_flatten(
                self(
                    *tree_unflatten([x if dim is None else x[at] for x, dim in zip(leaves, dims)], shape),
                    **kwargs,
                )
            )
            for at in range(info.batch_size)
        ]
        columns = zip(*(outputs for outputs, _ in results))
        return tree_unflatten([OPS["stack"](column) for column in columns], results[0][1]), 0

    def _as_one_step(self, values: dict[str, Any]) -> Any:
        """Through a Function of the arguments' leaves, so that tensors in lists get gradients too."""
        op, (args, kwargs) = self, self._schema.spelt(values, short=False)
        if any(parts_of(x) or (x.requires_grad and _C.is_grad_enabled()) for x in _tensors(kwargs)):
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
                if op.setup_context:
                    extra = {"keyword_only_inputs": kwargs} if kwargs else {}
                    given, made = tree_unflatten(leaves, inputs), tree_unflatten(output, outputs)
                    with_nested_needs(ctx, op.setup_context, ctx=ctx, inputs=given, output=made, **extra)

            @staticmethod
            def backward(ctx: Any, *gradients: Any) -> Any:
                if op.backward is None:
                    raise RuntimeError(f"{op.name()} has no derivative; give it one with register_autograd")
                given = tree_unflatten(gradients, outputs)
                found = with_nested_needs(
                    ctx, op.backward, ctx, *(given if len(op._schema.returns) > 1 else [given])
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
                if op.vmap_rule:
                    dims = tuple(dim if _tensors(arg) else None for arg, dim in zip(given, dims))
                    result, out_dims = op.vmap_rule(info, dims, *given, **kwargs)
                else:
                    result, out_dims = op._loop(info, dims, given, kwargs)
                nested = isinstance(out_dims, list | tuple)
                return flattened(result), tuple(tree_leaves(out_dims)) if nested else out_dims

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
