"""Proxies, which stand for values and record what is done to them as nodes."""

from __future__ import annotations

import dataclasses
import dis
import enum
import numbers
import operator
import os
import sys
import traceback
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import dropwhile, islice
from types import FrameType
from typing import Any, NoReturn

import penlight
from penlight import Tensor
from penlight._aten.overloads import OpOverload, OpOverloadPacket
from penlight._graph.expressions import BINARY, UNARY
from penlight._graph.graph import Graph
from penlight._graph.node import Argument, Node, Target, map_aggregate
from penlight.fx._calls import AUGMENTED, as_node, written_by

_CONSTANTS = (
    *(str, bytes, int, float, complex, type(None), type(...), enum.Enum, Node, Tensor),
    *(penlight.dtype, penlight.device, penlight.layout, penlight.memory_format, OpOverload, OpOverloadPacket),
)
_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep


class TraceError(ValueError):
    """The program did something with a proxy that a graph cannot hold."""


def proxies_in(value: Any) -> list[Proxy]:
    found: list[Proxy] = []
    map_aggregate(value, lambda item: found.append(item) if isinstance(item, Proxy) else None)
    return found


class TracerBase:
    """Makes nodes in `graph` for its proxies. A subclass can change what each method records."""

    graph: Graph
    record_stack_traces = False
    check_mutable_operations = False
    trace_asserts = False
    proxy_buffer_attributes = False
    traced_func_name = "forward"
    module_stack: OrderedDict[str, tuple[str, type]] = OrderedDict()  # noqa: RUF012

    def create_node(
        self,
        kind: str,
        target: Target,
        args: tuple[Argument, ...],
        kwargs: dict[str, Argument],
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        if self.check_mutable_operations and kind == "call_function" and written_by(target, args, kwargs):
            raise RuntimeError(f"{target} writes to an argument, and check_mutable_operations is on")
        node = self.graph.create_node(kind, target, args, kwargs, name, type_expr)
        if self.module_stack:
            node.meta["nn_module_stack"] = self.module_stack.copy()
        if self.record_stack_traces:
            frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(_LIBRARY)]
            node.stack_trace = "".join(traceback.format_list(frames))
        return node

    def proxy(self, node: Node) -> Proxy:
        return Proxy(node, self)

    def create_proxy(
        self,
        kind: str,
        target: Target,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        name: str | None = None,
        type_expr: Any = None,
        proxy_factory_fn: Callable[[Node], Proxy] | None = None,
    ) -> Proxy:
        """Records a step whose arguments may hold proxies, and returns one for its result."""
        node = self.create_node(kind, target, self.create_arg(args), self.create_arg(kwargs), name, type_expr)
        return (proxy_factory_fn or self.proxy)(node)

    def create_arg(self, a: Any) -> Argument:
        """What a node holds for a value of the program."""
        if isinstance(a, Proxy):
            return a.node
        if hasattr(a, "__fx_create_arg__"):
            return a.__fx_create_arg__(self)
        if isinstance(a, tuple | list):
            items = [self.create_arg(item) for item in a]
            if hasattr(a, "_fields"):
                return type(a)(*items)
            return tuple(items) if isinstance(a, tuple) else items
        if isinstance(a, dict):
            if proxies_in(list(a)):
                raise RuntimeError("a traced value cannot be the key of a dict")
            return {key: self.create_arg(item) for key, item in a.items()}
        if isinstance(a, slice | range):
            return type(a)(*self.create_arg((a.start, a.stop, a.step)))
        if isinstance(a, _CONSTANTS):
            return a
        if isinstance(a, numbers.Number) and hasattr(a, "item"):  # one of NumPy's
            return a.item()
        if dataclasses.is_dataclass(a) and not isinstance(a, type):
            fields = {field.name: getattr(a, field.name) for field in dataclasses.fields(a) if field.init}
            return self.create_node("call_function", type(a), (), self.create_arg(fields))
        raise NotImplementedError(f"a graph cannot hold an argument of type {type(a).__name__}")

    def to_bool(self, obj: Proxy) -> bool:
        raise TraceError(
            f"control flow depends on the traced value {obj.node}; fix the input with concrete_args, or keep "
            "the code whole with fx.wrap or as a leaf module"
        )

    def iter(self, obj: Proxy) -> Iterator[Any]:
        raise TraceError(
            f"the length of the traced value {obj.node} is unknown, so it cannot be looped over or spread "
            "with * or **; index it, or keep the code whole with fx.wrap or as a leaf module"
        )

    def keys(self, obj: Proxy) -> Any:
        return Attribute(obj, "keys")()


class GraphAppendingTracer(TracerBase):
    """Lets proxies add to a graph that exists."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


def _instructions(frame: FrameType) -> Iterator[dis.Instruction]:
    """The one that the frame is running, and those after it."""
    ahead = (each for each in dis.get_instructions(frame.f_code) if each.offset >= frame.f_lasti)
    return (each for each in ahead if each.opname not in ("EXTENDED_ARG", "NOT_TAKEN", "TO_BOOL"))


class Proxy:
    """Stands for the value of `node`. Operators, methods and ops that are given it add nodes."""

    __array_ufunc__ = None  # so that NumPy's numbers leave an operator to this side
    __hash__ = object.__hash__

    def __init__(self, node: Node, tracer: TracerBase | None = None) -> None:
        self.node, self.tracer = node, tracer or GraphAppendingTracer(node.graph)

    def __repr__(self) -> str:
        return f"Proxy({self.node.name})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name.endswith("__") and not hasattr(operator, name):
            raise AttributeError(name)
        return Attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("data", "grad", "requires_grad") and type(self) in (Proxy, Attribute):
            self.tracer.create_proxy("call_function", setattr, (self, name, value), {})
        else:
            super().__setattr__(name, value)

    def __deepcopy__(self, memo: Any) -> Proxy:
        return self.clone()

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tracer.create_proxy("call_function", operator.setitem, (self, index, value), {})

    def __iter__(self) -> Iterator[Proxy]:
        step = next(_instructions(sys._getframe(1)))
        if step.opname == "UNPACK_SEQUENCE":  # as in `rows, columns = x.shape`
            return (self[at] for at in range(step.argval))  # type: ignore[index]
        return self.tracer.iter(self)

    def __bool__(self) -> bool:
        if self.tracer.trace_asserts:
            # From Python 3.13 a comparison asks for the truth itself, before the jump.
            steps = dropwhile(lambda step: step.opname == "COMPARE_OP", _instructions(sys._getframe(1)))
            _, second = islice(steps, 2)
            if second.opname == "LOAD_ASSERTION_ERROR" or second.argrepr == "AssertionError":
                self.tracer.create_proxy("call_function", penlight._assert, (self, "an assertion failed"), {})
                return True
        return self.tracer.to_bool(self)

    def __len__(self) -> NoReturn:
        raise RuntimeError("len() of a traced value is recorded only after fx.wrap('len') in the same file")

    def keys(self) -> Any:
        return self.tracer.keys(self)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Proxy:
        first, *others = proxies_in((args, kwargs))
        if any(other.tracer.graph is not first.tracer.graph for other in others):
            raise RuntimeError(f"{func} was given proxies of different graphs")
        return first.tracer.create_proxy(*as_node(func, args, kwargs or {}))


class Attribute(Proxy):
    """An attribute of a proxy. It becomes a node only if it is used as a value, and not called."""

    def __init__(self, root: Proxy, attr: str) -> None:
        self.root, self.attr, self.tracer = root, attr, root.tracer
        self._node: Node | None = None

    @property
    def node(self) -> Node:  # type: ignore[override]
        if self._node is None:
            self._node = self.tracer.create_proxy("call_function", getattr, (self.root, self.attr), {}).node
        return self._node

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", self.attr, (self.root, *args), kwargs)


class ParameterProxy(Proxy):
    """A parameter's proxy, whose sizes are the real ones."""

    def __init__(self, tracer: TracerBase, node: Node, name: str, param: Tensor) -> None:
        super().__init__(node, tracer)
        self.name, self.param = name, param

    def __getattr__(self, name: str) -> Any:
        is_size = name in ("shape", "size", "dim", "ndim", "numel", "nelement")
        return getattr(self.param, name) if is_size else super().__getattr__(name)


def _operator(function: Callable[..., Any], step: int) -> Callable[..., Proxy]:
    return lambda *operands: operands[0].tracer.create_proxy("call_function", function, operands[::step], {})


def _augmented(function: Callable[..., Any]) -> Callable[[Proxy, Any], Any]:
    def method(self: Proxy, other: Any) -> Any:
        result = function(self, other)
        if isinstance(result, Proxy) and result.node.target is function:
            result.node._in_place = AUGMENTED[function]
        return result

    return method


for _function, _twin in AUGMENTED.items():
    setattr(Proxy, f"__{_twin.__name__}__", _augmented(_function))
for _function in (*BINARY, *UNARY, operator.abs, operator.getitem):
    _name = _function.__name__.rstrip("_")
    setattr(Proxy, f"__{_name}__", _operator(_function, 1))
    if hasattr(Tensor, f"__r{_name}__"):
        setattr(Proxy, f"__r{_name}__", _operator(_function, -1))
