"""Archives made by hand, with code that no library would write."""

import io
import pickle
import textwrap
import zipfile

import penlight as torch

HEAD = "class M(Module):\n  __parameters__ = []\n  __buffers__ = []\n"
EMPTY = b"\x80\x02c__torch__\nM\n)\x81}b."


def zipped(entries):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in entries.items():
            archive.writestr(f"archive/{name}", content, zipfile.ZIP_DEFLATED)
    return io.BytesIO(stream.getvalue())


def entries_of(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def archive(code, data=EMPTY, version="10"):
    constants = pickle.dumps((), 2)
    return zipped(
        {"code/__torch__.py": code, "data.pkl": data, "constants.pkl": constants, "version": version}
    )


def with_forward(body, more="", version="10"):
    code = f"{HEAD}  def forward(self, x: Tensor):\n{textwrap.indent(body, '    ')}\n{more}"
    return torch.jit.load(archive(code, version=version))


def _stored(key, count):
    storage = b"(X\x07\0\0\0storagectorch\nFloatStorage\nX\x01\0\0\0%sX\x03\0\0\0cpuK%ctQ" % (key, count)
    return b"ctorch._utils\n_rebuild_tensor_v2\n(%sK\0(K%ct(K\x01t\x88ccollections\nOrderedDict\n)RtR" % (
        storage,
        count,
    )


def as_from_cpp():
    """`torch::save` writes modules with no methods and no `training`, and names members by position."""
    inner = 'class Module(Module):\n  __parameters__ = ["weight", ]\n  __buffers__ = []\n  weight : Tensor\n'
    outer = 'class Module(Module):\n  __parameters__ = []\n  __buffers__ = []\n  __annotations__["0"] = '
    child = b"c__torch__.___torch_mangle_0\nModule\n)\x81}(X\x06\0\0\0weight%sub" % _stored(b"0", 2)
    return zipped(
        {
            "code/__torch__.py": outer + "__torch__.___torch_mangle_0.Module\n",
            "code/__torch__/___torch_mangle_0.py": inner,
            "data.pkl": b"\x80\x02c__torch__\nModule\n)\x81}(X\x01\0\0\x000%sub." % child,
            "data/0": b"\0\0\x80\x3f\0\0\0\x40",
            "constants.pkl": b"\x80\x02).",
            "version": "3",
        }
    )
