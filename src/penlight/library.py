"""Ops that programs define in Python. Each is in `ops` under its name, as ATen's are."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, update_wrapper
from typing import Any

from penlight._aten.custom import ANY_DEVICE, AUTOGRAD, DEFINITION, Callback, CustomOverload
from penlight._aten.inference import infer_schema
from penlight._aten.overloads import OpOverload, OpOverloadPacket, namespace
from penlight._aten.schema import FunctionSchema
from penlight._names.discovery import submodule

DeviceTypes = str | Sequence[str] | None
_BUILT_IN = ("aten", "penlight")
_DISPATCH_KEYS = {
    **{
        key: key.lower() for key in ("CPU", "CUDA", "Meta", "MPS", "XPU", "XLA", "HPU", "MTIA", "PrivateUse1")
    },
    **dict.fromkeys(
        ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "default"), ANY_DEVICE
    ),
    **dict.fromkeys(("CompositeImplicitAutograd", ""), DEFINITION),
    "Autograd": AUTOGRAD,
}


def _split(name: str) -> tuple[str, str]:
    space, _, rest = name.partition("::")
    if name.count("::") != 1:
        raise ValueError(f"an op is named 'namespace::name', but got {name!r}")
    return space, rest


def _define(schema: FunctionSchema, *, opaque: bool, tags: Any) -> CustomOverload:
    """An opaque op replaces an earlier one, as when a notebook's cell runs again."""
    space, name = _split(schema.name)
    if space in _BUILT_IN:
        raise NotImplementedError(f"penlight cannot add ops to the namespace {space}; choose one of your own")
    packet = namespace(space)._packets.setdefault(name, OpOverloadPacket(space, name))
    op = CustomOverload(schema, packet, opaque)
    earlier = packet._overloads.get(op._overloadname)
    if earlier and not (opaque and getattr(earlier, "opaque", False)):
        raise RuntimeError(f"{op.name()} is defined already")
    op.tags = list(tags) if isinstance(tags, Iterable) else [tags] * (tags is not None)
    packet._overloads[op._overloadname] = op
    return op


def _undefine(op: CustomOverload) -> None:
    op.overloadpacket._overloads.pop(op._overloadname, None)
    if not op.overloadpacket._overloads:
        namespace(op.namespace)._packets.pop(op._opname, None)


def _lookup(op: Any) -> CustomOverload | None:
    name = op if isinstance(op, str) else getattr(op, "_opoverload", op).name()
    space, rest = _split(name)
    if space in _BUILT_IN:
        raise NotImplementedError(
            f"penlight cannot replace a part of its own op {name}; use a TorchDispatchMode"
        )
    packet, _, overload = rest.partition(".")
    found = getattr(namespace(space)._find(packet), overload or "default", None)
    return found if isinstance(found, CustomOverload) else None


def _find(op: Any) -> CustomOverload:
    if found := _lookup(op):
        return found
    raise RuntimeError(f"there is no op {op}; define it first")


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
        if self.kind == "IMPL" or _split(parsed.name)[0] != self.ns:
            raise RuntimeError(
                f"{self} cannot define {parsed.name}; that takes a 'DEF' or 'FRAGMENT' of its namespace"
            )
        op = _define(parsed, opaque=False, tags=tags)
        self._undo.append(partial(_undefine, op))
        return _split(op.name())[1]

    def impl(
        self,
        op_name: str | OpOverload,
        fn: Callback,
        dispatch_key: str = "",
        *,
        with_keyset: bool = False,
        allow_override: bool = False,
    ) -> None:
        """Sets an op's function for a dispatch key, such as "CPU" or "CompositeImplicitAutograd"."""
        if not callable(fn):
            raise TypeError(f"a kernel must be callable, but got {type(fn).__name__}")
        key = dispatch_key or self.dispatch_key
        if with_keyset or key not in _DISPATCH_KEYS:
            raise NotImplementedError(
                f"penlight has no key sets, and only the keys {[*_DISPATCH_KEYS]}; got {key!r}"
            )
        op = _find(f"{self.ns}::{op_name}" if isinstance(op_name, str) and "::" not in op_name else op_name)
        role = _DISPATCH_KEYS[key]
        if role not in op.kernels:
            self._undo.append(partial(op.kernels.pop, role, None))
        elif allow_override:
            self._undo.append(partial(op.kernels.__setitem__, role, op.kernels[role]))
        else:
            raise RuntimeError(f"{op.name()} has a function for {key} already; pass allow_override=True")
        op.kernels[role] = fn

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
    space = _split(qualname)[0]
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
        keys = {role: key for key, role in _DISPATCH_KEYS.items()}
        for kind in [types] if isinstance(types, str) else types:
            _library_of(qualname, lib).impl(qualname, kernel, keys.get(kind, kind))
        return kernel

    return register(func) if callable(func) else register


def register_kernel(
    op: Any, device_types: DeviceTypes, func: Callback | None = None, /, *, lib: Any = None
) -> Any:
    """Sets an op's function for the given kinds of device, or with None for all."""
    if func is None:
        return partial(register_kernel, op, device_types)
    kinds = (
        [device_types or ANY_DEVICE]
        if device_types is None or isinstance(device_types, str)
        else device_types
    )
    _find(op).kernels.update(dict.fromkeys(kinds, func))
    return func


def register_fake(op: Any, func: Callback | None = None, /, **options: Any) -> Any:
    """Sets an op's function for the meta device. Libraries also name compiled ops, which are passed over."""
    if func is None:
        return partial(register_fake, op)
    return register_kernel(op, "meta", func) if _lookup(op) else func


impl_abstract = register_fake


def register_autograd(
    op: Any, backward: Callback, /, *, setup_context: Callback | None = None, lib: Any = None
) -> None:
    """Sets an op's derivative, with the two functions that an `autograd.Function` has."""
    found = _find(op)
    if found._schema.is_mutable:
        raise RuntimeError(f"{found.name()} writes to its arguments, so it cannot have a derivative")
    found.backward, found.setup_context = backward, setup_context


def register_vmap(op: Any, func: Callback | None = None, /, *, lib: Any = None) -> Any:
    """Sets `func(info, in_dims, *args, **kwargs)`, from whole batches to `(result, out_dims)`."""
    if func is None:
        return partial(register_vmap, op)
    _find(op).vmap_rule = func
    return func


def register_torch_dispatch(
    op: Any, torch_dispatch_class: type, func: Callback | None = None, /, *, lib: Any = None
) -> Any:
    """Has `func` stand in for the `__torch_dispatch__` of a mode or a subclass, for this op."""
    if func is None:
        return partial(register_torch_dispatch, op, torch_dispatch_class)
    _find(op).dispatch_rules[torch_dispatch_class] = func
    return func


def register_autocast(op: Any, device_type: str, cast_inputs: Any, /, *, lib: Any = None) -> None:
    """Under autocast on that device, the op gets its inputs as `cast_inputs` and runs with autocast off."""
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"autocast is for 'cpu' and 'cuda', not {device_type!r}")
    _find(op).autocast_types[device_type] = cast_inputs


class CustomOpDef:
    """A function that autograd, vmap and modes treat as one op. `custom_op` makes it."""

    def __init__(self, op: CustomOverload, fn: Callback) -> None:
        update_wrapper(self, fn)
        self._opoverload = op

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._opoverload.name()})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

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
    _split(name)
    parsed = FunctionSchema(name + (schema or infer_schema(fn, mutates_args=mutates_args)))
    if (
        schema
        and mutates_args != "unknown"
        and {*mutates_args} != {x.name for x in parsed.arguments if x.is_write}
    ):
        raise ValueError(f"mutates_args is {mutates_args}, but the schema {schema!r} marks other writes")
    defined = CustomOpDef(_define(parsed, opaque=True, tags=tags), fn)
    register_kernel(defined, device_types, fn)
    return defined


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
