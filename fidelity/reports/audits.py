"""An audit as sentences and tables of plain text."""

from collections.abc import Sequence

from fidelity.ledger.claims import Audit, Audited
from fidelity.text import count, figure

Table = tuple[str, Sequence[str], Sequence[Sequence[str]]]


def headline(audit: Audit) -> str:
    """The verdict, and whose it is: a claim may have been made about another package."""
    claim, provider = audit.claim, audit.environment.get(audit.claim.subject)
    ran = f"{claim.subject} (from {provider})" if provider else claim.subject
    made = f", on the claim of {claim.source}" * bool(claim.source)
    return f"{ran} against {claim.reference}{made}: {_verdict(audit)}"


def known(audit: Audit) -> list[tuple[str, str, str]]:
    departures = audit.about.departures.items()
    return [(name, ", ".join(each.subjects), each.meaning) for name, each in departures]


def _score(found: Audited, side: str) -> str:
    raw = found.raw.get(side, 0)
    return figure(found.scores[side]) + f" (raw {figure(raw)})" * (raw > found.scores[side])


def _verdict(audit: Audit) -> str:
    if audit.passed:
        cases = sum({finding.mode: finding.cases for finding in audit.findings}.values())
        return f"{audit.place}, not refuted in {count(cases, 'case')}"
    refuted = dict.fromkeys(finding.quantity for finding in audit.findings if finding.refuted)
    causes = dict.fromkeys(finding.explanation for finding in audit.findings if finding.refuted)
    bound = f"refuted as a bound on the {', '.join(refuted)}, {audit.place}"
    return f"{bound}. The cause: {'; '.join(causes)}"


def preamble(audit: Audit) -> list[str]:
    claim = audit.claim
    loaded = ", ".join(f"{name} {value}" for name, value in audit.environment.items())
    return [
        f"claim: {claim.title or f'{claim.subject} matches {claim.reference}'}",
        *([f"source: {claim.source}"] if claim.source else []),
        f"domain: {audit.domain}",
        f"ran {claim.subject} against {claim.reference} with {loaded}",
        *audit.notes,
    ]


def _share(found: Audited) -> str:
    low, high = (f"{100 * end:.1f}" for end in found.interval)
    if not found.broken:
        return f"not refuted in {count(found.cases, 'case')} (under {high}%)"
    return f"{found.broken:,} of {found.cases:,} ({low} to {high}%)"


def tables(audit: Audit, files: bool = True) -> list[Table]:
    """`files` says whether to name the counterexamples."""
    findings = audit.findings
    own = list(findings[0].own_case)
    result: list[Table] = [
        (
            "Differences, with 95% intervals",
            (
                "mode",
                "quantity",
                "claimed",
                *(f"own case,\n{how}" for how in own),
                "largest",
                "cases that break it",
            ),
            [
                (
                    f.mode,
                    f.quantity,
                    str(f.tolerance),
                    *(figure(f.own_case.get(how), 3) for how in own),
                    figure(f.largest, 3),
                    _share(f),
                )
                for f in findings
            ],
        ),
        (
            "Causes: each side's worst score against the oracle, in roundings",
            (
                "mode",
                "quantity",
                *findings[0].scores,
                "explained by",
                *["smallest counterexample"] * files,
            ),
            [
                (
                    f.mode,
                    f.quantity,
                    *(_score(f, side) for side in f.scores),
                    f.explanation,
                    *[f.counterexample or "-"] * files,
                )
                for f in findings
            ],
        ),
    ]
    if sizes := max((f.growth for f in findings), key=len):
        result.append(
            (
                f"Growth with size, up to {sizes[-1].case}",
                (
                    "mode",
                    "quantity",
                    *(f"size {figure(step.size)}" for step in sizes),
                    "power of size",
                ),
                [
                    (
                        f.mode,
                        f.quantity,
                        *(figure(r.difference) for r in f.growth),
                        figure(f.exponent),
                    )
                    for f in findings
                    if len(f.growth) == len(sizes)
                ],
            )
        )
    for side in audit.departures[0].values if audit.departures else ():
        rows = [
            (d.name, d.kind_for(side), d.case, d.values[side], d.right)
            for d in audit.departures
            if d.values[side] != d.right
        ]
        if rows:
            result.append(
                (
                    f"Where {side} departs from the definition",
                    ("departure", "kind", "case", side, "right"),
                    rows,
                )
            )
    return result
