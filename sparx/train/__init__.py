"""The training recipe of SNN-delays."""

from sparx.train.checkpoints import best_epoch, load
from sparx.train.loop import fit
from sparx.train.recipe import Batch, Rates, State, evaluate, rates, start, step
from sparx.train.settings import Settings
from sparx.train.summary import interval

__all__ = [
    "Batch",
    "Rates",
    "Settings",
    "State",
    "best_epoch",
    "evaluate",
    "fit",
    "interval",
    "load",
    "rates",
    "start",
    "step",
]
