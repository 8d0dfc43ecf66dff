"""A statement never hides what its figure excuses, or what was not run."""

import pytest
import torch

import fidelity
from fidelity.ledger import statement
from fidelity.ledger.schema import Revision, Section
from fidelity.search import results
from fidelity.search.plan import Task, run_task


def verdict(port, reference, departure):
    sides = {"subject": ("torch", port), "reference": ("torch", reference)}
    declared = {"inputs": {"x": fidelity.Input("N")}, "output": "N", "float64": False}
    suite = fidelity.Operation("x", **sides, **declared, departures=[departure])
    run = results.suite_run(suite, run_task(suite, Task(suite.inputs.landmarks()[0], True)), {})
    assert run.verdict == "within"
    shared = run.model_dump(include={"suite", "owner", "search", "environment", "about"})
    section = Section(**shared, rows=run.results, regressions=[])
    told = {"parent": None, "hash": "", "date": "", "commit": None, "reason": ""}
    return statement.of([Revision(format=2, number=1, sections=[section], **told)], section).verdict


@pytest.mark.parametrize(
    ("port", "departure", "raw"),
    [
        (lambda x: torch.maximum(x, 0 * x.detach()), fidelity.TIES, 1e6),
        (lambda x: x.relu() * 1.00002, fidelity.Departure("noisy", factor=lambda x: 1000), 300),
    ],
)
def test_an_excused_figure_comes_with_the_raw_one(port, departure, raw):
    text = verdict(port, torch.relu, departure)
    assert f"excused ({departure.name})" in text
    assert float(text.partition("is up to ")[2].split()[0]) > raw


def test_cases_that_were_not_run_are_said_to_be():
    large = fidelity.Departure("large", covers=lambda case: case["x"].max() > 3)
    text = verdict(lambda x: x.clamp(max=3.5).sin(), torch.sin, large)
    assert "could not be run on both (large)" in text
    assert "excused" not in text
