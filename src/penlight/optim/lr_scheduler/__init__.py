"""Schedules that change an optimizer's learning rates as training goes on."""

from penlight.optim.lr_scheduler._base import LRScheduler, _LRScheduler
from penlight.optim.lr_scheduler._base import (
    _warn_get_lr_called_within_step as _warn_get_lr_called_within_step,
)
from penlight.optim.lr_scheduler._combined import ChainedScheduler, SequentialLR
from penlight.optim.lr_scheduler._cyclic import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from penlight.optim.lr_scheduler._decay import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from penlight.optim.lr_scheduler._plateau import ReduceLROnPlateau
from penlight.optim.optimizer import Optimizer as Optimizer

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
    "_LRScheduler",
]

# Pickles name a class by its module, and have to use the name that PyTorch does.
for _name in __all__:
    globals()[_name].__module__ = __name__
