"""Optimizers and learning-rate schedules. Each loads on first use, to keep the start short."""

from __future__ import annotations

import sys as _sys
from typing import Any as _Any

from penlight._names import discovery as _discovery

TYPE_CHECKING = False
if TYPE_CHECKING:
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
    from penlight.optim.optimizer import Optimizer
    from penlight.optim.radam import RAdam
    from penlight.optim.rmsprop import RMSprop
    from penlight.optim.rprop import Rprop
    from penlight.optim.sgd import SGD
    from penlight.optim.sparse_adam import SparseAdam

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


def __getattr__(name: str) -> _Any:
    if name.islower() or name not in __all__:
        return _discovery.submodule(__name__, name)
    home = "sparse_adam" if name == "SparseAdam" else name.lower()
    return globals().setdefault(name, getattr(_discovery.submodule("penlight.optim", home), name))


class _Package(type(_sys)):  # type: ignore[misc]
    """Programs choose an optimizer from `vars(optim)`, so that loads them all."""

    @property
    def __dict__(self) -> dict[str, _Any]:  # type: ignore[override]
        for name in __all__:
            getattr(self, name)
        return globals()


_sys.modules[__name__].__class__ = _Package
