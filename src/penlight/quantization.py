"""The older path of `ao.quantization`."""

from penlight._names import discovery
from penlight.ao.quantization import *  # noqa: F403
from penlight.ao.quantization import __all__ as __all__

discovery.explain_gaps(__name__)
