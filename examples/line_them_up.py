"""Learn three delays so that three spikes, fired at different times, arrive together."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from sparx.nn import LI, DelayedDense

FIRE_AT = (5, 18, 30)
READ_AT = 50
MAX_DELAY = 45


class Listener(nn.Module):
    """One leaky integrator behind three delayed synapses."""

    @nn.compact
    def __call__(self, spikes: jax.Array, sigma: ArrayLike) -> jax.Array:
        synapses = DelayedDense(1, max_delay=MAX_DELAY, use_bias=False, name="synapses")
        return LI(tau=4.0)(synapses(spikes, sigma))


def readout(delay: jax.Array, sigma: ArrayLike) -> jax.Array:
    """The membrane at step `READ_AT`."""
    spikes = jax.nn.one_hot(jnp.array(FIRE_AT), 80, axis=0)
    params = {"synapses": {"kernel": jnp.full((3, 1), 0.6), "delay": delay[:, None]}}
    return jnp.asarray(Listener().apply({"params": params}, spikes, sigma))[READ_AT, 0]


def learn() -> jax.Array:
    """Climb the readout while the Gaussians narrow."""
    optimizer = optax.adam(0.6)

    @jax.jit
    def step(
        delay: jax.Array, state: optax.OptState, sigma: float
    ) -> tuple[jax.Array, optax.OptState]:
        updates, state = optimizer.update(-jax.grad(readout)(delay, sigma), state)
        return jnp.clip(optax.apply_updates(delay, updates), 0, MAX_DELAY), state

    delay = jnp.array([4.0, 16.0, 22.0])
    state = optimizer.init(delay)
    for sigma in np.geomspace(8, 0.5, 260):
        delay, state = step(delay, state, sigma)
    return delay


if __name__ == "__main__":
    learned = learn()
    print("rounded delays:", *jnp.round(learned).astype(int).tolist())
    print(f"deployed readout: {readout(learned, 0):.4f}")
