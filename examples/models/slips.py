"""Porting mistakes, each at one place of `gpt2.py` or `resnet.py`, written blind to the tool."""

from typing import NamedTuple


class Slip(NamedTuple):
    port: str
    kind: str
    module: str  # the innermost module of the reference whose work the port gets wrong
    old: str  # occurs exactly once in the port's file
    new: str


SLIPS = [
    # Positions counted from one.
    Slip("gpt2", "offset", "transformer.wpe", "[: ids.shape[1]]", "[1 : ids.shape[1] + 1]"),
    # The default of Flax.
    Slip(
        "gpt2",
        "epsilon",
        "transformer.h.0.ln_2",
        "1e-5",
        '(1e-6 if name == "transformer.h.0.ln_2" else 1e-5)',
    ),
    # Each token sees the next one too.
    Slip(
        "gpt2",
        "mask",
        "transformer.h.1.attn",
        "jnp.tri(tokens, dtype=bool)",
        'jnp.tri(tokens, k=int(name == "transformer.h.1.attn"), dtype=bool)',
    ),
    # The variance taken for a constant, like a running statistic.
    Slip(
        "gpt2",
        "cut gradient",
        "transformer.h.1.ln_2",
        "    return centred / spread",
        '    if name == "transformer.h.1.ln_2":\n'
        "        spread = jax.lax.stop_gradient(spread)\n"
        "    return centred / spread",
    ),
    # The exact form for the tanh form.
    Slip(
        "gpt2",
        "GELU form",
        "transformer.h.2.mlp.act",
        "approximate=True",
        'approximate=name != "transformer.h.2"',
    ),
    # A Conv1D taken for a Linear.
    Slip(
        "gpt2",
        "square transpose",
        "transformer.h.2.attn.c_proj",
        'x @ params[f"{name}.weight"]',
        'x @ (params[f"{name}.weight"].T if name == "transformer.h.2.attn.c_proj"'
        ' else params[f"{name}.weight"])',
    ),
    # The second norm of a block on the weights of the first.
    Slip(
        "gpt2",
        "swapped weight",
        "transformer.h.3.ln_2",
        'f"{name}.ln_2"',
        'f"{name}.ln_1" if name == "transformer.h.3" else f"{name}.ln_2"',
    ),
    # Keys and values detached, as for a cache.
    Slip(
        "gpt2",
        "cut gradient",
        "transformer.h.3.attn",
        "    scores = jnp.einsum(",
        '    if name == "transformer.h.3.attn":\n'
        "        keys, values = jax.lax.stop_gradient((keys, values))\n"
        "    scores = jnp.einsum(",
    ),
    # Masked scores set to zero, as if the mask were multiplied in.
    Slip(
        "gpt2",
        "mask",
        "transformer.h.4.attn",
        "-jnp.inf",
        '0.0 if name == "transformer.h.4.attn" else -jnp.inf',
    ),
    # Left over from a probe of the hidden layer.
    Slip(
        "gpt2",
        "cut gradient",
        "transformer.h.4.mlp.c_fc",
        "    hidden = jax.nn.gelu(",
        '    if name == "transformer.h.4":\n'
        "        hidden = jax.lax.stop_gradient(hidden)\n"
        "    hidden = jax.nn.gelu(",
    ),
    # The sigmoid form of CLIP for the tanh form.
    Slip(
        "gpt2",
        "GELU form",
        "transformer.h.5.mlp.act",
        "jax.nn.gelu(hidden, approximate=True)",
        'hidden * jax.nn.sigmoid(1.702 * hidden) if name == "transformer.h.5"'
        " else jax.nn.gelu(hidden, approximate=True)",
    ),
    # The default of BERT.
    Slip(
        "gpt2",
        "epsilon",
        "transformer.ln_f",
        "1e-5",
        '(1e-12 if name == "transformer.ln_f" else 1e-5)',
    ),
    # "SAME" pads unevenly at a stride of two.
    Slip(
        "resnet",
        "padding",
        "conv1",
        "padding = [(len(kernel) // 2,) * 2] * 2",
        'padding = "SAME" if name == "conv1" else [(len(kernel) // 2,) * 2] * 2',
    ),
    # The mean for the maximum.
    Slip("resnet", "pooling", "maxpool", "x, -jnp.inf, jax.lax.max,", "x / 9, 0.0, jax.lax.add,"),
    # The default of Keras.
    Slip("resnet", "epsilon", "layer1.0.bn2", "1e-5", '(1e-3 if name == "layer1.0.bn2" else 1e-5)'),
    # Input and output channels exchanged.
    Slip(
        "resnet",
        "square transpose",
        "layer1.1.conv1",
        ".transpose(2, 3, 1, 0)",
        '.transpose((2, 3, 0, 1) if name == "layer1.1.conv1" else (2, 3, 1, 0))',
    ),
    # The shortcut detached.
    Slip(
        "resnet",
        "cut gradient",
        "layer2.0.downsample.1",
        "    return jax.nn.relu(x + y)",
        '    if name == "layer2.0":\n'
        "        x = jax.lax.stop_gradient(x)\n"
        "    return jax.nn.relu(x + y)",
    ),
    # The edge repeated in place of zeros.
    Slip(
        "resnet",
        "padding",
        "layer2.1.conv2",
        "    layout = (",
        '    if name == "layer2.1.conv2":\n'
        '        x, padding = jnp.pad(x, [(0, 0), *padding, (0, 0)], "edge"), "VALID"\n'
        "    layout = (",
    ),
    # The activation between the two convolutions forgotten.
    Slip(
        "resnet",
        "missing activation",
        "layer3.0.act1",
        "jax.nn.relu(y)",
        'y if name == "layer3.0" else jax.nn.relu(y)',
    ),
    # The shortcut's norm on the bias of the norm beside it, which has the same shape.
    Slip(
        "resnet",
        "swapped weight",
        "layer3.0.downsample.1",
        'params[f"{name}.bias"]',
        'params["layer3.0.bn2.bias" if name == "layer3.0.downsample.1" else f"{name}.bias"]',
    ),
    # A norm's scale frozen along with its statistics.
    Slip(
        "resnet",
        "cut gradient",
        "layer3.1.bn1",
        "    return (x - params[",
        '    if name == "layer3.1.bn1":\n'
        "        gain = jax.lax.stop_gradient(gain)\n"
        "    return (x - params[",
    ),
    # Height and width of the kernel exchanged, as by `.T`.
    Slip(
        "resnet",
        "square transpose",
        "layer4.0.conv2",
        ".transpose(2, 3, 1, 0)",
        '.transpose((3, 2, 1, 0) if name == "layer4.0.conv2" else (2, 3, 1, 0))',
    ),
    # One zero too many.
    Slip("resnet", "epsilon", "layer4.1.bn1", "1e-5", '(1e-6 if name == "layer4.1.bn1" else 1e-5)'),
    # The maximum for the mean.
    Slip("resnet", "pooling", "global_pool.0", "x.mean((1, 2))", "x.max((1, 2))"),
]
