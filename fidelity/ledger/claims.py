"""A claim of equivalence, and what an audit of it found."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, computed_field, field_validator, model_validator

from fidelity.errors import CannotJudge
from fidelity.ledger.schema import About, Example, Model, Placed
from fidelity.text import figure

Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Tolerance(Model):
    """No element may differ by more than `absolute + relative * |reference|`."""

    absolute: Bound = 0
    relative: Bound = 0

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, value: Any) -> Any:
        if value == {}:
            raise ValueError("give absolute, relative or both")
        return value if isinstance(value, dict | cls) else {"absolute": value}

    def __str__(self) -> str:
        parts = [figure(self.absolute, 6)] if self.absolute or not self.relative else []
        return " + ".join(parts + [f"{figure(self.relative, 6)} relative"] * bool(self.relative))


class Claim(Model):
    title: str = ""
    source: str = ""
    suite: str = ""
    subject: str = ""
    reference: str = ""
    case: str | None = None
    """A case file, relative to the claim's own."""
    tolerance: Annotated[dict[str, Tolerance], Field(min_length=1)]
    domain: dict[str, Any] = {}

    @field_validator("tolerance")
    @classmethod
    def _spelt_as_printed(cls, table: dict[str, Tolerance]) -> dict[str, Tolerance]:
        return {name.replace("_", " "): value for name, value in table.items()}


def read_toml(file: Path) -> dict[str, Any]:
    """The file's tables, with keys in lower case."""

    def lowered(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        table = {key.strip().lower(): lowered(inner) for key, inner in value.items()}
        if len(table) < len(value):
            raise CannotJudge(f"{file}: two of the keys {list(value)} differ only in letter case")
        return table

    try:
        return lowered(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise CannotJudge(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise CannotJudge(f"{file} is not TOML in UTF-8: {error}") from None


class Growth(Model):
    """The difference at one size."""

    case: str
    size: float
    difference: float


class Audited(Model):
    """One quantity of a claim, in one mode."""

    mode: str
    quantity: str
    tolerance: Tolerance
    own_case: dict[str, float]
    """The difference on the claim's own case, `jitted` and `not jitted`."""
    own_case_breaks: bool
    cases: int
    broken: int
    interval: tuple[float, float]
    """Wilson's 95% interval for the share of cases that break it."""
    largest: float
    counterexample: str | None
    growth: list[Growth]
    exponent: float | None
    """The difference grows as size to this power."""
    scores: dict[str, float]
    """Each side's worst score against the oracle."""
    raw: dict[str, float] = {}
    """The same with no departure excused."""
    explanation: str
    sentence: str

    @property
    def refuted(self) -> bool:
        return self.own_case_breaks or self.broken > 0


class Audit(Placed):
    """What `fidelity audit` found, which is also the format of its `--json`."""

    model_config = Model.model_config | {"extra": "ignore"}

    format: Literal[1, 2] = 2
    command: Literal["audit"] = "audit"
    claim: Claim
    domain: str
    environment: dict[str, str]
    notes: list[str] = []
    findings: list[Audited]
    departures: list[Example]
    sentence: str
    about: About = About()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not any(finding.refuted for finding in self.findings)
