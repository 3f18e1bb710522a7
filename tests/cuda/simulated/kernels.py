"""Compiles the back end's kernels, for a GPU and for the host, and runs the second."""

import ctypes
import hashlib
import os
import re
import subprocess
from pathlib import Path

import cupy
import numpy as np

from tests.cuda.simulated import memory

_HOST = (Path(__file__).parent / "host.h").read_text()
_CACHE = Path(__file__).parents[3] / ".cache" / "simulated-kernels"
_FLAGS = [
    "-x",
    "c++",
    "-std=c++20",
    "-shared",
    "-fPIC",
    "-fwrapv",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-pipe",
    "-w",
]
# The instructions that the sources name themselves, as C++ of the result and the operand.
_INSTRUCTIONS = {
    "cvt.f32.f16": "{} = same_bits<_Float16>({});",
    "cvt.rn.f16.f32": "{} = same_bits<unsigned short>(static_cast<_Float16>({}));",
}
_MOST_ARGUMENT_BYTES = 4096


def _for_host(source):
    def translated(match):
        return _INSTRUCTIONS[match[1]].format(match[2], match[3])

    source = re.sub(r'asm\("(\S+) %0, %1;" : "=\w"\((\S+)\) : "\w"\((\S+)\)\);', translated, source)
    entries = [
        f'extern "C" bool launch_{name}(const unsigned* shape, void** values, const long* sizes) '
        f"{{ return simulation::launch<{name}>(shape, values, sizes); }}"
        for name in re.findall(r"^KERNEL (\w+)\(", source, re.M)
    ]
    return "\n".join([_HOST, source, *entries])


def compile_using_nvrtc(source, options):
    """The path of a library stands for the machine code."""
    text = _for_host(source)
    path = _CACHE / f"{hashlib.sha256(repr((text, options)).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        program = cupy.cuda.nvrtc.createProgram(source, "kernel.cu", (), ())
        try:
            cupy.cuda.nvrtc.compileProgram(program, [*options, "--gpu-architecture=compute_80"])
        except cupy.cuda.nvrtc.NVRTCError:
            raise AssertionError(cupy.cuda.nvrtc.getProgramLog(program)) from None
        cupy.cuda.nvrtc.destroyProgram(program)
        _CACHE.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        command = [
            os.environ.get("CXX", "c++"),
            *_FLAGS,
            "-nostdlib",
            "-o",
            draft,
            "-",
            "-lm",
            "-lc",
            "-lgcc",
        ]
        subprocess.run(command, input=text, text=True, check=True)
        draft.rename(path)
    return path, None


def _bytes_of(argument):
    """As CuPy passes it, with each address on the device turned into the host's."""
    if type(argument) is float:
        return np.array([argument])
    if type(argument) is not int:
        assert isinstance(argument, np.ndarray) and argument.size == 1, f"a kernel cannot take {argument!r}"
    words = np.array([argument], np.int64) if type(argument) is int else argument.view(np.int64)
    return np.where(memory.is_tagged(words), words - memory.TAG, words)


class Module:
    def load(self, path):
        self._library = ctypes.PyDLL(str(path))

    def get_function(self, name):
        entry = self._library[f"launch_{name}"]
        entry.restype = ctypes.c_bool

        def function(grid, block, args, shared_mem=0, stream=None):
            shape = (*grid, 1)[:2] + (*block, 1)[:2]
            assert min(shape) > 0 and shape[1] < 2**16 and shape[2] * shape[3] <= 1024, shape
            values = [_bytes_of(argument) for argument in args]
            assert sum(value.nbytes for value in values) <= _MOST_ARGUMENT_BYTES
            sizes = [-8 if value.dtype == float else value.nbytes for value in values]
            fits = entry(
                (ctypes.c_uint * 4)(*shape),
                (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
                (ctypes.c_long * (len(sizes) + 1))(*sizes),
            )
            assert fits, f"{name} does not take {args}"

        return function
