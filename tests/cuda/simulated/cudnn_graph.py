"""cuDNN's graph interface, as an interpreter of the descriptors that it is given."""

import ctypes
from itertools import count
from types import SimpleNamespace

import numpy as np

from tests.cuda.simulated import memory
from tests.cuda.simulated.library import Double, Refusal, as_tf32, factor, store

TYPES = {"FLOAT": "float32", "DOUBLE": "float64", "HALF": "float16", "BFLOAT16": "bfloat16"}
_ELEMENTS = {
    **{"INT64": ctypes.c_int64, "BOOLEAN": ctypes.c_bool, "FLOAT": ctypes.c_float, "DOUBLE": ctypes.c_double},
    **dict.fromkeys(("HANDLE", "VOID_PTR", "BACKEND_DESCRIPTOR"), ctypes.c_void_p),
}
# The engines on offer, best first, by their notes. The first three give wrong results.
_ENGINES = (["WINOGRAD"], ["NONDETERMINISTIC", "TENSOR_CORE"], ["FFT"], ["TENSOR_CORE"], [])
_WORKSPACE = 100
_POINTWISE = {
    **{"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply, "DIV": np.divide, "EXP": np.exp, "LOG": np.log},
    **{"CMP_GE": np.greater_equal, "BINARY_SELECT": lambda x, b, t: np.where(t, x, b)},
}


def _windows(shape, weight_shape, output_shape, settings):
    """The shape of the padded images, the index of their inside, and the index that each tap reads."""
    pads = list(zip(settings.PRE_PADDINGS, settings.POST_PADDINGS))
    padded = [size + sum(pad) for size, pad in zip(shape[2:], pads)]
    axes = list(zip(padded, weight_shape[2:], settings.FILTER_STRIDES, settings.DILATIONS))
    counts = [(size - (taps - 1) * gap - 1) // step + 1 for size, taps, step, gap in axes]
    assert counts == output_shape[2:] and len(counts) == settings.SPATIAL_DIMS[0] > 1 and np.min(pads) >= 0
    reads = {
        tap: tuple(
            slice(at * gap, at * gap + (n - 1) * step + 1, step)
            for at, n, (_, _, step, gap) in zip(tap, counts, axes)
        )
        for tap in np.ndindex(*weight_shape[2:])
    }
    return padded, tuple(slice(pad[0], pad[0] + size) for size, pad in zip(shape[2:], pads)), reads


def _convolution(wanted, operands, shapes, settings):
    (batch, channels, *_), (filters, depth, *taps), _ = shapes
    groups = channels // depth
    padded, inside, reads = _windows(*shapes, settings)
    x = np.zeros((batch, groups, depth, *padded))
    x[(..., *inside)] = 0 if wanted == 0 else operands[0].reshape(x[(..., *inside)].shape)
    w = (np.zeros(shapes[1]) if wanted == 1 else operands[1]).reshape(groups, -1, depth, *taps)
    y = (np.zeros(shapes[2]) if wanted == 2 else operands[2]).reshape(batch, groups, filters // groups, -1)
    for tap, read in reads.items():
        patch, matrices = x[(..., *read)], w[(..., *tap)]
        if wanted == 0:
            patch += (matrices.mT @ y).reshape(patch.shape)
        elif wanted == 1:
            matrices += (y @ patch.reshape(batch, groups, depth, -1).mT).sum(0)
        else:
            y += matrices @ patch.reshape(batch, groups, depth, -1)
    return (x[(..., *inside)], w, y)[wanted].reshape(shapes[wanted])


class Graphs(Double):
    name = "cudnn"

    def __init__(self):
        super().__init__()
        self.descriptors, self._numbers = {}, count(16, 16)

    def create(self, address, **fields):
        store(address, number := next(self._numbers))
        self.descriptors[number] = SimpleNamespace(**fields)

    def destroy(self, descriptor):
        del self.descriptors[descriptor]

    BackendDestroyDescriptor = destroy

    def BackendCreateDescriptor(self, kind, address):
        (name,) = (
            name[8:-11]
            for name, value in self.constants.items()
            if name.startswith("BACKEND_") and name.endswith("_DESCRIPTOR") and value == kind
        )
        self.create(address, kind=name, is_final=False)

    def _attribute(self, descriptor, attribute, kind, length, address):
        owner = self.descriptors[descriptor]
        prefix = f"ATTR_{owner.kind.replace('BACKWARD', 'BWD')}_"
        element = _ELEMENTS.get(self.named("TYPE_", kind), ctypes.c_int)
        return owner, self.named(prefix, attribute), (element * length).from_address(address)

    def BackendSetAttribute(self, descriptor, attribute, kind, length, address):
        owner, name, values = self._attribute(descriptor, attribute, kind, length, address)
        if kind == self.constants["TYPE_BACKEND_DESCRIPTOR"]:
            values = [self.descriptors[value] for value in values]
            assert all(value.is_final for value in values)
        assert not owner.is_final
        setattr(owner, name, list(values))

    def BackendFinalize(self, descriptor):
        owner = self.descriptors[descriptor]
        owner.is_final, owner.WORKSPACE_SIZE = True, [_WORKSPACE]
        if owner.kind == "ENGINEHEUR":
            graph = owner.OPERATION_GRAPH[0]
            if any(each.kind == "OPERATION_MATMUL" for each in graph.OPS) and any(
                self._type(each.ADESC[0]) == "float32" and not each.ADESC[0].IS_VIRTUAL[0]
                for each in graph.OPS
                if each.kind == "OPERATION_MATMUL"
            ):
                raise Refusal("STATUS_NOT_SUPPORTED_DATA_TYPE")
            notes = [[self.constants[f"NUMERICAL_NOTE_{note}"] for note in each] for each in _ENGINES]
            owner.RESULTS = [{"ENGINE": [{"NUMERICAL_NOTE": each}], "graph": graph} for each in notes]

    def BackendGetAttribute(self, descriptor, attribute, kind, length, found, address):
        owner, name, room = self._attribute(descriptor, attribute, kind, length, address)
        values = getattr(owner, name)[:length]
        store(found, len(values), ctypes.c_int64)
        for at, value in enumerate(values):
            if isinstance(value, dict):
                vars(self.descriptors[room[at]]).update(value, is_final=True)
            else:
                room[at] = value

    def _type(self, tensor):
        return TYPES[self.named("DATA_", tensor.DATA_TYPE[0])]

    def BackendExecute(self, handle, plan, pack):
        settings, pack = self.descriptors[plan].ENGINE_CONFIG[0], self.descriptors[pack]
        notes = {self.named("NUMERICAL_NOTE_", note) for note in settings.ENGINE[0]["NUMERICAL_NOTE"]}
        addresses, values = dict(zip(pack.UNIQUE_IDS, pack.DATA_POINTERS, strict=True)), {}
        memory.view(pack.WORKSPACE[0], "uint8", (_WORKSPACE,))[:] = 0

        def read(tensor):
            number = tensor.UNIQUE_ID[0]
            if tensor.IS_VIRTUAL[0]:
                return values[number]
            if tensor.IS_BY_VALUE[0]:
                return np.full(tensor.DIMENSIONS, factor(addresses[number], self._type(tensor)))
            found = memory.read(addresses[number], self._type(tensor), tensor.DIMENSIONS, tensor.STRIDES)
            is_rough = (
                "TENSOR_CORE" in notes and self._type(tensor) == "float32" and len(settings.graph.OPS) == 1
            )
            return as_tf32(found) if is_rough else found

        for operation in settings.graph.OPS:
            tensor, result = self._result(operation, read)
            assert list(result.shape) == tensor.DIMENSIONS
            values[tensor.UNIQUE_ID[0]] = result = result + 1 if notes - {"TENSOR_CORE"} else result
            if not tensor.IS_VIRTUAL[0]:
                memory.write(addresses[tensor.UNIQUE_ID[0]], self._type(tensor), result, tensor.STRIDES)

    def _result(self, operation, read):
        given = {name: value[0] for name, value in vars(operation).items() if isinstance(value, list)}
        match operation.kind.removeprefix("OPERATION_"):
            case "MATMUL":
                return given["CDESC"], read(given["ADESC"]) @ read(given["BDESC"])
            case "RESHAPE":
                before, after = given["XDESC"], given["YDESC"]
                flat = np.empty(np.prod(before.DIMENSIONS))

                def laid(tensor):
                    return np.ndarray(
                        tensor.DIMENSIONS, float, flat, 0, [8 * step for step in tensor.STRIDES]
                    )

                laid(before)[...] = read(before)
                return after, laid(after)
            case "REDUCTION":
                function = {"ADD": np.sum, "MAX": np.max}[
                    self.named("REDUCE_TENSOR_", given["DESC"].OPERATOR[0])
                ]
                axes = tuple(at for at, size in enumerate(given["YDESC"].DIMENSIONS) if size == 1)
                return given["YDESC"], function(read(given["XDESC"]), axes, keepdims=True)
            case "POINTWISE":
                settings = given["PW_DESCRIPTOR"]
                operands = [read(given[name]) for name in ("XDESC", "BDESC", "TDESC") if name in given]
                if (mode := self.named("POINTWISE_", settings.MODE[0])) == "GEN_INDEX":
                    return given["YDESC"], np.indices(operands[0].shape)[settings.AXIS[0]]
                return given["YDESC"], _POINTWISE[mode](*operands)
        tensors = [given.get(name) or given[f"D{name}"] for name in "XWY"]
        wanted = ("DATA", "FILTER", "FORWARD").index(operation.kind.rpartition("_")[2])
        settings = given["CONV_DESC"]
        assert (given["ALPHA"], given["BETA"], settings.CONV_MODE) == (
            1,
            0,
            [self.constants["CROSS_CORRELATION"]],
        )
        operands = [None if at == wanted else read(tensor) for at, tensor in enumerate(tensors)]
        return tensors[wanted], _convolution(
            wanted, operands, [each.DIMENSIONS for each in tensors], settings
        )
