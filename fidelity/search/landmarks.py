"""Which of the reference's modules a port reproduces. docs/models.md gives the method."""

import re

from fidelity.backends.trace import CUT, RESULT
from fidelity.search.graph import Graph, distances

FAR = 1e-3
"""Values whose sketches are further apart than this may have nothing to do with each other."""


class Landmarks:
    """A landmark is a value of the reference that passes from one module to another.

    The reference's trace is `ours`, and its nodes are `n`. The port's is `theirs`, with nodes `m`.
    """

    def __init__(self, ours: Graph, theirs: Graph, ends: list[int], backward: bool) -> None:
        self.ours, self.theirs, self.backward = ours, theirs, backward
        used = ours.before(ours.results.values()) & ours.values
        self.all = [n for n in sorted(ours.before(ends) & used) if self._leaves_scope(n)]
        # A value that the port fuses away is right if something that follows from it is.
        shared = ours.twin.keys() & used
        self.cleared = shared | ours.before({n for n in shared if not ours.is_flat(n)})
        self.missing = [n for n in self.all if n not in self.cleared]
        self.taken, self.their_taken = ours.sources(ours.inputs), theirs.sources(ours.inputs)
        live = theirs.before(theirs.results.values()) & theirs.values
        sound = {m for m in theirs.twin.keys() & live if not theirs.is_flat(m)}
        self.strays = live - theirs.twin.keys() - theirs.before(sound)
        """The port's values that lead to nothing that the reference has."""
        self.strays_by_size = theirs.by_size(self.strays)

    def scope(self, n: int) -> str:
        node = self.ours.nodes[n]
        return node.scope or node.line

    def _leaves_scope(self, n: int) -> bool:
        return any(
            self.ours.nodes[user].operation == RESULT or self.scope(user) != self.scope(n)
            for user in self.ours.users[n]
        )

    def span(self) -> tuple[int, int, int | None]:
        """The first missing landmark, the first that the port surely meant to compute, and the
        port's own value for that one."""
        first = self.missing[0]
        follows = self.ours.after([first])
        later = [n for n in self.missing if n in follows]
        meant = ((n, m) for n in later if (m := self._counterpart(n, later)) is not None)
        last, counterpart = next(meant, (later[-1], None))
        if self.backward:  # a gradient that is returned is always meant
            returned = next(n for n in later if n in self.ours.results.values())
            return (first, last, counterpart) if last <= returned else (first, returned, None)
        fused = counterpart is not None and last in later[:3]
        if not fused and (other := self._with_other_weights(first)) is not None:
            return first, first, other
        return first, last, counterpart

    def _counterpart(self, n: int, later: list[int]) -> int | None:
        """The port's value of the same size that has taken in the same weights."""
        ours, theirs, taken = self.ours, self.theirs, self.taken[n]
        alike = [m for m in self.strays_by_size[ours.nodes[n].size] if self.their_taken[m] == taken]
        if not alike and taken and not self.backward:  # a wrong stride changes the size
            alike = [m for m in sorted(self.strays) if self.their_taken[m] == taken]
            alike = [m for m in alike if self.follows_shared(m, at_once=False)]
        if not alike:
            return None
        operands = {ours.twin.get(parent) for parent in ours.nodes[n].parents}
        for m in alike if len(operands) > 1 and None not in operands else ():
            if operands == {theirs.twin.get(parent) for parent in theirs.nodes[m].parents}:
                return m
        apart = distances(ours.sketches[n], theirs.sketches[alike])
        m = alike[int(apart.argmin())]
        if n in ours.results.values():
            return m
        # While the port was still right, did it show the values of modules like this one?
        if siblings := [k for k in self.all if k < self.missing[0] and self._same_role(k, n)]:
            return m if any(k in ours.twin for k in siblings) else None
        return None if apart.min() > FAR and self._may_be_merged(n, m, later) else m

    def _may_be_merged(self, n: int, m: int, later: list[int]) -> bool:
        """With the next step: as a factor that is folded in, or as two steps without weights."""
        ours, theirs = self.ours.sketches[n], self.theirs.sketches[m]
        if theirs[2] and distances(ours, theirs * ours[2] / theirs[2]) < 1e-6:
            return True
        following = next((k for k in later if k > n), None)
        weights = self.taken[n].difference(*(self.taken[k] for k in later if k < n))
        return (
            following is not None
            and not weights
            and self.taken[following] == self.taken[n]
            and self.ours.nodes[following].size == self.ours.nodes[n].size
        )

    def _same_role(self, a: int, b: int) -> bool:
        """Such as `h.0.mlp.act` and `h.3.mlp.act`."""
        nodes = self.ours.nodes[a], self.ours.nodes[b]
        roles = {(re.sub(r"\d+(?=\.)", "", node.scope), node.operation) for node in nodes}
        return len(roles) == 1 and bool(nodes[0].scope)

    def _with_other_weights(self, n: int) -> int | None:
        """The port's first value of this size to take in a weight in place of the right one."""
        others = self.strays_by_size[self.ours.nodes[n].size]
        first = next((m for m in others if self.their_taken[m] - self.taken[n]), None)
        return first if first is not None and not self.their_taken[first] > self.taken[n] else None

    def follows_shared(self, m: int, at_once: bool = True) -> bool:
        """Whether it is worked out from a shared value that is no mere input."""
        steps = [m] if at_once else self.steps_to(m)
        twins = (self.theirs.twin.get(p) for k in steps for p in self.theirs.nodes[k].parents)
        return any(twin is not None and twin not in self.ours.inputs for twin in twins)

    def steps_to(self, m: int) -> list[int]:
        """The port's steps from the last shared values to `m`."""
        return sorted(self.theirs.before([m], self.theirs.twin) & self.strays)

    def cut(self, first: int, last: int) -> tuple[int, int] | None:
        """A value between those modules, and the `stop_gradient` that only the port puts on it."""
        ours, theirs = self.ours, self.theirs
        scopes = {self.scope(n) for n in self.missing if first <= n <= last}
        stopped = {ours.twin.get(n) for n in ours.forward if ours.nodes[n].operation == CUT}
        for m in sorted(theirs.forward, reverse=True):
            n = theirs.twin.get(m)
            if theirs.nodes[m].operation != CUT or n is None or n in stopped or n in ours.inputs:
                continue
            if scopes & {self.scope(k) for k in (n, *ours.users[n]) if k in ours.forward}:
                return n, m
        return None
