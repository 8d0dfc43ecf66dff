"""The deployed layer: each synapse reads one step, so it costs one multiplication a step."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from sparx.conv.cost import even_parts

UNROLLED = 16
"""Inputs that are added in one pass over the output. XLA does not vectorise 9 to 15 of them."""
RUN = 4096
"""About how many values a synapse reads at a stretch, so that one pass stays in the cache."""


def as_convolution(
    slide: Callable[..., jax.Array], x: jax.Array, taps: jax.Array, at_lag: jax.Array
) -> jax.Array:
    """For an accelerator. A NaN or an infinity must not meet the zeros between the lags."""
    finite = jnp.isfinite(x)
    y = slide(jnp.where(finite, x, 0), taps)

    def poisoned(y: jax.Array) -> jax.Array:
        def count(steps: jax.Array, synapses: jax.Array) -> jax.Array:
            return jnp.round(slide(steps.astype(jnp.float32), synapses.astype(jnp.float32)))

        arrived = count(~finite, at_lag)
        signs = count(jnp.where(jnp.isinf(x), jnp.sign(x), 0), jnp.sign(taps))
        poison = jnp.where(jnp.abs(signs) == arrived, signs * jnp.inf, jnp.nan)
        return y + jnp.where(arrived > 0, poison, 0).astype(y.dtype)

    return jax.lax.cond(finite.all(), lambda y: y, poisoned, y)


def deliver(x: jax.Array, weight: jax.Array, start: jax.Array, lead: int, steps: int) -> jax.Array:
    """`y[t, :, j] = sum_i weight[i, j] * x[t + start[i, j], :, i]`, after `lead` zero steps."""
    _, batch, inputs = x.shape
    outputs, dtype = weight.shape[1], jnp.promote_types(x.dtype, jnp.float32)
    # XLA would fuse a lone pass with the transposition after it, which is several times slower. A
    # small layer does without the padding, which would only slow its compilation.
    small = x.size * outputs <= 50_000
    unrolled = min(inputs, UNROLLED) if small else UNROLLED
    passes = max(-(-inputs // unrolled), 1 if small else 2)
    chunks, rows = even_parts(batch, max(1, RUN // steps))
    spare = passes * unrolled - inputs

    def by_pass(synapses: jax.Array) -> jax.Array:
        return jnp.pad(synapses, ((0, spare), (0, 0))).reshape(passes, unrolled, outputs)

    weights, offsets = by_pass(weight.astype(dtype)), by_pass((start * rows).astype(jnp.uint32))

    def read(trace: jax.Array, offset: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(trace, (offset,), (steps * rows,))

    def add(y: jax.Array, group: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        for trace, w, offset in zip(*group, strict=True):
            y = y + w[:, None] * jax.vmap(read, (None, 0))(trace, offset)
        return y, None

    def chunk(n: jax.Array, y: jax.Array) -> jax.Array:
        first = jnp.minimum(n * rows, batch - rows)  # the last chunk may repeat some rows
        part = jax.lax.dynamic_slice_in_dim(x, first, rows, 1).astype(dtype)
        # As [in, time, batch], whatever a synapse delivers is one contiguous slice.
        traces = jnp.pad(part.reshape(-1, inputs).T, ((0, spare), (lead * rows, 0)))
        groups = (traces.reshape(passes, unrolled, -1), weights, offsets)
        total, _ = jax.lax.scan(add, jnp.zeros_like(part, shape=(outputs, steps * rows)), groups)
        total = total.T.reshape(steps, rows, outputs).astype(x.dtype)
        return jax.lax.dynamic_update_slice_in_dim(y, total, first, 1)

    return jax.lax.fori_loop(0, chunks, chunk, jnp.zeros_like(x, shape=(steps, batch, outputs)))
