from pathlib import Path

import fidelity
from fidelity.ledger.selftest import SelfTest

SUITE = """
import jax, torch, fidelity

suite = fidelity.Operation(
    "swish",
    subject=("jax", lambda x: x * jax.nn.sigmoid(1.702 * x)),
    reference=("torch", lambda x: x * torch.sigmoid(1.702 * x)),
    inputs={"x": fidelity.Input("N")},
    output="N",
    sizes={"N": (1, 6)},
    shapes=[{"N": 5}],
    %s
)
"""


def test_defects_are_derived_for_any_suite(cli):
    Path("swish.py").write_text(SUITE % "")
    output = cli("selftest", "--suite", "swish.py", "--cases", 50, "--json", "test.json")
    trials = SelfTest.model_validate_json(Path("test.json").read_text()).trials
    defects = [trial for trial in trials if trial.role == "defect"]
    kinds = {"constant nudged", "gradient cut", "intermediate rounded", "small values flushed"}
    assert {trial.kind for trial in defects} == kinds
    assert "1.702 times 1.001" in output
    assert all(trial.by_corpus and trial.by_search for trial in defects)
    assert all("gradient" in trial.caught_by for trial in defects if trial.kind == "gradient cut")
    assert [trial.floor for trial in trials if trial.role == "floor"] == [5e-8, 5e-8]


def test_a_gate_that_allows_too_much_fails_its_own_test(cli):
    blind = 'float64=False, losses=[fidelity.Loss("anything", "subject", [], lambda x: 1e12)],'
    Path("swish.py").write_text(SUITE % blind)
    found = fidelity.selftest("swish.py", quick=True, cases=10, jobs=1)
    assert not found.passed
    assert not any(trial.caught_by for trial in found.trials)
