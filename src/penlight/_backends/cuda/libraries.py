"""Calls into cuBLAS and cuDNN. The tests check each table of signatures and constants against the headers."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from penlight._backends.cuda.memory import call_with_memory
from penlight._names import upcalls

# A signature has a letter for each parameter. An enumeration is an `int`.
PARAMETER_TYPES = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int,
    "l": ctypes.c_int64,
    "z": ctypes.c_size_t,
    "f": ctypes.c_float,
    "d": ctypes.c_double,
}


@cache
def load(name: str) -> Any:
    """Calls keep the GIL, which lets every thread use the one handle."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.PyDLL(load_nvidia_dynamic_lib(name).abs_path)


class LibraryError(RuntimeError):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} failed with the status {status}")
        self.status = status


class Library:
    """Its attributes are the functions and constants, without their prefix. Tensors are passed by address."""

    def __init__(self, name: str, signatures: dict[str, str], constants: dict[str, int]) -> None:
        self.name, self.signatures, self.constants = name, signatures, constants
        vars(self).update(constants)

    def __getattr__(self, short_name: str) -> Any:
        if short_name not in self.signatures:
            raise AttributeError(short_name)
        name = self.name + short_name
        function = getattr(load(self.name), name)
        function.argtypes = [PARAMETER_TYPES[letter] for letter in self.signatures[short_name]]

        def call(*arguments: Any) -> None:
            if status := call_with_memory(function, arguments):
                raise LibraryError(name, status)

        setattr(self, short_name, call)
        return call


def returned(function: Callable[..., None], *arguments: Any, kind: Any = ctypes.c_void_p) -> Any:
    """What a function stores through its last parameter."""
    result = kind()
    function(*arguments, ctypes.byref(result))
    return result.value


def permits_tf32(*levels: Any, otherwise: bool) -> bool:
    """By the first of the levels, or else `penlight.backends`, that has an `fp32_precision`."""
    settings = (level.fp32_precision for level in (*levels, upcalls.backends))
    return next((setting == "tf32" for setting in settings if setting != "none"), otherwise)


def scalar(value: float, is_double: bool) -> Any:
    """A pointer to a factor such as `alpha`."""
    return ctypes.byref((ctypes.c_double if is_double else ctypes.c_float)(value))
