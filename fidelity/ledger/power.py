"""What `fidelity selftest` measured, which is also the format of its `--json`."""

from typing import Literal

from pydantic import computed_field

from fidelity.ledger.schema import Model

FLOOR_GOAL = 5e-6
"""The self-test fails if an error of this size goes unnoticed."""


class Trial(Model):
    """One planted layer under the default gate."""

    suite: str
    role: Literal["defect", "rewrite", "dial"]
    kind: str
    name: str
    caught_by: str | None
    """The row that failed, or None if the layer passed."""
    case: str | None
    score: float
    """The failing score, or else the highest."""
    floor: float | None = None
    """For a dial, the smallest size that was caught."""

    @property
    def as_expected(self) -> bool:
        if self.role == "dial":
            return self.floor is not None and self.floor <= FLOOR_GOAL
        return (self.caught_by is None) == (self.role == "rewrite")


class Power(Model):
    model_config = Model.model_config | {"extra": "ignore"}

    format: Literal[1] = 1
    command: Literal["selftest"] = "selftest"
    trials: list[Trial]
    seconds: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return all(trial.as_expected for trial in self.trials)
