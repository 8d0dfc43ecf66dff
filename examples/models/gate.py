"""Gate the port of distilgpt2 in CI: `fidelity record --suite gate.py`, then `fidelity check`."""

import numpy as np
from gpt2 import gpt2
from transformers import AutoModelForCausalLM

import fidelity

suite = fidelity.Operation(
    "distilgpt2",
    subject=("jax", gpt2),
    reference=AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False),
    inputs={"ids": np.arange(16)[None] * 997},
)
