from pathlib import Path

import pytest
from support import write_few_shapes, write_layer

import fidelity
from fidelity.cases.case import Target
from fidelity.commands.findings import wilson
from fidelity.ledger import policy, store
from fidelity.text import rounded_up


def test_the_published_claim_is_a_sample_and_not_a_bound(cli):
    audit = fidelity.audit(cases=400)
    assert not audit.passed
    assert {finding.explanation for finding in audit.findings} == {"rounding"}
    weights = next(
        f for f in audit.findings if (f.mode, f.quantity) == ("gaussian", "weight gradient")
    )
    assert weights.interval[0] < weights.broken / weights.cases < weights.interval[1] < 0.5
    assert set(weights.own_case) == {"jitted", "not jitted"}
    assert weights.growth[-1].difference > 10 * weights.growth[0].difference
    replayed = fidelity.compare(weights.counterexample).suites[0].results
    key = ("gaussian", Target(), "sparx", "dcls", "weight gradient")
    assert next(r for r in replayed if r.key == key).worst.absolute > 1.4e-6


def test_a_quick_claim_blames_a_wrong_layer_and_never_says_proved(cli):
    words = ("audit", "--subject", write_layer("y * 1.0001"), "--cases", 20, "--domain", "sigma=2")
    words += ("--suite", write_few_shapes())
    assert "not rounding: torch:mine.py:layer is wrong" in cli(*words, "--absolute", 1e-6, expect=1)
    output = cli(*words, "--absolute", 0.1, "--domain", "steps=3,9")
    assert output.endswith("not refuted in 20 cases\n")
    assert "T=3 to 9" in output
    assert "prove" not in output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tolerence]\noutput = 1e-6", "tolerence: unknown key"),
        ("[tolerance]\nouput = 1e-6", "tolerance.ouput: unknown key"),
        ("[tolerance]\noutput = {absolut = 1}", "tolerance.output.absolut: unknown key"),
        ("[tolerance]\noutput = -1e-6", "tolerance.output.absolute: .*greater than or equal to 0"),
        ("[tolerance]\noutput = 1\n[domain]", "domain is empty"),
        ("[tolerance]\noutput = 1\n[domain]\nsteps = [9, 3]", "domain.steps: .* is empty"),
        ("[tolerance]\noutput = 1\n[domain]\nsigma = []", "domain.sigma"),
        ("[tolerance]\noutput = 1\n[domain]\nstep = 3", "domain.step: unknown key"),
        ("[tolerance]\noutput = 1\n[domain]\nsteps = 900000000", "past the limit"),
        ("subject = 'jax:evil.py:f'\n[tolerance]\noutput = 1", "may not name code"),
        ("\ufeffTitle = 'x'\r\n[Tolerance]\r\nOutput = -1\r\n", "tolerance.output.absolute"),
        ("output: 1", "not TOML"),
    ],
)
def test_a_bad_claim_names_the_key(tmp_path, text, message):
    Path(tmp_path / "claim.toml").write_bytes(text.encode())
    with pytest.raises(fidelity.CannotJudge, match=message):
        fidelity.audit(tmp_path / "claim.toml")


def test_figures_round_up_and_intervals_are_wilsons():
    assert [rounded_up(value) for value in (2.4e-7, 2.401e-7, 9.91, 0.0)] == [2.4e-7, 2.5e-7, 10, 0]
    assert wilson(16, 200) == pytest.approx((0.0498, 0.1260), abs=1e-4)


OWN = """
import fidelity, numpy as np
from hypothesis import strategies as st

def original(x, mode):
    return np.where(x > 0, x, -np.inf)

def port(x, mode):
    return original(x, mode) * (9 if mode == "b" and x.max() > 5 else 1)

def large(shape):
    return st.integers(6, 9).map(lambda n: np.float32(n) * np.eye(*shape, dtype="f4"))

suite = fidelity.Operation(
    "masked", subject=("numpy", port), reference=("numpy", original),
    inputs={"x": %s}, modes={"a": "right", "b": "wrong"},
)
"""


def test_an_audit_takes_every_mode_and_strategy_and_equal_infinities_agree(cli):
    Path("own.py").write_text(OWN % "fidelity.Input('K k', strategy=large)")
    Path("pyproject.toml").write_text("[tool.fidelity]\nsuites = ['own.py']")
    found = fidelity.audit(absolute=1e-3, cases=4).findings
    assert [(each.mode, each.broken) for each in found] == [("a", 0), ("b", 2)]
    assert not fidelity.compare(found[1].counterexample).passed
    Path("own.py").write_text(OWN % "np.ones(3, 'f4')")
    with pytest.raises(fidelity.CannotJudge, match="only given inputs"):
        fidelity.audit(suite="own.py", absolute=1e-3)


def test_sparx_is_right_on_every_departure_and_a_change_is_reported():
    """Every check runs the examples, and holds them to these values."""
    recorded = store.for_reading(None).head.section("delayed-dense", "built-in").departures
    assert [each.values["sparx"] for each in recorded] == [each.right for each in recorded]
    fixed = recorded[0].model_copy(update={"values": {"dcls": recorded[0].right}})
    (line,) = policy.changed_departures(recorded, [fixed, *recorded[1:]])
    assert "'deployed tie' has disappeared: dcls gave 1, 1, 3" in line
