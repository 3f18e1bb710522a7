"""Reads a `.pt2` file. Nothing in it is executed: ops are looked up by name, and sizes are parsed."""

from __future__ import annotations

import io
import json
import math
import operator
import os
import pickle
import re
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any

import penlight
from penlight import _C
from penlight._aten.overloads import namespace
from penlight._core.storage import UntypedStorage
from penlight._core.tensor import Tensor
from penlight._graph.control_flow import HIGHER_ORDER
from penlight._graph.graph import Graph
from penlight._graph.guards import Guards, Origin
from penlight._graph.node import Node
from penlight._graph.symbols import ANY, Atom, SymBool, SymFloat
from penlight._graph.traced import described
from penlight.export import _conditions, _format
from penlight.export.exported_program import (
    ExportedProgram,
    ModuleCallEntry,
    ModuleCallSignature,
    ValueRanges,
)
from penlight.export.graph_signature import (
    ConstantArgument,
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    argument_for,
)
from penlight.fx.graph_module import GraphModule
from penlight.serialization._archive import MOST_EXPANSION
from penlight.serialization._streams import CHUNK_BYTES
from penlight.utils._pytree import treespec_loads

MOST_TEXT_BYTES = 256 << 20  # of the graph, and of each list of tensors
MOST_NODES = 500_000
DEEPEST_GRAPH = 32
_REFUSED_OPS = ("from_file", "save")  # they reach the file system
_SYMBOL = r"Symbol\('(\w{1,40})'[\w=, ]{0,80}\)"
_INTEGER = r"Integer\((-?\d{1,19})\)"
_LINEAR = re.compile(rf"(?:Add\()?(?:Mul\({_INTEGER}, )?{_SYMBOL}\)?(?:, {_INTEGER}\))?")
_DAMAGE = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    AssertionError,
    ArithmeticError,
    SyntaxError,
    StopIteration,
    EOFError,
    zlib.error,
)

Json = Mapping[str, Any]


def load(
    f: str | os.PathLike[str] | IO[bytes],
    *,
    extra_files: dict[str, Any] | None = None,
    expected_opset_version: Mapping[str, int] | None = None,
) -> ExportedProgram:
    """Reads what `save` or PyTorch wrote. `extra_files` gains the text of the files saved with it."""
    if not (isinstance(f, str | os.PathLike) or hasattr(f, "read")):
        raise TypeError(f"f must be a path or a binary file, not a {type(f).__name__}")
    with zipfile.ZipFile(f) as archive:
        try:
            files = _Files(archive)
            program = _Reader(files.json(_format.MODEL)).program(files, expected_opset_version or {})
            extras = [name for name in files.entries if name.startswith("extra/") and extra_files is not None]
            found = {
                name.removeprefix("extra/"): files.read(name).decode(errors="surrogateescape")
                for name in extras
            }
        except (RecursionError, MemoryError):
            raise RuntimeError("the .pt2 file nests too deeply, or needs more memory than there is") from None
        except _DAMAGE as error:
            raise RuntimeError(
                f"the .pt2 file is damaged ({type(error).__name__}: {str(error)[:200]})"
            ) from error
    if extra_files is not None:
        extra_files |= found
    return program


def _only(union: Json) -> tuple[str, Any]:
    """The format says which of several things a value is by its one key."""
    ((key, value),) = union.items()
    return key, value


def _dtype(code: int) -> Any:
    if code not in _format.DTYPES:
        raise NotImplementedError(f"the .pt2 file has a dtype that penlight cannot compute in, number {code}")
    return getattr(penlight, _format.DTYPES[code])


def _device(place: Json) -> Any:
    return penlight.device(place["type"], place.get("index"))


class _Files:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        names = [name for name in archive.namelist() if "__MACOSX/" not in name]
        roots = [
            name.removesuffix("archive_format") for name in names if f"/{name}".endswith("/archive_format")
        ]
        root = min(roots, key=len, default="")
        self.entries = {
            e.filename.removeprefix(root): e
            for e in archive.infolist()
            if e.filename.startswith(root) and not e.is_dir()
        }
        if not {_format.MODEL, "".join(_format.STORES[0][:2])} <= self.entries.keys():
            if any(name.endswith("/data.pkl") for name in names):
                raise RuntimeError(
                    "this is a checkpoint or a TorchScript file; read it with load or jit.load"
                )
            raise RuntimeError(
                "this is not a program in the .pt2 format that PyTorch 2.13 writes; export it again"
            )
        size = archive.fp.seek(0, os.SEEK_END)  # type: ignore[union-attr]
        if sum(entry.file_size for entry in self.entries.values()) > MOST_EXPANSION * size:
            raise RuntimeError("the .pt2 file declares more bytes than it can hold")
        if "byteorder" in self.entries and self.read("byteorder") != b"little":
            raise NotImplementedError("the .pt2 file is not little-endian")

    def read(self, name: str) -> bytes:
        return self._archive.read(self.entries[name])

    def json(self, name: str) -> Any:
        if self.entries[name].file_size > MOST_TEXT_BYTES:
            raise RuntimeError(f"{name} in the .pt2 file has over {MOST_TEXT_BYTES >> 20} MiB")
        return json.loads(self.read(name))

    def _storage(self, name: str) -> UntypedStorage:
        storage = UntypedStorage(self.entries[name].file_size)
        with self._archive.open(self.entries[name]) as stream:
            for start in range(0, storage.nbytes(), CHUNK_BYTES):
                storage._memory("write")[start : start + CHUNK_BYTES] = stream.read(CHUNK_BYTES)
        return storage

    def tensors(self, folder: str, listing: str) -> dict[str, Tensor]:
        storages: dict[str, UntypedStorage] = {}
        made: dict[str, Tensor] = {}  # so that tied weights are one object
        found = {}
        for name, entry in self.json(folder + listing)["config"].items():
            path, meta = folder + entry["path_name"], entry["tensor_meta"]
            if entry["use_pickle"]:
                raise NotImplementedError(f"{name} in the .pt2 file is a pickled object, not a plain tensor")
            if (key := repr(entry)) not in made:
                storage = storages[path] = storages[path] if path in storages else self._storage(path)
                sizes, strides = ([each["as_int"] for each in meta[part]] for part in ("sizes", "strides"))
                tensor = _C.tensor_over(
                    storage, _dtype(meta["dtype"]), meta["storage_offset"]["as_int"], sizes, strides
                )
                tensor = tensor.to(_device(meta["device"]))
                made[key] = (
                    penlight.nn.Parameter(tensor, bool(meta["requires_grad"]))
                    if entry["is_param"]
                    else tensor
                )
            found[name] = made[key]
        return found

    def samples(self) -> Any:
        """The example inputs, unless they hold objects that only a trusting load would make."""
        content = self.read(_format.SAMPLES) if _format.SAMPLES in self.entries else b""
        try:
            return penlight.load(io.BytesIO(content), weights_only=True) if content else None
        except pickle.UnpicklingError:
            return None


def _target(name: str) -> Any:
    if name in _format.NUMBER_FUNCTIONS:
        return _format.NUMBER_FUNCTIONS[name]
    match name.split("."):
        case ["torch", "ops", "higher_order", op] if op in HIGHER_ORDER:
            return HIGHER_ORDER[op]
        case ["torch", "ops", space, op, overload] if op not in _REFUSED_OPS:
            if (packet := namespace(space)._find(op)) and overload in packet._overloads:
                return packet._overloads[overload]
    raise NotImplementedError(
        f"the .pt2 file calls {name[:200]}, which penlight does not have or does not allow; "
        "if it is a custom op, import the module that defines it"
    )


class _Reader:
    def __init__(self, saved: Json) -> None:
        self._saved, self._nodes = saved, 0
        self._guards = Guards(active=False)
        self._atoms: dict[str, Atom] = {}

    def _number(self, saved: Json, kind: str = "int") -> Any:
        """Only the inputs' sizes, which are linear, are computed with. Other formulas become names."""
        key, value = _only(saved)
        if key != "as_expr":
            return self._constant(saved)
        text, known = value["expr_str"], value.get("hint") and self._constant(value["hint"])
        form = _LINEAR.fullmatch(text) if kind == "int" else None
        scale, name, offset = (
            (int(form[1] or 1), form[2], int(form[3] or 0)) if form else (1, _shown(text), 0)
        )
        origin = Origin("data" if known is None else "measured", name, self._guards)
        if kind != "int":
            return (
                SymBool("Node", (), bool(known), origin)
                if kind == "bool"
                else SymFloat("Node", (), float(known or 0), origin)
            )
        if name not in self._atoms:
            root = 2 if known is None else (operator.index(known) - offset) // scale
            limits = (0, math.inf) if "positive=True" in text and form else ANY
            self._atoms[name] = Atom(
                name, "Node" if form else "Stored", (), root, [limits] * 2, frozenset([origin])
            )
        return self._atoms[name].symbol() * scale + offset

    def _constant(self, saved: Json) -> Any:
        match _only(saved):
            case ("as_none", _):
                return None
            case ("as_bool", bool() as value) | ("as_int", int() as value) | ("as_string", str() as value):
                return value
            case ("as_float", number):
                return float(number)
            case ("as_complex", parts):
                return complex(float(parts["real"]), float(parts["imag"]))
            case ("as_scalar_type", code):
                return _dtype(code)
            case ("as_device", place):
                return _device(place)
            case ("as_memory_format", code):
                return _format.MEMORY_FORMATS[code]
            case ("as_layout", _format.STRIDED):
                return penlight.strided
        raise NotImplementedError(
            f"the .pt2 file has an argument that penlight cannot read: {str(saved)[:200]}"
        )

    def _described(self, graph: Json, argument: Json) -> tuple[str | None, Any]:
        """The name and the value of an input or of a node's output. A constant has no name."""
        key, value = _only(argument)
        if key == "as_tensor":
            meta = graph["tensor_values"][value["name"]]
            return value["name"], described(
                [*map(self._number, meta["sizes"])], _dtype(meta["dtype"]), _device(meta["device"])
            )
        if key.startswith("as_sym_") and "as_name" in value:
            return value["as_name"], self._number(graph[f"{key[3:]}_values"][value["as_name"]], key[7:])
        return None, self._constant(value if key.startswith("as_sym_") else argument)

    def _graph(self, saved: Json, depth: int = 0) -> tuple[Graph, dict[str, GraphModule]]:
        self._nodes += len(saved["nodes"])
        if depth > DEEPEST_GRAPH or self._nodes > MOST_NODES:
            raise RuntimeError(
                f"the .pt2 file has over {MOST_NODES} nodes, or graphs nested over {DEEPEST_GRAPH} deep"
            )
        graph = Graph()
        branches: dict[str, GraphModule] = {}
        known: dict[str | None, Node] = {}

        def argument(given: Json) -> Any:
            key, value = _only(given)
            if key == "as_tensor":
                return known[value["name"]]
            if key == "as_graph":
                inner, its_branches = self._graph(value["graph"], depth + 1)
                name = re.sub(r"\W", "_", value["name"], flags=re.ASCII)
                name = (
                    name
                    if re.fullmatch(r"\w+_\d+", name) and name not in branches
                    else f"graph_{len(branches)}_0"
                )
                branches[name] = GraphModule(its_branches, inner)
                return graph.get_attr(name)
            if key in ("as_sym_int", "as_sym_float", "as_sym_bool"):
                return known[value["as_name"]] if "as_name" in value else self._constant(value)
            if key in ("as_optional_tensors", "as_list"):
                return list(map(argument, value))
            return (
                [argument({key[:-1]: item}) for item in value] if key.endswith("s") else self._constant(given)
            )

        def define(node: Node, name: str | None, value: Any) -> Any:
            known[name], node.meta["val"] = node, value
            return value

        constants = iter(
            spec["constant_input"]["name"]
            for spec in self._saved["graph_module"]["signature"]["input_specs"]
            if "constant_input" in spec
        )
        for given in saved["inputs"]:
            name, value = self._described(saved, given)
            node = graph.placeholder(name or next(constants, "constant"))
            node.target = node.name
            define(node, name, value)
        for call in saved["nodes"]:
            target = _target(call["target"])
            schema = getattr(target, "_schema", None) if "." in getattr(target, "__name__", "") else None
            args: list[Any] = []
            kwargs = {}
            for given in call["inputs"]:
                formals = [each.name for each in schema.positional] if schema else []
                if schema is None or (
                    given.get("kind") != 2 and formals[len(args) : len(args) + 1] == [given["name"]]
                ):
                    args.append(argument(given["arg"]))
                else:
                    kwargs[given["name"]] = argument(given["arg"])
            if target in _format.NUMBER_FUNCTIONS.values() and not all(
                isinstance(x.meta.get("val") if isinstance(x, Node) else x, int | float) for x in args
            ):
                raise TypeError(f"{call['target']} is given something other than numbers")
            outputs = call["outputs"]
            is_list = len(outputs) == 1 and "as_tensors" in outputs[0]
            outputs = [{"as_tensor": each} for each in outputs[0]["as_tensors"]] if is_list else outputs
            parts = [self._described(saved, output) for output in outputs]
            is_one = (
                len(parts) == 1
                and not is_list
                and (
                    target not in HIGHER_ORDER.values()
                    or call.get("is_hop_single_tensor_return") is not False
                )
            )
            node = graph.call_function(
                target, tuple(args), kwargs, name=(is_one and parts[0][0]) or call.get("name")
            )
            if is_one:
                define(node, *parts[0])
            elif parts:
                items = (
                    graph.call_function(operator.getitem, (node, at), name=part[0])
                    for at, part in enumerate(parts)
                )
                node.meta["val"] = [define(item, *part) for item, part in zip(items, parts)]
        results = tuple(map(argument, saved["outputs"]))
        graph.output(results[0] if saved.get("is_single_tensor_return") and depth else results)
        for node in graph.find_nodes(op="call_function", target=operator.getitem):
            if not node.users:
                graph.erase_node(node)
        return graph, branches

    def program(self, files: _Files, opsets: Mapping[str, int]) -> ExportedProgram:
        saved, module = self._saved, self._saved["graph_module"]
        if saved["schema_version"]["major"] != _format.SCHEMA["major"]:
            raise RuntimeError(
                f"the .pt2 file has the schema {saved['schema_version']}, but penlight reads {_format.SCHEMA}"
            )
        for space, version in {**_format.OPSET, **opsets}.items():
            if saved["opset_version"].get(space, version) != version:
                raise NotImplementedError(
                    f"the .pt2 file has the opsets {saved['opset_version']}, not {version} for {space}"
                )
        graph, branches = self._graph(module["graph"])
        inputs, outputs = module["signature"]["input_specs"], module["signature"]["output_specs"]
        signature = ExportGraphSignature(
            [
                InputSpec(*_spec(*pair))
                for pair in zip(inputs, graph.find_nodes(op="placeholder"), strict=True)
            ],
            [
                OutputSpec(*_spec(*pair)[:3])
                for pair in zip(outputs, graph.output_node().args[0], strict=True)
            ],
        )
        ranges = {
            name: ValueRanges(
                *(
                    end if limits[key] is None else operator.index(limits[key])
                    for key, end in zip(("min_val", "max_val"), ANY)
                )
            )
            for name, limits in saved["range_constraints"].items()
        }
        entry = module["module_call_graph"][0]["signature"]
        names = entry.get("forward_arg_names") and list(map(str, entry["forward_arg_names"]))
        call = ModuleCallSignature(
            [], [], treespec_loads(entry["in_spec"]), treespec_loads(entry["out_spec"]), names
        )
        state, constants = (files.tensors(folder, listing) for folder, listing, _ in _format.STORES)
        program = ExportedProgram(
            branches, graph, signature, state, ranges, [ModuleCallEntry("", call)], files.samples(), constants
        )
        program.dialect = "TRAINING" if "TRAINING" in saved.get("verifiers", ()) else "ATEN"
        program._guards_code = list(saved.get("guards_code", ()))
        for text in program._guards_code:
            _conditions.parsed(text)  # which refuses all but arithmetic
        return program


def _shown(text: str) -> str:
    """A formula without SymPy's wrappers, and with nothing that could end a string."""
    plain = re.sub(_SYMBOL, r"\1", re.sub(_INTEGER, r"\1", text))
    return re.sub(r"[^\w(), .*+-]", "", plain, flags=re.ASCII)


def _spec(saved: Json, node: Any) -> tuple[Any, Any, str | None, bool | None]:
    key, value = _only(saved)
    if key == "constant_input" or not isinstance(node, Node):
        argument = (
            ConstantArgument(node.name, node.meta["val"])
            if isinstance(node, Node)
            else ConstantArgument("", node)
        )
    else:
        argument = argument_for(node.name, node.meta["val"])
    if key in ("user_input", "constant_input", "user_output"):
        return OutputKind.USER_OUTPUT if key == "user_output" else InputKind.USER_INPUT, argument, None, None
    for kind, (name, target) in _format.SPECS.items():
        if key == name:
            return kind, argument, str(value[target]), value.get("persistent")
    raise NotImplementedError(f"the .pt2 file has an input or an output of the kind {key[:80]!r}")
