"""Memory passed to and from other libraries by DLPack, with no copy."""

from penlight._core.dlpack import DLDeviceType, from_dlpack, to_dlpack
from penlight._names import pickled as _pickled

__all__ = ["DLDeviceType", "from_dlpack", "to_dlpack"]

_pickled.adopt(__name__, globals().values())
