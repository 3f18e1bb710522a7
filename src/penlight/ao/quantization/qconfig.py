"""What says how to quantise a layer."""

from __future__ import annotations

from typing import Any, NamedTuple

import penlight
from penlight.ao.quantization.observer import (
    PlaceholderObserver,
    _dynamic_weight_observer,
    default_dynamic_quant_observer,
    default_per_channel_weight_observer,
)


class QConfig(NamedTuple):
    """Two functions that make observers. A dynamic layer uses only that of the weight."""

    activation: Any
    weight: Any


default_dynamic_qconfig = QConfig(default_dynamic_quant_observer, _dynamic_weight_observer)
per_channel_dynamic_qconfig = QConfig(default_dynamic_quant_observer, default_per_channel_weight_observer)
float16_dynamic_qconfig = QConfig(
    PlaceholderObserver.with_args(dtype=penlight.float16, is_dynamic=True),
    PlaceholderObserver.with_args(dtype=penlight.float16),
)
