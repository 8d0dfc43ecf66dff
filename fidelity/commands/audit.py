"""`fidelity audit`: try to refute a claim that two implementations agree within some figure."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fidelity import suites
from fidelity.commands import outcome
from fidelity.commands.gate import Choice, Gate, PathLike
from fidelity.engine.case import Case, CaseFile
from fidelity.engine.differences import Differences, measure, sample
from fidelity.engine.search import Bench
from fidelity.engine.suite import ORACLE, Domain, Suite
from fidelity.engine.survey import Progress, prepare, quiet
from fidelity.engine.workers import Workers
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.claims import Audit, Claim, Examined, Rung, read_toml
from fidelity.ledger.schema import witness_name
from fidelity.text import count, figure, rounded_up

MOST_LAYOUTS = 40
CASES_A_RUNG = 3


def audit(
    claim: PathLike | None = None,
    *,
    suite: str | None = None,
    subject: str | None = None,
    reference: str | None = None,
    python: PathLike | None = None,
    ledger: PathLike | None = None,
    absolute: float | None = None,
    relative: float | None = None,
    domain: Mapping[str, Any] | None = None,
    seed: int = 0,
    cases: int | None = None,
    jobs: int | None = None,
    failures: PathLike = "failures",
    progress: Progress = quiet,
) -> Audit:
    """Audit the claim in a TOML file, by default the published one.

    `absolute` or `relative` states a claim about every quantity without a file. The other
    arguments override the file.
    """
    quick = {k: v for k, v in (("absolute", absolute), ("relative", relative)) if v is not None}
    file = _locate(claim, ledger) if claim or not quick else None
    content = read_toml(file) if file else {}
    chosen = suites.find(suite or _named_in_file(content, "suite") or suites.DEFAULT)
    quantities = list(chosen.quantities(chosen.built_in()[0].modes[0]).values())
    if quick:
        content["tolerance"] = dict.fromkeys(content.get("tolerance") or quantities, quick)
    if domain:  # the file's own case need not lie in another domain
        content |= {"domain": content.get("domain", {}) | dict(domain), "case": None}
    origin = file or Path("the claim")
    stated = store.validate(origin, Claim, content)
    if unknown := [name for name in stated.tolerance if name not in quantities]:
        raise CannotJudge(
            f"{origin}: tolerance.{unknown[0]}: unknown key; choose from {', '.join(quantities)}"
        )
    with store.naming(origin, "domain"):
        space = chosen.domain(stated.domain)
    subject = subject or _named_in_file(content, "subject") or chosen.built_in()[0].name
    bench = _bench(chosen, Choice(None, subject, python=python), reference or stated.reference)
    names = {"subject": bench.subjects[0].name, "reference": bench.subjects[0].peer or ORACLE}
    stated = stated.model_copy(update=names | {"suite": chosen.name})
    own = chosen.read(CaseFile.read(origin.parent / stated.case), None)[0] if stated.case else None
    if cases is not None and cases < 2:
        raise CannotJudge(f"an audit needs at least 2 cases, not {cases}")

    with Workers(jobs) as workers:
        facts = prepare(bench, workers)
        findings = _examine(
            bench, stated, space, own, cases or 2000, seed, workers, Path(failures), progress
        )
        departures = outcome.run_probes(chosen, bench.subjects, workers)
    return Audit(
        claim=stated,
        domain=str(space),
        environment=facts,
        findings=findings,
        departures=departures,
        sentence=_sentence(stated, space, findings),
    )


def _locate(claim: PathLike | None, ledger: PathLike | None) -> Path:
    if claim and Path(claim).exists():
        return Path(claim)
    homes = [Path(ledger)] if ledger else [store.project_root() / "ledger", store.shipped()]
    files = [home / "claims" / f"{claim or 'published'}.toml" for home in homes]
    return next((file for file in files if file.exists()), Path(claim or files[0]))


def _named_in_file(content: dict[str, Any], key: str) -> str:
    name = str(content.get(key, ""))
    if ".py" in name.lower() or ":" in name:
        raise CannotJudge(f"{key}: a claim file may not name code to run; pass it with --{key}")
    return name


def _bench(suite: Suite, choice: Choice, reference: str) -> Bench:
    """The subject, then its reference unless that is the oracle."""
    subject = Gate.of(choice, suite, store.Ledger(Path(), [])).subjects[0]
    others = {s.name: s for s in suite.built_in() if s.name != subject.name}
    reference = reference.lower() or next(reversed(others), ORACLE)
    if reference == ORACLE:
        return Bench.at_ceilings(suite, (replace(subject, peer=None),))
    if reference not in others:
        raise CannotJudge(f"reference must be {', '.join(others)} or {ORACLE}, not {reference!r}")
    pair = replace(subject, peer=reference), replace(others[reference], peer=None)
    return Bench.at_ceilings(suite, pair)


def _examine(
    bench: Bench,
    claim: Claim,
    domain: Domain,
    own: Case | None,
    cases: int,
    seed: int,
    workers: Workers,
    folder: Path,
    progress: Progress,
) -> list[Examined]:
    suite = bench.suite
    bounds = {name: (t.absolute, t.relative) for name, t in claim.tolerance.items()}
    layouts = domain.layouts(min(cases, MOST_LAYOUTS), seed)
    if not any(key[:2] == layouts[0][:2] and key.subject == claim.subject for key in bench.limits):
        raise CannotJudge(f"{claim.subject} is not judged in {layouts[0].dtype}")
    shares = [len(part) for part in np.array_split(np.empty(cases, bool), len(layouts))]
    calls = [
        (bench, bounds, domain, layout, share, (abs(seed), n))
        for n, (layout, share) in enumerate(zip(layouts, shares, strict=True))
    ]
    modes = list(dict.fromkeys(layout.mode for layout in layouts))
    rungs = [layout for mode in modes for layout in domain.ladder(mode)]
    calls += [
        (bench, bounds, domain, rung, CASES_A_RUNG, (abs(seed), len(layouts))) for rung in rungs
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
        on_own = _own_case(bench, bounds, own and suite.in_mode(own, mode), workers)
        for quantity, tolerance in claim.tolerance.items():
            total, growth = totals[mode, quantity], []
            for rung, part in zip(rungs, parts[len(layouts) :], strict=True):
                if rung.mode == mode and part[quantity].each:
                    example, middle = (
                        domain.sample(rung, (0,)),
                        statistics.median(part[quantity].each),
                    )
                    size = suite.traits(example)["size"]
                    growth.append(Rung(case=suite.describe(example), size=size, difference=middle))
            breaking = [total.smallest, *(found[quantity].smallest for found in on_own.values())]
            seen = total.each + [d for found in on_own.values() for d in found[quantity].each]
            finding = Examined(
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
                counterexample=_save(next(filter(None, breaking), None), folder),
                growth=growth,
                exponent=_exponent(growth),
                scores=total.scores,
                explanation=_explanation(total, suite.ceiling(mode, quantity)),
                sentence="",
            )
            findings.append(
                finding.model_copy(update={"sentence": _sentence(claim, domain, [finding])})
            )
    return findings


def _own_case(
    bench: Bench, bounds: dict[str, tuple[float, float]], case: Case | None, workers: Workers
) -> dict[str, dict[str, Differences]]:
    if case is None:
        return {}
    unjitted = replace(bench, subjects=tuple(replace(s, jit=False) for s in bench.subjects))
    found = workers.map(measure, [(each, bounds, [case]) for each in (bench, unjitted)])
    return dict(zip(("jitted", "not jitted"), found, strict=True))


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """A 95% confidence interval for a share."""
    z = statistics.NormalDist().inv_cdf(0.975)
    half = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4)
    middle, total = successes + z * z / 2, trials + z * z
    return max(0, (middle - half) / total), min(1, (middle + half) / total)


def _exponent(growth: list[Rung]) -> float | None:
    points = [
        (math.log(r.size), math.log(r.difference)) for r in growth if 0 < r.difference < math.inf
    ]
    sizes, differences = [size for size, _ in points], [difference for _, difference in points]
    return statistics.linear_regression(sizes, differences).slope if len(set(sizes)) > 1 else None


def _explanation(total: Differences, ceiling: float) -> str:
    if wrong := [name for name, score in total.scores.items() if score > ceiling]:
        return f"not rounding: {' and '.join(wrong)} {'is' if len(wrong) == 1 else 'are'} wrong"
    return f"departure: {', '.join(sorted(total.departures))}" if total.departures else "rounding"


def _save(case: Case | None, folder: Path) -> str | None:
    if case is None:
        return None
    data = case.encode()
    file = folder / f"counterexample-{witness_name(data)[:8]}.npz"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError as error:
        raise CannotJudge(f"cannot write {file}: {error.strerror}") from None
    return str(file)


def _sentence(claim: Claim, domain: Domain, findings: list[Examined]) -> str:
    """What the sample supports, with every figure rounded up."""
    largest: dict[str, float] = defaultdict(float)
    for finding in findings:
        largest[finding.quantity] = max(largest[finding.quantity], finding.largest)
    cases = {finding.mode: finding.cases for finding in findings}
    bounds = ", ".join(f"{figure(rounded_up(gap))} in the {name}" for name, gap in largest.items())
    which = f"random {' and '.join(cases)} case"
    return (
        f"In {count(sum(cases.values()), which)} ({domain}), {claim.subject} and "
        f"{claim.reference} differed by at most {bounds}."
    )
