"""What the doubles of cuBLAS and cuDNN share: a function is called through its header's prototype."""

import ctypes
import traceback

import numpy as np

from tests.cuda import headers
from tests.cuda.simulated import memory


class Refusal(Exception):
    """Carries the status that the real library would return."""


class Double:
    name = ""

    def __init__(self):
        self.constants = headers.constants(self.name)

    def __getattr__(self, name):
        method = object.__getattribute__(self, name.removeprefix(self.name))

        def guarded(*arguments):
            try:
                with np.errstate(all="ignore"):
                    method(*arguments)
            except Refusal as refusal:
                return self.constants[refusal.args[0]]
            except Exception:
                memory.faults.append(traceback.format_exc())
                return -1
            return 0

        function = ctypes.PYFUNCTYPE(ctypes.c_int, *headers.parameter_types(self.name, name))(guarded)
        function.__name__ = name
        setattr(self, name, function)
        return function

    def named(self, prefix, code):
        """The constant that has the value `code`, without its `prefix`."""
        (name, *_) = (
            name for name, value in self.constants.items() if name.startswith(prefix) and value == code
        )
        return name.removeprefix(prefix)


def store(address, value, kind=ctypes.c_void_p):
    kind.from_address(address).value = value


def factor(address, kind):
    return (ctypes.c_double if kind == "float64" else ctypes.c_float).from_address(address).value


def as_tf32(values):
    return (values.astype(np.float32).view(np.uint32) & 0xFFFFE000).view(np.float32).astype(np.float64)
