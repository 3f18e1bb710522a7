"""Optimizers and learning-rate schedules. The schedules load on first use, to keep the start short."""

from __future__ import annotations

from penlight._names import discovery as _discovery
from penlight.optim import _functional as _functional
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

TYPE_CHECKING = False
if TYPE_CHECKING:
    from penlight.optim import lr_scheduler, swa_utils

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


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_discovery.explain_gaps(__name__)
