"""Put each of `slips.py` into its port, on the real weights, and see whether it is found and named.

`torch.testing.assert_close` gets the same inputs, at its defaults and at 1e-4.
"""

import argparse
import functools
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from resnet_torch import pretrained
from slips import SLIPS, Slip
from transformers import AutoModelForCausalLM

import fidelity

CLOSE: dict[str, dict[str, Any]] = {"default": {}, "1e-4": {"rtol": 1e-4, "atol": 1e-4}}


@functools.lru_cache(maxsize=1)
def reference(port: str) -> tuple[torch.nn.Module, np.ndarray]:
    rng = np.random.default_rng(1)
    if port == "resnet":
        return pretrained(), rng.standard_normal((1, 3, 224, 224), np.float32)
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    return model, rng.integers(model.config.vocab_size, size=(1, 16))


def with_slip(slip: Slip) -> Any:
    file, names = Path(__file__).with_name(f"{slip.port}.py"), dict[str, Any](__name__=slip.port)
    exec(compile(file.read_text().replace(slip.old, slip.new), file.name, "exec"), names)
    return names[slip.port]


def refused_by_assert_close(port: Any, model: torch.nn.Module, x: np.ndarray) -> list[str]:
    """The ways of using it that fail this port."""
    output, tensors = model(torch.tensor(x)), dict(model.named_parameters())
    output = getattr(output, "logits", output)
    cotangent = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    right = [output, *torch.autograd.grad(output, [*tensors.values()], cotangent)]
    names = {id(tensor): name for name, tensor in tensors.items()}

    def tied(learned: dict[str, Any]) -> Any:
        state = model.state_dict(keep_vars=True).items()
        return port(
            {k: learned[names[id(v)]] if id(v) in names else v.numpy() for k, v in state}, x
        )

    y, pull = jax.vjp(tied, {name: tensor.detach().numpy() for name, tensor in tensors.items()})
    got = [torch.tensor(np.asarray(a)) for a in (y, *map(pull(cotangent.numpy())[0].get, tensors))]
    refused = []
    for label, tolerances in CLOSE.items():
        for what, count in (("the output", 1), ("gradients too", None)):
            try:
                torch.testing.assert_close(got[:count], right[:count], **tolerances)
            except AssertionError:
                refused.append(f"assert_close ({label}) on {what}")
    return refused


def trial(slip: Slip) -> list[str]:
    port, started = with_slip(slip), time.perf_counter()
    model, x = reference(slip.port)
    try:
        text, found = str(fidelity.assert_agree(("jax", port), model, x)), []
    except AssertionError as error:
        text = str(error)
        named = re.search(r"(?:they part at|is cut at what) ([^\s,;]+)", text)
        verdict = "no" if not named else "the right" if named[1] == slip.module else "ANOTHER"
        found = ["fidelity", f"fidelity, naming {verdict} module"]
    print(f"{slip.port}, {slip.kind} {slip.module}: {time.perf_counter() - started:.0f} s\n{text}")
    return found + refused_by_assert_close(port, model, x)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="slips whose port, kind or module has this text")
    only, totals = parser.parse_args().only, Counter[str]()
    chosen = [slip for slip in SLIPS if only in " ".join(slip[:3])]
    for name in dict.fromkeys(slip.port for slip in chosen):
        print("the right port is failed by:", trial(Slip(name, "no slip", "", "", "")), flush=True)
        for slip in (slip for slip in chosen if slip.port == name):
            totals.update(trial(slip))
    for tool, count in sorted(totals.items()):
        print(f"{count} of {len(chosen)} slips are failed by {tool}")
