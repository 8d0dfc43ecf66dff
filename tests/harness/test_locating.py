"""A failure names the reference's module and the port's line, or says that it cannot tell."""

import functools

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import ROOT
from torch import nn

import fidelity
from fidelity.scales import measured, reference

MODELS = ROOT / "examples" / "models"


def example(name, *changes):
    source, names = (MODELS / f"{name}.py").read_text(), {"__name__": name}
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert source.count(old) == 1
        source = source.replace(old, new)
    exec(compile(source, f"{name}.py", "exec"), names)
    return names, source.splitlines()


def scrambled(model):
    """Fresh norms are all ones and zeros, which would hide a swap."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.normal_(float(tensor.ndim == 1 and name.endswith(("weight", "var"))), 0.2)
    return model.eval()


@functools.cache
def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=50, n_positions=9, n_embd=24, n_layer=3, n_head=12)
    config.use_cache = False
    return scrambled(GPT2LMHeadModel(config)), np.array([[3, 1, 4, 1, 5, 9, 2]])


@functools.cache
def resnet():
    model = example("resnet_torch")[0]["ResNet"](width=2, classes=5)
    model.layer3, model.layer4, model.fc = nn.Identity(), nn.Identity(), nn.Linear(4, 5)
    return scrambled(model), np.random.default_rng(0).standard_normal((1, 3, 24, 24), "f")


def verdict(port, model, *inputs):
    try:
        return str(fidelity.assert_agree(("jax", port), model, *inputs))
    except AssertionError as error:
        return str(error)


def judged(name, *changes):
    names, lines = example(name, *changes)
    return verdict(names[name], *{"gpt2": gpt2, "resnet": resnet}[name]()), lines


EPSILON = "True) + 1e-5", 'True) + (1e-6 if "1.ln_2" in name else 1e-5)'
GELU = "approximate=True)", 'approximate=not name.endswith("2"))'
SCANNED = (
    """    for n in range(sum(name.endswith("ln_1.weight") for name in params)):
        x = block(params, f"transformer.h.{n}", x, heads)
""",
    """    parts = [k.partition("h.0")[2] for k in params if "h.0." in k]
    stack = {k: jnp.stack([params[f"transformer.h.{n}{k}"] for n in range(3)]) for k in parts}
    stack["n"] = jnp.arange(3)
    x = jax.lax.scan(lambda x, p: (block(p, "", x, heads), None), x, stack)[0]
""",
)
FOLDED = (
    """    y = batch_norm(params, f"{name}.bn2", conv(params, f"{name}.conv2", jax.nn.relu(y), 1))
""",
    """    gain = params[f"{name}.bn2.weight"]/ (params[f"{name}.bn2.running_var"] + EPS(name))**0.5
    folded = {"c.weight": params[f"{name}.conv2.weight"] * gain[:, None, None, None]}
    shift = params[f"{name}.bn2.bias"] - params[f"{name}.bn2.running_mean"] * gain
    y = conv(folded, "c", jax.nn.relu(y), 1) + shift
""",
)
WRONG_SLOPE = """
@jax.custom_jvp
def gelu(x):
    return jax.nn.gelu(x)
gelu.defjvp(lambda x, t: (gelu(*x), t[0] * jax.nn.sigmoid(1.702 * x[0])))

def block("""


@pytest.mark.parametrize(
    ("name", "changes"),
    [("gpt2", ()), ("gpt2", SCANNED), ("resnet", ()), ("resnet", (*FOLDED, "EPS(name)", "1e-5"))],
)
def test_the_right_ports_hold(name, changes):
    assert judged(name, *changes)[0].startswith("holds")


@pytest.mark.parametrize(
    ("name", "changes", "place", "line"),
    [
        ("gpt2", EPSILON, "at transformer.h.1.ln_2;", "centred / spread"),
        ("gpt2", GELU, "at transformer.h.2.mlp.act;", "gelu"),
        (
            "gpt2",
            ("tri(tokens,", "tri(tokens, k=int('1' in name),"),
            "at transformer.h.1.attn,",
            "jnp.tri",
        ),
        (
            "gpt2",
            (
                'dense(params, f"{name}.c_proj", merged)',
                'merged @ params[f"{name}.c_proj.weight"].T + params[f"{name}.c_proj.bias"]',
            ),
            "at transformer.h.0.attn.c_proj;",
            "merged @",
        ),
        (
            "gpt2",
            ('f"{name}.ln_1"', 'f"{name}.ln_1".replace("2.ln", "1.ln")'),
            "at transformer.h.2.ln_1;",
            "centred / spread",
        ),
        (
            "gpt2",
            (
                *SCANNED,
                "True) + 1e-5",
                'True) + 1e-5 * (1 + (params.get("n") == 1) * ("2" in name))',
            ),
            "at transformer.h.1.ln_2;",
            "centred / spread",
        ),
        (
            "gpt2",
            (
                "\ndef block(",
                WRONG_SLOPE,
                "jax.nn.gelu(hidden, approximate=True)",
                '(gelu if "1" in name else jax.nn.gelu)(hidden)',
            ),
            "at transformer.h.1.mlp.act, in the backward pass only",
            "gelu",
        ),
        (
            "gpt2",
            ("jax.nn.gelu(hidden, approximate=True)", "jax.lax.stop_gradient(jax.nn.gelu(hidden))"),
            "cut at what transformer.h.2.mlp.act gives",
            "stop_gradient",
        ),
        (
            "resnet",
            ("(1, 1), (1, 1), (0, 0))", "(0, 1), (0, 1), (0, 0))"),
            "at maxpool;",
            "reduce_window",
        ),
        ("resnet", ("[(len(kernel) // 2,) * 2] * 2", '"SAME"'), "at conv1;", "conv_general"),
        (
            "gpt2",
            ("bkhd->bqhd", "bkhd->bhqd"),
            "between transformer.h.0.attn and transformer.h.0.attn.c_proj",
            "x @",
        ),
        (
            "gpt2",
            ("heads)\n    return layer", "heads) + 1e-3 * x\n    return layer"),
            "between transformer.h.0 and transformer.h.1.ln_1",
            "block(params",
        ),
        ("gpt2", ('weight"].T', 'weight"].T * 1.01'), "between lm_head and the output", "1.01"),
        (
            "gpt2",
            ("centred / spread", "centred / jax.lax.stop_gradient(spread)"),
            "at transformer.ln_f, in the backward",
            "centred",
        ),
        (
            "resnet",
            ("* gain +", '* (jax.lax.stop_gradient(gain) if "1.1.bn1" in name else gain) +'),
            "at layer1.1.bn1, in the backward",
            None,
        ),
        ("resnet", ("x.mean((1, 2))", "x.max((1, 2))"), "at global_pool.0;", "x.max"),
        (
            "resnet",
            ("relu(x + y)", "relu(x - y)"),
            "at layer1.0, between layer1.0.bn2 and layer1.0.act2",
            "x - y",
        ),
        (
            "resnet",
            (*FOLDED, "EPS(name)", '(1e-3 if "2.0" in name else 1e-5)'),
            "somewhere between layer2.0.conv2 and layer2.0.bn2",
            "+ shift",
        ),
        (
            "resnet",
            (*FOLDED, "EPS(name)", "1e-5", "x + y)", 'x + y) * (1.01 if "2.0" in name else 1)'),
            "somewhere between layer2.0.act2 and layer2.1.conv1",
            "x + y",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_is_located(name, changes, place, line):
    text, source = judged(name, *changes)
    assert place in text, text
    numbers = [n + 1 for n, each in enumerate(source) if line and line in each]
    assert not line or any(
        f"{name}.py:{number}{end}" in text for number in numbers for end in " )\n"
    )


def test_the_size_of_the_difference_is_measured_across_layouts():
    text, _ = judged(
        "resnet",
        '+ params[f"{name}.bias"]',
        '* 1 + params[f"{name}.bias"] * 1',
        "2, 3, 1), 2)",
        "2, 3, 1) * 1.001, 2)",
    )
    assert "relative difference is 0.001 there and" in text


def test_a_jax_reference_is_named_by_its_scopes_and_a_function_by_its_lines():
    model = linen.Sequential([linen.Dense(5), linen.LayerNorm(), linen.Dense(2)])
    other = linen.Sequential([linen.Dense(5), linen.LayerNorm(1e-3), linen.Dense(2)])
    x = np.random.default_rng(0).standard_normal((4, 3), "f")
    params = model.init(jax.random.key(0), x)
    text = verdict(other.apply, ("jax", model.apply), params, x)
    assert "at Sequential.layers_1\n" in text, text

    def plain(x):
        y = x.sin() + 1
        z = y.softmax(-1)
        return z.log() * x

    text = verdict(lambda x: jnp.log(jax.nn.softmax(jnp.sin(x) + 1, 0)) * x, ("torch", plain), x)
    assert f"test_locating.py:{plain.__code__.co_firstlineno + 2}" in text


def test_a_whole_model_is_judged_in_groups_and_sharply_as_it_runs(monkeypatch):
    for module in (reference, measured):
        monkeypatch.setattr(module, "LARGE", 2**12)
    assert "at transformer.h.1.ln_2;" in judged("gpt2", *EPSILON)[0]
    assert judged("gpt2")[0].startswith("holds")
    lossy = "return x + dense(", 'return x * (1 + 1e-3 * (x.dtype == "float32")) + dense('
    assert "less accurate in float32" in judged("gpt2", *lossy)[0]


def test_a_later_value_that_barely_feels_the_slip_clears_nothing():
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.mix = nn.LayerNorm(6), nn.Linear(6, 6)

        def forward(self, x):
            y = self.mix(self.norm(x))
            return x + y * (1e-13 * y).softmax(-1)

    def port(p, x):
        for n in range(3):
            y = jax.nn.standardize(x, epsilon=1e-5 * (1 + 99 * (n == 0)))
            y = (y * p[f"{n}.norm.weight"] + p[f"{n}.norm.bias"]) @ p[f"{n}.mix.weight"].T
            y = y + p[f"{n}.mix.bias"]
            x = x + y * jax.nn.softmax(1e-13 * y)
        return x

    model = scrambled(nn.Sequential(Layer(), Layer(), Layer()))
    assert "at 0.norm;" in verdict(port, model, np.random.default_rng(0).random((4, 6), "f"))


def test_a_forward_slip_that_only_gradients_show_is_still_placed_forward():
    def port(p, x):
        y = jax.nn.standardize(x @ p["0.weight"].T + p["0.bias"], epsilon=2e-5)
        return (y * p["1.weight"] + p["1.bias"]) @ p["2.weight"].T + p["2.bias"]

    model = scrambled(nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6), nn.Linear(6, 6)))
    model[2].bias.data += 1e5  # which hides the slip in the output
    text = verdict(port, model, np.random.default_rng(0).random((4, 6), "f"))
    assert " gradient, on cpu" in text
    assert "they part at 1; " in text


def test_a_shortcut_added_before_a_bias_is_not_counted_as_the_modules_error():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.norm, self.head = nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 2)
            self.attn = nn.MultiheadAttention(4, 1, batch_first=True)

        def forward(self, x):
            n = self.norm(x := self.first(x).relu())
            return self.head((x + self.attn(n, n, n, need_weights=False)[0]).mean(1))

    def port(p, x):
        x = jax.nn.relu(x @ p["first.weight"].T + p["first.bias"])
        n = jax.nn.standardize(x) * p["norm.weight"] + p["norm.bias"]
        q, k, v = jnp.split(n @ p["attn.in_proj_weight"].T + p["attn.in_proj_bias"], 3, -1)
        mixed = jax.nn.softmax(q @ k.mT / 2.01) @ v
        x = x + mixed @ p["attn.out_proj.weight"].T + p["attn.out_proj.bias"]
        return x.mean(1) @ p["head.weight"].T + p["head.bias"]

    x = np.random.default_rng(0).standard_normal((2, 5, 4), np.float32)
    with pytest.raises(AssertionError, match=r"(?s)they part at attn.*is \S+ there") as error:
        fidelity.assert_agree(("jax", port), scrambled(Block()), x)
    assert float(str(error.value).split(" there")[0].split()[-1]) < 1e-3
