"""Reduce a failing case, in shape and in values, while it keeps failing."""

from fidelity.engine.case import Case
from fidelity.engine.judge import Finding, judge_one
from fidelity.engine.search import Bench
from fidelity.engine.suite import Key

# Counts, not a clock, bound the effort, so that every run reaches the same case.
MOST_ATTEMPTS = 400


def shrink(
    bench: Bench, key: Key, case: Case, most_layouts: int = 40
) -> tuple[Case, dict[Key, Finding]]:
    """The simplest case found that fails row `key`, and how every row does on it."""
    involved = [s for s in bench.subjects if s.name in (key.subject, key.reference)]
    layouts, attempts, position = {case.layout}, 0, 0
    # After a success the walk goes on from the same place, and it ends after a lap without one.
    candidates = list(bench.suite.simpler(case))
    untried = len(candidates)
    while untried and attempts < MOST_ATTEMPTS:
        candidate = candidates[position % len(candidates)]
        if candidate.layout in layouts or len(layouts) < most_layouts:
            layouts.add(candidate.layout)
            attempts += 1
            found = judge_one(bench.suite, involved, candidate).get(key)
            if found and found.score > bench.limits[key]:
                case, candidates = candidate, list(bench.suite.simpler(candidate))
                untried = len(candidates)
                continue
        position, untried = (position + 1) % len(candidates), untried - 1
    return case, judge_one(bench.suite, bench.subjects, case)
