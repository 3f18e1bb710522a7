"""Makes a tensor of a module a function of other tensors, computed whenever it is read."""

from __future__ import annotations

from _thread import _local
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import penlight
from penlight import Tensor
from penlight._names import discovery as _discovery
from penlight.nn.modules.container import ModuleDict, ModuleList
from penlight.nn.modules.module import Module
from penlight.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]

M = TypeVar("M", bound="Module")


class _Cache(_local):
    values: dict[tuple[Module, str], Tensor] | None = None


_cache = _Cache()


@contextmanager
def cached() -> Iterator[None]:
    """Within this block each parametrized tensor is computed only once."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


def _keep(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _require_alike(what: str, result: Any, model: Tensor) -> None:
    if not isinstance(result, Tensor):
        raise ValueError(f"{what} must give a tensor, not {type(result).__name__}")
    if (result.shape, result.dtype) != (model.shape, model.dtype):
        raise ValueError(
            f"{what} turns shape {tuple(model.shape)} of {model.dtype} into shape {tuple(result.shape)} "
            f"of {result.dtype}; register it with unsafe=True if that is meant"
        )


def _inverse(step: Module, value: Any) -> Any:
    """The right inverse of `step` at `value`, or `value` itself if the step has none."""
    try:
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value
    except NotImplementedError:
        return value


class ParametrizationList(ModuleList):
    """The chain of functions behind one tensor, with its sources: `original`, or `original0` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("a ParametrizationList needs at least one module")
        super().__init__(modules)
        before = sources = original.detach()
        with penlight.no_grad():
            for step in reversed(modules):
                sources = _inverse(step, sources)
        self.unsafe, self.is_tensor = unsafe, isinstance(sources, Tensor)
        parts = self._parts(sources)
        self.ntensors = len(parts)
        if self.is_tensor and parts[0].dtype != original.dtype:
            raise ValueError(f"right_inverse must keep the type {original.dtype}, but gave {parts[0].dtype}")
        for name, part in zip(self._source_names(), parts):
            _keep(
                self,
                name,
                Parameter(part, original.requires_grad) if isinstance(original, Parameter) else part,
            )
        if not unsafe:
            _require_alike("the parametrization", self(), before)
        if self.is_tensor:  # the same object goes on, because optimizers hold it
            original.data = parts[0]
            _keep(self, "original", original)

    def _parts(self, sources: Any) -> list[Tensor]:
        parts = list(sources) if isinstance(sources, Sequence) else [sources]
        if not all(isinstance(part, Tensor) for part in parts):
            raise ValueError(f"right_inverse must give a tensor or a sequence of them, not {sources!r}")
        return parts

    def _source_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{at}" for at in range(self.ntensors)]

    def _sources(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._source_names()]

    def right_inverse(self, value: Tensor) -> None:
        """Sets the sources to values that give `value`."""
        with penlight.no_grad():
            for step in reversed(list(self)):
                if not hasattr(step, "right_inverse"):
                    raise RuntimeError(
                        f"cannot assign through {type(step).__name__}: it has no right_inverse"
                    )
                value = step.right_inverse(value)
        parts, sources = self._parts(value), self._sources()
        found, wanted = ([tensor.dtype for tensor in tensors] for tensors in (parts, sources))
        if found != wanted:
            raise ValueError(f"right_inverse must give tensors of types {wanted}, not {found}")
        for source, part in zip(sources, parts):
            source.data = part

    def forward(self) -> Tensor:
        values = self._sources()
        for step in self:
            values = [step(*values)]
        return values[0]


def _parametrized_property(name: str) -> property:
    def read(module: Module) -> Tensor:
        known = {} if _cache.values is None else _cache.values
        if (module, name) not in known:
            known[module, name] = module.parametrizations[name]()
        return known[module, name]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _own_class(base: Any, names: Sequence[str]) -> Any:
    """A subclass for one module alone, because properties live on classes."""

    def reduce(module: Module, protocol: int) -> Any:
        return _blank_parametrized, (base, list(module.parametrizations)), module.__getstate__()

    members = {name: _parametrized_property(name) for name in names}
    return type(base)(f"Parametrized{base.__name__}", (base,), {**members, "__reduce_ex__": reduce})


def _blank_parametrized(base: type, names: Sequence[str]) -> Module:
    return object.__new__(_own_class(base, names))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether `tensor_name`, or by default any tensor of `module`, is parametrized."""
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (
        len(chains) > 0 if tensor_name is None else tensor_name in chains
    )


def type_before_parametrizations(module: Module) -> type:
    """The class that `module` was made with."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Makes `module.tensor_name` read as `parametrization` of what it was.

    A `right_inverse` method on the parametrization allows assignment, and may split the tensor into several.
    Unless `unsafe`, the shape and type must stay the same.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        chain = module.parametrizations[tensor_name]
        if not unsafe:
            value = chain()
            image = parametrization(value)
            _require_alike("the parametrization", image, value)
            _require_alike("right_inverse", _inverse(parametrization, image), value)
        chain.append(parametrization)
        chain.unsafe = chain.unsafe or unsafe
        return module
    original = (module._buffers | module._parameters).get(tensor_name)
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer '{tensor_name}' to parametrize")
    chain = ParametrizationList([parametrization], original, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.__class__ = _own_class(type(module), ())
        module.parametrizations = ModuleDict()
    setattr(type(module), tensor_name, _parametrized_property(tensor_name))
    module.parametrizations[tensor_name] = chain
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Makes `tensor_name` a plain tensor again, with its present value or else with that of its source."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"'{tensor_name}' of {type(module).__name__} is not parametrized")
    chain = module.parametrizations[tensor_name]
    tensor = chain._sources()[0]
    if leave_parametrized:
        value = getattr(module, tensor_name).detach()
        if chain.is_tensor:
            tensor.data = value
        else:
            tensor = Parameter(value, tensor.requires_grad) if isinstance(tensor, Parameter) else value
    elif not chain.is_tensor:
        raise ValueError(f"'{tensor_name}' has several sources, so it needs leave_parametrized=True")
    delattr(type(module), tensor_name)
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
        module.__class__ = type(module).__bases__[0]
    _keep(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: M, tensor_name: str | None = None
) -> M:
    """Makes `to_module` share the functions and the sources behind one or all of the other's tensors."""
    if not is_parametrized(from_module):
        return to_module
    for name in [tensor_name] if tensor_name else list(from_module.parametrizations):
        chain = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(chain().detach()))
        for step in chain:
            register_parametrization(to_module, name, step, unsafe=chain.unsafe)
        for source in chain._source_names():
            setattr(to_module.parametrizations[name], source, getattr(chain, source))
    return to_module


_discovery.explain_gaps(__name__)
