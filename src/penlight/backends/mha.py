"""PyTorch's switch for a second implementation of the transformer layers. penlight has only one."""

_state = {"enabled": True}


def get_fastpath_enabled() -> bool:
    """What `set_fastpath_enabled` was last given."""
    return _state["enabled"]


def set_fastpath_enabled(value: bool) -> None:
    """Remembers the choice."""
    _state["enabled"] = value
