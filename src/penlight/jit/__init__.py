"""TorchScript: scripted and traced modules, and the files that hold them."""

# No `from __future__ import annotations`: it would hide the submodule of that name.
from collections.abc import Callable
from typing import Any
from typing import Final as Final

from penlight._jit_internal import _isinstance as isinstance  # noqa: F401
from penlight._jit_internal import _overload as _overload
from penlight._jit_internal import _overload_method as _overload_method
from penlight._jit_internal import export as export
from penlight._jit_internal import ignore as ignore
from penlight._jit_internal import is_scripting as is_scripting
from penlight._jit_internal import unused as unused
from penlight._names.discovery import submodule
from penlight.futures import Future as Future
from penlight.jit._script import Attribute as Attribute
from penlight.jit._script import RecursiveScriptModule as RecursiveScriptModule
from penlight.jit._script import ScriptFunction as ScriptFunction
from penlight.jit._script import ScriptModule as ScriptModule
from penlight.jit._script import script as script

script_method = export


class Error(Exception):
    """What a `raise` or an `assert` in a loaded file's code raises."""


class TracerWarning(Warning):
    """A trace may not do what the Python code does."""


def interface(obj: Any) -> Any:
    """Marks a class as a set of methods, so that other classes can stand in for it."""
    obj.__torch_script_interface__ = True
    return obj


def script_if_tracing(fn: Any) -> Any:
    """Returns the function itself."""
    return fn


_script_if_tracing = script_if_tracing


def annotate(the_type: Any, the_value: Any) -> Any:
    """Returns the value itself. A saved file keeps the type."""
    return the_value


def is_tracing() -> bool:
    """Whether TorchScript is tracing this code. It never is."""
    return False


def fork(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Future:
    """Calls the function at once, and returns a future that holds its result."""
    future: Future = Future()
    future.set_result(func(*args, **kwargs))
    return future


def wait(future: Future) -> Any:
    """The future's result."""
    return future.wait()


_fork, _wait = fork, wait


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
