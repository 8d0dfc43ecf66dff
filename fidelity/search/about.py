"""What a report needs to say which implementations were compared, and on what."""

import importlib.metadata
from collections.abc import Mapping

import numpy as np

from fidelity.backends.load import OURS
from fidelity.backends.subject import Subject
from fidelity.ledger import policy
from fidelity.ledger.schema import About, Known, Sample
from fidelity.search.judge import judge_on
from fidelity.suite import ORACLE, Departure, Suite


def about(suite: Suite, facts: Mapping[str, str]) -> About:
    version = importlib.metadata.version(OURS)

    def described(side: Subject) -> str:
        source = side.source
        what = side.title or f"{source.function} in {source.path.name}".removesuffix(" in ")
        own = [n for n in suite.libraries if n.lower() in f"{side.name} {side.title}".lower()]
        lent = [facts[name] for name in side.lent if name in facts and side.title]
        versions = [f"{each} {version}" if each == OURS else each for each in lent]
        versions += [f"{name} {facts[name]}" for name in (*own, source.framework) if name in facts]
        return ", ".join(filter(None, [what, *versions]))

    sides = {side.name: described(side) for side in (*suite.subjects, suite.reference)}
    for oracle in suite.oracles.values():
        stands_in = oracle.scale == "measured" or suite.reference not in suite.subjects
        how = f"{sides[suite.reference.name]}, run in float64" if stands_in else _WRITTEN
        sides.setdefault(oracle.name, how)
    used = {name for key in suite.rows() for name in (key.subject, key.reference)} | {ORACLE}
    return About(
        version=version,
        sides={name: words for name, words in sides.items() if name in used},
        modes={mode: words for mode, words in suite.modes.items() if mode in suite.inputs.modes},
        domain=str(suite.inputs),
        departures={
            each.name: Known(meaning=_meaning(each), kind=each.kind, subjects=list(each.subjects))
            for each in suite.departures
        },
    )


_WRITTEN = "the definition, worked out in higher precision by code that shares nothing with a side"


def _meaning(departure: Departure) -> str:
    where = " and ".join(departure.quantities) or "results"
    if departure.meaning or not (departure.factor or departure.covers):
        return departure.meaning
    if departure.factor:
        return f"On some inputs, the suite allows a larger error in the {where}."
    return "The side cannot express some cases, and is not run on them."


def samples(suite: Suite, n: int) -> list[Sample]:
    """On one of the suite's samples, the first subject against its peer or else the oracle."""
    first, case, found = suite.subjects[0], suite.samples[n](), []
    mode, target, _ = case.layout
    for scores in judge_on(suite, [case], target.at(suite.place)):
        if scores.key[2:4] == (first.name, first.peer or suite.oracles[mode].name):
            figures = np.abs(scores.side.exact).max(), scores.absolute, scores.raw[0]
            largest, absolute, score = (policy.rounded(float(each)) for each in figures)
            names = {k: v for k, v in scores.key._asdict().items() if k != "target"}
            words = suite.inputs.describe(case)
            found.append(
                Sample(**names, case=words, largest=largest, absolute=absolute, score=score)
            )
    return found
