"""What libraries ask before they use mixed precision."""

from penlight.cuda._device import is_available


def amp_definitely_not_available() -> bool:
    """Whether there is no GPU."""
    return not is_available()
