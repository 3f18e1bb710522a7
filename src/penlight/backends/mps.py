"""Apple's Metal, which penlight is built without."""

from penlight._core.absent_devices import is_available

is_built = is_available
