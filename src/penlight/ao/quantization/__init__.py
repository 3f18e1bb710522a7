"""Dynamic quantisation: weights are rounded once, and activations on each call."""

from penlight._names import discovery
from penlight.ao.quantization._dynamic import get_default_dynamic_quant_module_mappings, quantize_dynamic
from penlight.ao.quantization._fusing import fuse_modules
from penlight.ao.quantization.observer import (
    MinMaxObserver,
    ObserverBase,
    PerChannelMinMaxObserver,
    PlaceholderObserver,
    default_dynamic_quant_observer,
    default_per_channel_weight_observer,
    default_weight_observer,
)
from penlight.ao.quantization.qconfig import (
    QConfig,
    default_dynamic_qconfig,
    float16_dynamic_qconfig,
    per_channel_dynamic_qconfig,
)
from penlight.ao.quantization.stubs import DeQuantStub, QuantStub

__all__ = [
    "DeQuantStub",
    "MinMaxObserver",
    "ObserverBase",
    "PerChannelMinMaxObserver",
    "PlaceholderObserver",
    "QConfig",
    "QuantStub",
    "default_dynamic_qconfig",
    "default_dynamic_quant_observer",
    "default_per_channel_weight_observer",
    "default_weight_observer",
    "float16_dynamic_qconfig",
    "fuse_modules",
    "get_default_dynamic_quant_module_mappings",
    "per_channel_dynamic_qconfig",
    "quantize_dynamic",
]

discovery.explain_gaps(__name__)
