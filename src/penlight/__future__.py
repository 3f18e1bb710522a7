"""Switches for what becomes of a module's parameter objects when it is converted or loaded."""

from penlight.nn.modules._conversion import policy as _policy


def set_overwrite_module_params_on_conversion(value: bool) -> None:
    """Has `Module.to` and its like make new Parameters, where by default the objects stay."""
    _policy.overwrite = value


def get_overwrite_module_params_on_conversion() -> bool:
    """Whether a conversion makes new Parameters."""
    return _policy.overwrite


def set_swap_module_params_on_conversion(value: bool) -> None:
    """Has conversions and loads keep each Parameter object even if its class or device changes."""
    _policy.swap = value


def get_swap_module_params_on_conversion() -> bool:
    """Whether conversions and loads swap new contents into the Parameter objects."""
    return _policy.swap
