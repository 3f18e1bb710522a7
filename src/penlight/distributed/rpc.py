"""Remote procedure calls. penlight has none, and answers as a PyTorch built without them does."""

from penlight._core.absent_devices import is_available
from penlight._names import discovery

__all__ = ["is_available"]

discovery.explain_gaps(__name__)
