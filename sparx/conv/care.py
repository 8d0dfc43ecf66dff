"""What lets `auto` use the transform, whose noise spreads over a whole block of steps.

An operand whose steps differ widely in size goes another way, and noise is cleared from every
result that nothing reaches. Left there, Adam would scale it up into full steps.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

RANGE = 128
"""The largest ratio between two steps of a recording that is left to the transform."""
CHANNEL_RANGE = RANGE**2
"""The same between two stretches of a channel, whose sizes vary more by chance."""
STRETCH = 8
SMALLEST, LARGEST = 1e-18, 1e18
"""Beyond these, a transform could underflow or overflow where the result does not."""


def _sizes(x: jax.Array, axis: int = 2) -> jax.Array:
    """The largest magnitude, by default in each step."""
    size = jnp.maximum(x.max(axis), -x.min(axis))
    return size.astype(jnp.promote_types(x.dtype, jnp.float32))


def _within(size: jax.Array, ratio: float) -> jax.Array:
    """Whether no size along the first axis is `ratio` times another, zeros apart."""
    return (size <= ratio * jnp.where(size == 0, jnp.inf, size).min(0, keepdims=True)).all()


def is_tame(x: jax.Array) -> jax.Array:
    """Whether `x` is finite, and no step swamps another in its recording or in its channel."""
    steps, channels = _sizes(x), jnp.pad(_sizes(x, 1), ((0, -len(x) % STRETCH), (0, 0)), "reflect")
    stretches = channels.reshape(-1, STRETCH, x.shape[2]).max(1)
    in_range = ((steps == 0) | ((steps >= SMALLEST) & (steps <= LARGEST))).all()
    finite = jnp.isfinite(x.sum(dtype=steps.dtype))  # XLA's maximum may drop NaN
    return finite & in_range & _within(steps, RANGE) & _within(stretches, CHANNEL_RANGE)


def reached_steps(
    y: jax.Array, x: jax.Array, taps: jax.Array, pads: tuple[int, int], backward: bool
) -> jax.Array:
    """`y`, which is `slide` of the rest, cleared where no active step reaches it by any synapse."""

    def reach(active: jax.Array) -> jax.Array:
        active, width = jnp.pad(active, (pads, (0, 0), (0, 0))), 1
        while width < len(taps):
            step = min(width, len(taps) - width)
            active, width = active[step:] | active[:-step], width + step
        return active

    def by_synapse(y: jax.Array) -> jax.Array:
        synapses = (joined.T if backward else joined).astype(jnp.float32)
        paths = jnp.tensordot(reach(x != 0).astype(jnp.float32), synapses, 1, precision="highest")
        return jnp.where(paths > 0, y, 0)

    joined, steps = jnp.abs(taps).max(0) != 0, reach(_sizes(x)[:, :, None] != 0)
    return jax.lax.cond(joined.all(), lambda y: y, by_synapse, jnp.where(steps, y, 0))


def reached_lags(
    overlap: Callable[[jax.Array, jax.Array], jax.Array],
    x: jax.Array,
    y: jax.Array,
    lead: int,
    loops: bool,
) -> jax.Array:
    """`overlap(x, y)`, cleared at each lag where an input and an output are never both active."""
    taps = overlap(x, y)
    lags = len(taps)
    # The steps of `y` at which some output is active, and those at which all are.
    active = jnp.stack([_sizes(y) != 0, jnp.abs(y).min(2) != 0]).astype(x.dtype)
    active = jnp.pad(active, ((0, 0), (lags - 1 - lead, lags - 1), (0, 0)))

    def meetings(lag: jax.Array) -> jax.Array:
        shifted = jax.lax.dynamic_slice_in_dim(active, lag, len(x), 1)
        return jnp.tensordot(shifted, jnp.abs(x), 2, precision="highest")

    most = max(32, x.shape[2])  # so that no more is held than the size of `x`
    in_turn = functools.partial(jax.lax.map, meetings, batch_size=most)
    met = (in_turn if loops and lags > most else jax.vmap(meetings))(jnp.arange(lags)) > 0

    def by_synapse(taps: jax.Array) -> jax.Array:
        # The transform itself counts the meetings, far closer than to a half.
        counts = overlap(*((each != 0).astype(jnp.float32) for each in (x, y)))
        return jnp.where(counts > 0.5, taps, 0)

    def by_step(taps: jax.Array) -> jax.Array:
        return jnp.where(met[:, 0, :, None], taps, 0)

    return jax.lax.cond((met[:, 0] == met[:, 1]).all(), by_step, by_synapse, taps)
