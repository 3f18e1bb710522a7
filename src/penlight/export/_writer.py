"""Writes an exported program as a `.pt2` file."""

from __future__ import annotations

import io
import json
import math
import operator
import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import penlight
from penlight._aten.overloads import OpOverload
from penlight._core.pytree import TreeSpec, tree_map_only
from penlight._core.tensor import Tensor
from penlight._graph.control_flow import HigherOrderOperator
from penlight._graph.node import Node
from penlight._graph.symbols import Atom, Symbol, SymBool, SymInt, hint
from penlight.export import _format
from penlight.export._module import linear
from penlight.export.exported_program import ExportedProgram
from penlight.export.graph_signature import ConstantArgument
from penlight.serialization._atomic import replacing
from penlight.utils._pytree import treespec_dumps
from penlight.utils._pytree._registry import SUPPORTED_SERIALIZED_TYPES

Json = dict[str, Any]
_DTYPES = {f"torch.{name}": code for code, name in _format.DTYPES.items()}
_FORMATS = {value: code for code, value in _format.MEMORY_FORMATS.items()}
_FUNCTIONS = {function: name for name, function in reversed(_format.NUMBER_FUNCTIONS.items())}
_FORMULAS = {"FloorDiv": "FloorDiv", "Mod": "PythonMod", "Min": "Min", "Max": "Max"}
_RELATIONS = {
    "==": "Equality",
    "!=": "Unequality",
    "<": "StrictLessThan",
    "<=": "LessThan",
    ">": "StrictGreaterThan",
    ">=": "GreaterThan",
}
_LONGEST_FORMULA = 60  # characters; a longer one is written as a symbol of its own


def save(
    ep: ExportedProgram,
    f: str | os.PathLike[str] | IO[bytes],
    *,
    extra_files: Mapping[str, Any] | None = None,
    opset_version: Mapping[str, int] | None = None,
    pickle_protocol: int = 2,
) -> None:
    """Writes the program, with its example inputs. A file at a path is replaced whole or not at all."""
    if not isinstance(ep, ExportedProgram):
        raise TypeError(f"save needs an ExportedProgram, not a {type(ep).__name__}")
    if not (isinstance(f, str | os.PathLike) or hasattr(f, "write")):
        raise TypeError(f"f must be a path or a binary file, not a {type(f).__name__}")
    ep.validate()
    samples = io.BytesIO()
    if ep.example_inputs is not None:  # as copies, since a view would bring its whole storage
        penlight.save(
            tree_map_only(Tensor, Tensor.clone, ep.example_inputs), samples, pickle_protocol=pickle_protocol
        )
    entries: dict[str, Any] = {}
    for (folder, listing, prefix), tensors in zip(_format.STORES, (ep.state_dict, ep.constants)):
        entries |= {folder + name: content for name, content in _stored(tensors, listing, prefix)}
    entries |= {
        _format.MODEL: json.dumps(_Writer(ep).program({**_format.OPSET, **(opset_version or {})})),
        _format.SAMPLES: samples.getvalue(),
        **{f"extra/{name}": content for name, content in (extra_files or {}).items()},
        "archive_format": "pt2",
        "archive_version": "0",
        ".data/version": "6\n",
        "byteorder": "little",
    }
    if not all(isinstance(content, str | bytes | memoryview) for content in entries.values()):
        raise TypeError("each of extra_files must be text or bytes")
    if isinstance(f, str | os.PathLike):
        with replacing(os.fsdecode(f)) as stream:
            _write(stream, entries)
    else:
        _write(f, entries)


def _write(stream: IO[bytes], entries: Mapping[str, Any]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in entries.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), content)


def _stored(tensors: Mapping[str, Tensor], listing: str, prefix: str) -> Iterator[tuple[str, Any]]:
    """A file for each storage, and then the list of tensors."""
    files: dict[Any, str] = {}
    config = {}
    for name, tensor in tensors.items():
        values = tensor.detach().resolve_conj().resolve_neg().cpu()
        if (storage := values.untyped_storage()) not in files:
            files[storage] = f"{prefix}_{len(files)}"
            yield files[storage], storage._memory("read") if storage.nbytes() else b""
        sizes, strides = ([{"as_int": number} for number in each] for each in (values.shape, values.stride()))
        meta = _tensor_meta(tensor, sizes, strides, values.storage_offset())
        is_parameter = isinstance(tensor, penlight.nn.Parameter)
        config[name] = {
            "path_name": files[storage],
            "is_param": is_parameter,
            "use_pickle": False,
            "tensor_meta": meta,
        }
    yield listing, json.dumps({"config": config})


def _dtype(dtype: Any) -> int:
    if str(dtype) not in _DTYPES:
        raise NotImplementedError(f"a .pt2 file cannot hold {dtype}")
    return _DTYPES[str(dtype)]


def _device(device: Any) -> Json:
    return {"type": device.type, "index": device.index}


def _tensor_meta(tensor: Tensor, sizes: list[Json], strides: list[Json], offset: int) -> Json:
    return {
        "dtype": _dtype(tensor.dtype),
        "sizes": sizes,
        "requires_grad": tensor.requires_grad,
        "device": _device(tensor.device),
        "strides": strides,
        "storage_offset": {"as_int": offset},
        "layout": _format.STRIDED,
    }


def _float(value: float) -> Any:
    return value if math.isfinite(value) else json.dumps(value)


def _constant(value: Any) -> Json:
    if value is None:
        return {"as_none": True}
    for kind, key in ((bool, "as_bool"), (int, "as_int"), (float, "as_float"), (str, "as_string")):
        if isinstance(value, kind):
            return {key: _float(value) if kind is float else value}  # type: ignore[arg-type]
    if isinstance(value, complex):
        return {"as_complex": {"real": _float(value.real), "imag": _float(value.imag)}}
    if isinstance(value, penlight.dtype):
        return {"as_scalar_type": _dtype(value)}
    if isinstance(value, penlight.device):
        return {"as_device": _device(value)}
    if isinstance(value, penlight.memory_format):
        return {"as_memory_format": _FORMATS[value]}
    if value is penlight.strided:
        return {"as_layout": _format.STRIDED}
    raise NotImplementedError(f"a .pt2 file cannot hold the argument {value!r}")


def _kind(value: Any) -> str:
    """What the format calls a node's value."""
    if isinstance(value, Tensor):
        return "tensor"
    if value.__class__ not in (int, float, bool):
        raise RuntimeError(
            f"to be saved, each node needs a tensor or a number as its meta['val'], not {value!r}"
        )
    return f"sym_{value.__class__.__name__}"


def _reference(name: str, value: Any) -> Json:
    return {f"as_{_kind(value)}": {"name" if isinstance(value, Tensor) else "as_name": name}}


def _named_tuples(spec: TreeSpec) -> Iterator[type]:
    if isinstance(spec.context, type) and hasattr(spec.context, "_fields"):
        yield spec.context
    for child in spec.children_specs:
        yield from _named_tuples(child)


class _Writer:
    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        self._symbols: dict[str, str] = {}  # the file's name for each atom
        self._ranges: Json = {}

    # Sizes, which the format holds as SymPy prints them.

    def _limit(self, name: str, least: float, most: float) -> None:
        self._ranges[name] = {
            key: int(end) if math.isfinite(end) else None
            for key, end in (("min_val", least), ("max_val", most))
        }

    def _atom(self, atom: Atom) -> str:
        is_root = atom.text in self._program.range_constraints
        if atom.op in _FORMULAS and len(atom.text) <= _LONGEST_FORMULA and not is_root:
            return f"{_FORMULAS[atom.op]}({', '.join(map(self._formula, atom.operands))})"
        if atom.text not in self._symbols:
            name = self._symbols[atom.text] = f"{'u' if _follows_data(atom) else 's'}{len(self._symbols)}"
            self._limit(name, *self._program.range_constraints.get(atom.text, atom.bounds[0]))
        is_size = not _follows_data(atom) and atom.bounds[0][0] >= 0
        return f"Symbol('{self._symbols[atom.text]}', {'positive=True, ' * is_size}integer=True)"

    def _formula(self, value: Any) -> str:
        if not isinstance(value, SymInt):
            return f"Integer({value})"

        def joined(op: str, parts: list[str]) -> str:
            return parts[0] if len(parts) == 1 else f"{op}({', '.join(parts)})"

        products = (
            [f"Integer({factor})"] * (factor != 1 or not atoms) + list(map(self._atom, atoms))
            for atoms, factor in value.terms.items()
        )
        return joined("Add", [joined("Mul", factors) for factors in products])

    def _number(self, value: Any) -> Json:
        if isinstance(value, SymInt):
            return {
                "as_expr": {
                    "expr_str": self._formula(value),
                    "hint": None if _follows_data(value) else {"as_int": value.hint},
                }
            }
        if (
            isinstance(value, SymBool)
            and value.op in _RELATIONS
            and all(each.__class__ is int for each in value.operands)
        ):
            return {
                "as_expr": {
                    "expr_str": f"{_RELATIONS[value.op]}({', '.join(map(self._formula, value.operands))})",
                    "hint": None,
                }
            }
        return _constant(hint(value))

    def _describe(self, graph: Json, name: str, value: Any) -> Json:
        """Enters a value in the graph's tables, and gives the argument that refers to it."""
        if value is None:
            return _constant(None)
        if isinstance(value, Tensor):
            strides = [math.prod(value.shape[dim + 1 :]) for dim in range(value.ndim)]
            graph["tensor_values"][name] = _tensor_meta(
                value, [*map(self._number, value.shape)], [*map(self._number, strides)], 0
            )
        else:
            graph[f"{_kind(value)}_values"][name] = self._number(value)
        return _reference(name, value)

    # Graphs.

    def _argument(self, value: Any, kind: str, names: Mapping[Node, str]) -> Json:
        if isinstance(value, Node):
            if value.op == "get_attr":
                return {
                    "as_graph": {
                        "name": value.target,
                        "graph": self._graph(getattr(value.graph.owning_module, value.target)),
                    }
                }
            held = value.meta.get("val")
            is_constant = value.op == "placeholder" and not isinstance(held, Tensor | Symbol)
            return _constant(held) if is_constant else _reference(names.get(value, value.name), held)
        if not isinstance(value, list | tuple):
            return _constant(value)
        if kind == "operands":  # which the format calls tensors, even if they are numbers
            return {"as_tensors": [{"name": names.get(item, item.name)} for item in value]}
        items = [self._argument(item, "", names) for item in value]
        keys = {key.removeprefix("as_") for item in items for key in item} or {
            kind.partition("[")[0].lower().removeprefix("sym")
        }
        if "none" in keys or kind.startswith("Tensor?"):
            return {"as_optional_tensors": items}
        if len(keys) == 1 and keys <= {"tensor", "int", "float", "bool", "string"}:
            return {f"as_{keys.pop()}s": [next(iter(item.values())) for item in items]}
        for number in ("int", "float", "bool"):
            if keys <= {number, f"sym_{number}"}:
                return {f"as_sym_{number}s": [item.get(f"as_sym_{number}", item) for item in items]}
        raise NotImplementedError(f"a .pt2 file cannot hold a list of {sorted(keys)} as an argument")

    def _node(self, graph: Json, node: Node, names: dict[Node, str]) -> Json:
        target, value = node.target, node.meta.get("val")
        if isinstance(target, OpOverload):
            text, formals = (
                f"torch.ops.{target}",
                [(each.name, each.type) for each in target._schema.arguments],
            )
        elif isinstance(target, HigherOrderOperator):
            text, formals = f"torch.ops.{target}", [("", "operands")] * len(node.args)
        elif target in _FUNCTIONS:
            text, formals = _FUNCTIONS[target], [(name, "") for name in "abc"]
        else:
            raise NotImplementedError(
                f"a .pt2 file cannot hold {target!r}, which ATen has no name for\n{node.stack_trace or ''}"
            )
        inputs = [
            (name, 1, self._argument(given, kind, names)) for (name, kind), given in zip(formals, node.args)
        ]
        inputs += [
            (name, 2, self._argument(given, dict(formals)[name], names))
            for name, given in node.kwargs.items()
        ]
        returns = target._schema.returns if isinstance(target, OpOverload) else None
        if isinstance(value, list | tuple):
            parts = [f"{node.name}_unused_{at}" for at in range(len(value))]
            for user in node.users:
                if user.target is not operator.getitem:
                    raise NotImplementedError(f"to be saved, the results of {node} must be used one by one")
                parts[user.args[1]] = user.name
            names |= {user: parts[user.args[1]] for user in node.users}
            outputs = [self._describe(graph, name, part) for name, part in zip(parts, value)]
            if returns is not None and len(returns) == 1:
                outputs = [{"as_tensors": [output["as_tensor"] for output in outputs]}]
        elif returns == []:
            outputs = []
        else:
            _kind(value)
            outputs = [self._describe(graph, node.name, value)]
        return {
            "target": text,
            "inputs": [{"name": name, "arg": given, "kind": kind} for name, kind, given in inputs],
            "outputs": outputs,
            "metadata": {},
            "is_hop_single_tensor_return": isinstance(value, Tensor)
            if isinstance(target, HigherOrderOperator)
            else None,
            "name": node.name,
        }

    def _graph(self, module: Any) -> Json:
        graph: Json = {
            f"{kind}_values": {} for kind in ("tensor", "sym_int", "sym_bool", "sym_float", "custom_obj")
        }
        graph |= {"inputs": [], "nodes": []}
        names: dict[Node, str] = {}  # for the parts of a result, of which two nodes may take the same
        for node in module.graph.nodes:
            if node.op == "placeholder":
                if isinstance(node.meta.get("val"), Tensor | Symbol):
                    self._describe(graph, node.name, node.meta["val"])
                graph["inputs"].append(self._argument(node, "", names))
            elif node.op == "output":
                graph["is_single_tensor_return"] = is_single = isinstance(node.args[0], Node)
                graph["outputs"] = [
                    self._argument(each, "", names) for each in (node.args if is_single else node.args[0])
                ]
            elif node.op == "call_function" and node not in names:
                graph["nodes"].append(self._node(graph, node, names))
        return graph

    def program(self, opsets: Mapping[str, int]) -> Json:
        program = self._program
        graph, call = self._graph(program.graph_module), program._call

        def spec(given: Any, argument: Json, of_user: str) -> Json:
            if given.kind in _format.SPECS:
                key, target = _format.SPECS[given.kind]
                flags = {} if getattr(given, "persistent", None) is None else {"persistent": given.persistent}
                return {key: {"arg": argument["as_tensor"], target: given.target, **flags}}
            if of_user == "user_input" and isinstance(given.arg, ConstantArgument):
                return {"constant_input": {"name": given.arg.name, "value": argument}}
            return {of_user: {"arg": argument}}

        for node in program.graph.find_nodes(op="placeholder"):
            for size in getattr(node.meta["val"], "shape", ()):
                if isinstance(size, SymInt) and (form := linear(size, program.range_constraints))[1:3] != (
                    1,
                    0,
                ):
                    text = (
                        f"{form.scale}*" * (form.scale != 1)
                        + self._symbols[form.name]
                        + f" + {form.offset}".replace("+ -", "- ") * bool(form.offset)
                    )
                    self._limit(text, *(end * form.scale + form.offset for end in (form.least, form.most)))
        signature = program.graph_signature
        tuples = (kind for each in program.call_spec for kind in _named_tuples(each))
        entry = {"inputs": [], "outputs": [], "forward_arg_names": call.forward_arg_names}
        entry |= {"in_spec": treespec_dumps(call.in_spec), "out_spec": treespec_dumps(call.out_spec)}  # type: ignore[dict-item]
        return {
            "graph_module": {
                "graph": graph,
                "signature": {
                    "input_specs": [
                        spec(*pair, "user_input") for pair in zip(signature.input_specs, graph["inputs"])
                    ],
                    "output_specs": [
                        spec(*pair, "user_output") for pair in zip(signature.output_specs, graph["outputs"])
                    ],
                },
                "module_call_graph": [{"fqn": "", "signature": entry}],
                "metadata": {},
                "treespec_namedtuple_fields": {
                    SUPPORTED_SERIALIZED_TYPES[kind].serialized_type_name: {"field_names": kind._fields}  # type: ignore[attr-defined]
                    for kind in tuples
                },
            },
            "opset_version": opsets,
            "range_constraints": self._ranges,
            "schema_version": _format.SCHEMA,
            "verifiers": [program.dialect],
            "torch_version": str(penlight.__version__),
            "guards_code": program._guards_code,
        }


def _follows_data(value: Any) -> bool:
    return any(origin.kind in ("data", "state") for origin in value.origins)
