"""Mixed precision: automatic casts, and loss scaling."""

from penlight._names.discovery import explain_gaps
from penlight.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from penlight.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

explain_gaps(__name__)
