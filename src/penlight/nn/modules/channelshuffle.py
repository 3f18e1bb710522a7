"""A layer that mixes groups of channels."""

from __future__ import annotations

from penlight import Tensor
from penlight.nn import functional as F
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import (
    settings,
)

pass

__all__ = ["ChannelShuffle"]


class ChannelShuffle(Module):
    """Cuts the channels into `groups` runs and interleaves them."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return settings(self, "groups")
