"""The outcome of one command, which is also the format of `--json`."""

from typing import Literal

from pydantic import computed_field

from fidelity.ledger.policy import FAILING, SEVERITY, Verdict
from fidelity.ledger.schema import Departure, Measurement, Model, Search, Worst


class Result(Measurement):
    """A measurement with its verdict."""

    verdict: Verdict
    recorded_typical: float | None = None


class Failure(Model):
    """The smallest case that breaks a row, and who is at fault."""

    row: str
    blamed: str
    tolerance: float
    found: Worst
    scores: dict[str, float]
    """Each subject's score against the oracle on this case."""
    wrong: list[str]
    """The subjects whose score is over their own tolerance."""
    reference: str
    fault: str | None
    """What the subject raised or returned in place of an answer."""
    also: list[str]
    """The other broken rows that this failure stands for."""
    hint: str | None = None
    file: str | None = None
    replay: str | None = None


class SuiteRun(Model):
    """One suite's part of a run."""

    suite: str
    owner: str
    revision: int | None
    """The revision that set the tolerances. Without one, they are the ceilings."""
    search: Search
    seconds: float
    environment: dict[str, str]
    environment_changes: list[str]
    results: list[Result]
    failures: list[Failure]
    notes: list[str] = []
    departures: list[Departure] = []
    changed_departures: list[str] = []
    """One sentence for each that is not as recorded."""

    @property
    def verdict(self) -> Verdict:
        return "broken" if self.changed_departures else worst_verdict(self.results)


class Run(Model):
    """What `check`, `compare` and `record` return."""

    model_config = Model.model_config | {"extra": "ignore"}

    format: Literal[1] = 1
    command: str
    suites: list[SuiteRun] = []
    notes: list[str] = []
    recorded: int | None = None
    """The revision that `record` wrote."""
    error: str | None = None
    """Why nothing could be judged."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return bool(self.suites) and not any(suite.verdict in FAILING for suite in self.suites)


def worst_verdict(results: list[Result]) -> Verdict:
    return max((result.verdict for result in results), key=SEVERITY.index)
