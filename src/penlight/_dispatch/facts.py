"""What the layers above need to know of an op. Its decorator takes these as keywords.

`autocast` is a policy for all devices, or one for each, as in `"cpu:float32 cuda:widest"`. If it depends on
the call, it is a function of the kind of device and the op's arguments. An op without one casts nothing.

| Policy | The op runs in |
|---|---|
| `lower` | autocast's own type |
| `float32` | float32 |
| `widest` | the widest type of its operands |
| `state` | the widest of its first two arguments, the input and the hidden state, whatever the weights are |
| `parts` | what the policies of the ops that it is made of say |
| `refused` | nothing: it raises |

`batching` names a primitive's family in `_transforms/batching_rules.py`, and `tangent` its family in
`_transforms/tangent_rules.py`. Or `tangent` says how the result is linear in the parameters, as in
`"input*weight + bias"`. An elementwise op needs neither.

| In `tags` | The op |
|---|---|
| `writes` | changes its first argument, though it is no in-place form of another |
| `reshapes` | does that to the argument's geometry or storage |
| `draws` | is a primitive, or is shown whole, and draws random numbers. Its result has no tangent |
| `whole` | is a composite that dispatch modes see as one op. Its result has no history |
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

Policy: TypeAlias = str | Callable[..., str | None]

AUTOCAST_BITS = {"cpu": 1, "cuda": 2}  # the same as in csrc/python/dispatch/layers.h
_POLICIES = frozenset(("lower", "float32", "widest", "state", "parts", "refused"))
_TAGS = frozenset(("writes", "reshapes", "draws", "whole"))


def _by_device(autocast: Policy) -> dict[str, Policy]:
    if not isinstance(autocast, str):
        return dict.fromkeys(AUTOCAST_BITS, autocast)
    policies: dict[str, Policy] = {}
    for word in autocast.split():
        kind, _, policy = word.rpartition(":")
        if policy not in _POLICIES or (kind and kind not in AUTOCAST_BITS):
            raise ValueError(f"{word!r} is no policy of autocast")
        policies |= dict.fromkeys([kind] if kind else AUTOCAST_BITS, policy)
    return policies


class Facts:
    __slots__ = ("autocast", "batching", "tags", "tangent")

    def __init__(self, autocast: Policy = "", batching: str = "", tangent: str = "", tags: str = "") -> None:
        self.autocast, self.batching, self.tangent = _by_device(autocast), batching, tangent
        self.tags = frozenset(tags.split())
        if not self.tags <= _TAGS:
            raise ValueError(f"{tags!r} are not all among the tags {sorted(_TAGS)}")


NO_FACTS = Facts()
