"""A spike is a step function. A surrogate gives it a slope to train with."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax


class Surrogate(ABC):
    @abstractmethod
    def derivative(self, x: jax.Array) -> jax.Array:
        """The slope that stands in for the step's, at `x` above the threshold."""

    def __call__(self, x: jax.Array) -> jax.Array:
        """1 where `x >= 0`, else 0. NaN stays NaN."""
        return _step(x, self.derivative(x).astype(x.dtype))


@dataclass(frozen=True)
class ATan(Surrogate):
    """`(alpha / 2) / (1 + (pi * alpha * x / 2)^2)`."""

    alpha: float = 2.0

    def derivative(self, x: jax.Array) -> jax.Array:
        scaled = x * (self.alpha * (math.pi / 2))
        return (self.alpha / 2) / (1 + scaled * scaled)


@dataclass(frozen=True)
class Sigmoid(Surrogate):
    """The slope of `sigmoid(alpha * x)`."""

    alpha: float = 4.0

    def derivative(self, x: jax.Array) -> jax.Array:
        return self.alpha * jax.nn.sigmoid(self.alpha * x) * jax.nn.sigmoid(-self.alpha * x)


def heaviside(x: jax.Array) -> jax.Array:
    """The step itself, with no slope."""
    return jax.numpy.where(jax.numpy.isnan(x), x, (x >= 0).astype(x.dtype))


@jax.custom_jvp
def _step(x: jax.Array, slope: jax.Array) -> jax.Array:
    return heaviside(x)


@_step.defjvp
def _step_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # Inside `scan`, JAX forgets this rule after using it once. So the spikes get a term that is 0
    # and has the surrogate's slope, by the trapezoid rule, which holds to the third derivative.
    (x, slope), fixed = primals, jax.lax.stop_gradient
    moved = jax.numpy.where(jax.numpy.isfinite(x), x - fixed(x), 0)
    return heaviside(x) + moved * (slope + fixed(slope)) / 2, slope * tangents[0]
