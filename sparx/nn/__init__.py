"""Flax linen layers over time-major inputs `[T, ..., features]`."""

from sparx.nn.delayed_dense import DelayedDense
from sparx.nn.kernels import delay_kernel
from sparx.nn.neurons import LI

__all__ = ["LI", "DelayedDense", "delay_kernel"]
