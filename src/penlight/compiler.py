"""`compile`, and the marks that programs leave for it. Nothing is compiled: eager code is fused already."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from penlight._dispatch.exporting import is_exporting as _is_exporting
from penlight._names.discovery import submodule

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def _unchanged(fn: Any) -> Any:
    return fn


def _wrapped(model: Any) -> Any:
    from penlight._dynamo import OptimizedModule
    from penlight.nn import Module

    is_plain_module = isinstance(model, Module) and not isinstance(model, OptimizedModule)
    return OptimizedModule(model) if is_plain_module else model


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    shapes_spec: Any = None,
) -> Any:
    """Returns a function itself, and a module as the `_orig_mod` of a wrapper. Without one, a decorator."""
    if callable(backend) and not disable:
        raise NotImplementedError("penlight captures no graph, so it cannot call a backend of your own")
    if mode is not None and options is not None:
        raise RuntimeError("compile takes a mode or options, not both")
    if backend in (None, "inductor") and mode not in (None, *_MODES):
        raise RuntimeError(f"compile has no mode {mode!r}; the modes are {', '.join(_MODES)}")
    if model is not None and not callable(model):
        raise RuntimeError(f"compile needs a function or a module, but got {type(model).__name__}")
    wrap = _unchanged if disable else _wrapped
    return wrap if model is None else wrap(model)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Marks a function to run eagerly, as all do."""
    return _unchanged if fn is None else fn


def allow_in_graph(fn: Any) -> Any:
    """Returns the function itself."""
    return fn


assume_constant_result = nested_compile_region = allow_in_graph


def is_compiling() -> bool:
    """Whether this code is being traced, which `export.export` and `onnx.export` do."""
    return _is_exporting()


def is_dynamo_compiling() -> bool:
    """Whether Dynamo is tracing this code. It never is."""
    return False


is_exporting = is_compiling


def reset() -> None:
    """Drops compiled code, of which there is none."""


cudagraph_mark_step_begin = reset


def set_stance(stance: str = "default", **options: Any) -> nullcontext[None]:
    """Says when to compile again, which is never."""
    return nullcontext()


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
