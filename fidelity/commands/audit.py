"""`fidelity audit`: try to refute a claim that two implementations agree within some figure."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fidelity import project, suites
from fidelity.backends.call import Place
from fidelity.cases.domain import Domain
from fidelity.cases.files import CaseFile
from fidelity.commands.findings import findings_of
from fidelity.commands.gate import PathLike, Selection
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.claims import Audit, Audited, Claim, read_toml
from fidelity.ledger.schema import About
from fidelity.ledger.statement import hardware
from fidelity.search import results
from fidelity.search.about import about
from fidelity.search.run import Progress, load, quiet
from fidelity.search.workers import Workers
from fidelity.suite import ORACLE, Suite
from fidelity.suites import own as own_suites
from fidelity.text import count, figure, rounded_up


def audit(
    claim: PathLike | None = None,
    *,
    suite: str | None = None,
    subject: str | None = None,
    reference: str | None = None,
    python: PathLike | None = None,
    device: str = "cpu",
    precision: str = "highest",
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

    `absolute` or `relative` states a claim about every quantity without a file, for the project's
    own suite if it has one. The other arguments override the file.
    """
    quick = {k: v for k, v in (("absolute", absolute), ("relative", relative)) if v is not None}
    file = _locate(claim, ledger) if claim or not quick else None
    content = read_toml(file) if file else {}
    if not (file or suite or subject) and (mine := [*own_suites.declared()]):
        if len(mine) > 1:
            raise CannotJudge(f"say what the claim is about with --suite: {', '.join(mine)}")
        suite = mine[0]
    chosen = suites.find(suite or _named_in_file(content, "suite") or suites.DEFAULT)
    if not claim and file and chosen.name != content.get("suite", suites.DEFAULT):
        raise CannotJudge(f"there is no claim about {chosen.name}; give its file, or --absolute")
    if not chosen.inputs.arrays:
        raise CannotJudge(f"an audit draws cases, and {chosen.name} has only given inputs")
    chosen = chosen.audited(chosen) if chosen.audited else chosen
    quantities = list(chosen.oracles[chosen.inputs.modes[0]].quantities.values())
    if quick:
        content["tolerance"] = dict.fromkeys(content.get("tolerance") or quantities, quick)
    if domain:  # the file's own case need not lie in another domain
        content |= {"domain": content.get("domain", {}) | dict(domain), "case": None}
    origin = file or Path("the claim")
    stated = store.validate(origin, Claim, content)
    if content.get("domain") == {}:
        raise CannotJudge(
            f"{origin}: domain is empty; say what the claim covers, or leave the table out"
        )
    if unknown := [name for name in stated.tolerance if name not in quantities]:
        raise CannotJudge(
            f"{origin}: tolerance.{unknown[0]}: unknown key; choose from {', '.join(quantities)}"
        )
    with store.naming(origin, "domain"):
        space = chosen.domain(chosen.inputs, stated.domain)
    subject = subject or _named_in_file(content, "subject") or chosen.subjects[0].name
    place = Place.of(device, precision)
    sides = _sides(
        chosen, Selection(None, subject, python=python, place=place), reference or stated.reference
    )
    names = {"subject": sides.subjects[0].name, "reference": sides.subjects[0].peer or ORACLE}
    stated = stated.model_copy(update=names | {"suite": chosen.name})
    own = chosen.read(CaseFile.read(origin.parent / stated.case))[0] if stated.case else None
    if cases is not None and cases < 2:
        raise CannotJudge(f"an audit needs at least 2 cases, not {cases}")

    with Workers(jobs, place) as workers:
        facts = load(sides, workers)
        options = Selection(suite, subject, place=place).options(chosen)
        ran = about(sides, facts).model_copy(update={"options": options})
        findings = findings_of(
            sides, stated, space, own, cases or 2000, seed, workers, Path(failures), progress
        )
        departures = results.examples(sides, workers, {subject.name for subject in chosen.subjects})
    sentence = functools.partial(_sentence, stated, space, ran, hardware(facts, place))
    return Audit(
        **place._asdict(),
        claim=stated,
        domain=str(space),
        environment=facts,
        notes=results.notes(sides, facts),
        findings=[each.model_copy(update={"sentence": sentence([each])}) for each in findings],
        about=ran,
        departures=departures,
        sentence=sentence(findings),
    )


def _locate(claim: PathLike | None, ledger: PathLike | None) -> Path:
    if claim and Path(claim).exists():
        return Path(claim)
    homes = [Path(ledger)] if ledger else [project.find().home, store.shipped()]
    files = [home / "claims" / f"{claim or 'published'}.toml" for home in homes]
    return next((file for file in files if file.exists()), Path(claim or files[0]))


def _named_in_file(content: dict[str, Any], key: str) -> str:
    name = str(content.get(key, ""))
    if ".py" in name.lower() or ":" in name:
        raise CannotJudge(f"{key}: a claim file may not name code to run; pass it with --{key}")
    return name


def _sides(suite: Suite, selection: Selection, reference: str) -> Suite:
    """The suite with the subject, then its reference unless that is the oracle."""
    sides = {each.name: each for each in (suite.reference, *suite.subjects) if each.name != ORACLE}
    chosen, _ = selection.of(replace(suite, subjects=tuple(sides.values())))
    subject = replace(chosen.subjects[0], lifted=False)
    others = {name.lower(): each for name, each in sides.items() if name != subject.name}
    reference = reference.lower() or next(reversed(others), ORACLE)
    if reference != ORACLE and reference not in others:
        raise CannotJudge(f"reference must be {', '.join(others)} or {ORACLE}, not {reference!r}")
    peers = [
        replace(each, peer=None, lifted=False) for name, each in others.items() if name == reference
    ]
    subjects = (replace(subject, peer=next((peer.name for peer in peers), None)), *peers)
    oracles = {mode: replace(oracle, name=ORACLE) for mode, oracle in suite.oracles.items()}
    return replace(chosen, subjects=subjects, oracles=oracles)


def _sentence(claim: Claim, domain: Domain, ran: About, where: str, findings: list[Audited]) -> str:
    """What the sample supports, with every figure rounded up."""
    largest: dict[str, float] = defaultdict(float)
    for finding in findings:
        largest[finding.quantity] = max(largest[finding.quantity], finding.largest)
    cases = {finding.mode: finding.cases for finding in findings}
    bounds = ", ".join(f"{figure(rounded_up(gap))} in the {name}" for name, gap in largest.items())
    which = f"random {' and '.join(cases)} case"
    sides = " and ".join(f"{name} ({ran.sides[name]})" for name in (claim.subject, claim.reference))
    return (
        f"In {count(sum(cases.values()), which)} ({domain}) {where}, {sides} differed by at most "
        f"{bounds}."
    )
