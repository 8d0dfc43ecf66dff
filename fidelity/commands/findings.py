"""Sample a claim's domain, and say how often, how far and why the two sides differ there."""

import math
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np

from fidelity import atomic
from fidelity.cases import files
from fidelity.cases.case import Case
from fidelity.cases.domain import Domain
from fidelity.errors import CannotJudge
from fidelity.ledger.claims import Audited, Claim, Growth
from fidelity.ledger.schema import witness_name
from fidelity.search.differences import Differences, measure, sample
from fidelity.search.run import Progress
from fidelity.search.workers import Workers
from fidelity.suite import ORACLE, Key, Suite

MOST_LAYOUTS = 40
CASES_A_SIZE = 3


def findings_of(
    suite: Suite,
    claim: Claim,
    domain: Domain,
    own: Case | None,
    cases: int,
    seed: int,
    workers: Workers,
    folder: Path,
    progress: Progress,
) -> list[Audited]:
    """One for each mode and quantity. Counterexamples are saved in `folder`."""
    bounds = {name: (t.absolute, t.relative) for name, t in claim.tolerance.items()}
    rows, target = set(suite.rows()), domain.target.at(suite.place)
    domain.modes = [
        mode
        for mode in domain.modes
        if all(Key(mode, target, claim.subject, claim.reference, name) in rows for name in bounds)
    ]
    if not domain.modes:
        raise CannotJudge(f"{claim.subject} is not judged in {domain.target}")
    layouts = domain.layouts(min(cases, MOST_LAYOUTS), seed)
    cases = max(cases, len(layouts))
    shares = [len(part) for part in np.array_split(np.empty(cases, bool), len(layouts))]
    calls = [
        (suite, bounds, domain, layout, share, (abs(seed), n))
        for n, (layout, share) in enumerate(zip(layouts, shares, strict=True))
    ]
    modes = list(dict.fromkeys(layout.mode for layout in layouts))
    ladder = [layout for mode in modes for layout in domain.ladder(mode)]
    calls += [
        (suite, bounds, domain, large, CASES_A_SIZE, (abs(seed), len(layouts))) for large in ladder
    ]
    parts = []
    for part in workers.map(sample, calls):
        parts.append(part)
        progress("audit", len(parts), len(calls))
    totals: dict[tuple[str, str], Differences] = defaultdict(Differences)
    for layout, part in zip(layouts, parts, strict=False):
        for quantity, differences in part.items():
            totals[layout.mode, quantity].merge(differences)
    if not all(total.each for total in totals.values()):
        raise CannotJudge(f"domain: {claim.subject} or {claim.reference} cannot express {domain}")

    findings = []
    for mode in modes:
        on_own = _own_case(suite, bounds, own and suite.inputs.in_mode(own, mode), workers)
        for quantity, tolerance in claim.tolerance.items():
            total, growth = totals[mode, quantity], []
            for large, part in zip(ladder, parts[len(layouts) :], strict=True):
                if large.mode == mode and part[quantity].each:
                    example, middle = (
                        domain.sample(large, (0,)),
                        statistics.median(part[quantity].each),
                    )
                    size = suite.inputs.traits(example)["size"]
                    growth.append(Growth(case=domain.describe(large), size=size, difference=middle))
            breaking = [total.smallest, *(found[quantity].smallest for found in on_own.values())]
            seen = total.each + [d for found in on_own.values() for d in found[quantity].each]
            finding = Audited(
                mode=mode,
                quantity=quantity,
                tolerance=tolerance,
                own_case={
                    how: max(found[quantity].each, default=math.nan)
                    for how, found in on_own.items()
                },
                own_case_breaks=any(breaking[1:]),
                cases=len(total.each),
                broken=total.broken,
                interval=wilson(total.broken, len(total.each)),
                largest=max(seen),
                counterexample=_save(
                    next(filter(None, breaking), None),
                    folder,
                    suite=suite.name,
                    refutes=f"{tolerance} in the {mode} {quantity}",
                ),
                growth=growth,
                exponent=_exponent(growth),
                scores=total.scores,
                raw=total.raw,
                explanation=_explanation(
                    total, suite.ceiling(Key(mode, domain.target, "", ORACLE, quantity)), suite
                ),
                sentence="",
            )
            findings.append(finding)
    return findings


def _own_case(
    suite: Suite, bounds: dict[str, tuple[float, float]], case: Case | None, workers: Workers
) -> dict[str, dict[str, Differences]]:
    if case is None:
        return {}
    eager = Case(case.layout._replace(target=case.layout.target._replace(jit=False)), case.arrays)
    found = workers.map(measure, [(suite, bounds, [each]) for each in (case, eager)])
    return dict(zip(("jitted", "not jitted"), found, strict=True))


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """A 95% confidence interval for a share."""
    z = statistics.NormalDist().inv_cdf(0.975)
    half = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4)
    middle, total = successes + z * z / 2, trials + z * z
    return max(0, (middle - half) / total), min(1, (middle + half) / total)


def _exponent(growth: list[Growth]) -> float | None:
    points = [
        (math.log(r.size), math.log(r.difference)) for r in growth if 0 < r.difference < math.inf
    ]
    sizes, differences = [size for size, _ in points], [difference for _, difference in points]
    return statistics.linear_regression(sizes, differences).slope if len(set(sizes)) > 1 else None


def _explanation(total: Differences, ceiling: float, suite: Suite) -> str:
    if wrong := [name for name, score in total.scores.items() if score > ceiling]:
        if (
            suite.reference.name != ORACLE
            and next(iter(suite.oracles.values())).scale == "measured"
        ):
            return f"not rounding: {' and '.join(wrong)} against {suite.reference.name} in float64"
        return f"not rounding: {' and '.join(wrong)} {'is' if len(wrong) == 1 else 'are'} wrong"
    rounding = "rounding, with products in TF32" if suite.place.tf32 else "rounding"
    return f"departure: {', '.join(sorted(total.departures))}" if total.departures else rounding


def _save(case: Case | None, folder: Path, **labels: str) -> str | None:
    if case is None:
        return None
    data = files.encode(case, **labels)
    file = folder / f"counterexample-{witness_name(data)[:8]}.npz"
    try:
        atomic.write({file: data})
    except OSError as error:
        raise CannotJudge(f"cannot write {file}: {error.strerror}") from None
    return str(file)
