"""Spiking layers with a learned delay on every synapse, for JAX and Flax."""

from sparx import interop, models, nn, surrogate

__all__ = ["interop", "models", "nn", "surrogate"]
