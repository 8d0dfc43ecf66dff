"""Where each thing is in the site, and the commands that work on its downloads."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath

from fidelity.ledger import statement
from fidelity.ledger.claims import Audit
from fidelity.ledger.run import SuiteRun
from fidelity.ledger.schema import Row, Section
from fidelity.text import anchor


class Links:
    def __init__(
        self, sections: Sequence[Section], files: Mapping[str, bytes], built_in: Collection[str]
    ) -> None:
        """`files` are those that saved runs name, as far as they could be found."""
        self.files, self.built_in = files, built_in
        self.rows = {(s.key, row.key) for s in sections for row in s.rows}

    def result(self, name: str) -> str:
        return f"result-{anchor(name)}.html"

    def suite(self, section: Section) -> str:
        return f"suite-{anchor(*section.key[1:], section.suite)}.html"

    def row_id(self, section: Section | SuiteRun, row: Row) -> str:
        return f"row-{anchor(*_key(section), row.key[:4], row.quantity)}"

    def row(self, section: Section | SuiteRun, row: Row) -> str | None:
        """A run's row has a page only if the ledger has it too."""
        recorded = (_key(section), row.key) in self.rows
        return f"{self.row_id(section, row)}.html" if recorded else None

    def departure(self, suite: str, name: str) -> str:
        return f"departure-{anchor(suite, name)}.html"

    def witness(self, name: str) -> str:
        return f"witness-{name}.html"

    def download(self, file: str | None) -> str | None:
        return PurePath(file).name if file and file in self.files else None

    def is_built_in(self, of: Section | SuiteRun | Audit) -> bool:
        suite, owner = (of.claim.suite, of.claim.subject) if isinstance(of, Audit) else _key(of)[:2]
        return suite in self.built_in and ":" not in str(owner)

    def replay(self, of: Section | SuiteRun | Audit, file: str) -> str:
        """It names no ledger, since the reader may have none."""
        if isinstance(of, Audit):
            own = ["--subject", of.claim.subject] * (":" in of.claim.subject)
            options = of.about.options or ["--suite", of.claim.suite, *own, *of.place.options]
        else:
            options = statement.options(of)
        return shlex.join(["fidelity", "compare", file, *options])


def _key(section: Section | SuiteRun) -> tuple[object, ...]:
    return section.suite, section.owner, section.place
