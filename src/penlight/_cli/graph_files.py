"""The inputs, outputs and ops of a .pt2, TorchScript or ONNX file, read as data: nothing in it runs."""

from __future__ import annotations

import ast
import json
import os
import pickletools
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

MOST_BYTES = 64 << 20  # of a .pt2 file's graph
MOST_CODE_BYTES = 16 << 20  # of a TorchScript file's code, and of its pickle
_DTYPES = (
    "? uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool bfloat16"
)
_ONNX_NAMES = {"float": "float32", "double": "float64"}
Facts = dict[str, Any]


def _facts(kind: str, inputs: Iterable[Any], outputs: Iterable[Any], ops: Iterable[str]) -> Facts:
    inputs, outputs = (
        [{"name": str(name), "type": text} for name, text in side] for side in (inputs, outputs)
    )
    return {"kind": kind, "inputs": inputs, "outputs": outputs, "ops": dict(Counter(ops).most_common())}


def _read(archive: zipfile.ZipFile, names: list[str], most: int) -> list[bytes]:
    if sum(archive.getinfo(name).file_size for name in names) > most:
        raise RuntimeError(f"the graph takes more than {most >> 20} MiB, which is the most that is read")
    return [archive.read(name) for name in names]


def _size(size: Facts) -> str:
    if "as_int" in size:
        return str(size["as_int"])
    return re.sub(r"Symbol\('(\w+)'[^()]*\)|Integer\((-?\d+)\)", r"\1\2", size["as_expr"]["expr_str"])


def _exported_ops(graph: Facts) -> Iterator[str]:
    for node in graph["nodes"]:
        yield node["target"].removeprefix("torch.ops.")
        for branch in (each["arg"]["as_graph"] for each in node["inputs"] if "as_graph" in each["arg"]):
            yield from _exported_ops(branch["graph"])


def _exported(text: bytes) -> Facts:
    module = json.loads(text)["graph_module"]
    graph, signature = module["graph"], module["signature"]

    def described(argument: Facts) -> tuple[str, str]:
        ((kind, value),) = argument.items()
        if kind != "as_tensor":
            is_named = isinstance(value, dict) and "as_name" in value
            return value["as_name"] if is_named else json.dumps(value), kind.removeprefix("as_")
        meta = graph["tensor_values"][value["name"]]
        dtype = dict(enumerate(_DTYPES.split())).get(meta["dtype"], f"dtype {meta['dtype']}")
        return value["name"], f"{dtype}[{', '.join(map(_size, meta['sizes']))}]"

    inputs, outputs = (
        [
            described(spec[f"user_{side}"]["arg"])
            for spec in signature[f"{side}_specs"]
            if f"user_{side}" in spec
        ]
        for side in ("input", "output")
    )
    return _facts(".pt2", inputs, outputs, _exported_ops(graph))


def _scripted_ops(trees: Iterable[ast.AST]) -> Iterator[str]:
    for node in (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)):
        match node.func:
            case ast.Attribute(ast.Name("torch"), name):
                yield f"aten.{name}"
            case ast.Attribute(ast.Attribute(ast.Name("ops"), space), name):
                yield f"{space}.{name}"


def _scripted(archive: zipfile.ZipFile, folder: str) -> Facts | None:
    """None if the root has no `forward`, as in what C++ saves."""
    files = [
        name for name in archive.namelist() if name.startswith(f"{folder}code/") and name.endswith(".py")
    ]
    trees = dict(zip(files, map(ast.parse, _read(archive, files, MOST_CODE_BYTES))))
    (state,) = _read(archive, [f"{folder}data.pkl"], MOST_CODE_BYTES)
    root = next((str(text) for op, text, _ in pickletools.genops(state) if op.name == "GLOBAL"), "")
    module, _, name = root.partition(" ")
    tree = trees.get(f"{folder}code/{module.replace('.', '/')}.py", ast.Module([], []))
    for kind in (each for each in tree.body if isinstance(each, ast.ClassDef) and each.name == name):
        for method in kind.body:
            if isinstance(method, ast.FunctionDef) and method.name == "forward":
                inputs = [(each.arg, _annotation(each.annotation)) for each in method.args.args[1:]]
                outputs = [("result", _annotation(method.returns))]
                return _facts("TorchScript", inputs, outputs, _scripted_ops(trees.values()))
    return None


def _annotation(tree: ast.expr | None) -> str:
    return "Tensor" if tree is None else ast.unparse(tree)


def _onnx_ops(nodes: Any) -> Iterator[str]:
    for node in nodes:
        yield f"{node.domain}.{node.op_type}".lstrip(".")
        for attribute in node.attribute:
            for branch in (attribute.g, *attribute.graphs):
                yield from _onnx_ops(branch.node)


def _onnx(path: str) -> Facts:
    try:
        import onnx
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
    except ModuleNotFoundError:
        raise RuntimeError("an ONNX file needs the onnx package: pip install 'penlight[onnx]'") from None

    def described(value: Any) -> tuple[str, str]:
        if (kind := value.type.WhichOneof("value")) != "tensor_type":
            return value.name, str(kind).removesuffix("_type")
        tensor = value.type.tensor_type
        dtype = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
        sizes = (
            str(dim.dim_value) if dim.HasField("dim_value") else dim.dim_param or "?"
            for dim in tensor.shape.dim
        )
        return value.name, _ONNX_NAMES.get(dtype, dtype) + f"[{', '.join(sizes)}]" * tensor.HasField("shape")

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ValueError(error) from None
    if not model.HasField("graph"):
        raise ValueError("it has no graph")
    graph, weights = model.graph, {each.name for each in model.graph.initializer}
    ops = (op for each in (graph, *model.functions) for op in _onnx_ops(each.node))
    inputs = (described(each) for each in graph.input if each.name not in weights)
    return _facts("ONNX", inputs, map(described, graph.output), ops)


def _from_archive(path: str) -> Facts | None:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if re.search(r"(^|/)(models/model|serialized_exported_program)\.json$", name):
                return _exported(*_read(archive, [name], MOST_BYTES))
            if re.search(r"(^|/)constants\.pkl$", name):
                return _scripted(archive, name.removesuffix("constants.pkl"))
    return None


def graph_in(path: str) -> Facts | None:
    """None if the file holds no graph, or is too damaged to tell."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return None
    with open(path, "rb") as file:
        head = file.read(16)
    try:
        if head.startswith(b"PK") and zipfile.is_zipfile(path):
            return _from_archive(path)
        # ONNX starts with its version. A safetensors file starts with a length, whose high bytes are zero.
        return _onnx(path) if head.startswith(b"\x08") and b"\0\0" not in head[4:8] else None
    except (
        *(ValueError, LookupError, TypeError, AttributeError, SyntaxError, RecursionError, MemoryError),
        *(zipfile.BadZipFile, zlib.error),
    ) as error:
        raise RuntimeError(
            f"the file is truncated or damaged ({type(error).__name__}: {error})"[:300]
        ) from error
