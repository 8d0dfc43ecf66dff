"""What `fidelity selftest` measured, which is also the format of its `--json`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, computed_field

from fidelity.ledger.schema import Model

FLOOR_GOAL = 5e-6
"""The self-test fails if a suite's own error of this size goes unnoticed."""


def _renamed(role: str) -> str:
    return "floor" if role == "dial" else role  # format 1


class Trial(Model):
    """One planted subject under the default gate."""

    suite: str
    role: Annotated[Literal["defect", "rewrite", "floor"], BeforeValidator(_renamed)]
    kind: str
    name: str
    caught_by: str | None
    """The row that failed, or None if it passed."""
    case: str | None
    score: float
    """The failing score, or else the highest."""
    floor: float | None = None
    """For a floor, the smallest size that was caught."""
    derived: bool = False
    """Whether it was derived from the reference, not written by the suite's author."""
    by_corpus: bool | None = None
    by_search: bool | None = None
    """For a defect, whether the frozen corpus alone caught it, and the fresh cases alone."""

    @property
    def as_expected(self) -> bool:
        if self.role == "floor":
            return self.floor is not None and (self.derived or self.floor <= FLOOR_GOAL)
        return (self.caught_by is None) == (self.role == "rewrite")


class SelfTest(Model):
    model_config = Model.model_config | {"extra": "ignore"}

    format: Literal[1, 2] = 2
    command: Literal["selftest"] = "selftest"
    trials: list[Trial]
    seconds: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return all(trial.as_expected for trial in self.trials)
