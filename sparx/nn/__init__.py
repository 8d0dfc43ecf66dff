"""Flax linen layers over time-major inputs `[T, ..., features]`."""

from sparx.nn.delayed_dense import DelayedDense
from sparx.nn.kernels import delay_kernel
from sparx.nn.neurons import LI, LIF

__all__ = ["LI", "LIF", "DelayedDense", "delay_kernel"]
