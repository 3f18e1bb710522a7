"""`penlight.amp` with `cuda` as the device."""

import sys
from functools import partial

from penlight import amp
from penlight._core.dtypes import float16
from penlight.amp._per_device import DeviceAutocast, DeviceGradScaler
from penlight.cuda.amp.common import amp_definitely_not_available as amp_definitely_not_available


class autocast(DeviceAutocast):
    """`amp.autocast("cuda")`."""

    _defaults = "cuda", float16


class GradScaler(DeviceGradScaler):
    """`amp.GradScaler("cuda")`."""

    _device = "cuda"


custom_fwd = partial(amp.custom_fwd, device_type="cuda")
custom_bwd = partial(amp.custom_bwd, device_type="cuda")

# PyTorch has a module for each class, which programs and pickles name.
grad_scaler = autocast_mode = sys.modules[__name__]
sys.modules[f"{__name__}.grad_scaler"] = sys.modules[f"{__name__}.autocast_mode"] = grad_scaler
