"""The gate's properties as ordinary Hypothesis tests, on its strategies and its ledger."""

import pytest
from hypothesis import Phase, given, settings, target
from hypothesis import strategies as st
from support import write_layer

import fidelity
from fidelity import suites
from fidelity.cases.case import Target
from fidelity.search import results
from fidelity.search.plan import Task, run_task

agreement = fidelity.Property("delayed-dense")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", ["gaussian", "deployed", "gaussian-window"])
@settings(max_examples=4)  # each is a compilation, and the gate searches the same rows
@given(data=st.data())
def test_sparx_dcls_and_the_oracle_agree(mode, dtype, data):
    target(agreement.assert_holds(data.draw(agreement.cases(mode, dtype))))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("y * 1.00001", "is off by"),
        ("y + float('nan')", "NaN or infinity"),
        ("y / 0", "NaN or infinity"),
        ("y.double()", "returned dtype torch.float64"),
        ("y[None]", "returned shape"),
        ("y.tolist()", "gave no answer: returned"),
        ("1 / 0", "ZeroDivisionError"),
        ("exit(0)", "SystemExit"),
    ],
)
def test_anything_but_a_right_answer_fails(result, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    theirs = fidelity.Property("delayed-dense", subject=write_layer(result))

    @settings(phases=[Phase.generate], report_multiple_bugs=False)
    @given(theirs.cases("gaussian", "float32"))
    def holds(cases):
        theirs.assert_holds(cases)

    with pytest.raises(AssertionError, match=message):
        holds()


@pytest.mark.parametrize(("mode", "most"), [("gaussian", 1.3), ("gaussian-window", 2.5)])
def test_our_typical_error_is_near_that_of_dcls(mode, most):
    suite = suites.find("delayed-dense")
    marks = [mark for mark in suite.inputs.landmarks() if mark[:2] == (mode, Target())]
    layout = max(marks, key=lambda mark: len(suite.inputs.corpus(mark)[0]))
    tally = run_task(suite, Task(layout, corpus=True))
    typical = {key: results.row(suite, key, row).typical for key, row in tally.rows.items()}
    ours = [key for key in typical if key[2:4] == ("sparx", "oracle")]
    assert len(ours) == 5
    for key in ours:
        assert typical[key] <= most * typical[key._replace(subject="dcls")], key
