"""`fidelity selftest`: plant defects, and measure which of them the gate catches."""

import time
from dataclasses import replace

from fidelity import suites
from fidelity.engine.search import Bench, perform, plan
from fidelity.engine.suite import Plant, Suite
from fidelity.engine.survey import Progress, quiet
from fidelity.engine.workers import Workers
from fidelity.errors import CannotJudge
from fidelity.ledger.power import FLOOR_GOAL, Power, Trial

SIZES = (1e-3, 1e-4, 2e-5, 1e-5, 5e-6, 4e-6, 3e-6, 2e-6, 1.5e-6, 1e-6, 7e-7, 5e-7, 3e-7, 2e-7, 1e-7)


def selftest(
    suite: str | None = None,
    *,
    quick: bool = False,
    seed: int = 0,
    cases: int | None = None,
    jobs: int | None = None,
    progress: Progress = quiet,
) -> Power:
    """Put each planted layer through the gate that a stranger's layer gets.

    `quick` takes one layer of each kind, and tries each dial only at the size it must reach.
    """
    started = time.monotonic()
    chosen = suites.find(suite or suites.DEFAULT)
    with Workers(jobs) as workers:
        plants = workers.call(chosen.plants)
        if not plants:
            raise CannotJudge(f"the suite {chosen.name} has no planted defects")
        if quick:
            kinds = {(p.role, p.name if p.role == "dial" else p.kind): p for p in plants}
            plants = [p for p in kinds.values() if p.role != "rewrite"]
            plants += [p for p in kinds.values() if p.role == "rewrite"][:1]
        trials = []
        fresh = chosen.check_cases if cases is None else cases
        for trial in workers.map(_trial, [(chosen, p, fresh, seed, quick) for p in plants]):
            trials.append(trial)
            progress("selftest", len(trials), len(plants))
    return Power(trials=trials, seconds=round(time.monotonic() - started, 1))


def _trial(suite: Suite, plant: Plant, cases: int, seed: int, quick: bool) -> Trial:
    if plant.role != "dial":
        return _gate(suite, plant, cases, seed)

    def at(size: float) -> Trial:
        subject = replace(plant.subject, keywords=(*plant.subject.keywords, ("size", size)))
        trial = _gate(suite, plant._replace(subject=subject), cases, seed)
        return trial.model_copy(update={"floor": size if trial.caught_by else None})

    # Every size down to the floor is caught, which a bisection would only assume.
    sizes = [FLOOR_GOAL] if quick else SIZES
    last = at(sizes[0])
    for size in sizes[1:] if last.caught_by else []:
        if not (smaller := at(size)).caught_by:
            break
        last = smaller
    return last


def _gate(suite: Suite, plant: Plant, cases: int, seed: int) -> Trial:
    """The tasks of `fidelity check`, cheapest first, as far as the first failure."""
    bench = Bench.at_ceilings(suite, (plant.subject,))
    trial = {"suite": suite.name, "role": plant.role, "kind": plant.kind, "name": plant.name}
    highest = 0.0
    for task in sorted(plan(bench, [], cases, seed), key=lambda task: suite.cost(task.layout)):
        tally = perform(bench, task)
        for key, found in tally.failures.items():
            if found.fault and plant.role != "rewrite":
                raise CannotJudge(f"the planted layer {plant.name!r} does not run: {found.fault}")
            where = suite.diagnose(plant.subject, found.case) or suite.describe(found.case)
            caught = {"caught_by": f"{key.mode} {key.quantity}", "case": where}
            return Trial.model_validate(trial | caught | {"score": found.score})
        highest = max(highest, tally.highest)
    return Trial.model_validate(trial | {"caught_by": None, "case": None, "score": highest})
