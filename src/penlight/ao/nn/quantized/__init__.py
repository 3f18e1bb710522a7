"""Quantised layers. Only the dynamic ones are provided."""

from penlight._names import discovery
from penlight.ao.nn.quantized.modules.functional_modules import FloatFunctional as FloatFunctional

discovery.explain_gaps(__name__)
