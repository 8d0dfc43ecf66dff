"""Spiking layers with a learned delay on every synapse, for JAX and Flax."""

from sparx import functional, interop, models, nn, surrogate

__all__ = ["functional", "interop", "models", "nn", "surrogate"]
