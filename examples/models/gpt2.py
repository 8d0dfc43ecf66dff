"""GPT-2 in plain JAX, on the weights of `transformers` under their own names."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

Params = Mapping[str, jax.Array]


def layer_norm(params: Params, name: str, x: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    spread = jnp.sqrt(jnp.mean(centred**2, -1, keepdims=True) + 1e-5)
    return centred / spread * params[f"{name}.weight"] + params[f"{name}.bias"]


def dense(params: Params, name: str, x: jax.Array) -> jax.Array:
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


def attention(params: Params, name: str, x: jax.Array, heads: int) -> jax.Array:
    batch, tokens, width = x.shape
    mixed = dense(params, f"{name}.c_attn", x).reshape(batch, tokens, 3, heads, -1)
    queries, keys, values = jnp.unstack(mixed, axis=2)
    scores = jnp.einsum("bqhd,bkhd->bhqk", queries, keys) / (width / heads) ** 0.5
    shares = jax.nn.softmax(jnp.where(jnp.tri(tokens, dtype=bool), scores, -jnp.inf))
    merged = jnp.einsum("bhqk,bkhd->bqhd", shares, values).reshape(x.shape)
    return dense(params, f"{name}.c_proj", merged)


def block(params: Params, name: str, x: jax.Array, heads: int) -> jax.Array:
    x = x + attention(params, f"{name}.attn", layer_norm(params, f"{name}.ln_1", x), heads)
    hidden = dense(params, f"{name}.mlp.c_fc", layer_norm(params, f"{name}.ln_2", x))
    hidden = jax.nn.gelu(hidden, approximate=True)
    return x + dense(params, f"{name}.mlp.c_proj", hidden)


def gpt2(params: Params, ids: jax.Array, heads: int = 12) -> jax.Array:
    """The logits, `[batch, tokens, vocabulary]`."""
    x = params["transformer.wte.weight"][ids] + params["transformer.wpe.weight"][: ids.shape[1]]
    for n in range(sum(name.endswith("ln_1.weight") for name in params)):
        x = block(params, f"transformer.h.{n}", x, heads)
    return layer_norm(params, "transformer.ln_f", x) @ params["lm_head.weight"].T


if __name__ == "__main__":
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import fidelity

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    text = "The port was finished on a Friday, and nobody could say whether it was right"
    ids = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(text, return_tensors="np")
    print(fidelity.assert_agree(("jax", gpt2), model, ids["input_ids"]))
