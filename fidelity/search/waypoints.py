"""Which of the reference's modules a port reproduces. docs/models.md gives the method."""

import re

from fidelity.backends.trace import CUT, RESULT
from fidelity.search.graph import Graph, distances

FAR = 1e-3
"""Values whose sketches are further apart than this may have nothing to do with each other."""


class Waypoints:
    """A waypoint is a value of the reference that passes from one module to another.

    The reference's trace is `ours`, and its nodes are `n`. The port's is `theirs`, with nodes `m`.
    """

    def __init__(self, ours: Graph, theirs: Graph, ends: list[int], backward: bool) -> None:
        self.ours, self.theirs, self.backward = ours, theirs, backward
        used = ours.before(ours.results.values()) & ours.values
        self.all = [n for n in sorted(ours.before(ends) & used) if self._leaves_scope(n)]
        self.cleared = self._cleared(used)
        self.missing = [n for n in self.all if n not in self.cleared]
        # What follows from a wrong value and still matches is merely insensitive to it.
        tainted = ours.after(self.missing[:1])
        for graph in (ours, theirs):
            graph.twin = {k: n for k, n in graph.twin.items() if n not in tainted}
        self.cleared -= tainted
        self.missing = [n for n in self.all if n not in self.cleared]
        self.taken, self.their_taken = ours.sources(ours.inputs), theirs.sources(ours.inputs)
        live = theirs.before(theirs.results.values()) & theirs.values
        sound = {m for m in theirs.twin.keys() & live if not theirs.is_flat(m)}
        self.strays = live - theirs.twin.keys() - theirs.before(sound)
        """The port's values that lead to nothing that the reference has."""
        self.strays_by_size = theirs.by_size(self.strays)

    def _cleared(self, used: set[int]) -> set[int]:
        """A value that the port fuses away is right if all that follows from it is, or if a later
        waypoint is. Not so one whose like the port has shown before."""
        ours = self.ours
        shared = ours.twin.keys() & used
        sound = {n for n in shared if not ours.is_flat(n)}
        for n in sorted(used - sound, reverse=True):
            users = [k for k in ours.users[n] if k in used or ours.nodes[k].operation == RESULT]
            sound |= {n} if all(user in sound for user in users) else set()
        implied, shown = ours.before(sound & shared & {*self.all}), set()
        for n in self.all:
            if n in shared:
                shown.add(self._role(n))
            elif self._role(n) in shown and ours.nodes[n].scope:
                implied.discard(n)
        return shared | sound | implied

    def scope(self, n: int) -> str:
        node = self.ours.nodes[n]
        return node.scope or node.line

    def _leaves_scope(self, n: int) -> bool:
        return any(
            self.ours.nodes[user].operation == RESULT or self.scope(user) != self.scope(n)
            for user in self.ours.users[n]
        )

    def span(self) -> tuple[int, int, int | None]:
        """The first missing waypoint, the first that the port surely meant to compute, and the
        port's own value for that one."""
        first = self.missing[0]
        follows = self.ours.after([first])
        later = [n for n in self.missing if n in follows]
        meant = ((n, m) for n in later if (m := self._counterpart(n, later)) is not None)
        last, counterpart = next(meant, (later[-1], None))
        if self.backward:  # a gradient that is returned is always meant
            returned = self._next_returned(first)
            return (first, last, counterpart) if last <= returned else (first, returned, None)
        fused = counterpart is not None and last in later[:3]
        if not fused and (other := self._with_other_weights(first)) is not None:
            return first, first, other
        return first, last, counterpart

    def _next_returned(self, first: int) -> int:
        results = self.ours.after([first]) & {*self.ours.results.values()}
        return next(n for n in self.missing if n in results)

    def _counterpart(self, n: int, later: list[int]) -> int | None:
        """The port's value of the same size that has taken in the same weights."""
        ours, theirs, taken = self.ours, self.theirs, self.taken[n]
        sized = self.strays_by_size[ours.nodes[n].size]
        alike = [m for m in sized if self.their_taken[m] == taken]
        if not alike and self.backward:  # a fused backward step is also given what it does not use
            alike = [m for m in sized if frozenset() < self.their_taken[m] < taken]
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
        if siblings := [
            k for k in self.all if k < self.missing[0] and self._role(k) == self._role(n)
        ]:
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

    def _role(self, n: int) -> tuple[str, str]:
        """The same for `h.0.mlp.act` and `h.3.mlp.act`."""
        node = self.ours.nodes[n]
        return re.sub(r"\d+(?=\.)", "", node.scope or node.line), node.operation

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

    def cut(self, first: int) -> tuple[int, int] | None:
        """A value on the way to the next gradient, and a `stop_gradient` that only the port has."""
        ours, theirs = self.ours, self.theirs
        last = self._next_returned(first)
        scopes = {self.scope(n) for n in self.missing if n <= last}
        stopped = {ours.twin.get(n) for n in ours.forward if ours.nodes[n].operation == CUT}
        for m in sorted(theirs.forward, reverse=True):
            n = theirs.twin.get(m)
            if theirs.nodes[m].operation != CUT or n is None or n in stopped or n in ours.inputs:
                continue
            if scopes & {self.scope(k) for k in (n, *ours.users[n]) if k in ours.forward}:
                return n, m
        return None
