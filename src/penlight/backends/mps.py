"""Apple's Metal, which penlight is built without."""

from penlight._no_accelerator import is_available

is_built = is_available
