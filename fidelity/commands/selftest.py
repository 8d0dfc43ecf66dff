"""`fidelity selftest`: plant defects, and measure which of them the gate catches."""

import time
from dataclasses import replace

from fidelity import suites
from fidelity.errors import CannotJudge
from fidelity.ledger.selftest import FLOOR_GOAL, SelfTest, Trial
from fidelity.search import defects
from fidelity.search.plan import Task, plan, run_task
from fidelity.search.run import Progress, quiet
from fidelity.search.workers import Workers
from fidelity.suite import Plant, Suite

SIZES: tuple[float, ...] = (0.1, 1e-2, 1e-3, 1e-4, 2e-5, 1e-5, 5e-6, 4e-6, 3e-6, 2e-6, 1.5e-6, 1e-6)
SIZES += (7e-7, 5e-7, 3e-7, 2e-7, 1e-7, 5e-8, 2e-8, 1e-8)


def selftest(
    suite: str | Suite | None = None,
    *,
    quick: bool = False,
    derived: bool = True,
    seed: int = 0,
    cases: int | None = None,
    jobs: int | None = None,
    progress: Progress = quiet,
) -> SelfTest:
    """Put defects derived from the reference, and any that the suite brings, through its gate.

    They are held to the ceilings. `quick` takes one of each kind, and tries one size for a floor.
    Without `derived`, only the suite's own are tried.
    """
    started = time.monotonic()
    chosen = suite if isinstance(suite, Suite) else suites.find(suite or suites.DEFAULT)
    with Workers(jobs) as workers:
        progress("selftest", 0, 1)
        plants = [*workers.call(chosen.plants, chosen)] if chosen.plants else []
        plants += workers.call(defects.derive, chosen, seed, quick) if derived else []
        if quick:
            kinds = {
                (p.role, p.name if p.role == "floor" else p.kind * (p.role == "defect")): p
                for p in plants
            }
            plants = list(kinds.values())
        trials = []
        fresh = chosen.check_cases if cases is None else cases
        for trial in workers.map(_trial, [(plant, fresh, seed, quick) for plant in plants]):
            trials.append(trial)
            progress("selftest", len(trials), len(plants))
    return SelfTest(trials=trials, seconds=round(time.monotonic() - started, 1))


def _trial(plant: Plant, cases: int, seed: int, quick: bool) -> Trial:
    if plant.role == "rewrite":
        return _gate(plant, 0, cases, seed)
    if plant.role == "defect":
        corpus, search = _gate(plant, 0, 0, seed), _gate(plant, 0, cases, seed, corpus=False)
        apart = {"by_corpus": bool(corpus.caught_by), "by_search": bool(search.caught_by)}
        return (corpus if corpus.caught_by else search).model_copy(update=apart)

    # Every size down to the floor is caught, which a bisection would only assume.
    last = None
    for size in [SIZES[1] if plant.derived else FLOOR_GOAL] if quick else SIZES:
        trial = _gate(plant, size, cases, seed)
        if not trial.caught_by:
            break
        last = trial.model_copy(update={"floor": size})
    return last or trial


def _gate(plant: Plant, size: float, cases: int, seed: int, corpus: bool = True) -> Trial:
    """The tasks of `fidelity check`, cheapest first, as far as the first failure."""
    suite, highest = plant.suite(size), 0.0
    names = {"suite": suite.name, "role": plant.role, "kind": plant.kind, "name": plant.name}
    trial = Trial(**names, derived=plant.derived, caught_by=None, case=None, score=0)  # type: ignore[arg-type]

    def cost(task: Task) -> float:
        return suite.inputs.cost(task.layout)

    for task in sorted(plan(suite, [], cases, seed), key=cost):
        tally = run_task(suite, replace(task, corpus=task.corpus and corpus, stops=True))
        for key, found in tally.failures.items():
            if found.fault and plant.role != "rewrite":
                raise CannotJudge(f"the planted defect {plant.name!r} does not run: {found.fault}")
            explain = suite.oracles[key.mode].explain
            where = explain and explain(suite, suite.subjects[0], found.case)
            row = f"{key.mode} {key.quantity}" + " in float64" * key.target.lifted
            case = where or suite.inputs.describe(found.case)
            return trial.model_copy(update={"caught_by": row, "case": case, "score": found.score})
        highest = max(highest, tally.highest)
    return trial.model_copy(update={"score": highest})
