"""Counts the arithmetic of matrix products and convolutions. A multiply-add is two operations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from math import prod
from typing import Any, Self

from penlight._aten.modes import TorchDispatchMode
from penlight._aten.showing import own_overload
from penlight._aten.table import aten
from penlight._core.pytree import tree_leaves, tree_map_only
from penlight._core.tensor import Tensor
from penlight._dispatch.registry import OPS
from penlight.nn.modules.module import Module, register_module_forward_hook, register_module_forward_pre_hook

__all__ = ["FlopCounterMode", "register_flop_formula"]

Formula = Callable[..., int]
flop_registry: dict[Any, Formula] = {}  # each takes the op's arguments, and its result as `out_val`


def _on_shapes(formula: Formula) -> Formula:
    def on_tensors(*args: Any, out_val: Any, **kwargs: Any) -> int:
        args, kwargs, shape = tree_map_only(Tensor, lambda tensor: tensor.shape, (args, kwargs, out_val))
        return formula(*args, out_shape=shape, **kwargs)

    return formula if getattr(formula, "_get_raw", False) else on_tensors


def register_flop_formula(targets: Any, get_raw: bool = False) -> Callable[[Formula], Formula]:
    """Decorates the formula of some ops. It gets shapes for tensors, and `out_shape`, unless `get_raw`."""

    def register(formula: Formula) -> Formula:
        for target in tree_leaves(targets):
            if target in flop_registry:
                raise RuntimeError(f"{target} has a formula already")
            flop_registry[target] = formula if get_raw else _on_shapes(formula)
        return formula

    return register


def _own(name: str) -> Any:
    return own_overload(OPS[name], False).overloadpacket


@register_flop_formula([aten.mm, aten.bmm])
def _product(left: Any, right: Any, *rest: Any, out_shape: Any, **options: Any) -> int:
    return 2 * prod(out_shape) * left[-1]


@register_flop_formula([aten.addmm, aten.baddbmm, aten.addmm_, aten.baddbmm_])
def _added_product(input: Any, left: Any, *rest: Any, out_shape: Any, **options: Any) -> int:
    return 2 * prod(out_shape) * left[-1]


@register_flop_formula(aten.convolution)
def _convolution(input: Any, weight: Any, *rest: Any, out_shape: Any) -> int:
    is_transposed = rest[4]
    return 2 * prod(input if is_transposed else out_shape) * prod(weight[1:])


@register_flop_formula(_own("_conv_forward"))
def _uneven_convolution(input: Any, weight: Any, *rest: Any, out_shape: Any) -> int:
    return 2 * prod(out_shape) * prod(weight[1:])


@register_flop_formula(_own("_conv_transposed"))
def _uneven_transposed_convolution(input: Any, weight: Any, *rest: Any, out_shape: Any) -> int:
    return 2 * prod(input) * prod(weight[1:])


@register_flop_formula(_own("_conv_weight_gradient"))
def _weight_gradient(input: Any, gradient: Any, *rest: Any, out_shape: Any) -> int:
    return 2 * prod(gradient) * prod(out_shape[1:])


class _Places:
    """Which modules are running. In a backward pass, they are those that made the node that is running."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.current: tuple[str, ...] = ("Global",)
        self._names: dict[Module, str] = {}
        self._claimed: set[Any] = set()
        self._cleanup = cleanup
        cleanup.callback(register_module_forward_pre_hook(self._enter).remove)
        cleanup.callback(register_module_forward_hook(self._leave, always_call=True).remove)

    def _enter(self, module: Module, args: Any) -> None:
        if module not in self._names:
            for name, member in module.named_modules(prefix=type(module).__name__):
                self._names.setdefault(member, name)
        self._claim(args)
        self.current += (self._names[module],)

    def _leave(self, module: Module, args: Any, output: Any) -> None:
        self._claim(output)
        self.current = self.current[:-1] or self.current

    def _go_to(self, places: tuple[str, ...], *gradients: Any) -> None:
        self.current = places

    def _claim(self, tree: Any) -> None:
        nodes = [leaf.grad_fn for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
        while nodes:
            node = nodes.pop()
            if node is not None and node not in self._claimed:
                self._claimed.add(node)
                self._cleanup.callback(node.register_prehook(partial(self._go_to, self.current)).remove)
                self._cleanup.callback(node.register_hook(partial(self._go_to, ("Global",))).remove)
                nodes += [earlier for earlier, _ in node.next_functions]


class FlopCounterMode(TorchDispatchMode):
    """Counts while it is entered, and with `display` prints a table on leaving. `mods` need not be given."""

    def __init__(
        self,
        mods: Any = None,
        depth: int = 2,
        display: bool = True,
        custom_mapping: dict[Any, Formula] | None = None,
    ) -> None:
        self.depth, self.display = depth, display
        self.flop_registry = flop_registry | {
            op: _on_shapes(each) for op, each in (custom_mapping or {}).items()
        }
        self.flop_counts: dict[str, dict[Any, int]] = defaultdict(lambda: defaultdict(int))

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._cleanup = ExitStack()
        self._places: _Places | None = _Places(self._cleanup)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self._cleanup.close()
        self._places = None
        if self.display:
            print(self.get_table())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._places and (formula := self.flop_registry.get(func.overloadpacket)):
            count = formula(*args, **(kwargs or {}), out_val=result)
            for place in dict.fromkeys(self._places.current):
                self.flop_counts[place][func.overloadpacket] += count
        return result

    def get_total_flops(self) -> int:
        """The sum over all ops."""
        return sum(self.flop_counts.get("Global", {}).values())

    def get_flop_counts(self) -> dict[str, dict[Any, int]]:
        """The count of each op, under "Global" and under the path of each module that ran it."""
        return {place: dict(counts) for place, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        """The counts as text, for modules that are nested at most `depth` deep."""
        rows = [("Module", "FLOP", "% Total")]
        total = self.get_total_flops() or 1
        for place in sorted(self.flop_counts, key=lambda place: (place != "Global", place)):
            level, counts = place.count(".") + (place != "Global"), self.flop_counts[place]
            if level <= (self.depth if depth is None else depth):
                for label, count in [
                    (place, sum(counts.values())),
                    *((f" - {op}", n) for op, n in counts.items()),
                ]:
                    rows.append((" " * level + label, f"{count:,}", f"{count / total:.2%}"))
        left, middle = (max(len(row[at]) for row in rows) for at in (0, 1))
        return "\n".join(f"{label:{left}}  {count:>{middle}}  {share:>7}" for label, count, share in rows)
