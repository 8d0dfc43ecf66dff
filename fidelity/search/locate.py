"""Where a port first goes wrong. docs/models.md gives the method."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fidelity.backends.call import Answer
from fidelity.backends.subject import Subject
from fidelity.backends.trace import CUT, PART, RESULT
from fidelity.ledger.policy import rounded
from fidelity.ledger.run import Location
from fidelity.scales.reference import Reference
from fidelity.search.graph import Graph, distances, pair

EQUAL = 2e-12
"""Sketches this close are of one value. A constant or table in float32 loosens it, as follows."""
ROUNDED, TABLE = 3e-7, 1e-4
MOST_POINTS = 240


def locate(reference: Reference, subject: Subject, paths: Sequence[str]) -> Location | None:
    """For a subject that is another function in the quantities at `paths`."""
    outputs = [path for path in paths if path not in reference.call.differentiated]
    backward, call = not outputs, reference.call.only(() if outputs else paths)
    answer = reference.answer_of(subject)
    unshared = reference.unshared(subject, answer)
    loosest = max(TABLE if u.table else ROUNDED if u.sizes.size else EQUAL for u in unshared)
    sides = reference.side, subject
    ours, theirs = (Graph(reference.run(s, call, trace=()).trace, backward) for s in sides)
    ends = [p for p in outputs or paths if p in ours.results and p in theirs.results]
    apart = {
        path: distances(ours.sketches[ours.results[path]], theirs.sketches[theirs.results[path]])
        for path in ends
    }
    nearest = pair(
        ours, theirs, float(np.clip(max(apart.values(), default=0) / 100, EQUAL, loosest))
    )
    search = _Search(ours, theirs, [ours.results[path] for path in ends], backward)
    if len({search.scope(n) for n in search.landmarks}) < 2 or not search.missing:
        return None
    first, last, counterpart = search.span()
    there = None
    if counterpart is not None:
        kept = (
            reference.run(side, call, trace=[n]).values[str(n)]
            for side, n in zip(sides, (last, counterpart), strict=True)
        )
        there = rounded(_difference(*kept))
    shown = [
        n for n in search.landmarks if n in nearest and (n in ours.twin or n in search.missing)
    ]
    step = 1 + len(shown) // MOST_POINTS
    points = [n for k, n in enumerate(shown) if n in (first, last) or not k % step]
    return Location(
        **search.place(first, last, counterpart),
        backward=backward,
        there=there,
        at_end=rounded(max(_at_end(reference, answer, path) for path in ends)),
        depth=[(search.scope(n), rounded(nearest[n])) for n in points],
        parts_at=sum(n < first for n in points),
    )


class _Search:
    """A landmark is a value of the reference that passes from one module to another."""

    def __init__(self, ours: Graph, theirs: Graph, ends: list[int], backward: bool) -> None:
        self.ours, self.theirs, self.backward = ours, theirs, backward
        used = ours.before(ours.results.values()) & ours.values
        self.modular = any(ours.nodes[n].scope for n in ours.values)
        self.landmarks = [n for n in sorted(ours.before(ends) & used) if self._leaves_scope(n)]
        # A value that the port fuses away is right if something that follows from it is.
        shared = ours.twin.keys() & used
        cleared = shared | ours.before({n for n in shared if not ours.is_flat(n)})
        self.missing = [n for n in self.landmarks if n not in cleared]
        self.taken, self.their_taken = ours.sources(ours.inputs), theirs.sources(ours.inputs)
        sound = {m for m in theirs.twin.keys() & theirs.values if not theirs.is_flat(m)}
        live = theirs.before(theirs.results.values())
        self.strays = (theirs.values & live) - theirs.twin.keys() - theirs.before(sound & live)
        self.strays_by_size = theirs.by_size(self.strays)

    def scope(self, n: int) -> str:
        node = self.ours.nodes[n]
        return node.scope or node.line

    def _leaves_scope(self, n: int) -> bool:
        users = self.ours.users[n]
        return any(
            self.ours.nodes[user].operation == RESULT or self.scope(user) != self.scope(n)
            for user in users
        )

    def span(self) -> tuple[int, int, int | None]:
        """The first missing landmark, the first that the port surely meant to compute, and the
        port's own value for that one."""
        first = self.missing[0]
        follows = self.ours.after([first])
        later = [n for n in self.missing if n in follows]
        found = next(
            ((n, m) for n in later if (m := self._counterpart(n, later)) is not None), None
        )
        soon = self.backward or (found is not None and found[0] in later[:3])
        if not soon and (other := self._with_other_inputs(first)) is not None:
            return first, first, other
        last, counterpart = found or (later[-1], None)
        if self.backward:  # a gradient that is returned is always meant
            returned = next(n for n in later if n in self.ours.results.values())
            last, counterpart = (last, counterpart) if last <= returned else (returned, None)
        return first, last, counterpart

    def _nearest(self, n: int, among: list[int]) -> int:
        return among[int(distances(self.ours.sketches[n], self.theirs.sketches[among]).argmin())]

    def _counterpart(self, n: int, later: list[int]) -> int | None:
        """The port's value of the same size that has taken in the same weights."""
        node, taken = self.ours.nodes[n], self.taken[n]
        alike = [m for m in self.strays_by_size[node.size] if self.their_taken[m] == taken]
        if not alike and taken and not self.backward:  # a wrong stride changes the size
            weights = {self.ours.nodes[k].size for k in taken}
            alike = [m for m in sorted(self.strays) if self.their_taken[m] == taken]
            alike = [
                m for m in alike if self._mixes(m) and self.theirs.nodes[m].size not in weights
            ]
        if not alike:
            return None
        m = self._nearest(n, alike)
        if n in self.ours.results.values():
            return m
        # Its like was fused away where the port was still right.
        siblings = [k for k in self.landmarks if k < self.missing[0] and self._same_role(k, n)]
        if siblings:
            return m if any(k in self.ours.twin for k in siblings) else None
        ours, theirs = self.ours.sketches[n], self.theirs.sketches[m]
        apart = distances(ours, theirs)
        if apart > 1e-3 and theirs[2] and distances(ours, theirs * ours[2] / theirs[2]) < 1e-6:
            return None  # a later factor may have been folded into it
        following = next((k for k in later if k > n), None)
        if apart > 1e-3 and following and not self._own(n) and self.taken[following] == taken:
            # Two steps without weights, which the port may do as one.
            same_size = self.ours.nodes[following].size == node.size
            return None if same_size and self.scope(following) != self.scope(n) else m
        return m

    def _mixes(self, m: int) -> bool:
        return len(self.theirs.nodes[m].parents) > 1

    def _own(self, n: int) -> frozenset[int]:
        earlier = [k for k in self.missing if k < n]
        return self.taken[n].difference(*(self.taken[k] for k in earlier))

    def _same_role(self, a: int, b: int) -> bool:
        """Such as `h.0.mlp.act` and `h.3.mlp.act`."""
        roles = {
            (re.sub(r"\d+(?=\.)", "", self.ours.nodes[n].scope), self.ours.nodes[n].operation)
            for n in (a, b)
        }
        return len(roles) == 1 and bool(self.ours.nodes[a].scope)

    def _with_other_inputs(self, n: int) -> int | None:
        """The port's first value of this size that takes in a weight which does not belong here."""
        others = (m for m in self.strays_by_size[self.ours.nodes[n].size])
        first = next((m for m in others if self.their_taken[m] - self.taken[n]), None)
        return first if first is not None and not self.their_taken[first] > self.taken[n] else None

    def place(self, first: int, last: int, counterpart: int | None) -> dict[str, Any]:
        ours, theirs = self.ours, self.theirs
        names = [self.scope(first), self.scope(last)]
        if self.backward and (cut := self._cut(first, last, counterpart)):
            return cut
        module = names[0] if names[0] == names[1] else None
        holds_others = any(self._inside(self.scope(n), names[0]) for n in self.landmarks)
        between: list[str] = [] if module else names[:: -1 if self.backward else 1]
        if module and (holds_others or not ours.nodes[first].scope) and self.modular:
            # In a module's own code, or outside any: say between which of the others.
            earlier = [n for n in self.landmarks if n < first and self.scope(n) != module]
            users = [n for n in ours.users[first] if ours.nodes[n].operation not in (RESULT, PART)]
            around = [
                self.scope(earlier[-1]) if earlier else "",
                self.scope(users[0]) if users else "",
            ]
            around = around[:: -1 if self.backward else 1]
            between = [around[0] or "its input", around[1] or "its output"]
        strays = self.strays if counterpart is None else theirs.before([counterpart], theirs.twin)
        start = [m for m in sorted(strays & self.strays) if theirs.nodes[m].line]
        start = [m for m in start if self._follows_shared(m)] or start
        since = theirs.nodes[start[0]].line if start else ""
        line = since if counterpart is None else theirs.nodes[counterpart].line
        foreign = () if counterpart is None else self.their_taken[counterpart] - self.taken[last]
        uses = [ours.nodes[n].scope.removeprefix("params.") for n in sorted(foreign)]
        return {
            "module": module,
            "between": between,
            "line": line,
            "since": since,
            "uses": [*filter(None, uses)],
        }

    def _follows_shared(self, m: int) -> bool:
        twins = (self.theirs.twin.get(p) for p in self.theirs.nodes[m].parents)
        return any(twin is not None and twin not in self.ours.inputs for twin in twins)

    def _inside(self, name: str, outer: str) -> bool:
        """The root is named for its class, and its parts without that."""
        return name.startswith(f"{outer}.") or (
            name != outer and outer[:1].isupper() and "." not in outer
        )

    def _cut(self, first: int, last: int, counterpart: int | None) -> dict[str, Any] | None:
        """A `stop_gradient` on what passes between the modules in question."""
        ours, theirs = self.ours, self.theirs
        scopes = {self.scope(n) for n in self.missing if first <= n <= last}
        stopped = {ours.twin.get(n) for n in ours.forward if ours.nodes[n].operation == CUT}
        for m in sorted(theirs.forward, reverse=True):
            n = theirs.twin.get(m)
            if theirs.nodes[m].operation != CUT or n is None or n in stopped or n in ours.inputs:
                continue
            if scopes & {self.scope(k) for k in (n, *ours.users[n]) if k in ours.forward}:
                line = theirs.nodes[m].line
                return {"module": self.scope(n), "line": line, "since": line, "cut": True}
        return None


def _difference(right: np.ndarray, got: np.ndarray) -> float:
    """The relative 2-norm, with the axes in the order that fits best, or else the values sorted."""
    right, got = (np.where(np.abs(each) < 1e30, each, 0).squeeze() for each in (right, got))
    if right.size != got.size:
        return np.inf
    orders = itertools.islice(itertools.permutations(range(got.ndim)), 720)
    views = [view for order in orders if (view := got.transpose(order)).shape == right.shape]
    gaps = [np.linalg.norm(view.ravel() - right.ravel()) for view in (got, *views)]
    unordered = np.linalg.norm(np.sort(right, None) - np.sort(got, None))
    gap = min(gaps) if views or min(gaps) < np.linalg.norm(right) else unordered
    return float(gap / (np.linalg.norm(right) or np.inf))


def _at_end(reference: Reference, answer: Answer, path: str) -> float:
    right, got = reference.exact[path], answer.values[path]
    gap = np.where(np.isfinite(right), got - right, 0) if got.shape == right.shape else np.inf
    size = np.linalg.norm(right[np.isfinite(right)])
    return float(np.nan_to_num(np.linalg.norm(gap) / (size or 1), nan=np.inf, posinf=np.inf))
