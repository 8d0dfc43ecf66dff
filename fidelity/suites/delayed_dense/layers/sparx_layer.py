"""`sparx.nn.DelayedDense` as a subject. Under `--python`, the `sparx` may be the published one."""

import contextlib
import importlib.util
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparx.nn import DelayedDense


def layer(
    x: jax.Array,
    kernel: jax.Array,
    delay: jax.Array,
    bias: jax.Array,
    sigma: Any,
    max_delay: int,
    method: str = "direct",
    streamed: bool = False,
) -> Any:
    """It runs in half precision if `x` is. `streamed` feeds one step, and then the rest."""
    half = x.dtype if x.dtype.itemsize == 2 else None
    options: dict[str, Any] = {"method": method} if hasattr(DelayedDense, "method") else {}
    module = DelayedDense(kernel.shape[1], max_delay, dtype=half, **options)
    variables = {"params": {"kernel": kernel, "delay": delay, "bias": bias}}
    # Ours promises float32's accuracy by itself, so it gets no help from the gate's setting.
    with jax.default_matmul_precision(None) if options else contextlib.nullcontext():
        if streamed:
            first, state = module.apply(variables, x[:1], sigma, mutable="state")
            rest, _ = module.apply({**variables, **state}, x[1:], sigma, mutable="state")
            return jnp.concatenate([first, rest])
        return module.apply(variables, x, sigma)


def derivatives(
    x: jax.Array,
    kernel: jax.Array,
    delay: jax.Array,
    bias: jax.Array,
    sigma: jax.Array,
    max_delay: int,
    cotangent: jax.Array,
    *direction: jax.Array,
) -> dict[str, jax.Array]:
    """Forward mode along `direction`, the gradient in sigma, and two second derivatives."""

    def gradients(d: jax.Array) -> Any:
        _, pull_back = jax.vjp(lambda w, d, s: layer(x, w, d, bias, s, max_delay), kernel, d, sigma)
        return pull_back(cotangent)

    def forward(*point: jax.Array) -> jax.Array:
        return layer(point[0], point[1], point[2], point[3], sigma, max_delay)

    # No synapse's gradient depends on another's delay, so one product gives the whole diagonal.
    first, second = jax.jvp(gradients, (delay,), (jnp.ones_like(delay),))
    tangent = jax.jvp(forward, (x, kernel, delay, bias), direction)[1]
    return {"tangent": tangent, "sigma": first[2], "mixed": second[0], "curvature": second[1]}


def respond(
    x: jax.Array, *, delay: float, taps: int, sigma: float, dtype: str, measure: str
) -> jax.Array:
    """One synapse of weight 1 on `x`, or a derivative of its response at lag 1."""
    half = dtype if dtype == "bfloat16" else None
    one = jnp.ones((1, 1), jnp.float32 if half else dtype)
    if measure == "position":
        delay = _converted(np.full((1, 1), delay, np.float32), taps)

    def response(d: Any, s: Any) -> jax.Array:
        weight, centre = one * (1 + 1e-9 * (measure == "weight")), jnp.full((1, 1), d, jnp.float32)
        y = layer(x.astype(half or x.dtype), weight, centre, 0 * one[0], s, taps - 1)[:, 0, 0]
        return y.astype(one.dtype) if half else y

    if measure == "curvature":
        return jax.hessian(lambda d: response(d, sigma)[1])(delay)
    if measure == "widening":
        return jax.grad(lambda s: response(delay, s)[1])(sigma)
    return response(delay, jnp.float32(sigma) if measure == "array" else sigma)


def _converted(position: np.ndarray, taps: int) -> float:
    if importlib.util.find_spec("sparx.interop") is None:  # the published one has only the formula
        return (taps - 1 - (position + taps // 2)).item()
    from sparx.interop.dcls import delays

    return delays(position, taps, "the probe")[0].item()
