"""The `fft` namespace. Its ops are defined in penlight/_ops, with the others."""

from typing import TYPE_CHECKING

from penlight._dispatch.registry import EXPORTS
from penlight._names import discovery as _discovery

if TYPE_CHECKING:
    from penlight._stubs.fft import *
else:
    globals().update(EXPORTS["fft"])


_discovery.explain_gaps(__name__)
