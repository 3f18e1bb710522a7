"""NumPy, cut down to the names, arguments and types that the installed CuPy has."""

import inspect
import operator
from contextlib import nullcontext, suppress
from types import ModuleType, SimpleNamespace

import cupy as real
import numpy as np

from tests.cuda.simulated import memory

_TAKE_HOST_DATA = ("array", "asarray")


class ndarray:
    __array_ufunc__ = None  # so that NumPy's scalars leave an operator to this side

    def __init__(self, shape, dtype, memptr, strides):
        self._values = memory.view(memptr.ptr, dtype, shape, strides, memptr)

    @property
    def data(self):
        return SimpleNamespace(ptr=memory.TAG + self._values.ctypes.data)

    def get(self):
        return self._values.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("the host cannot read an array on the device")

    def __getattr__(self, name):
        found = getattr(self._values, name)
        if name in ("item", "tolist"):
            return found
        return _checked(found, getattr(real.ndarray, name), self) if callable(found) else _on_device(found)

    def __getitem__(self, index):
        return _on_device(self._values[_on_host(index)])

    def __setitem__(self, index, value):
        self._values[_on_host(index)] = _on_host(value)

    def __iter__(self):
        return map(_on_device, self._values)

    def __format__(self, spec):
        return format(self._values, spec)


def _on_device(value):
    if isinstance(value, np.ndarray | np.generic):
        array = object.__new__(ndarray)
        array._values = np.asarray(value)
        return array
    if isinstance(value, np.flatiter):
        return _on_device(np.array(value))
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_on_device, value))
    return value


def _on_host(value):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("the device cannot read an array on the host")
    return type(value)(map(_on_host, value)) if type(value) in (tuple, list) else value


def _checked(function, model, *bound):
    def call(*args, **kwargs):
        name = model.__name__
        with suppress(ValueError):  # some have no signature
            inspect.signature(model).bind(*bound, *args, **kwargs)
        if isinstance(model, real.ufunc):
            _check_types(model, args)
        elif name == "select" and not all(isinstance(each, ndarray) for each in (*args[0], *args[1])):
            raise TypeError("select takes only arrays")
        elif name == "reshape" and not bound and not isinstance(args[0], ndarray):
            raise TypeError("reshape takes only an array")
        if not (name in _TAKE_HOST_DATA and isinstance(args[0], np.ndarray)):
            args = _on_host(args)
        with np.errstate(all="ignore"):
            result = function(*args, **{key: _on_host(value) for key, value in kwargs.items()})
        return result if name in ("broadcast_shapes", "result_type", "ndindex") else _on_device(result)

    return call


def _check_types(ufunc, args):
    kinds = [each.dtype for each in args if isinstance(each, ndarray)]
    if not any(
        all(map(np.can_cast, kinds, loop.partition("-")[0])) for loop in ufunc.types if "E" not in loop
    ):
        raise TypeError(f"CuPy's {ufunc.name} does not take {kinds}")


def _define_operators():
    def method(function):
        def apply(*operands):
            with np.errstate(all="ignore"):
                return _on_device(function(*_on_host(operands)))

        return apply

    for name in [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    ]:
        function = getattr(operator, f"__{name}__")
        setattr(ndarray, f"__{name}__", method(function))
        setattr(ndarray, f"__r{name}__", method(lambda right, left, function=function: function(left, right)))
        setattr(ndarray, f"__i{name}__", method(getattr(operator, f"__i{name}__")))
    for name in ["eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert"]:
        setattr(ndarray, f"__{name}__", method(getattr(operator, name)))
    for function in (len, bool, int, float, complex):
        setattr(ndarray, f"__{function.__name__}__", lambda self, function=function: function(self._values))


_define_operators()


class _Module(ModuleType):
    def __init__(self, model, host, **members):
        super().__init__(model.__name__)
        vars(self).update(members, _model=model, _host=host)

    def __getattr__(self, name):
        model, found = getattr(self._model, name), getattr(self._host, name)
        if isinstance(found, ModuleType):
            return _Module(model, found)
        if name == "ogrid":
            return _Grid()
        if model is found or not callable(found):
            return found
        function = _checked(found, model)
        if name in ("add", "multiply"):  # CuPy has no other scans
            function.accumulate = lambda array, axis: _on_device(found.accumulate(array._values, axis))
        return function


class _Grid:
    def __getitem__(self, slices):
        return _on_device(np.ogrid[slices])


def cupy(**members):
    return _Module(real, np, ndarray=ndarray, **members)


def cupyx():
    return SimpleNamespace(errstate=lambda linalg: nullcontext())
