"""Reads prototypes and enumerations from the headers that came with cuBLAS and cuDNN."""

import ctypes
import re
from functools import cache
from pathlib import Path

from cuda.pathfinder import load_nvidia_dynamic_lib

_FILES = {"cublas": ("cublas_api.h", "library_types.h"), "cudnn": ("cudnn_*_v9.h",)}
_NUMBERS = {
    **{"int": ctypes.c_int, "int32_t": ctypes.c_int, "uint32_t": ctypes.c_int, "size_t": ctypes.c_size_t},
    **{"int64_t": ctypes.c_int64, "long": ctypes.c_int64, "float": ctypes.c_float, "double": ctypes.c_double},
}


@cache
def _text(library):
    folder = Path(load_nvidia_dynamic_lib(library).abs_path).parents[1] / "include"
    text = "".join(file.read_text() for pattern in _FILES[library] for file in sorted(folder.glob(pattern)))
    return re.sub(r"/\*.*?\*/|//[^\n]*|CUDNN_DEPRECATED_ENUM", "", text, flags=re.S)


@cache
def constants(library):
    pairs = re.findall(r"\b(CU\w+)\s*=\s*(-?\d+)\s*[,}]", _text(library))
    return {name.removeprefix(f"{library.upper()}_"): int(value) for name, value in pairs}


def parameter_types(library, function):
    def type_of(parameter):
        *_, kind, _ = ["", *re.findall(r"\w+", re.sub(r"\bconst\b|(?<=long )int\b", "", parameter))]
        if re.search(r"[*\[]", parameter) or re.search(rf"typedef [\w\s]+\*\s*{kind};", _text(library)):
            return ctypes.c_void_p
        return _NUMBERS.get(kind, ctypes.c_int)  # the rest are enumerations

    (parameters, *_) = re.findall(rf"\b{function}\(([^;{{]*)\);", _text(library))
    return [type_of(parameter) for parameter in parameters.split(",")]
