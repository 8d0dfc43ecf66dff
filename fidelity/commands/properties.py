"""The gate as assertions, for ordinary tests."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from fidelity import operation, suites
from fidelity.backends.call import UNIT, Call, Place, is_float, leaves, map_leaves, summary
from fidelity.backends.subject import Source, Subject
from fidelity.cases import recipes
from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.inputs import Inputs
from fidelity.commands.gate import Gate, PathLike, Selection
from fidelity.commands.orphans import require_history
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.operation import Implementation
from fidelity.reports import sentences
from fidelity.search import failures, results
from fidelity.search.plan import run_cases
from fidelity.search.tally import Tally
from fidelity.suite import Departure, Suite
from fidelity.text import printable


class Property:
    """A suite's strategies and a ledger's tolerances, judged in this process.

    ```python
    agreement = fidelity.Property("softplus")

    @settings(deadline=None)
    @given(agreement.cases("plain", "float32"))
    def test_they_agree(cases):
        target(agreement.assert_holds(cases))
    ```
    """

    def __init__(
        self,
        suite: str | Suite,
        *,
        subject: str | None = None,
        ledger: PathLike | None = None,
        device: str = "cpu",
        precision: str = "highest",
    ) -> None:
        selection = Selection(subject=subject, ledger=ledger, place=Place.of(device, precision))
        whole = suites.find(suite) if isinstance(suite, str) else suite
        gate = Gate(selection, whole, store.for_reading(selection.ledger_path))
        require_history(gate)
        self._suite = gate.suite

    def cases(self, mode: str, dtype: str, count: int = 8) -> st.SearchStrategy[list[Case]]:
        """`count` cases of one drawn shape."""
        suite, target = self._suite, self._suite.target(dtype)
        if not any(key[:2] == (mode, target.at(suite.place)) for key in suite.rows()):
            known = ", ".join(dict.fromkeys(f"{key.mode} {key.target}" for key in suite.rows()))
            raise ValueError(f"{suite.name} has no rows for {mode} {dtype}; it has {known}")
        layouts = suite.inputs.shapes().map(lambda shape: Layout(mode, target, shape))
        return layouts.flatmap(lambda layout: suite.inputs.cases(layout, count))

    def assert_holds(self, cases: Sequence[Case]) -> float:
        """Raise the gate's failure text if a row breaks. Returns the highest score."""
        __tracebackhide__ = True
        tally = _assert_none_broken(self._suite, cases)
        results.require_judged(self._suite, tally)
        return tally.highest


class Agreement(NamedTuple):
    """How closely `assert_agree` looked. As a string, it says so in a few lines."""

    sharpness: dict[str, float]
    """For each quantity, the smallest relative error that would have failed."""
    unjudged: dict[str, int]
    """For each quantity, how many elements could not be judged in the inputs' dtype."""
    notes: list[str]
    place: Place

    def __str__(self) -> str:
        return "\n".join(map(printable, [f"holds {self.place}", *self.notes]))


def assert_agree(
    subject: Implementation,
    reference: Implementation,
    *inputs: Any,
    departures: Sequence[Departure] = (),
    device: str | None = None,
    precision: str = "highest",
) -> Agreement:
    """Assert that two functions agree to rounding on `inputs`, in outputs and in every gradient.

    Each is a pair such as `("jax", function)`. Inputs and outputs are arrays, or dicts and tuples
    of them. They keep their dtypes, and floats are differentiated. Both run on `device`, by default
    the GPU if an input is there, and on either the caller's own settings are put back.
    """
    __tracebackhide__ = True
    place = Place.of(device or _device_of(inputs), precision)
    arguments = _as_arrays({f"input {n}": value for n, value in enumerate(inputs, 1)})
    floats = {path: a for path, a in Call(arguments).arrays.items() if is_float(a)}
    try:
        outputs = Subject("", Source.of(reference)).run(Call(arguments, place=place)).values
    except CannotJudge:
        raise
    except Exception as error:
        raise CannotJudge(f"nothing to compare with: the reference: {summary(error)}") from error
    if empty := [path for path, array in (floats | outputs).items() if not array.size]:
        raise CannotJudge(f"{empty[0]} is empty, so there is nothing to judge")
    dtypes = [array.dtype.name for array in (floats | outputs).values() if is_float(array)]
    if unknown := set(dtypes) - set(UNIT):
        raise CannotJudge(f"{min(unknown)} cannot be judged; use {', '.join(UNIT)}")
    rng = recipes.cotangents()
    cotangents = {
        p: rng.normal(size=a.shape).astype(a.dtype) for p, a in outputs.items() if is_float(a)
    }
    call = Call(arguments, tuple(floats) if cotangents else (), cotangents, outputs=(*outputs,))
    quantities = {p: p for p in outputs} | {p: f"{p} gradient" for p in call.differentiated}
    del outputs
    # Accuracy is judged in the widest dtype, with each narrower operation at its own precision.
    # To see whether it is the same function, the narrower ones are lifted too.
    *narrower, widest = sorted(set(dtypes), key=UNIT.__getitem__, reverse=True) or ["float32"]
    tally = Tally()
    for target in (*(Target(dtype, lifted=True) for dtype in narrower), Target(widest)):
        declared, lifts = Inputs({}, {}, targets=(target,)), target.lifted or not narrower
        suite = operation.of_two(
            "assert_agree", subject, reference, None, declared, quantities, lifts, departures
        )
        suite = replace(suite, call=lambda case: call, notes=(), place=place)
        tally.merge(_assert_none_broken(suite, [Case(Layout("plain", target, ()), call.arrays)]))
    results.require_judged(suite, tally)
    rows = [results.row(suite, key, row) for key, row in tally.rows.items() if row.cases]
    return Agreement(
        sentences.sharpness(rows),
        {row.quantity: sum(row.unjudged.values()) for row in rows if not row.lifted},
        [*results.findings(tally), *sentences.reach(rows)],
        place,
    )


def _device_of(inputs: Any) -> str:
    def is_on_gpu(leaf: Any) -> bool:
        devices = leaf.devices() if hasattr(leaf, "devices") else ()
        return getattr(leaf, "is_cuda", False) or any(each.platform == "gpu" for each in devices)

    return "cuda" if any(map(is_on_gpu, leaves(inputs).values())) else "cpu"


def _as_arrays(arguments: dict[str, Any]) -> dict[str, Any]:
    """Python's floats have no dtype, so they take that of the arrays beside them, or float32."""

    def numbers(value: Any) -> Any:
        """A nested list of numbers is one array, not a tree. A tuple of ints is a shape."""
        if not isinstance(value, list | tuple):
            return value
        kinds = {type(n) for n in np.array(value, object).flat} if _holds_numbers(value) else {str}
        shape = isinstance(value, tuple) and kinds <= {int}
        return _Untyped(value) if kinds <= {int, float, bool} and not shape else value

    def typed(path: str, leaf: Any) -> Any:
        if hasattr(leaf, "detach"):
            from fidelity.backends.torch_run import to_array

            leaf = to_array(leaf)
        if isinstance(leaf, float):  # which NumPy's float64 scalars are too
            return _Untyped(leaf)
        if not hasattr(leaf, "dtype"):
            return leaf
        array = np.asarray(leaf)
        if array.dtype.kind not in "biu" and not is_float(array):
            raise CannotJudge(f"{path} must hold real numbers, not {array.dtype}")
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    arguments = map_leaves(typed, {name: numbers(value) for name, value in arguments.items()})
    known = [array.dtype for array in Call(arguments).arrays.values() if is_float(array)]

    def filled(path: str, leaf: Any) -> Any:
        if not isinstance(leaf, _Untyped):
            return leaf
        array = np.asarray(leaf.value)
        return array.astype(known[0] if known else np.float32) if is_float(array) else array

    return dict(map_leaves(filled, arguments))


def _holds_numbers(tree: Any) -> bool:
    return all(type(leaf) in (int, float, bool) for leaf in leaves(tree).values())


class _Untyped:
    def __init__(self, value: Any) -> None:
        self.value = value


def _assert_none_broken(suite: Suite, cases: Sequence[Case]) -> Tally:
    __tracebackhide__ = True
    tally = run_cases(suite, cases)
    for group in failures.groups(suite, tally):
        failure, _ = failures.failure(suite, group, shrinks=False)
        lines = [f"broken  {failure.row}, {suite.place}", *sentences.failure_lines(failure)]
        raise AssertionError("\n  ".join(map(printable, lines)))
    return tally
