"""TorchScript's marks and queries. Nothing is compiled: what `script` returns runs eagerly."""

# No `from __future__ import annotations`: it would hide the submodule of that name.
from typing import Any
from typing import Final as Final

from penlight._names.discovery import submodule


class TracerWarning(Warning):
    """What programs silence while tracing."""


def script(obj: Any, optimize: Any = None, example_inputs: Any = None) -> Any:
    """Returns a function or class itself, and for a module a twin with the same tensors and no `save`."""
    from penlight.jit._twins import twin
    from penlight.nn import Module

    return twin(obj) if isinstance(obj, Module) else obj


def unused(fn: Any) -> Any:
    """Returns the function itself."""
    return fn


export = interface = script_method = script_if_tracing = _script_if_tracing = _overload_method = unused


def ignore(drop: Any = False, **options: Any) -> Any:
    """Marks a function to run as Python, as all do. It can be used with or without arguments."""
    return unused if isinstance(drop, bool) else drop


def annotate(the_type: Any, the_value: Any) -> Any:
    """Returns the value itself."""
    return the_value


def is_scripting() -> bool:
    """Whether this code is compiled by TorchScript. None is."""
    return False


def is_tracing() -> bool:
    """Whether TorchScript is tracing this code. It never is."""
    return False


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
