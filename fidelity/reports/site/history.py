"""What each revision did to each row."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from fidelity import environment
from fidelity.ledger import changes, policy
from fidelity.ledger.schema import Revision, Row, Section


class Move(NamedTuple):
    revision: Revision
    what: str
    before: Row | None
    after: Row | None


class Step(NamedTuple):
    """One section of one revision."""

    section: Section
    first: bool
    loosened: list[str]
    environment: list[str]
    moves: list[Move]
    """The worst news first."""


class History:
    def __init__(self, revisions: Sequence[Revision]) -> None:
        self.steps: list[tuple[Revision, list[Step]]] = []
        self.of_row: dict[tuple[Any, ...], list[Move]] = defaultdict(list)
        """By the keys of a section and a row, oldest first."""
        for before, revision in zip([None, *revisions], revisions, strict=False):
            pairs = [
                (before.section(*new.key) if before else None, new) for new in revision.sections
            ]
            changed = [(old, new) for old, new in pairs if old is not new and old != new]
            self.steps.append((revision, [self._step(revision, *pair) for pair in changed]))

    def _step(self, revision: Revision, old: Section | None, new: Section) -> Step:
        before, after = ({row.key: row for row in s.rows} if s else {} for s in (old, new))
        ranked = []
        for key in before | after:
            what, rank = changes.compare(before.get(key), after.get(key), searched_alike=True)
            if what:
                move = Move(revision, what, before.get(key), after.get(key))
                ranked.append((rank, move))
                self.of_row[new.key, key].append(move)
        moves = [move for _, move in sorted(ranked, key=lambda pair: pair[0], reverse=True)]
        moved = environment.differences(old.environment, new.environment) if old else []
        return Step(new, old is None, policy.loosenings(old, new), moved, moves)
