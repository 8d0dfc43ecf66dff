"""How many wrong ports fail and right ones pass, beside `torch.testing.assert_close`.

Each file holds `OPERATIONS`: references, with right and wrong ports model-labelled against float64.
A port goes through the tasks of a default `fidelity check`, as far as its first failure.
`assert_close` gets the output and the gradients of 20 uniform cases of 5 shapes.
"""

import argparse
import runpy
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import fidelity
from fidelity.cases import draws, recipes
from fidelity.cases.case import Layout
from fidelity.reports import sentences
from fidelity.search import failures
from fidelity.search.plan import plan, run_task
from fidelity.search.workers import Workers
from fidelity.suite import Suite

CLOSE: dict[str, dict[str, Any]] = {
    "assert_close": {},
    "assert_close at 1e-4": {"rtol": 1e-4, "atol": 1e-4},
}


def suite_for(operation: dict[str, Any], port: Any) -> Suite:
    return fidelity.Operation(
        operation["name"],
        subject=port,
        reference=operation["reference"],
        inputs={name: fidelity.Input(*each) for name, each in operation["inputs"].items()},
        output=operation["output"],
        sizes=operation.get("sizes"),
    )


def by_the_gate(suite: Suite, seed: int) -> str | None:
    """Why it fails, or None."""
    for task in sorted(
        plan(suite, [], suite.check_cases, seed), key=lambda t: suite.inputs.cost(t.layout)
    ):
        for group in failures.groups(suite, run_task(suite, replace(task, stops=True))):
            failure, _ = failures.failure(suite, group, shrinks=False)
            return "; ".join([failure.row, *sentences.failure_lines(failure)])
    return None


def by_assert_close(suite: Suite, tolerances: dict[str, Any]) -> bool:
    """Whether it fails."""
    inputs, rng = suite.inputs, recipes.generator(0)
    for shape in [inputs.everyday, *draws.distinct(inputs.shapes(), 4, 0)] * 4:
        call = suite.call_on(inputs.cook(Layout("plain", inputs.targets[0], shape), {}, rng))
        try:
            got, right = (side.run(call).values for side in (suite.subjects[0], suite.reference))
            torch.testing.assert_close(
                {k: v.copy() for k, v in got.items()},
                {k: v.copy() for k, v in right.items()},
                **tolerances,
            )
        except Exception:
            return True
    return False


def trial(file: Path, index: int, label: str, name: str, seed: int) -> tuple[dict[str, bool], str]:
    started = time.perf_counter()
    operation = runpy.run_path(str(file))["OPERATIONS"][index]
    suite = suite_for(operation, operation[label][name])
    try:
        why = by_the_gate(suite, seed)
        as_labelled = {"fidelity": bool(why) == (label == "wrong")}
    except fidelity.CannotJudge as error:
        why, as_labelled = f"not judged: {error}", {"fidelity": False}
    for tool, tolerances in CLOSE.items():
        as_labelled[tool] = by_assert_close(suite, tolerances) == (label == "wrong")
    seconds = time.perf_counter() - started
    return as_labelled, f"{label}: {operation['name']}, {name} ({seconds:.0f} s): {why or 'passes'}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="ports whose line has this text")
    parser.add_argument("--verbose", action="store_true", help="print every port, not only misses")
    options = parser.parse_args()
    ports = [
        (file, index, label, name, options.seed)
        for file in options.files
        for index, operation in enumerate(runpy.run_path(str(file))["OPERATIONS"])
        for label in ("right", "wrong")
        for name in operation[label]
        if options.only in f"{label}: {operation['name']}, {name}"
    ]
    totals: Counter[tuple[str, str]] = Counter()
    with Workers() as workers:
        for port, (found, line) in zip(ports, workers.map(trial, ports), strict=True):
            totals.update((tool, port[2]) for tool, good in {"": True, **found}.items() if good)
            if options.verbose or not found["fidelity"]:
                print("     " if found["fidelity"] else "MISS ", line, flush=True)
    for tool in ("fidelity", *CLOSE):
        print(
            f"{tool}: {totals[tool, 'wrong']} of {totals['', 'wrong']} wrong ports fail, "
            f"{totals[tool, 'right']} of {totals['', 'right']} right ones pass"
        )
