"""A finished graph, and how it is saved."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import onnx
from onnx import TensorProto, helper

import penlight
from penlight import Tensor
from penlight._graph.symbols import Symbol
from penlight.onnx._graph import CODES, Branch, Graph, Node, Value, raw_bytes, tensor_proto
from penlight.onnx._trees import walk
from penlight.serialization._atomic import replacing

LARGEST_MESSAGE = 2**31 - 2**20  # protobuf's limit, less room for the tensors' names and shapes
_LEAST_EXTERNAL = 1024  # bytes; shapes and axes stay in the graph, where checkers and runtimes look for them
_ALIGNMENT = 4096  # so that a runtime can map each tensor
_LONGEST_LABEL = 40


def _declaration(name: str, value: Value, labels: Mapping[int, str]) -> onnx.ValueInfoProto:
    def label(axis: int, size: Any) -> Any:
        if not isinstance(size, Symbol):
            return size
        is_readable = "#" not in size.text and len(size.text) <= _LONGEST_LABEL
        return labels.get(axis, size.text if is_readable else f"{name}_dim{axis}")

    return helper.make_tensor_value_info(
        name, CODES[value.dtype], list(map(label, range(value.ndim), value.shape))
    )


def _kept(nodes: Sequence[Node], needed: set[Value]) -> list[Node]:
    """The nodes that the values need. What those nodes use is added to them."""
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(value for value in node.inputs if value is not None)
            for branch in (each for each in node.attributes.values() if isinstance(each, Branch)):
                needed.update(branch.outputs)
                branch.nodes = _kept(branch.nodes, needed)
            kept.append(node)
    return kept[::-1]


def _protos(nodes: Sequence[Node], names: Mapping[Value, str]) -> list[onnx.NodeProto]:
    def named(values: Sequence[Any]) -> list[str]:
        return ["" if value is None else names.get(value, value.name) for value in values]

    def subgraph(name: str, branch: Branch) -> onnx.GraphProto:
        ports = [f"{name}_{at}" for at in range(len(branch.outputs))]
        copies = (
            helper.make_node("Identity", [value], [port]) for value, port in zip(named(branch.outputs), ports)
        )
        outputs = [_declaration(port, value, {}) for port, value in zip(ports, branch.outputs)]
        return helper.make_graph([*_protos(branch.nodes, names), *copies], name, [], outputs)

    protos = []
    for node in nodes:
        name = node.outputs[0].name
        attributes = {
            key: subgraph(f"{name}/{key}", value) if isinstance(value, Branch) else value
            for key, value in node.attributes.items()
        }
        protos.append(
            helper.make_node(node.op, named(node.inputs), named(node.outputs), name=name, **attributes)
        )
    return protos


def assemble(
    graph: Graph,
    inputs: Sequence[Value],
    outputs: Mapping[str, Value],
    labels: Mapping[str, Mapping[int, str]],
    state: Sequence[Value],
) -> ONNXProgram:
    """Keeps what the outputs need. `labels` names their dynamic axes."""
    needed = set(outputs.values())
    nodes = _kept(graph.nodes, needed)
    stored = [value for value in state if value in needed]
    constants = sorted(
        (value for value in needed - {*state} if value.data is not None), key=lambda value: value.name
    )
    taken = [*(value.name for value in (*inputs, *stored)), *outputs]
    if repeated := sorted({name for name in taken if taken.count(name) > 1}):
        raise ValueError(
            f"inputs, outputs and weights need names of their own, but several are named {repeated}"
        )
    names: dict[Value, str] = {}
    copies = []
    for name, value in outputs.items():
        if value.node is None or value in names:
            copies.append(
                helper.make_node("Identity", [names.get(value, value.name)], [name], name=f"/{name}")
            )
        else:
            names[value] = name
    body = helper.make_graph(
        [*_protos(nodes, names), *copies],
        "main_graph",
        [_declaration(value.name, value, {}) for value in inputs],
        [_declaration(name, value, labels.get(name, {})) for name, value in outputs.items()],
        [
            tensor_proto(value.name, value.data)
            for value in constants
            if value.data is not None and value.data.nbytes < _LEAST_EXTERNAL
        ],
    )
    opsets = [helper.make_opsetid("", graph.opset)]
    outline = helper.make_model(
        body,
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="penlight",
        producer_version=penlight.version.penlight,
    )
    large = {
        value.name: value.data
        for value in constants
        if value.data is not None and value.data.nbytes >= _LEAST_EXTERNAL
    }
    return ONNXProgram(outline, {value.name: value.data for value in stored if value.data is not None}, large)


class ONNXProgram:
    """An exported model. It refers to the model's own weights until `model_proto` copies them."""

    def __init__(
        self, outline: onnx.ModelProto, weights: dict[str, Tensor], constants: dict[str, Tensor]
    ) -> None:
        self._outline, self._weights, self._constants = outline, weights, constants
        self._include_weights, self._weights_are_inputs = True, False
        self._session: Any = None

    def _parts(self, include_weights: bool, as_inputs: bool) -> tuple[onnx.ModelProto, dict[str, Tensor]]:
        """The model without its large tensors, and those."""
        model = onnx.ModelProto()
        model.CopyFrom(self._outline)
        if as_inputs or not include_weights:
            for name, tensor in self._weights.items():
                model.graph.input.append(
                    helper.make_tensor_value_info(name, CODES[tensor.dtype], tensor.shape)
                )
        return model, (self._weights if include_weights else {}) | self._constants

    @property
    def model_proto(self) -> onnx.ModelProto:
        """A new ModelProto, with the weights inside."""
        return _with_tensors(*self._parts(self._include_weights, self._weights_are_inputs))

    def save(
        self,
        destination: str | os.PathLike[str] | BinaryIO,
        *,
        include_initializers: bool = True,
        keep_initializers_as_inputs: bool = False,
        external_data: bool | None = None,
    ) -> None:
        """Writes the model, whole or not at all.

        With `external_data`, and always beyond 2 GB, the weights go in a second file: the path and `.data`.
        Without `include_initializers`, they are inputs of the graph instead.
        """
        model, tensors = self._parts(
            include_initializers and self._include_weights,
            keep_initializers_as_inputs or self._weights_are_inputs,
        )
        is_large = model.ByteSize() + sum(tensor.nbytes for tensor in tensors.values()) > LARGEST_MESSAGE
        if not isinstance(destination, str | os.PathLike):
            if is_large or external_data:
                raise ValueError("external data, which a model over 2 GB needs, takes a path for f")
            destination.write(_with_tensors(model, tensors).SerializeToString())
            return
        path = os.fsdecode(destination)
        with replacing(path) as stream:
            if not (is_large or external_data):
                stream.write(_with_tensors(model, tensors).SerializeToString())
                return
            with replacing(f"{path}.data") as data:  # neither file is replaced before both are written
                _write_apart(model, tensors, data, os.path.basename(f"{path}.data"))
                stream.write(model.SerializeToString())
                stream.flush()
                os.fsync(stream.fileno())

    def __str__(self) -> str:
        return onnx.printer.to_text(self._parts(False, True)[0])

    def __call__(self, *inputs: Any, **named: Any) -> list[Tensor]:
        """Runs the graph in ONNX Runtime. It takes the graph's inputs, in their order or by their names."""
        try:
            import onnxruntime  # type: ignore[import-untyped, import-not-found, unused-ignore]
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "running an exported model needs ONNX Runtime: pip install onnxruntime", name=error.name
            ) from None
        if self._session is None:
            model = _with_tensors(*self._parts(True, False)).SerializeToString()
            self._session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        tensors = (leaf for _, leaf in walk(inputs) if isinstance(leaf, Tensor))
        feeds = dict(zip((input.name for input in self._outline.graph.input), tensors))
        feeds |= {"_".join(map(str, path)): leaf for path, leaf in walk(named) if isinstance(leaf, Tensor)}
        results = self._session.run(
            None, {name: tensor.detach().clone().numpy(force=True) for name, tensor in feeds.items()}
        )
        return [penlight.from_numpy(result) for result in results]


def _with_tensors(model: onnx.ModelProto, tensors: Mapping[str, Tensor]) -> onnx.ModelProto:
    for name, tensor in tensors.items():
        model.graph.initializer.append(tensor_proto(name, tensor))
    return model


def _write_apart(
    model: onnx.ModelProto, tensors: Mapping[str, Tensor], data: BinaryIO, location: str
) -> None:
    """Copies one tensor at a time, so that memory need not hold the model twice."""
    offset = 0
    for name, tensor in tensors.items():
        if tensor.nbytes < _LEAST_EXTERNAL:
            model.graph.initializer.append(tensor_proto(name, tensor))
            continue
        offset += data.write(bytes(-offset % _ALIGNMENT))
        proto = model.graph.initializer.add(
            name=name, data_type=CODES[tensor.dtype], dims=tensor.shape, data_location=TensorProto.EXTERNAL
        )
        for key, value in {"location": location, "offset": offset, "length": tensor.nbytes}.items():
            proto.external_data.add(key=key, value=str(value))
        offset += data.write(raw_bytes(tensor))
