"""The `linalg` namespace. Its ops are defined in penlight/_ops, with the others."""

from typing import TYPE_CHECKING

from penlight._dispatch.registry import EXPORTS
from penlight._names import discovery as _discovery
from penlight._ops.linalg.common import LinAlgError as LinAlgError

if TYPE_CHECKING:
    from penlight._stubs.linalg import *
else:
    globals().update(EXPORTS["linalg"])


_discovery.explain_gaps(__name__)
