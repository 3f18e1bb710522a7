"""Apple's Metal, which penlight is built without."""

from penlight._core.absent_devices import is_available

is_built = is_available


def is_macos_or_newer(major: int, minor: int) -> bool:
    """Whether Metal runs on at least this macOS. It does not run."""
    return False
