"""The layers as plain functions of arrays, for any library of modules or none."""

from sparx.nn.membranes import li, lif
from sparx.nn.stream import advance
from sparx.nn.synapses import delayed_dense

__all__ = ["advance", "delayed_dense", "li", "lif"]
