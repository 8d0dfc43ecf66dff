"""DistilBERT's sentiment classifier in plain JAX, with its layers under `scan`."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

Params = Mapping[str, jax.Array]
LAYERS = "distilbert.transformer.layer"


def dense(params: Params, name: str, x: jax.Array) -> jax.Array:
    return x @ params[f"{name}.weight"].T + params[f"{name}.bias"]


def layer_norm(params: Params, name: str, x: jax.Array) -> jax.Array:
    standard = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=1e-12)
    return standard * params[f"{name}.weight"] + params[f"{name}.bias"]


def classify(params: Params, ids: jax.Array, real: jax.Array) -> jax.Array:
    """The logits. `real` is 0 where a token is only padding."""

    def layer(x: jax.Array, own: Params) -> tuple[jax.Array, None]:
        q, k, v = (dense(own, f"attention.{n}_lin", x).reshape(*ids.shape, 12, -1) for n in "qkv")
        mixed = jax.nn.dot_product_attention(q, k, v, mask=real[:, None, None] > 0)
        x = x + dense(own, "attention.out_lin", mixed.reshape(x.shape))
        x = layer_norm(own, "sa_layer_norm", x)
        hidden = jax.nn.gelu(dense(own, "ffn.lin1", x), approximate=False)
        return layer_norm(own, "output_layer_norm", x + dense(own, "ffn.lin2", hidden)), None

    words = params["distilbert.embeddings.word_embeddings.weight"][ids]
    places = params["distilbert.embeddings.position_embeddings.weight"][: ids.shape[1]]
    x = layer_norm(params, "distilbert.embeddings.LayerNorm", words + places)
    parts = [name.removeprefix(f"{LAYERS}.0.") for name in params if f"{LAYERS}.0." in name]
    stacked = {k: jnp.stack([params[f"{LAYERS}.{n}.{k}"] for n in range(6)]) for k in parts}
    x, _ = jax.lax.scan(layer, x, stacked)
    return dense(params, "classifier", jax.nn.relu(dense(params, "pre_classifier", x[:, 0])))


if __name__ == "__main__":
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    import fidelity

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = AutoModelForSequenceClassification.from_pretrained(name)
    texts = ["A port that holds is a joy to ship.", "It broke."]
    batch = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="np")
    print(fidelity.assert_agree(("jax", classify), model, batch.input_ids, batch.attention_mask))
