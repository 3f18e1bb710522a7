"""Layers, losses and the Module class that models are built from."""

from typing import Any

from penlight._names.discovery import submodule
from penlight.nn import functional as functional
from penlight.nn import init as init
from penlight.nn import utils as utils
from penlight.nn.modules import *  # noqa: F403
from penlight.nn.parallel import DataParallel as DataParallel
from penlight.nn.parameter import Buffer as Buffer
from penlight.nn.parameter import Parameter as Parameter
from penlight.nn.parameter import UninitializedBuffer as UninitializedBuffer
from penlight.nn.parameter import UninitializedParameter as UninitializedParameter


def factory_kwargs(kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """The options for a factory such as `empty`, given directly or in an entry `factory_kwargs`."""
    direct = dict(kwargs or {})
    nested = direct.pop("factory_kwargs", {})
    if wrong := direct.keys() - {"device", "dtype", "memory_format"} or direct.keys() & nested.keys():
        raise TypeError(f"factory_kwargs: {sorted(wrong)} are unknown, or are given twice")
    return nested | direct


def __getattr__(name: str) -> Any:
    if name == "LinearCrossEntropyOptions":  # a dataclass, which would slow every program's start
        return submodule("penlight.nn.modules", "linear_cross_entropy_options").LinearCrossEntropyOptions
    return submodule(__name__, name)
