"""Spiking layers with a learned delay on every synapse, for JAX and Flax."""

from sparx import nn

__all__ = ["nn"]
