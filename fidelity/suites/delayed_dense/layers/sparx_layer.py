"""`sparx.nn.DelayedDense` as a subject."""

from typing import Any

import jax

from sparx.nn import DelayedDense


def layer(
    x: jax.Array,
    kernel: jax.Array,
    delay: jax.Array,
    bias: jax.Array,
    sigma: jax.Array | int,
    max_delay: int,
    **options: Any,
) -> Any:
    params = {"kernel": kernel, "delay": delay, "bias": bias}
    return DelayedDense(kernel.shape[1], max_delay, **options).apply({"params": params}, x, sigma)
