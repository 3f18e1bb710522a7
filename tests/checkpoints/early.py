"""Files as PyTorch's early releases and other machines wrote them, put together by hand."""

import io
import pickle
import struct
import tarfile
import zipfile

ONE_TWO_THREE = struct.pack("<3f", 1, 2, 3)


def plain(value):
    """The pickle instructions that push a value."""
    return pickle.dumps(value, 2)[2:-1]


def named(module, name):
    return f"c{module}\n{name}\n".encode()


def tuple_of(*parts):
    return b"(" + b"".join(parts) + b"t"


def call(module, name, *arguments):
    return named(module, name) + tuple_of(*arguments) + b"R"


def storage(kind="FloatStorage", key="0", count=3, module="torch"):
    return tuple_of(plain("storage"), named(module, kind), plain(key), plain("cpu"), plain(count)) + b"Q"


def vector(data, count=3):
    return call("torch._utils", "_rebuild_tensor", data, plain(0), plain((count,)), plain((1,)))


def holding(pickled, order="little", data=(ONE_TWO_THREE,)):
    """A zip checkpoint of the object that the instructions push."""
    entries = {"data.pkl": b"\x80\x02" + pickled + b".", "byteorder": order, "version": "3\n"}
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in (entries | {f"data/{key}": part for key, part in enumerate(data)}).items():
            archive.writestr(f"archive/{name}", content)
    return stream.getvalue()


VECTOR = vector(storage())
PARAMETER, VARIABLE = ("torch.nn.parameter", "Parameter"), ("torch.autograd.variable", "Variable")


def variable_state(data, requires_grad):
    """The data, its gradient, its hooks, `requires_grad` and `volatile`."""
    return tuple_of(data, plain(None), plain(None), plain(requires_grad), plain(False)) + b"b"


# Each holds 1, 2 and 3, and comes with its class and `requires_grad`.
TENSORS = {
    "parameter": (call(*PARAMETER) + variable_state(VECTOR, True), ("Parameter", True)),
    "frozen": (named(*PARAMETER) + b")\x81" + variable_state(VECTOR, False), ("Parameter", False)),
    "flags": (call(*PARAMETER, VECTOR) + plain((False, False, None)) + b"b", ("Parameter", False)),
    "variable": (call(*VARIABLE) + variable_state(VECTOR, True), ("Tensor", True)),
    "typed": (
        call("torch", "FloatTensor") + tuple_of(storage(), plain(0), plain((3,)), plain((1,))) + b"b",
        ("Tensor", False),
    ),
    "cuda-storage": (vector(storage(module="torch.cuda")), ("Tensor", False)),
    "from-type": (
        call(
            "torch.tensor",
            "_rebuild_from_type",
            named("torch._utils", "_rebuild_tensor"),
            named("torch", "Tensor"),
            tuple_of(storage(), plain(0), plain((3,)), plain((1,))),
            plain({"note": 1}),
        ),
        ("Tensor", False),
    ),
}


def big_endian_checkpoint():
    kinds = [("FloatStorage", 3), ("LongStorage", 2), ("ComplexFloatStorage", 1)]
    vectors = [vector(storage(kind, str(key), count), count) for key, (kind, count) in enumerate(kinds)]
    data = struct.pack(">3f", 1, 2, 3), struct.pack(">2q", 4, -5), struct.pack(">2f", 6, 7)
    return holding(tuple_of(*vectors), "big", data)


def tar_checkpoint():
    """A vector, a parameter that views part of its storage, and a transposed matrix of integers."""

    def record(*fields):
        return b"\x80\x02" + tuple_of(*fields) + b"."

    def geometry(size, stride, offset):
        return struct.pack(f"<i4s{2 * len(size) + 1}q", len(size), b"junk", *size, *stride, offset)

    def reference(key):
        return plain(str(key)) + b"Q"

    storages = [
        pickle.dumps(2, 2),
        record(plain(1), plain("cpu"), named("torch", "FloatStorage")) + struct.pack("<q3f", 3, 1, 2, 3),
        record(plain(2), plain("cpu"), named("torch", "LongStorage")) + struct.pack("<6q", 5, 0, 4, 5, 6, 7),
        pickle.dumps([(3, 1, 1, 2)], 2),
    ]
    tensors = [
        pickle.dumps(3, 2),
        record(plain(4), plain(1), named("torch", "FloatTensor")) + geometry([3], [1], 0),
        record(plain(5), plain(3), named("torch", "FloatTensor")) + geometry([2], [1], 0),
        record(plain(6), plain(2), named("torch", "LongTensor")) + geometry([2, 2], [1, 2], 1),
    ]
    values = {
        "w": reference(4),
        "p": call(*PARAMETER) + variable_state(reference(5), True),
        "m": reference(6),
    }
    members = {
        "sys_info": pickle.dumps({"protocol_version": 1000, "little_endian": True}, 2),
        "pickle": b"\x80\x02}(" + b"".join(plain(key) + value for key, value in values.items()) + b"u.",
        "tensors": b"".join(tensors),
        "storages": b"".join(storages),
    }
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()
