"""The outcome of one command, which is also the format of `--json`."""

from typing import Literal

from pydantic import computed_field

from fidelity.ledger.policy import FAILING, SEVERITY, Verdict
from fidelity.ledger.schema import About, Example, Model, Placed, Row, Search, Worst


class Result(Row):
    """A row with its verdict."""

    verdict: Verdict
    recorded_typical: float | None = None


class Location(Model):
    """Where a subject first differs from the reference, in float64."""

    module: str | None = None
    """The reference's module, or line, if that is certain."""
    between: list[str] = []
    """Two modules: those around the place in `module`, or else the first and last to look at."""
    backward: bool
    """Whether only the backward pass differs."""
    line: str
    """That of the subject's own value for it."""
    since: str = ""
    """That of its first step after the last shared value."""
    uses: list[str] = []
    """Inputs that the subject takes in there, and the reference does not."""
    cut: bool = False
    """Whether the subject stops the gradient there."""
    there: float | None = None
    """The relative difference in the 2-norm, which is infinite if the sizes differ."""
    at_end: float
    """The same in the output, or in the gradient that differs most."""
    depth: list[tuple[str, float]]
    """For the reference's values in order, the module and how far the subject's nearest is."""
    parts_at: int
    """How many of those come before the place."""


class Failure(Model):
    """How badly a row broke, why, and on what smallest case."""

    row: str
    blamed: str | None
    """The side at fault, where that is known."""
    tolerance: float
    worst: Worst | None = None
    """The highest score. Format 1 has only `found`."""
    found: Worst
    """The smallest case."""
    cause: list[str] = []
    """What is wrong, for a measured scale."""
    location: Location | None = None
    scores: dict[str, float]
    """Each subject's score against the oracle on the worst case."""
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


class Skip(Model):
    """A suite, subject or dtype that was not judged."""

    name: str
    reason: str


class SuiteRun(Placed):
    """One suite's part of a run."""

    suite: str
    owner: str
    revision: int | None
    """The revision that set the tolerances. Without one, they are the ceilings."""
    borrowed: bool = False
    """Whether that revision is of the package's ledger, since the project has none."""
    search: Search
    seconds: float
    environment: dict[str, str]
    environment_changes: list[str]
    results: list[Result]
    failures: list[Failure]
    notes: list[str] = []
    skipped: list[Skip] = []
    departures: list[Example] = []
    about: About = About()
    changed_departures: list[str] = []
    """One sentence for each that is not as recorded."""

    @property
    def verdict(self) -> Verdict:
        return "broken" if self.changed_departures else worst_verdict(self.results)


class Run(Model):
    """What `check`, `compare` and `record` return."""

    model_config = Model.model_config | {"extra": "ignore"}

    format: Literal[1, 2] = 2
    command: str
    suites: list[SuiteRun] = []
    notes: list[str] = []
    skipped: list[Skip] = []
    recorded: int | None = None
    """The revision that `record` wrote."""
    error: str | None = None
    """Why nothing could be judged."""

    @property
    def skips(self) -> list[Skip]:
        """All that was left out, within suites too."""
        return self.skipped + [
            Skip(name=f"{suite.suite} in {skip.name}", reason=skip.reason)
            for suite in self.suites
            for skip in suite.skipped
        ]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return bool(self.suites) and not any(suite.verdict in FAILING for suite in self.suites)


def worst_verdict(results: list[Result]) -> Verdict:
    return max((result.verdict for result in results), key=SEVERITY.index)
