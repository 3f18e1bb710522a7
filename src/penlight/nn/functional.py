"""The layers and losses as functions. They are defined in penlight/_ops, with the other ops."""

from typing import TYPE_CHECKING

from penlight._dispatch.registry import EXPORTS
from penlight._names import discovery as _discovery

if TYPE_CHECKING:
    from penlight._stubs.functional import *
else:
    globals().update(EXPORTS["functional"])
    _threshold = EXPORTS["functional"]["threshold"]  # its name in PyTorch's pickles


_discovery.explain_gaps(__name__)
