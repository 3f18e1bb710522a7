"""Ops that programs define in Python. Each is in `ops` under its name, as ATen's are."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import partial, update_wrapper
from typing import Any, NoReturn

from penlight._aten.custom import Callback, CustomOverload
from penlight._aten.fakes import get_ctx
from penlight._aten.inference import infer_schema
from penlight._aten.keys import (
    ANY_DEVICE,
    AUTOCAST,
    ROLES,
    fallthrough_kernel,
    is_unreachable,
    keys_from,
    role_of,
)
from penlight._aten.opcheck import opcheck
from penlight._aten.overloads import OpOverload
from penlight._aten.registrations import (
    define_op,
    enter,
    find,
    find_custom,
    listed_tags,
    lookup,
    set_kernel,
    split_name,
    undefine_op,
)
from penlight._aten.schema import FunctionSchema
from penlight._core.pytree import tree_map_only
from penlight._core.tensor import Tensor
from penlight._names import upcalls
from penlight._names.discovery import submodule

__all__ = [
    "CustomOpDef",
    "EffectType",
    "Library",
    "custom_op",
    "define",
    "fallthrough_kernel",
    "get_ctx",
    "get_kernel",
    "impl",
    "impl_abstract",
    "infer_schema",
    "opcheck",
    "register_autocast",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_torch_dispatch",
    "register_vmap",
    "triton_op",
    "wrap_triton",
]

DeviceTypes = str | Sequence[str] | None


def _needs_compiler(name: str) -> NoReturn:
    raise NotImplementedError(
        f"{name} only instructs PyTorch's graph compiler, and penlight runs ops eagerly"
    )


def _run_all(steps: list[Callable[[], Any]]) -> None:
    while steps:
        steps.pop()()


class Library:
    """Defines ops of one namespace by their schemas, and gives them kernels. Both last as long as it does."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "IMPL", "FRAGMENT"):
            raise ValueError(f"a library is of kind 'DEF', 'IMPL' or 'FRAGMENT', not {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo: list[Callable[[], Any]] = []
        weakref.finalize(self, _run_all, self._undo).atexit = False

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})"

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        """Defines an op, and returns its name."""
        parsed = FunctionSchema(schema, self.ns)
        if self.kind == "IMPL" or split_name(parsed.name)[0] != self.ns:
            raise RuntimeError(
                f"{self} cannot define {parsed.name}; that takes a 'DEF' or 'FRAGMENT' of its namespace"
            )
        op = define_op(parsed, opaque=False, tags=tags)
        self._undo.append(partial(undefine_op, op))
        return split_name(op.name())[1]

    def impl(
        self,
        op_name: str | OpOverload,
        fn: Callback,
        dispatch_key: str = "",
        *,
        with_keyset: bool = False,
        allow_override: bool = True,
    ) -> None:
        """Sets an op's function for a dispatch key, such as "CPU" or "CompositeImplicitAutograd"."""
        name = f"{self.ns}::{op_name}" if isinstance(op_name, str) and "::" not in op_name else op_name
        role = role_of(dispatch_key or self.dispatch_key)
        set_kernel(self, name, role, fn, with_keyset=with_keyset, replaces=allow_override)

    def fallback(self, fn: Callback, dispatch_key: str = "", *, with_keyset: bool = False) -> None:
        """A function for all ops. It is taken only for a device that penlight lacks, where no call comes."""
        if self.ns != "_":
            raise RuntimeError(
                f"a fallback is for every namespace, so it needs Library('_', 'IMPL'), not {self}"
            )
        if not is_unreachable(role_of(dispatch_key or self.dispatch_key)):
            raise NotImplementedError("penlight has no fallbacks for its own stages; use a TorchDispatchMode")

    def register_symm_mem_args(self, op_name: str, arg_names: Sequence[str]) -> NoReturn:
        """Raises NotImplementedError."""
        _needs_compiler("register_symm_mem_args")

    def _destroy(self) -> None:
        _run_all(self._undo)


@contextmanager
def _scoped_library(ns: str, kind: str, dispatch_key: str = "") -> Iterator[Library]:
    library = Library(ns, kind, dispatch_key)
    try:
        yield library
    finally:
        library._destroy()


_kept: dict[str, Library] = {}


def _library_of(qualname: str, lib: Library | None) -> Library:
    space = split_name(qualname)[0]
    return lib or _kept.setdefault(space, Library(space, "FRAGMENT"))


def define(qualname: str | Library, schema: str, *, lib: Library | None = None, tags: Any = ()) -> Any:
    """Defines `NAMESPACE::NAME` by a nameless schema. Given a library, it decorates the op's definition."""
    if isinstance(qualname, Library):
        return impl(qualname, qualname.define(schema))
    if not schema.lstrip().startswith("("):
        raise ValueError(
            f"the schema must start at its parameters, as in '(Tensor x) -> Tensor', not {schema!r}"
        )
    _library_of(qualname, lib).define(qualname + schema, tags=tags)
    return None


def impl(qualname: str | Library, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """Sets an op's function for devices or dispatch keys. `impl(library, name, key)` also decorates."""

    def register(kernel: Callback) -> Callback:
        if isinstance(qualname, Library):
            qualname.impl(types, kernel, func or "")
            return kernel
        keys = {role: key for key, role in ROLES.items()}
        for kind in [types] if isinstance(types, str) else types:
            _library_of(qualname, lib).impl(qualname, kernel, keys.get(kind, kind))
        return kernel

    return register(func) if callable(func) else register


def register_kernel(
    op: Any, device_types: DeviceTypes, func: Callback | None = None, /, *, lib: Any = None
) -> Any:
    """Sets an op's function for the given kinds of device or dispatch keys, or with None for all."""
    if func is None:
        return partial(register_kernel, op, device_types, lib=lib)
    for kind in (
        [device_types or ANY_DEVICE]
        if device_types is None or isinstance(device_types, str)
        else device_types
    ):
        set_kernel(lib, op, ROLES.get(kind, kind), func)
    return func


def register_fake(
    op: Any,
    func: Callback | None = None,
    /,
    *,
    lib: Any = None,
    _stacklevel: int = 1,
    allow_override: bool = True,
) -> Any:
    """Sets an op's function for the meta device. Libraries also name compiled ops, which are passed over."""
    if func is None:
        return partial(register_fake, op, lib=lib, allow_override=allow_override)
    if lookup(op):
        set_kernel(lib, op, "meta", func, replaces=allow_override)
    return func


impl_abstract = register_fake


def register_autograd(
    op: Any, backward: Callback, /, *, setup_context: Callback | None = None, lib: Any = None
) -> None:
    """Sets an op's derivative, with the two functions that an `autograd.Function` has."""
    found = find_custom(op)
    if found._schema.is_mutable:
        raise RuntimeError(f"{found.name()} writes to its arguments, so it cannot have a derivative")
    enter(lib, found.rules, "backward", backward)
    enter(lib, found.rules, "setup_context", setup_context)


def register_vmap(op: Any, func: Callback | None = None, /, *, lib: Any = None) -> Any:
    """Sets `func(info, in_dims, *args, **kwargs)`, from whole batches to `(result, out_dims)`."""
    if func is None:
        return partial(register_vmap, op, lib=lib)
    enter(lib, find_custom(op).rules, "vmap", func)
    return func


def register_torch_dispatch(
    op: Any, torch_dispatch_class: type, func: Callback | None = None, /, *, lib: Any = None
) -> Any:
    """Has `func` stand in for the `__torch_dispatch__` of a mode or a subclass, for this op."""
    if func is None:
        return partial(register_torch_dispatch, op, torch_dispatch_class, lib=lib)
    enter(lib, find(op).dispatch_rules, torch_dispatch_class, func)
    return func


def register_autocast(op: Any, device_type: str, cast_inputs: Any, /, *, lib: Any = None) -> None:
    """Under autocast on that device, the op gets its inputs as `cast_inputs` and runs with autocast off."""
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"autocast is for 'cpu' and 'cuda', not {device_type!r}")
    found = find_custom(op)

    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(cast_inputs) if upcalls.is_eligible(tensor, device_type) else tensor

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with upcalls.autocast(device_type, enabled=False):
            return found.run(found.bind(*tree_map_only(Tensor, cast, (args, kwargs))))

    set_kernel(lib, found, f"{AUTOCAST} {device_type}", kernel)


class Kernel:
    """An op's function for one key, as it was when `get_kernel` was asked."""

    def __init__(self, op: OpOverload, function: Callback) -> None:
        self.op_handle, self.call_boxed = op, function


def get_kernel(op: Any, dispatch_key: str) -> Kernel:
    """The function that the key selects. Run it with `call_boxed(keyset, *args, **kwargs)`."""
    found, role = find(op), role_of(dispatch_key, ValueError)
    if isinstance(found, CustomOverload):
        function = found.kernel_for(role)
    else:
        function = found.kernels.get(role) if is_unreachable(role) else partial(_built_in, found, role)
    if function is None:
        raise RuntimeError(f"{found.name()} has no function for {dispatch_key}")
    return Kernel(found, function)


def _built_in(op: OpOverload, role: str, keyset: Any, /, *args: Any, **kwargs: Any) -> Any:
    return op.redispatch(keys_from(role, "cpu") | keys_from(role, "cuda"), *args, **kwargs)


def triton_op(*args: Any, **kwargs: Any) -> NoReturn:
    """Raises NotImplementedError. `custom_op` is the same to a program that is not compiled."""
    _needs_compiler("triton_op")


def wrap_triton(triton_kernel: Any, /) -> NoReturn:
    """Raises NotImplementedError."""
    _needs_compiler("wrap_triton")


for _refusing in (triton_op, wrap_triton):
    vars(_refusing)["is_import_only"] = True  # so that docs/coverage.md does not count it


class EffectType(Enum):
    """How a compiler must treat an op's side effects."""

    ORDERED = "Ordered"


class CustomOpDef:
    """A function that autograd, vmap and modes treat as one op. `custom_op` makes it."""

    def __init__(self, op: CustomOverload, fn: Callback) -> None:
        update_wrapper(self, fn)
        self._opoverload = op

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._opoverload.name()})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

    @contextmanager
    def set_kernel_enabled(self, device_type: str, enabled: bool = True) -> Iterator[None]:
        """A block in which the function for a kind of device is used, or gives way to the general one."""
        op, before = self._opoverload, self._opoverload.disabled
        op.disabled = before - {device_type} if enabled else before | {device_type}
        try:
            yield
        finally:
            op.disabled = before

    def register_effect(self, effect: EffectType | None) -> None:
        """Every call runs, in the program's order, so each effect is kept already."""

    register_autocast = register_autocast
    register_autograd = register_autograd
    register_fake = register_fake
    register_kernel = register_kernel
    register_torch_dispatch = register_torch_dispatch
    register_vmap = register_vmap


def custom_op(
    name: str,
    fn: Callback | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: DeviceTypes = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Defines the op `NAMESPACE::NAME`. Without a `schema`, the function's annotations give it."""
    if fn is None:
        return partial(
            custom_op, name, mutates_args=mutates_args, device_types=device_types, schema=schema, tags=tags
        )
    split_name(name)
    parsed = FunctionSchema(
        name + (schema or infer_schema(fn, mutates_args=mutates_args, tags=listed_tags(tags)))
    )
    if (
        schema
        and mutates_args != "unknown"
        and {*mutates_args} != {x.name for x in parsed.arguments if x.is_write}
    ):
        raise ValueError(f"mutates_args is {mutates_args}, but the schema {schema!r} marks other writes")
    defined = CustomOpDef(define_op(parsed, opaque=True, tags=tags), fn)
    register_kernel(defined, device_types, fn)
    return defined


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
