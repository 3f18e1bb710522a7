"""Optimizers and learning-rate schedules. Each loads on first use, to keep a program's start short."""

from __future__ import annotations

from penlight.optim.optimizer import Optimizer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from penlight.optim import lr_scheduler, swa_utils
    from penlight.optim.adadelta import Adadelta
    from penlight.optim.adafactor import Adafactor
    from penlight.optim.adagrad import Adagrad
    from penlight.optim.adam import Adam
    from penlight.optim.adamax import Adamax
    from penlight.optim.adamw import AdamW
    from penlight.optim.asgd import ASGD
    from penlight.optim.lbfgs import LBFGS
    from penlight.optim.muon import Muon
    from penlight.optim.nadam import NAdam
    from penlight.optim.radam import RAdam
    from penlight.optim.rmsprop import RMSprop
    from penlight.optim.rprop import Rprop
    from penlight.optim.sgd import SGD
    from penlight.optim.sparseadam import SparseAdam

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"penlight.optim has no {name!r}; it has {', '.join(__all__)}")
    from importlib import import_module

    # A class lives in the module that has its name in lower case.
    module = import_module(f"{__name__}.{name.lower()}")
    globals()[name] = module if name.islower() else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
