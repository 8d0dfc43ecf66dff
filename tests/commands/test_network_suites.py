import importlib.util

import numpy as np
import pytest

import fidelity
from fidelity import suites
from fidelity.cases.case import Layout, Target
from fidelity.commands.choice import selected_gates
from fidelity.commands.gate import Selection
from fidelity.ledger import store
from fidelity.search.plan import Task, run_task
from fidelity.suites.neurons import oracle
from fidelity.suites.snn_delays.suite import DEFECTS

FIRST = [
    "layer 1 buffers, at optimiser step 1",
    "layer 2 norm gradient, at optimiser step 1",
    "layer 1 membrane, at optimiser step 1",
    "layer 2 norm gradient, at optimiser step 1",
    "layer 1 membrane, at optimiser step 1",
    "layer 1 weights, at optimiser step 1",
    "layer 1 weights, at optimiser step 2",
    "layer 1 current, at optimiser step 2",
    "layer 1 weights, at optimiser step 1",
    "layer 1 leak, at optimiser step 1",
]
MODES = ["training"] * 7 + ["constant-width", "sparse", "learned-tau"]


@pytest.mark.parametrize(("defect", "mode", "first"), list(zip(DEFECTS, MODES, FIRST, strict=True)))
def test_a_planted_defect_is_traced_to_where_it_starts(defect, mode, first):
    whole = suites.find("snn-delays")
    suite = next(plant.suite(0) for plant in whole.plants(whole) if plant.name == defect)
    layout = next(mark for mark in whole.inputs.landmarks() if mark.mode == mode)
    case = whole.inputs.corpus(layout)[1][0]
    found = suite.oracles[mode].explain(suite, suite.subjects[0], case)
    assert found.startswith(f"first to diverge: {first}")


def test_only_a_spike_within_rounding_of_the_threshold_is_excused():
    suite, layout = suites.find("neurons"), Layout("zero", Target("float32"), (1, 2))
    x = np.array([[np.nextafter(np.float32(1), np.float32(0)), 0.999]])
    case = suite.inputs.assemble(
        layout, {"x": x, "tau": 2, "threshold": 1, "alpha": 2, "cotangent": x}
    )
    spikes = oracle.exact([case], np.ones((1, 1, 2)))["output"]
    assert spikes.value.ravel().tolist() == [1, 0]
    assert spikes.unjudged["a spike at the threshold"].ravel().tolist() == [True, False]

    tally = run_task(suite, Task(layout._replace(shape=(12, 700)), corpus=True))
    assert not tally.failures
    assert any(row.unjudged for row in tally.rows.values())


def test_without_spikingjelly_its_suites_are_named_and_not_run(monkeypatch, cli):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(fidelity.CannotJudge, match="pip install --no-deps spikingjelly"):
        fidelity.check("neurons")
    gates, skipped = selected_gates(Selection(), store.for_reading(None))
    assert "neurons" not in [gate.suite.name for gate in gates]
    assert [skip.name for skip in skipped] == ["neurons", "learned-tau", "snn-delays"]


def test_a_real_checkpoint_on_real_recordings(cli, shared_data):
    folder = shared_data / "snn-delays"
    output = cli("compare", folder / "digits.pt", "--inputs", folder / "digits_outputs.npz")
    assert "0 of 16 predictions differ" in output
    assert "readout membrane" in output
    assert "takes --inputs" in cli("compare", folder / "digits.pt", expect=2)
