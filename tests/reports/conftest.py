import pytest

from fidelity.ledger import store
from fidelity.ledger.run import Failure, Result, Run, SuiteRun
from fidelity.ledger.schema import Row


@pytest.fixture(scope="session")
def nasty():
    return "<script>alert(1)</script> | ``` ]]> [red]\x1b[2J"


@pytest.fixture(scope="session")
def failed_run(nasty):
    """The shipped rows as a run in which the first is broken and the second has drifted."""
    section = store.for_reading(None).head.sections[0]
    verdicts = ["broken", "drifted"] + ["identical"] * len(section.rows)
    results = [
        Result(
            **row.model_dump(include=set(Row.model_fields)),
            verdict=verdict,
            recorded_typical=0.01,
        )
        for row, verdict in zip(section.rows, verdicts, strict=False)
    ]
    failure = Failure(
        row=results[0].key.label(section.suite),
        blamed=nasty,
        tolerance=1,
        found=results[0].worst,
        scores={},
        wrong=[],
        reference="oracle",
        fault=None,
        also=[],
        replay="fidelity compare failures/1.npz",
    )
    shared = section.model_dump(include={"suite", "owner", "search", "environment"})
    changes = [f"jax: 0.10 -> {nasty}"]
    run = SuiteRun(
        **shared,
        revision=1,
        seconds=1,
        environment_changes=changes,
        results=results,
        failures=[failure],
    )
    return Run(command="check", suites=[run])
