"""Runs a model on proxies, and so records it as a graph."""

from __future__ import annotations

import inspect
import itertools
import math
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

from penlight import Generator, Tensor, nn
from penlight._core import pytree
from penlight._graph.codegen import _PyTreeCodeGen
from penlight._graph.graph import Graph
from penlight._graph.node import Argument
from penlight.fx import _patching, _watching
from penlight.fx._inputs import PH, PHBase, _assert_is_none, annotation, make_inputs
from penlight.fx._real_tensors import RealTensors
from penlight.fx._writes import keep_writes
from penlight.fx.graph_module import GraphModule
from penlight.fx.proxy import ParameterProxy, Proxy, TracerBase

__all__ = ["PH", "PHBase", "Tracer", "_assert_is_none", "is_fx_tracing", "symbolic_trace", "wrap"]
T = TypeVar("T")
_BUILT_IN = ("penlight.nn.", "penlight.ao.nn.", "torch.nn.", "torch.ao.nn.")
_PATCHING = """
    _Patcher _autowrap_check _orig_module_call _orig_module_getattr _patch_wrapped_functions compatibility
"""
_HOMES = dict.fromkeys(_PATCHING.split(), _patching.__name__) | {
    "functools": "functools",
    "FunctionType": "types",
    "ScriptObject": "penlight",
}


def __getattr__(name: str) -> Any:
    """What a library that writes its own `trace` takes from this module."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = import_module(_HOMES[name])
    return home if name == _HOMES[name] else getattr(home, name)


def is_fx_tracing() -> bool:
    """Whether this thread is in a symbolic trace."""
    return _watching._thread.watch is not None


is_fx_symbolic_tracing = is_fx_tracing


def wrap(fn_or_name: T) -> T:
    """Has calls of a function from this file become single nodes. Use it at the top level of the file."""
    name = getattr(fn_or_name, "__name__", None) if callable(fn_or_name) else fn_or_name
    if not isinstance(name, str):
        raise RuntimeError(f"wrap takes a function or its name, not {type(fn_or_name).__name__}")
    frame = sys._getframe(1)
    if frame.f_code.co_name != "<module>":
        raise NotImplementedError("wrap must be called at the top level of a file")
    frame.f_globals.setdefault(_watching.WRAPPED, set()).add(name)
    if "__name__" in frame.f_globals:  # generated code has none, and is looked at when its module is called
        _watching.FILES_THAT_WRAP[id(frame.f_globals)] = frame.f_globals
    return fn_or_name


def _tensors_of(root: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from root.named_parameters()
    yield from root.named_buffers()
    for path, module in root.named_modules():
        plain = ((name, value) for name, value in vars(module).items() if isinstance(value, Tensor))
        yield from ((f"{path}.{name}" if path else name, value) for name, value in plain)


class Tracer(TracerBase):
    """The functions of `autowrap_modules`, and `autowrap_functions`, become single nodes, as with `wrap`.

    With `param_shapes_constant`, the sizes of parameters are plain numbers.
    """

    root: nn.Module
    _real: RealTensors | None = None

    def __init__(
        self,
        autowrap_modules: Iterable[ModuleType] = (math,),
        autowrap_functions: Iterable[Callable[..., Any]] = (),
        param_shapes_constant: bool = False,
    ) -> None:
        self._autowrap_search, self._autowrap_functions = list(autowrap_modules), tuple(autowrap_functions)
        self.param_shapes_constant = param_shapes_constant
        self.tensor_attrs: dict[Tensor, str] = {}
        self.submodule_paths: dict[nn.Module, str] | None = None
        self.num_calls: Counter[str] = Counter()

    @property
    def _autowrap_function_ids(self) -> set[int]:
        return _watching.ids_of(self._autowrap_search, self._autowrap_functions)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        """Whether a call of `m` is one node. By default it is for the layers of `nn`, but for Sequential."""
        return type(m).__module__.startswith(_BUILT_IN) and not isinstance(m, nn.Sequential)

    def path_of_module(self, mod: nn.Module) -> str:
        """The module's dotted path from the root."""
        if mod not in (self.submodule_paths or ()):
            self.submodule_paths = {module: path for path, module in self.root.named_modules()}
        if mod not in (paths := self.submodule_paths or {}):
            raise NameError(
                f"forward calls a {type(mod).__name__} that is not a submodule of the traced module"
            )
        return paths[mod]

    def call_module(
        self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """Records a call of a leaf module, and runs any other."""
        path, outer = self.path_of_module(m), self.module_stack
        key = f"{path}@{self.num_calls[path]}" if self.num_calls[path] else path
        self.num_calls[path] += 1
        self.module_stack = OrderedDict({**outer, key: (path, type(m))})
        try:
            if self.is_leaf_module(m, path):
                return self.create_proxy("call_module", path, args, kwargs)
            return forward(*args, **kwargs)
        finally:
            self.module_stack = outer

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Proxy]) -> Any:
        """What the program gets for a module's member: one proxy for each parameter."""
        is_parameter = isinstance(attr_val, nn.Parameter)
        if not (is_parameter or (self.proxy_buffer_attributes and isinstance(attr_val, Tensor))):
            return attr_val
        if (path := self._path_of(attr_val)) is None:
            return attr_val
        if path not in parameter_proxy_cache:
            sized = {"proxy_factory_fn": lambda node: ParameterProxy(self, node, path, attr_val)}
            options: Any = sized if self.param_shapes_constant and is_parameter else {}
            parameter_proxy_cache[path] = self.create_proxy("get_attr", path, (), {}, **options)
        return parameter_proxy_cache[path]

    def _path_of(self, tensor: Tensor) -> str | None:
        if self._real is None and tensor not in self.tensor_attrs:  # a library's `trace` lists only some
            self.tensor_attrs = {
                each: path for path, each in reversed([*_tensors_of(self.root)])
            } | self.tensor_attrs
        return self.tensor_attrs.get(tensor)

    def get_fresh_qualname(self, prefix: str) -> str:
        """A name that the root does not have."""
        return next(name for at in itertools.count() if not hasattr(self.root, name := f"{prefix}{at}"))

    def _keep(self, value: Any, prefix: str) -> str:
        setattr(self.root, name := self.get_fresh_qualname(prefix), value)
        return name

    def create_arg(self, a: Any) -> Argument:
        """Also makes a tensor or a module a read of the root's attribute. A constant is put on the root."""
        if isinstance(a, Tensor):
            if self._real is not None and (copy := self._real.copy_of(a)):
                return copy
            if self._path_of(a) is None:
                if isinstance(a, nn.Parameter):
                    raise NameError("forward uses a parameter that the traced module does not hold")
                self.tensor_attrs[a] = self._keep(a, "_tensor_constant")
            return self.create_node("get_attr", self.tensor_attrs[a], (), {})
        if isinstance(a, nn.Module):
            return self.create_node("get_attr", self.path_of_module(a), (), {})
        if isinstance(a, Generator):
            return self.create_node("get_attr", self._keep(a, "_opaque_obj"), (), {})
        if isinstance(a, tuple) and hasattr(a, "_fields"):
            return self.create_node("call_function", type(a), self.create_arg(tuple(a)), {})
        return super().create_arg(a)

    def create_args_for_root(
        self, root_fn: Callable[..., Any], is_module: bool, concrete_args: Any = None
    ) -> tuple[Callable[..., Any], list[Any]]:
        """Makes the placeholders. Returns the function to call, and its arguments."""
        return make_inputs(self, root_fn, [self.root] if is_module else [], concrete_args)

    def _prepare(self, root: nn.Module, graph: Graph) -> list[Tensor]:
        self.root, self.graph, self.submodule_paths = root, graph, None
        self.num_calls = Counter()
        tensors = list(_tensors_of(root))
        self.tensor_attrs = {tensor: path for path, tensor in reversed(tensors)}
        return [tensor for _, tensor in tensors]

    def trace(self, root: nn.Module | Callable[..., Any], concrete_args: Any = None) -> Graph:
        """The graph of a module or a function. `self.root` then holds what the graph refers to."""
        holder, function, is_method = nn.Module(), root, False
        if isinstance(root, nn.Module):
            holder, function = root, getattr(root, self.traced_func_name)
            if is_method := inspect.ismethod(function) and function.__self__ is root:
                function = function.__func__
        self._real = RealTensors(self, self._prepare(holder, Graph(tracer_cls=type(self))))
        try:
            call, args = self.create_args_for_root(function, is_method, concrete_args)
            with _watching.Watch(self, self._autowrap_search, self._autowrap_functions) as watch, self._real:
                watch.start()
                watch.watch_wrapped()
                watch.look_at(function)
                result = call(*args)
            kind = annotation(function, "return")
            if isinstance(codegen := self.graph._codegen, _PyTreeCodeGen):
                result, spec = pytree.tree_flatten(result)
                codegen.pytree_info = codegen.pytree_info._replace(out_spec=spec)
            self.create_node("output", "output", (self.create_arg(result),), {}, type_expr=kind)
            constants = {path for each, path in self.tensor_attrs.items() if not self._real.is_state(each)}
        finally:
            self._real = self.submodule_paths = None
        keep_writes(self.graph, constants)
        return self.graph


def symbolic_trace(root: nn.Module | Callable[..., Any], concrete_args: Any = None) -> GraphModule:
    """A GraphModule that computes what `root` does. `concrete_args` fixes some inputs, by name."""
    tracer = Tracer()
    graph = tracer.trace(root, concrete_args)
    name = type(root).__name__ if isinstance(root, nn.Module) else getattr(root, "__name__", "GraphModule")
    return GraphModule(tracer.root, graph, name)
