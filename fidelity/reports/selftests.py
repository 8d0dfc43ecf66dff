"""A self-test in words and tables, for every format."""

from fidelity.ledger.selftest import SelfTest, Trial
from fidelity.text import figure


def headline(test: SelfTest) -> str:
    def share(role: str) -> str:
        trials = [trial for trial in test.trials if trial.role == role]
        return f"{sum(trial.as_expected for trial in trials)} of {len(trials)}"

    floors = [trial.floor or float("inf") for trial in test.trials if trial.role == "floor"]
    return (
        f"{'holds' if test.passed else 'fails'}: caught {share('defect')} defects, passed "
        f"{share('rewrite')} correct rewrites"
        + (f", highest detection floor {figure(max(floors))}" if floors else "")
    )


def miss(trial: Trial) -> str:
    if trial.role == "rewrite":
        return f"the correct rewrite “{trial.name}” was rejected by {trial.caught_by}"
    if trial.floor:
        return f"“{trial.name}” is caught only from {figure(trial.floor)} on"
    return f"“{trial.name}” was MISSED: its highest score was {figure(trial.score)}"


def tables(test: SelfTest) -> list[tuple[tuple[str, ...], list[tuple[str, ...]]]]:
    """The header and rows for the defects, the rewrites, the detection floors and the totals."""
    headers = {
        "defect": ("kind", "defect", "corpus", "search", "caught by", "score", "on"),
        "rewrite": ("framework", "correct rewrite", "verdict", "highest score"),
        "floor": ("error", "smallest caught", "caught by"),
        "totals": ("defects", "planted", "caught", "by the corpus alone", "by the search alone"),
    }
    rows: dict[str, list[tuple[str, ...]]] = {role: [] for role in headers}
    words = {True: "yes", False: "no", None: "-"}
    for t in test.trials:
        verdict, by = (
            f"REJECTED by {t.caught_by}" if t.caught_by else "passed",
            t.caught_by or "MISSED",
        )
        apart = words[t.by_corpus], words[t.by_search]
        rows[t.role].append(
            {
                "defect": (t.kind, t.name, *apart, by, figure(t.score), t.case or ""),
                "rewrite": (t.kind, t.name, verdict, figure(t.score)),
                "floor": (t.name, figure(t.floor), by),
            }[t.role]
        )
    for name, derived in (("written with the suite", False), ("derived from the reference", True)):
        some = [t for t in test.trials if t.by_corpus is not None and t.derived == derived]
        counts = zip(*((1, t.as_expected, t.by_corpus, t.by_search) for t in some), strict=True)
        rows["totals"] += [(name, *(str(sum(each)) for each in counts))] if some else []
    return [(headers[role], rows[role]) for role in headers if rows[role]]
