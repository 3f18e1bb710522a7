"""Stands for the build of the compiled core that suits this processor, or the one that PENLIGHT_ISA names."""

import os
import sys

from penlight._cpu import supported

_name = os.environ.get("PENLIGHT_ISA") or supported()[0]
if _name not in supported():
    raise ImportError(f"PENLIGHT_ISA is {_name!r}, but this processor runs only: {', '.join(supported())}")
__import__(f"penlight._C_{_name}")
_core = sys.modules[f"penlight._C_{_name}"]
_core.allow_extensions(
    not os.environ.get("PENLIGHT_ISA")
)  # a set that is named is used without VNNI and BF16
_core.set_fusion(os.environ.get("PENLIGHT_FUSION") != "0")
_core.__name__ = __name__
sys.modules[__name__] = _core
