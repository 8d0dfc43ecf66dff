"""ResNet-18 in plain JAX with channels last, on the weights of `timm` under their own names."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

Params = Mapping[str, jax.Array]


def conv(params: Params, name: str, x: jax.Array, stride: int) -> jax.Array:
    kernel = params[f"{name}.weight"].transpose(2, 3, 1, 0)
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, layout)


def batch_norm(params: Params, name: str, x: jax.Array) -> jax.Array:
    gain = params[f"{name}.weight"] * jax.lax.rsqrt(params[f"{name}.running_var"] + 1e-5)
    return (x - params[f"{name}.running_mean"]) * gain + params[f"{name}.bias"]


def block(params: Params, name: str, x: jax.Array) -> jax.Array:
    narrows = f"{name}.downsample.0.weight" in params
    y = batch_norm(params, f"{name}.bn1", conv(params, f"{name}.conv1", x, 1 + narrows))
    y = batch_norm(params, f"{name}.bn2", conv(params, f"{name}.conv2", jax.nn.relu(y), 1))
    if narrows:
        x = batch_norm(params, f"{name}.downsample.1", conv(params, f"{name}.downsample.0", x, 2))
    return jax.nn.relu(x + y)


def resnet(params: Params, images: jax.Array) -> jax.Array:
    """The logits for `images`, which are `[batch, 3, height, width]`."""
    x = conv(params, "conv1", images.transpose(0, 2, 3, 1), 2)
    x = jax.nn.relu(batch_norm(params, "bn1", x))
    edges = ((0, 0), (1, 1), (1, 1), (0, 0))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), edges)
    for name in sorted(k.removesuffix(".conv2.weight") for k in params if "conv2" in k):
        x = block(params, name, x)
    return x.mean((1, 2)) @ params["fc.weight"].T + params["fc.bias"]


if __name__ == "__main__":
    import numpy as np
    from resnet_torch import pretrained

    import fidelity

    images = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    print(fidelity.assert_agree(("jax", resnet), pretrained(), images))
