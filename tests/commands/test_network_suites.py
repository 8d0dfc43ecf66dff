import importlib.util

import numpy as np
import pytest

import fidelity
from fidelity import suites
from fidelity.commands.gate import Choice, chosen_gates
from fidelity.engine.case import Layout
from fidelity.engine.search import Bench, Task, perform
from fidelity.ledger import store
from fidelity.suites.neurons import oracle
from fidelity.suites.snn_delays.suite import DEFECTS

FIRST = [
    "layer 1 buffers, at optimiser step 1",
    "layer 2 norm gradient, at optimiser step 1",
    "layer 1 membrane, at optimiser step 1",
    "layer 2 norm gradient, at optimiser step 1",
    "layer 1 membrane, at optimiser step 1",
    "layer 1 weights, at optimiser step 2",
    "layer 1 weights, at optimiser step 2",
]


@pytest.mark.parametrize(("defect", "first"), list(zip(DEFECTS, FIRST, strict=True)))
def test_a_planted_defect_is_traced_to_where_it_starts(defect, first):
    suite = suites.find("snn-delays")
    subject = next(plant.subject for plant in suite.plants() if plant.name == defect)
    case = suite.corpus(suite.landmarks([subject])[1]).probes[0]
    assert suite.diagnose(subject, case).startswith(f"first to diverge: {first}")


def test_only_a_spike_within_rounding_of_the_threshold_is_excused():
    suite, layout = suites.find("neurons"), Layout("zero", "float32", (1, 2))
    x = np.array([[np.nextafter(np.float32(1), np.float32(0)), 0.999]])
    case = suite.assemble(layout, {"x": x, "tau": 2, "threshold": 1, "alpha": 2, "cotangent": x})
    spikes = oracle.exact([case], np.ones((1, 1, 2)))["output"]
    assert spikes.value.ravel().tolist() == [1, 0]
    assert spikes.excused == {"spikes at the threshold": 1}

    bench = Bench.at_ceilings(suite, suite.built_in())
    tally = perform(bench, Task(layout._replace(shape=(3, 700)), corpus=True))
    assert not tally.failures
    assert any(row.departures for row in tally.rows.values())


def test_without_spikingjelly_its_suites_are_named_and_not_run(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(fidelity.CannotJudge, match="pip install --no-deps spikingjelly"):
        fidelity.check("neurons")
    gates, notes = chosen_gates(Choice(), store.for_reading(None))
    assert "neurons" not in [gate.suite.name for gate in gates]
    assert any("not run: the suite snn-delays needs" in note for note in notes)


def test_a_real_checkpoint_on_real_recordings(cli, shared_data):
    folder = shared_data / "snn-delays"
    output = cli("compare", folder / "digits.pt", "--inputs", folder / "digits_outputs.npz")
    assert "0 of 16 predictions differ" in output
    assert "readout membrane" in output
    assert "takes --inputs" in cli("compare", folder / "digits.pt", expect=2)
