"""Memory passed to and from other libraries by DLPack, with no copy."""

from penlight._core.dlpack import DLDeviceType, from_dlpack, to_dlpack

__all__ = ["DLDeviceType", "from_dlpack", "to_dlpack"]
