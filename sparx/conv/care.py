"""What lets `auto` use the transform, whose noise spreads over a whole block of steps.

An operand whose steps differ widely in size goes another way, and noise is cleared from every
result that nothing reaches. Left there, Adam would scale it up into full steps.
"""

import functools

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
    y: jax.Array,
    x: jax.Array,
    taps: jax.Array,
    pads: tuple[int, int],
    backward: bool,
    branches: bool,
) -> jax.Array:
    """`y`, which is `slide` of the rest, cleared where no active step reaches it by any synapse."""

    def reach(active: jax.Array) -> jax.Array:
        active, width = jnp.pad(active, (pads, (0, 0), (0, 0))), 1
        while width < len(taps):
            step = min(width, len(taps) - width)
            active, width = active[step:] | active[:-step], width + step
        return active

    def by_synapse(turn: int | jax.Array, y: jax.Array) -> jax.Array:
        active = x != jnp.asarray(turn, x.dtype)  # 0, but XLA cannot lift this out of the loop
        synapses = (joined.T if backward else joined).astype(jnp.float32)
        paths = jnp.tensordot(reach(active).astype(jnp.float32), synapses, 1, precision="highest")
        return jnp.where(paths > 0, y, 0)

    joined = jnp.abs(taps).max(0) != 0
    if not branches:
        return by_synapse(0, y)
    steps = reach(_sizes(x)[:, :, None] != 0)
    # At most one turn. A branch would copy `y` when it has nothing to do.
    turns = (~joined.all()).astype(jnp.int32)
    return jax.lax.fori_loop(0, turns, by_synapse, jnp.where(steps, y, 0))


def meetings(x: jax.Array, y: jax.Array, lead: int, loops: bool) -> tuple[jax.Array, jax.Array]:
    """`[lags, in, 1]`: whether an input is ever active when some output is, at each lag.

    And whether that settles it for every output, which would otherwise have to be counted.
    """
    lags = len(x) + lead - len(y) + 1
    # The steps of `y` at which some output is active, and those at which all are.
    active = jnp.stack([_sizes(y) != 0, jnp.abs(y).min(2) != 0]).astype(x.dtype)
    active = jnp.pad(active, ((0, 0), (lags - 1 - lead, lags - 1), (0, 0)))

    def at(lag: jax.Array) -> jax.Array:
        shifted = jax.lax.dynamic_slice_in_dim(active, lag, len(x), 1)
        return jnp.tensordot(shifted, jnp.abs(x), 2, precision="highest")

    most = max(32, x.shape[2])  # so that no more is held than the size of `x`
    in_turn = functools.partial(jax.lax.map, at, batch_size=most)
    met = (in_turn if loops and lags > most else jax.vmap(at))(jnp.arange(lags)) > 0
    return met[:, 0, :, None], (met[:, 0] == met[:, 1]).all()
