"""Our layer as a subject. Each mode says which options, and which of the interfaces, it uses."""

from typing import Any

import jax
import jax.numpy as jnp

from sparx.nn import DelayedDense


def sparx(
    x: Any,
    kernel: Any,
    delay: Any,
    width: Any,
    bias: Any,
    mask: Any,
    sigma: Any,
    lags: Any,
    mode: str,
) -> Any:
    (count, inputs, outputs), last = kernel.shape, len(lags) - 1
    shared = mode.partition("-")[0]
    options: dict[str, Any] = {
        "method": "auto" if mode.endswith("deployed") else "direct",
        "kernel_count": count,
        "interpolation": "triangle" if mode in ("triangle", "linear") else "gauss",
        "delay_type": shared if shared in ("axonal", "dendritic") else "synaptic",
        "learn_width": mode in ("triangle", "learned-width", "several-deployed"),
        "mask": mask if mode in ("masked", "axonal", "several-deployed") else None,
    }
    delay = {"axonal": delay[..., :1], "dendritic": delay[:, :1]}.get(shared, delay) * last
    params = {"kernel": kernel, "delay": delay} | (
        {"width": width} if options["learn_width"] else {}
    )
    params = {name: value if count > 1 else value[0] for name, value in params.items()}
    params["bias"] = bias
    sigma = {"triangle": 1, "linear": 1, "learned-width": 0.27}.get(mode, sigma)
    sigma = 0 * sigma if mode.endswith("deployed") else sigma
    with jax.default_matmul_precision(None):  # as people run it
        if mode == "nnx-streamed":
            from flax import nnx

            from sparx import nnx as layers

            module = layers.DelayedDense(inputs, outputs, last, **options, rngs=nnx.Rngs(0))
            return streamed(module, params, x, sigma)
        layer, variables = DelayedDense(outputs, last, **options), {"params": params}
        if mode == "stepped":
            return jax.lax.scan(
                lambda past, now: layer.apply(variables, past, now, sigma, method="step"),
                layer.initialize_carry(x.shape[1:], x.dtype),
                x,
            )[1]
        return layer.apply(variables, x, sigma)


def streamed(module: Any, params: dict[str, Any], x: Any, *rest: Any) -> Any:
    from flax import nnx

    from sparx.nnx import start_stream

    nnx.update(module, params)
    start_stream(module)
    return jnp.concatenate([module(chunk, *rest) for chunk in (x[:2], x[2:])])
