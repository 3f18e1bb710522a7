"""`penlight.amp` with `cpu` as the device."""

from penlight._dtypes import bfloat16
from penlight.amp._per_device import DeviceAutocast, DeviceGradScaler


class autocast(DeviceAutocast):
    """`amp.autocast("cpu")`."""

    _defaults = "cpu", bfloat16


class GradScaler(DeviceGradScaler):
    """`amp.GradScaler("cpu")`."""

    _device = "cpu"
