"""The training recipe of SNN-delays."""

from sparx.train.loop import Settings, fit
from sparx.train.recipe import Batch, Rates, State, evaluate, rates, start, step

__all__ = ["Batch", "Rates", "Settings", "State", "evaluate", "fit", "rates", "start", "step"]
