"""Spiking layers with a learned delay on every synapse, for JAX and Flax."""

from sparx import interop, nn

__all__ = ["interop", "nn"]
