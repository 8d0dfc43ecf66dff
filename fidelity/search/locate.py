"""Where a port first goes wrong, and by how much."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fidelity.backends.call import Answer, Arrays, Call
from fidelity.backends.rounding import PRODUCTS
from fidelity.backends.subject import Subject
from fidelity.backends.trace import PART, RESULT, Node
from fidelity.ledger.policy import rounded
from fidelity.ledger.run import Location
from fidelity.scales.reference import Reference
from fidelity.search.graph import Graph, distances, pair
from fidelity.search.waypoints import Waypoints

EQUAL = 2e-12
"""Sketches this close are of one value."""
ROUNDED, TABLE = 3e-7, 1e-4
"""The same at most, if one side has a constant or a table that was worked out in float32."""
MOST_POINTS, CHEAP = 240, 2**20

Fetch = Callable[[Sequence[int], Sequence[int]], list[Arrays]]
"""The arrays of some nodes of each trace, from running both sides again."""


def locate(
    reference: Reference, subject: Subject, paths: Sequence[str], file: str
) -> Location | None:
    """For a subject that is another function in the quantities at `paths`.

    `file` declares the suite. Its functions lose that name when they are sent to a worker.
    """
    call = reference.call
    if outputs := [path for path in paths if path not in call.differentiated]:
        return _in_one_pass(reference, subject, outputs, call.only(()), file)
    # The outputs may be off by too little to fail, and still explain the gradients that do.
    forward = _in_one_pass(reference, subject, [*call.cotangents], call.only(()), file)
    most = max(_at_end(reference, reference.answer_of(subject), path) for path in paths)
    if forward and (forward.there or 0) > most / 1000:
        return forward
    # Further gradients make the port run the steps that lead to them.
    cheap = [path for path in call.differentiated if reference.exact[path].size <= CHEAP]
    return _in_one_pass(reference, subject, paths, call.only([*paths, *cheap]), file)


def _in_one_pass(
    reference: Reference, subject: Subject, paths: Sequence[str], call: Call, file: str
) -> Location | None:
    answer, sides = reference.answer_of(subject), (reference.side, subject)
    backward = bool(call.differentiated)
    traces = ([Node(*each) for each in reference.run(side, call, trace=()).trace] for side in sides)
    ours, theirs = (
        Graph([n._replace(line=n.line.replace("<dynamic-code>", file)) for n in trace], backward)
        for trace in traces
    )
    ends = [path for path in paths if path in ours.results and path in theirs.results]
    apart = [distances(*(g.sketches[g.results[path]] for g in (ours, theirs))) for path in ends]
    unshared = reference.unshared(subject, answer)
    loosest = max(TABLE if u.table else ROUNDED if u.sizes.size else EQUAL for u in unshared)
    nearest = pair(ours, theirs, float(np.clip(max(apart, default=0) / 100, EQUAL, loosest)))
    marks = Waypoints(ours, theirs, [ours.results[path] for path in ends], backward)
    if len({*map(marks.scope, marks.all)}) < 2:
        return None

    def fetch(*nodes: Sequence[int]) -> list[Arrays]:
        pairs = zip(sides, nodes, strict=True)
        return [reference.run(side, call, trace=each).values for side, each in pairs]

    missing = set(marks.missing)
    shown = [n for n in marks.all if n in nearest and (n in ours.twin or n in missing)]
    step, first = 1 + len(shown) // MOST_POINTS, min(missing, default=len(ours.nodes))
    points = [n for k, n in enumerate(shown) if n == first or not k % step]
    return Location(
        **(_place(marks, fetch) if missing else _after_the_last(marks, ends)),
        backward=backward,
        at_end=rounded(max(_at_end(reference, answer, path) for path in ends)),
        depth=[(marks.scope(n), rounded(nearest[n])) for n in points],
        parts_at=sum(n < first for n in points),
    )


def _after_the_last(marks: Waypoints, ends: list[str]) -> dict[str, Any]:
    """The port has every value, and then takes a further step, or returns them in another order."""
    ours, theirs = marks.ours, marks.theirs
    last, result = ours.results[ends[0]], theirs.results[ends[0]]
    between = [marks.scope(last), "the gradient" if marks.backward else "the output"]
    return {"between": between, "line": theirs.nodes[result].line}


def _place(marks: Waypoints, fetch: Fetch) -> dict[str, Any]:
    ours, theirs = marks.ours, marks.theirs
    first, last, counterpart = marks.span()
    if marks.backward and (cut := marks.cut(first)):
        return {"module": marks.scope(cut[0]), "line": theirs.nodes[cut[1]].line, "cut": True}
    steps = sorted(marks.strays) if counterpart is None else marks.steps_to(counterpart)
    start = next(filter(marks.follows_shared, steps), next(iter(steps), None))
    since = "" if start is None else theirs.nodes[start].line
    found: dict[str, Any] = {"line": since, "since": since}
    earliest = first
    if counterpart is not None:
        products = _first_products(marks, first, steps)
        # A port may add a shortcut before a module's bias, and so never have its output alone.
        ends = [last, *_joined(ours, last)]
        right, got = fetch([*ends, *products[:1]], [counterpart, *products[1:]])
        foreign = sorted(marks.their_taken[counterpart] - marks.taken[last])
        found |= {
            "line": theirs.nodes[counterpart].line,
            "there": rounded(min(_difference(right[str(n)], got[str(counterpart)]) for n in ends)),
            "uses": [
                name.removeprefix("params.") for n in foreign if (name := ours.nodes[n].scope)
            ],
        }
        # What it takes in may be wrong already, after a step or a reshape that only the port has.
        if _is_fed_wrongly(marks, products, right, got) or _serves_others(marks, last, steps):
            taken = {p for n in ours.before([first], marks.cleared) for p in ours.nodes[n].parents}
            earliest = max(taken & marks.cleared & ours.values, default=first)
    return found | _names(marks, earliest, last)


def _joined(graph: Graph, node: int) -> list[int]:
    """The first later value of its size in which `node` meets another, if there is one."""
    later = sorted(graph.after([node]) & graph.values - {node})
    alike = [n for n in later if graph.nodes[n].size == graph.nodes[node].size]
    return [n for n in alike if len(graph.values.intersection(graph.nodes[n].parents)) > 1][:1]


def _names(marks: Waypoints, first: int, last: int) -> dict[str, Any]:
    ours, module, order = marks.ours, marks.scope(first), -1 if marks.backward else 1
    if module != marks.scope(last):
        return {"between": [module, marks.scope(last)][::order]}
    scopes = {ours.nodes[n].scope for n in marks.all} - {module}
    # The root goes by its class's name, which its parts do not carry.
    is_root = (
        module[:1].isupper() and "." not in module and not any(s[:1].isupper() for s in scopes)
    )
    is_outside = not ours.nodes[first].scope and any(scopes)
    if not (is_root or is_outside or any(scope.startswith(f"{module}.") for scope in scopes)):
        return {"module": module}
    earlier = (n for n in reversed(marks.all) if n < first and marks.scope(n) != module)
    later = (n for n in ours.users[last] if ours.nodes[n].operation not in (RESULT, PART))
    around = [next(map(marks.scope, each), "") for each in (earlier, later)][::order]
    return {"module": module, "between": [around[0] or "the input", around[1] or "the output"]}


def _first_products(marks: Waypoints, first: int, steps: list[int]) -> list[int]:
    """If the reference's module starts with a matrix product or a convolution, both sides' own."""
    start = min(marks.ours.before([first], marks.cleared) & marks.ours.values)
    own = [m for m in steps if marks.theirs.nodes[m].operation in (*PRODUCTS, "addmm")]
    is_product = marks.ours.nodes[start].operation in (*PRODUCTS, "addmm")
    return [start, own[0]] if is_product and own and not marks.backward else []


def _is_fed_wrongly(marks: Waypoints, products: list[int], right: Arrays, got: Arrays) -> bool:
    if not products:
        return False
    ours, (n, m) = marks.ours, products
    operands = [array for key, array in got.items() if key.startswith(f"{m} operand")]
    for k, parent in enumerate(ours.nodes[n].parents):
        if parent in ours.values and marks.taken[parent] == frozenset():
            wanted = right[f"{n} operand {k}"]
            alike = [each for each in operands if each.size == wanted.size]
            if alike and min(_in_best_order(wanted, each) for each in alike) > TABLE:
                return True
    return False


def _serves_others(marks: Waypoints, last: int, steps: list[int]) -> bool:
    """Whether a step on the way to a module's weights is used elsewhere too, as by a shortcut."""
    early = [m for m in steps if not marks.their_taken[m] and marks.taken[last]]
    elsewhere = marks.strays.difference(steps)
    return not marks.backward and any(elsewhere & {*marks.theirs.users[m]} for m in early)


def _in_best_order(right: np.ndarray, got: np.ndarray) -> float:
    """The relative 2-norm of the difference, with the axes in the order that fits best."""
    right, got = (np.where(np.abs(each) < 1e30, each, 0).squeeze() for each in (right, got))
    orders = itertools.islice(itertools.permutations(range(got.ndim)), 720)
    views = [view for order in orders if (view := got.transpose(order)).shape == right.shape]
    gap = min(np.linalg.norm(view.ravel() - right.ravel()) for view in (got, *views))
    return float(gap / (np.linalg.norm(right) or np.inf))


def _difference(right: np.ndarray, got: np.ndarray) -> float:
    """Where no order of the axes fits, the sorted values give a lower bound."""
    if right.size != got.size:
        return np.inf
    gap, shapes = _in_best_order(right, got), [sorted(a.squeeze().shape) for a in (right, got)]
    if gap < 1 or shapes[0] == shapes[1]:
        return gap
    return _in_best_order(np.sort(right, None), np.sort(got, None))


def _at_end(reference: Reference, answer: Answer, path: str) -> float:
    right, got = reference.exact[path], answer.values[path]
    gap = np.where(np.isfinite(right), got - right, 0) if got.shape == right.shape else np.inf
    size = np.linalg.norm(right[np.isfinite(right)])
    return float(np.nan_to_num(np.linalg.norm(gap) / (size or 1), nan=np.inf, posinf=np.inf))
