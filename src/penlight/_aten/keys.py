"""PyTorch's dispatch keys, as far as they name a stage that a call passes here."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from penlight import _C
from penlight._core.grad_mode import no_grad
from penlight._dispatch.facts import AUTOCAST_BITS

# An op's kernels are kept by role: a kind of device, one of these, or AUTOGRAD or AUTOCAST and a kind.
ANY_DEVICE, DEFINITION, AUTOGRAD, AUTOCAST = "any device", "definition", "autograd", "autocast"
_PRESENT, _ABSENT = ("CPU", "CUDA", "Meta"), ("MPS", "XPU", "XLA", "HPU", "MTIA", "PrivateUse1")
ROLES = {
    **{
        prefix + device: f"{stage} {device.lower()}".lstrip()
        for prefix, stage in (("", ""), ("Autograd", AUTOGRAD), ("Autocast", AUTOCAST))
        for device in (*_PRESENT, *_ABSENT)
    },
    **dict.fromkeys(
        ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "default"), ANY_DEVICE
    ),
    **dict.fromkeys(("CompositeImplicitAutograd", ""), DEFINITION),
    "Autograd": AUTOGRAD,
}
# PyTorch has these, but no call passes them here.
_OTHERS = """
    ADInplaceOrView BackendSelect Batched Conjugate FuncTorch Functionalize Lazy Mkldnn Named Negative
    NestedTensor PreDispatch Python Quantized Sparse Tracer VmapMode ZeroTensor
"""


def role_of(key: str, unknown: type[Exception] = RuntimeError) -> str:
    if key in ROLES:
        return ROLES[key]
    error = (
        NotImplementedError
        if str(key).removeprefix("Autograd").startswith(tuple(_OTHERS.split()))
        else unknown
    )
    raise error(
        f"penlight has no dispatch key {key!r}. It has the devices, alone or after Autograd or Autocast, and "
        "Autograd, CompositeImplicitAutograd and CompositeExplicitAutograd"
    )


def is_unreachable(role: str) -> bool:
    """Whether it is for a device on which no tensor can be."""
    return role.rpartition(" ")[2] in map(str.lower, _ABSENT)


def keys_from(role: str, kind: str) -> frozenset[str]:
    """The key set that a kernel is given: the stages from its own down."""
    device = next((key for key in _PRESENT if key.lower() == kind), kind)
    stages = {AUTOCAST: ("Autocast", "Autograd"), AUTOGRAD: ("Autograd",)}.get(role.partition(" ")[0], ())
    return frozenset(prefix + device for prefix in (*stages, ""))


def fallthrough_kernel(*args: Any, **kwargs: Any) -> NoReturn:
    """Registered for a key, it has calls skip that key."""
    raise NotImplementedError("fallthrough_kernel is a marker for Library.impl, and cannot be called")


@contextmanager
def _excluding(keyset: frozenset[str]) -> Iterator[None]:
    """A block in which calls skip the stages that the keys name, which must be those of autocast."""
    stages = [role_of(key).partition(" ") for key in keyset]
    if any(stage != AUTOCAST for stage, _, _ in stages):
        raise NotImplementedError(f"only autocast's keys can be excluded, not {sorted(keyset)}")
    before = _C.set_autocast(_C.get_autocast() & ~sum(AUTOCAST_BITS.get(kind, 0) for _, _, kind in stages))
    try:
        yield
    finally:
        _C.set_autocast(before)


# What kernels for Autograd and Autocast use to pass a call on.
_C._ExcludeDispatchKeyGuard = _excluding
_C._after_autograd_keyset = frozenset(_PRESENT)
_C._AutoDispatchBelowAutograd = no_grad
