"""A module whose `forward` is generated from a graph."""

from __future__ import annotations

import copy
import itertools
import linecache
import os
import textwrap
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from penlight import Tensor, nn
from penlight._graph.codegen import PythonCode, _PyTreeCodeGen
from penlight._graph.graph import Graph
from penlight._graph.names import follow

_USER_PRESERVED_ATTRIBUTES_KEY = "_user_preserved_attributes"
_serial = itertools.count()


def _compiled(code: PythonCode, name: str) -> Callable[..., Any]:
    """The function. Tracebacks and `inspect` find its source for as long as it lives."""
    filename = f"<eval_with_key>.{next(_serial)}"
    scope = dict(code.globals)
    exec(compile(code.src, filename, "exec", dont_inherit=True), scope)
    linecache.cache[filename] = (len(code.src), None, code.src.splitlines(keepends=True), filename)
    weakref.finalize(scope[name], linecache.cache.pop, filename, None).atexit = False
    return scope[name]


def _owner(root: nn.Module, target: str) -> tuple[nn.Module, str]:
    """The module that is to hold the end of a dotted path, with empty ones made on the way, and that end."""
    *path, name = target.split(".")
    for step in path:
        if getattr(root, step, None) is None:
            setattr(root, step, nn.Module())
        root = getattr(root, step)
    return root, name


def _assign_attr(from_obj: Any, to_module: nn.Module, target: str, persistent: bool = True) -> None:
    owner, name = _owner(to_module, target)
    if getattr(owner, name, owner) is from_obj:  # it came with a module that is shared whole
        return
    if isinstance(from_obj, Tensor) and not isinstance(from_obj, nn.Parameter):
        owner.register_buffer(name, from_obj, persistent)
    else:
        setattr(owner, name, from_obj)


def _copy_attr(from_module: nn.Module, to_module: nn.Module, target: str) -> None:
    """Shares the attribute at a dotted path. A plain tensor becomes a buffer."""
    path, _, name = target.rpartition(".")
    source = follow(from_module, path) if path else from_module
    is_kept = name not in getattr(source, "_non_persistent_buffers_set", ())
    _assign_attr(getattr(source, name), to_module, target, is_kept)


class _CodeOnlyModule(nn.Module):
    """A module made of the attributes of another."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__()
        vars(self).update(body)


class GraphModule(nn.Module):
    """Takes from `root`, a module or a dict by dotted paths, what the graph refers to, without copying it.

    Call `recompile` after changing the graph in place.
    """

    __jit_unused_properties__ = ("graph", "code")
    _deepcopy_hooks: tuple[Callable[..., Any], ...] = ()
    _graph: Graph
    _code: str

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Each instance gets a class of its own, to hold its `forward`."""
        base = next(kind for kind in cls.__mro__ if "_holds_forward" not in vars(kind))
        members = {"_holds_forward": True, "__module__": base.__module__}
        return super().__new__(type(base)(base.__name__, (base,), members))

    def __init__(
        self, root: nn.Module | dict[str, Any], graph: Graph, class_name: str = "GraphModule"
    ) -> None:
        super().__init__()
        type(self).__name__ = class_name
        if not isinstance(graph, Graph):
            raise AssertionError(f"GraphModule needs a Graph, not {type(graph).__name__}")
        targets = [node.target for node in graph.nodes if node.op in ("get_attr", "call_module")]
        if taken := {target.partition(".")[0] for target in targets} & {"meta", *vars(GraphModule)}:
            raise RuntimeError(f"a GraphModule needs the names {sorted(taken)} itself; rename those members")
        if isinstance(root, nn.Module):
            self.training = root.training
            for target in targets:
                _copy_attr(root, self, target)
            for path, child in self.named_modules():  # the empty modules made on the way
                if type(child) is nn.Module:
                    child.training = getattr(follow(root, path), "training", True)
        elif isinstance(root, dict):
            for target in sorted(targets, key=lambda path: path.count(".")):
                if target not in root:
                    raise RuntimeError(f"the graph refers to {target!r}, which is not a key of root")
                _assign_attr(root[target], self, target)
        else:
            raise RuntimeError(f"root must be a Module or a dict, not {type(root).__name__}")
        self.graph = graph
        self.meta: dict[str, Any] = {}

    @property
    def graph(self) -> Graph:
        return self._graph

    @graph.setter
    def graph(self, graph: Graph) -> None:
        if not isinstance(graph, Graph):
            raise AssertionError(f"a GraphModule's graph must be a Graph, not {type(graph).__name__}")
        self._graph, graph.owning_module = graph, self
        self.recompile()

    @property
    def code(self) -> str:
        """The source of `forward`."""
        return self._code

    def recompile(self) -> PythonCode:
        """Generates `forward` from the graph as it is now."""
        codegen = self._graph._codegen
        if isinstance(codegen, _PyTreeCodeGen):
            self._in_spec, self._out_spec = codegen.pytree_info.in_spec, codegen.pytree_info.out_spec
        code = self._graph.python_code("self")
        type(self).forward = _compiled(code, codegen._func_name)
        self._code = code.src
        return code

    def add_submodule(self, target: str, m: nn.Module) -> bool:
        """Puts `m` at a dotted path. Returns False if something on the way is not a module."""
        owner: Any = self
        for step in target.split(".")[:-1]:
            if not isinstance(owner := getattr(owner, step, None), nn.Module | None):
                return False
        owner, name = _owner(self, target)
        owner.add_module(name, m)
        return True

    def delete_submodule(self, target: str) -> bool:
        """Returns whether there was a module at this path."""
        path, _, name = target.rpartition(".")
        try:
            self.get_submodule(target)
        except AttributeError:
            return False
        delattr(self.get_submodule(path), name)
        return True

    def delete_all_unused_submodules(self) -> None:
        """Keeps the modules that nodes refer to, and those above and below them."""
        targets = {node.target for node in self.graph.nodes if node.op in ("get_attr", "call_module")}
        above = {path for target in targets for path in _prefixes(target)}
        for path, _ in list(self.named_modules(remove_duplicate=False))[1:]:
            if path not in above and targets.isdisjoint(_prefixes(path)):
                self.delete_submodule(path)

    def print_readable(
        self,
        print_output: bool = True,
        include_stride: bool = False,
        include_device: bool = False,
        **style: Any,
    ) -> str:
        """The code of this module and of the GraphModules in it, with the shapes that nodes have recorded."""
        options = {"include_stride": include_stride, "include_device": include_device}
        parts = [self.graph.python_code("self", verbose=True, **options).src.strip()]
        parts += [
            child.print_readable(False, include_stride, include_device)
            for child in self.children()
            if isinstance(child, GraphModule)
        ]
        text = f"class {self._get_name()}(torch.nn.Module):\n" + textwrap.indent("\n\n".join(parts), "    ")
        if print_output:
            print(text + "\n")
        return text + "\n"

    def __str__(self) -> str:
        return f"{self!r}\n{self._code}"

    def to_folder(self, folder: str | os.PathLike[str], module_name: str = "FxModule") -> None:
        """Writes a package with this module's code as the class `module_name`, and its members."""
        from penlight.fx import _saving

        _saving.to_folder(self, folder, module_name)

    def __reduce__(self) -> Any:
        from penlight.fx import _saving

        code = self.recompile()
        body = {name: value for name, value in self.__getstate__().items() if not isinstance(value, Graph)}
        body["_graphmodule_cls_name"] = type(self).__name__
        return reduce_graph_module, (body, _saving.import_block(code.globals))

    def _deepcopy_init(self) -> Callable[..., None]:
        return GraphModule.__init__

    def _with(self, attributes: dict[str, Any], made: GraphModule) -> GraphModule:
        type(made).__name__ = type(self).__name__
        vars(made).update(attributes)
        made.graph = attributes["_graph"]
        return made

    def __deepcopy__(self, memo: dict[int, Any]) -> GraphModule:
        made = memo[id(self)] = self.__new__(type(self))
        return self._with(copy.deepcopy(self.__getstate__(), memo), made)

    def __copy__(self) -> GraphModule:
        tables = {
            name: copy.copy(table) for name, table in vars(self).items() if isinstance(table, dict | set)
        }
        return self._with(vars(self) | tables, self.__new__(type(self)))


def reduce_graph_module(body: dict[str, Any], import_block: str) -> GraphModule:
    """What a pickle calls, with a GraphModule's attributes. Its graph comes from its code."""
    from penlight.fx._reading import graph_from_code

    made = GraphModule.__new__(GraphModule)
    type(made).__name__ = body.pop("_graphmodule_cls_name", "GraphModule")
    made.__setstate__({"meta": {}} | body)
    made.graph = graph_from_code(body.get("_code") or body["code"], import_block)
    return made


def _prefixes(path: str) -> Iterator[str]:
    return itertools.accumulate(path.split("."), "{}.{}".format)
