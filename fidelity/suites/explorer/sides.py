"""The three-spike example in JavaScript and in sparx."""

import functools
import json
import subprocess
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparx.nn import LI, DelayedDense, delay_kernel

MODULE = Path(__file__).parent / "site" / "delays.mjs"
_SERVER = """
import { createInterface } from "node:readline";
const { kernel, trace, gradient } = await import(process.argv[1]);
for await (const line of createInterface({ input: process.stdin })) {
  const [delays, sigma] = JSON.parse(line);
  const kernels = delays.map((delay) => kernel(delay, sigma));
  const answer = { kernels, trace: trace(delays, sigma), gradient: gradient(delays, sigma) };
  console.log(JSON.stringify(answer));
}
"""


@functools.cache
def _node() -> Any:
    command = ["node", "--input-type=module", "--eval", _SERVER, MODULE.as_uri()]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def in_javascript(delay: jax.Array, sigma: jax.Array) -> dict[str, jax.Array]:
    def ask(delay: Any, sigma: Any) -> dict[str, np.ndarray]:
        print(json.dumps([delay.tolist(), float(sigma)]), file=_node().stdin, flush=True)
        answer = json.loads(_node().stdout.readline())
        return {name: np.array(values, float) for name, values in answer.items()}

    return jax.pure_callback(ask, jax.eval_shape(in_sparx, delay, sigma), delay, sigma)


def in_sparx(delay: jax.Array, sigma: jax.Array) -> dict[str, jax.Array]:
    spikes = jax.nn.one_hot(jnp.array([5, 18, 30]), 80, axis=0)

    def trace(delay: jax.Array) -> jax.Array:
        params = {"kernel": jnp.full((3, 1), 0.6), "delay": delay[:, None]}
        current = DelayedDense(1, 45, use_bias=False).apply({"params": params}, spikes, sigma)
        return jnp.asarray(LI(4.0).apply({}, current))[:, 0]

    return {
        "kernels": delay_kernel(delay, 45, sigma).T,
        "trace": trace(delay),
        "gradient": jax.grad(lambda delay: trace(delay)[50])(delay),
    }
