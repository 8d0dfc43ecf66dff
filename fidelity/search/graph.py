"""Two traces, with each value of the one paired to an equal value of the other, if there is one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from fidelity.backends.trace import COTANGENT, INPUT, PART, RESULT, Node


class Graph:
    """One trace. Only the values of one pass count: those that a cotangent reaches, or the rest."""

    def __init__(self, nodes: Sequence[Node], backward: bool) -> None:
        self.nodes = nodes
        self.sketches = np.array([node.sketch for node in self.nodes]).reshape(-1, 5)
        self.results = {n.scope: n.parents[0] for n in self.nodes if n.operation == RESULT}
        self.inputs = {n for n, node in enumerate(self.nodes) if node.operation == INPUT}
        seeds = {n for n, node in enumerate(self.nodes) if node.operation == COTANGENT}
        reached = self.after(seeds)
        self.forward = self.after(self.inputs) - reached
        self.values = (reached if backward else self.forward) - seeds - self.inputs
        self.users: dict[int, list[int]] = defaultdict(list)
        for n, node in enumerate(self.nodes):
            for parent in node.parents:
                self.users[parent].append(n)
        self.twin: dict[int, int] = {}
        """For each value that the other trace has too, one number that both traces know it by."""

    def after(self, starts: Collection[int]) -> set[int]:
        """`starts`, and what depends on them."""
        found = set(starts)
        for n, node in enumerate(self.nodes):
            if node.operation != RESULT and not found.isdisjoint(node.parents):
                found.add(n)
        return found

    def before(self, ends: Collection[int], stops: Collection[int] = ()) -> set[int]:
        """`ends`, and what they depend on other than through `stops`."""
        found = set(ends)
        for n in range(max(found, default=0), -1, -1):
            if n in found:
                found.update(p for p in self.nodes[n].parents if p not in stops)
        return found

    def is_flat(self, n: int) -> bool:
        """An array of equal numbers matches by chance."""
        *_, low, high = self.nodes[n].sketch
        return low == high and (self.nodes[n].size > 1 or not low)

    def sources(self, inputs: Collection[int]) -> list[frozenset[int]]:
        """For each value, the `inputs` that it has taken in since the last shared values."""
        found: list[frozenset[int]] = []
        for n, node in enumerate(self.nodes):
            if n in self.twin and (self.twin[n] in inputs or not self.is_flat(n)):
                found.append(frozenset({self.twin[n]} if self.twin[n] in inputs else ()))
            else:
                found.append(frozenset().union(*(found[p] for p in node.parents)))
        return found

    def by_size(self, among: Iterable[int]) -> dict[int, list[int]]:
        found = defaultdict(list)
        for n in sorted(among):
            found[self.nodes[n].size].append(n)
        return found


def distances(sketch: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A lower bound on the relative difference from each of `others`, in any layout."""
    extreme = np.abs(sketch[3:]).max()
    return (np.abs(others - sketch) / (np.repeat([sketch[2], extreme], (3, 2)) + 1e-300)).max(-1)


def pair(ours: Graph, theirs: Graph, within: float) -> dict[int, float]:
    """Fill in both `twin` tables. Returns how far each of our values is from its nearest."""
    nearest = {}
    candidates = theirs.by_size(theirs.forward | theirs.values)
    for size, group in ours.by_size(ours.forward | ours.values).items():
        others = candidates.get(size, [])
        sketches = theirs.sketches[others]
        for n in group if others else ():
            apart = distances(ours.sketches[n], sketches)
            nearest[n] = float(apart.min())
            equal = [others[k] for k in np.flatnonzero(apart <= within)]
            if equal:
                ours.twin[n] = next((theirs.twin[m] for m in equal if m in theirs.twin), n)
                theirs.twin.update({m: ours.twin[n] for m in equal if m not in theirs.twin})
    for n, node in enumerate(ours.nodes):  # how a whole is cut up is the port's own affair
        if node.operation == PART and n not in ours.twin and ours.twin.keys() >= {*node.parents}:
            whole = ours.twin[node.parents[0]]
            ours.twin[n] = whole if whole in ours.inputs else n
            nearest.pop(n, None)
    return nearest
