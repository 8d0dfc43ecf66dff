"""What a ledger makes of a suite whose declaration is unusual, or has changed."""

from pathlib import Path

import numpy as np
import pytest

import fidelity
from fidelity import suites
from fidelity.commands.gate import Gate, Selection
from fidelity.ledger import policy, store
from fidelity.search import results
from fidelity.search.plan import Task, run_task

SUITE = """
import fidelity, numpy as np

def port(B, b):
    return B * b + {error}

def original(B, b):
    return B * b

suite = fidelity.Operation(
    "product", subject=("numpy", port), reference=("numpy", original),
    inputs={{"B": fidelity.Input("N", -4, {high}), "b": fidelity.Input("N")}}, output="N",
    shapes=[{{"N": 3}}], cases=0, departures=[{departure}],
)
"""


def declare(error="0", high=4, departure=""):
    Path("product.py").write_text(SUITE.format(error=error, high=high, departure=departure))
    return "product.py"


def test_a_new_departure_or_a_narrower_range_needs_a_reason(cli):
    assert fidelity.record(declare()).recorded == 1
    assert fidelity.check(declare()).suites[0].verdict == "identical"

    excused = declare("(B > 3)", 4, "fidelity.Departure('big', covers=lambda c: c['B'].max() > 3)")
    (run,) = fidelity.check(excused).suites
    assert run.changed_departures == ["departure 'big' is not in the ledger"]
    with pytest.raises(fidelity.CannotJudge, match=r"needs --reason.*the departure 'big' is new"):
        fidelity.record(excused)
    with pytest.raises(fidelity.CannotJudge, match=r"needs --reason.*and are B \[N\] from -4 to 1"):
        fidelity.record(declare("(B > 3)", 1))


def test_a_check_replays_the_closest_witnesses_and_a_longer_one_all():
    gate = Gate(Selection(), suites.find("delayed-dense"), store.for_reading(None))
    usual = gate.replayed(gate.suite.check_cases)
    closest = max(gate.rows.values(), key=lambda row: (row.score or 0) / row.tolerance)
    assert all(gate.stored[n] in usual for n in (closest.worst.witness, *gate.section.regressions))
    assert gate.replayed(0) == usual
    assert len(usual) < len(gate.replayed(10**6)) == len(gate.stored)


def test_a_scalar_does_not_drift_when_only_the_order_of_its_sum_changes():
    def measured(port):
        sides = {"subject": ("numpy", port), "reference": ("numpy", np.sum)}
        suite = fidelity.Operation("sum", **sides, inputs={"x": fidelity.Input("64")}, output="")
        key = next(key for key in suite.rows() if not key.target.lifted)
        tally = run_task(suite, Task(suite.inputs.landmarks()[0], corpus=True)).rows[key]
        return results.row(suite, key, tally), tally.luck

    orders = [np.random.default_rng(seed).permutation(64) for seed in range(40)]
    runs = [measured(lambda x, order=order: x[order].sum()) for order in orders]
    rows = [policy.next_row(row, None, luck) for row, luck in runs]
    assert "drifted" not in {policy.verdict(now, row) for now, _ in runs for row in rows}
    assert max(row.typical for row in rows) > policy.DRIFT * min(row.typical for row in rows)
