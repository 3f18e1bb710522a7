"""`penlight.amp` with `cpu` as the device."""

import sys

from penlight._core.dtypes import bfloat16
from penlight.amp._per_device import DeviceAutocast, DeviceGradScaler


class autocast(DeviceAutocast):
    """`amp.autocast("cpu")`."""

    _defaults = "cpu", bfloat16


class GradScaler(DeviceGradScaler):
    """`amp.GradScaler("cpu")`."""

    _device = "cpu"


# PyTorch has a module for each class, which programs and pickles name.
grad_scaler = autocast_mode = sys.modules[__name__]
sys.modules[f"{__name__}.grad_scaler"] = sys.modules[f"{__name__}.autocast_mode"] = grad_scaler
