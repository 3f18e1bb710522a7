"""TorchScript: scripted and traced modules, and the files that hold them."""

# No `from __future__ import annotations`: it would hide the submodule of that name.
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from typing import Final as Final

from penlight._dispatch.exporting import state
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
    """Whether the caller runs within `trace`."""
    return state.purpose == "trace"


def fork(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Future:
    """Calls the function at once, and returns a future that holds its result."""
    future: Future = Future()
    future.set_result(func(*args, **kwargs))
    return future


def wait(future: Future) -> Any:
    """The future's result."""
    return future.wait()


_fork, _wait = fork, wait


if TYPE_CHECKING:
    from penlight.jit._freeze import freeze as freeze
    from penlight.jit._freeze import optimize_for_inference as optimize_for_inference
    from penlight.jit._machine import Error as Error
    from penlight.jit._reading import load as load
    from penlight.jit._saving import save as save
    from penlight.jit._trace import TopLevelTracedModule as TopLevelTracedModule
    from penlight.jit._trace import TracedModule as TracedModule
    from penlight.jit._trace import TracingCheckError as TracingCheckError
    from penlight.jit._trace import trace as trace
    from penlight.jit._trace import trace_module as trace_module

_LAZY = {
    "Error": "_machine",
    "load": "_reading",
    "save": "_saving",
    **dict.fromkeys(("freeze", "optimize_for_inference"), "_freeze"),
    **dict.fromkeys(("trace", "trace_module", "TracedModule", "TopLevelTracedModule"), "_trace"),
    "TracingCheckError": "_trace",
}


def __getattr__(name: str) -> Any:
    return getattr(submodule(__name__, _LAZY[name]), name) if name in _LAZY else submodule(__name__, name)
