"""The graph under construction. ONNX's inference gives each value its type and, where it can, its shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import onnx
from onnx import TensorProto, helper

import penlight
from penlight import Tensor, dtype
from penlight._graph.guards import Unsupported
from penlight._graph.shapes import broadcast
from penlight._graph.symbols import Atom, Symbol, SymBool, SymFloat, SymInt, bounds, same, seems_positive

_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}
_REAL = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
CODES = {getattr(penlight, name): getattr(TensorProto, _NAMES.get(name, name.upper())) for name in _REAL}
_DTYPES = {code: type for type, code in CODES.items()}
_BROADCASTING = {
    "Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Where", "And", "Or", "Xor",
    "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual",
}  # fmt: skip
# Each relation as ONNX's test, and whether that must hold or must not.
_TESTS = {
    "==": ("Equal", True),
    "!=": ("Equal", False),
    "<": ("Less", True),
    ">=": ("Less", False),
    ">": ("Greater", True),
    "<=": ("Greater", False),
}
SMALL = 64  # the most elements of a constant whose values inference is shown
END = 2**63 - 1  # as a bound of a slice


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any]


@dataclass(eq=False)
class Value:
    """A tensor of the graph. A size is an int or a symbol, or within a rule None if it is not known."""

    name: str
    dtype: dtype
    shape: tuple[Any, ...]
    node: Node | None = None
    data: Tensor | None = None  # of an initializer

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def type_proto(self) -> onnx.TypeProto:
        sizes = [size.text if isinstance(size, Symbol) else size for size in self.shape]
        return helper.make_tensor_type_proto(CODES[self.dtype], sizes)


@dataclass
class Complex:
    """ONNX's ops take no complex tensor, so its parts are two values."""

    real: Value
    imag: Value


@dataclass
class Branch:
    """An attribute of `If`. Its nodes may use the values of the graphs around it."""

    nodes: list[Node]
    outputs: list[Value]


def require_real(type: dtype) -> None:
    if type not in CODES:
        raise Unsupported(f"ONNX's ops do not compute in {type}")


def raw_bytes(tensor: Tensor) -> memoryview:
    """Of a copy, so that the tensor's own memory is not shared with NumPy."""
    flat = tensor.detach().clone(memory_format=penlight.contiguous_format).view(-1)
    if flat.dtype is penlight.bool:  # true can be any byte but 0 here, and only 1 in ONNX
        flat = flat.to(penlight.uint8)
    return memoryview(flat.view(penlight.uint8).numpy(force=True))


def tensor_proto(name: str, tensor: Tensor) -> TensorProto:
    data = bytes(raw_bytes(tensor))
    return TensorProto(name=name, data_type=CODES[tensor.dtype], dims=tensor.shape, raw_data=data)


class Graph:
    """Rules add to it. In a rule, `result` describes the op's first result, and `dtype` is to compute in.

    `value_of` gives the value of a captured node, from which a symbol is read.
    """

    result: Any
    dtype: dtype

    def __init__(self, opset: int, value_of: Callable[[Any], Any]) -> None:
        self.opset, self.draws, self._value_of, self._names = opset, 0, value_of, 0
        self.nodes: list[Node] = []
        self._known: dict[Any, Any] = {}
        self._constants: dict[Any, Any] = {}
        self._symbols: dict[str, Symbol] = {}

    def fresh_name(self, stem: str) -> str:
        self._names += 1
        return f"/{stem}_{self._names}" if stem.isidentifier() else f"/{stem} ({self._names})"

    def op(
        self, op: str, *inputs: Value | None, shape: Sequence[Any] | None = None, **attributes: Any
    ) -> Value:
        """The output of a node. `shape` is for where inference would not find it."""
        return self.outputs(1, op, *inputs, shape=shape, **attributes)[0]

    def outputs(
        self, count: int, op: str, *given: Value | None, shape: Sequence[Any] | None = None, **options: Any
    ) -> list[Value]:
        """The outputs of a node. An option becomes an attribute or an input, whichever the opset makes it."""
        if not onnx.defs.has(op, self.opset):
            first = next(opset for opset in range(self.opset, 99) if onnx.defs.has(op, opset))
            raise Unsupported(f"it needs ONNX's {op}, and so opset_version={first} or more")
        schema, inputs, attributes = onnx.defs.get_schema(op, self.opset), list(given), {}
        places = {formal.name: at for at, formal in enumerate(schema.inputs)}
        for name, option in options.items():
            if name in places and option is not None:
                inputs += [None] * (places[name] + 1 - len(inputs))
                inputs[places[name]] = option if isinstance(option, Value) else self.sizes(option)
            elif option is not None:
                if name not in schema.attributes:
                    raise Unsupported(
                        f"ONNX's {op} has no {name} at opset {self.opset}; use a later opset_version"
                    )
                attributes[name] = _fixed(option)
        while inputs and inputs[-1] is None:
            inputs.pop()
        self.draws += op.startswith("Random")
        key = op, count, *inputs, repr(attributes), self.draws * op.startswith("Random")
        if key not in self._known:
            node = Node(op, inputs, [], attributes)
            node.outputs = self._infer(node, schema, count, shape)
            self.nodes.append(node)
            self._known[key] = node.outputs
        return self._known[key]

    def _infer(self, node: Node, schema: Any, count: int, shape: Sequence[Any] | None) -> list[Value]:
        names = [self.fresh_name(node.op) for _ in range(count)]
        inputs = [value for value in node.inputs if value is not None]
        self._symbols |= {
            size.text: size for value in inputs for size in value.shape if isinstance(size, Symbol)
        }
        proto = helper.make_node(
            node.op, [each.name if each else "" for each in node.inputs], names, **node.attributes
        )
        types = {value.name: value.type_proto() for value in inputs}
        data = {value.name: self._constants[value] for value in inputs if value in self._constants}
        try:
            found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise Unsupported(f"ONNX's {node.op} refuses it at opset {self.opset}: {error}") from None
        if node.op in _BROADCASTING:
            shape = broadcast(*(value.shape for value in inputs))
        if node.op.endswith("OrEqual"):  # older releases of onnx infer nothing for these
            found[names[0]] = helper.make_tensor_type_proto(TensorProto.BOOL, None)
        values = []
        for name in names:
            tensor = found[name].tensor_type
            sizes = [
                dim.dim_value if dim.HasField("dim_value") else self._symbols.get(dim.dim_param)
                for dim in tensor.shape.dim
            ]
            values.append(
                Value(name, _DTYPES[tensor.elem_type], tuple(sizes if shape is None else shape), node)
            )
        return values

    def constant(self, tensor: Tensor) -> Value:
        """The tensor's present values. What merely repeats along a dimension is stored once."""
        require_real(tensor.dtype)
        if tensor.numel() > SMALL:
            for dim, size in enumerate(tensor.shape):
                first = tensor.narrow(dim, 0, 1)
                if size > 1 and raw_bytes(first.expand_as(tensor)) == raw_bytes(tensor):
                    return self.expand(self.constant(first), tensor.shape)
        key = tensor.dtype, tensor.shape, bytes(raw_bytes(tensor))
        if key not in self._constants:
            value = Value(self.fresh_name("constant"), tensor.dtype, tensor.shape, data=tensor.clone())
            self._constants[key] = value
            if tensor.numel() <= SMALL:
                self._constants[value] = tensor_proto(value.name, tensor)
        return self._constants[key]

    def cast(self, value: Any, type: penlight.dtype) -> Value:
        """A value, a symbol or a number as a tensor of `type`."""
        require_real(type)
        if isinstance(value, Symbol):
            value = self.number(value)
        if isinstance(value, Value):
            return value if value.dtype is type else self.op("Cast", value, to=CODES[type])
        if isinstance(value, complex):
            raise Unsupported("ONNX's ops do not compute with complex numbers")
        return self.constant(
            penlight.tensor(value, dtype=penlight.float64 if isinstance(value, float) else None).to(type)
        )

    def arithmetic(self, op: str, first: Value, *others: Any) -> Value:
        """An op whose other operands take the type of the first."""
        return self.op(op, first, *(self.cast(other, first.dtype) for other in others))

    def extreme(self, op: str, left: Value, right: Value) -> Value:
        """Min or Max, which take integers only from opset 12 on."""
        if self.opset >= 12 or left.dtype.is_floating_point:
            return self.op(op, left, right)
        return self.op("Where", self.op("Less" if op == "Min" else "Greater", left, right), left, right)

    def floor_divide(self, left: Value, right: Value) -> Value:
        if left.dtype.is_floating_point:
            return self.op("Floor", self.op("Div", left, right))
        return self.op("Div", self.op("Sub", left, self.op("Mod", left, right)), right)

    def number(self, symbol: Any) -> Value:
        """Computes a symbol, as a 0-d tensor."""
        if isinstance(symbol, SymBool | SymFloat) and symbol.op in ("Node", "Where"):
            return self._given_or_chosen(
                symbol, penlight.bool if isinstance(symbol, SymBool) else penlight.float64
            )
        if isinstance(symbol, SymBool):
            return self._truth(symbol.op, symbol.operands)
        if isinstance(symbol, SymFloat):
            left, right = (self.cast(operand, penlight.float64) for operand in symbol.operands)
            if symbol.op == "Mod":
                return self.op("Sub", left, self.op("Mul", self.floor_divide(left, right), right))
            return (
                self.floor_divide(left, right) if symbol.op == "FloorDiv" else self.op(symbol.op, left, right)
            )
        if not isinstance(symbol, SymInt):
            return self.cast(symbol, penlight.int64)
        products = []
        for atoms, factor in symbol.terms.items():
            factors = [*map(self._atom, atoms), *[self.number(factor)] * (factor != 1 or not atoms)]
            products.append(reduce(lambda left, right: self.op("Mul", left, right), factors))
        return reduce(lambda left, right: self.op("Add", left, right), products)

    def _given_or_chosen(self, formula: Any, type: penlight.dtype) -> Value:
        if formula.op == "Node":
            return self.cast(self.reshape(self._value_of(formula.operands[0]), ()), type)
        condition, *choices = formula.operands
        return self.op("Where", self.number(condition), *(self.cast(choice, type) for choice in choices))

    def _truth(self, op: str, operands: Sequence[Any]) -> Value:
        if op not in _TESTS:
            return self.op(op, *map(self.number, operands))
        test, is_wanted = _TESTS[op]
        type = penlight.float64 if any(isinstance(side, float) for side in operands) else penlight.int64
        sides = [self.cast(side, type) for side in operands]
        if op in ("<=", ">=") and type is penlight.float64:  # false for NaN, as the opposite test is
            return self.op("Or", self.op(_TESTS[op[0]][0], *sides), self.op("Equal", *sides))
        return self.op(test, *sides) if is_wanted else self.op("Not", self.op(test, *sides))

    def _atom(self, atom: Atom) -> Value:
        if atom.op == "Shape":
            source = self._value_of(atom.operands[0])
            return self.op(
                "Gather", self.op("Shape", getattr(source, "real", source)), self.number(atom.operands[1])
            )
        if atom.op in ("Node", "Where"):
            return self._given_or_chosen(atom, penlight.int64)
        operands = [self.number(operand) for operand in atom.operands]
        if atom.op == "FloorDiv":
            # ONNX Runtime rewrites 1 / a * b as b / a, even for integers.
            is_plain = all(bounds(each)[0] >= 0 for each in atom.operands) and not same(atom.operands[0], 1)
            return self.op("Div", *operands) if is_plain else self.floor_divide(*operands)
        if atom.op in ("Min", "Max"):
            return self.extreme(atom.op, *operands)
        return self.cast(operands[0] if atom.op == "Trunc" else self.op(atom.op, *operands), penlight.int64)

    def sizes(self, sizes: Sequence[Any]) -> Value:
        """A vector of int64, from ints and symbols."""
        if not any(isinstance(size, Symbol) for size in sizes):
            return self.constant(penlight.tensor(list(sizes), dtype=penlight.int64))
        parts = [
            self.unsqueeze(self.number(size), 0) if isinstance(size, Symbol) else self.sizes([size])
            for size in sizes
        ]
        return self.concat(parts, 0)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        lengths, shape = [part.shape[axis] for part in parts], list(parts[0].shape)
        for dim in range(len(shape)):
            shape[dim] = next((part.shape[dim] for part in parts if type(part.shape[dim]) is int), shape[dim])
        shape[axis] = None if any(length is None for length in lengths) else sum(lengths)
        return self.op("Concat", *parts, axis=axis, shape=shape) if len(parts) > 1 else parts[0]

    def unsqueeze(self, value: Value, *axes: int) -> Value:
        return self.op("Unsqueeze", value, axes=axes) if axes else value

    def squeeze(self, value: Value, *axes: int) -> Value:
        return self.op("Squeeze", value, axes=axes) if axes else value

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        return value if list(order) == sorted(order) else self.op("Transpose", value, perm=list(order))

    def reshape(self, value: Value, shape: Sequence[Any]) -> Value:
        """One size may be None, for whatever is left."""
        if len(shape) == value.ndim and all(map(same, shape, value.shape)):
            return value
        # To ONNX, 0 is the input's size in that place. That and -1 keep most targets constant.
        kept = [
            at < value.ndim and isinstance(size, Symbol) and same(size, value.shape[at])
            for at, size in enumerate(shape)
        ]
        target = [0 if keeps else size for keeps, size in zip(kept, shape)]
        open_places = [at for at, size in enumerate(target) if type(size) is not int]
        others_are_positive = all(
            seems_positive(size) for at, size in enumerate(shape) if at not in open_places
        )
        if (len(open_places) <= 1 and others_are_positive) or any(size is None for size in shape):
            target = [-1 if size is None or open_places == [at] else size for at, size in enumerate(target)]
            return self.op("Reshape", value, self.sizes(target), shape=shape)
        literal_zero = 1 if self.opset >= 14 or any(same(size, 0) for size in shape) else None
        return self.op("Reshape", value, self.sizes(shape), shape=shape, allowzero=literal_zero)

    def expand(self, value: Value, shape: Sequence[Any]) -> Value:
        if len(shape) == value.ndim and all(map(same, shape, value.shape)):
            return value
        if value.node is not None and value.node.op == "Expand":
            value = value.node.inputs[0] or value
        old = [1] * (len(shape) - value.ndim) + list(value.shape)
        target = [1 if same(size, before) else size for size, before in zip(shape, old)]
        wide = self.cast(value, penlight.float32) if value.dtype is penlight.bfloat16 else value
        return self.cast(self.op("Expand", wide, self.sizes(target), shape=shape), value.dtype)

    def slice(
        self, value: Value, axis: int, start: Any, end: Any, step: Any = 1, length: Any = None
    ) -> Value:
        shape = list(value.shape)
        shape[axis] = length
        return self.op(
            "Slice", value, *(self.sizes([each]) for each in (start, end, axis, step)), shape=shape
        )

    def arange(self, count: Any) -> Value:
        return self.op("Range", self.number(0), self.number(count), self.number(1), shape=(count,))

    def branch(self, build: Callable[[], list[Value]]) -> Branch:
        outer, known = self.nodes, self._known
        self.nodes, self._known = [], dict(known)
        try:
            outputs = build()
            return Branch(self.nodes, outputs)
        finally:
            self.nodes, self._known = outer, known

    def choice(self, condition: Value, then: Branch, otherwise: Branch, shapes: Sequence[Any]) -> list[Value]:
        node = Node("If", [condition], [], {"then_branch": then, "else_branch": otherwise})
        node.outputs = [
            Value(self.fresh_name("If"), x.dtype, shape, node) for x, shape in zip(then.outputs, shapes)
        ]
        self.nodes.append(node)
        return node.outputs


def _fixed(option: Any) -> Any:
    """An attribute cannot vary."""
    if isinstance(option, Value):
        raise Unsupported("a setting that ONNX fixes is given by a tensor")
    if isinstance(option, list | tuple):
        return [_fixed(item) for item in option]
    return option.fixed() if isinstance(option, Symbol) else option
