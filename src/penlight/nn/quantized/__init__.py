"""The older path of `ao.nn.quantized`."""

from penlight._names import discovery
from penlight.ao.nn.quantized.modules.functional_modules import FloatFunctional as FloatFunctional

discovery.explain_gaps(__name__)
