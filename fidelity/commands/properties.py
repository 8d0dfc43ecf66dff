"""The gate as assertions, for ordinary tests."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hypothesis import strategies as st

from fidelity import suites
from fidelity.backends import arguments
from fidelity.backends.call import Call, Place
from fidelity.backends.subject import forget
from fidelity.cases.case import Case, Layout
from fidelity.cases.given import Given
from fidelity.commands.gate import Gate, PathLike, Selection
from fidelity.commands.orphans import require_history
from fidelity.ledger import store
from fidelity.operation.declare import Declaration, Implementation
from fidelity.reports import sentences
from fidelity.search import failures, results
from fidelity.search.plan import Task, run_cases, run_task
from fidelity.search.tally import Tally
from fidelity.suite import STANDS_IN, Departure, Suite
from fidelity.text import printable

ONLY_EAGER = (
    "it holds under jit, which rewrites arithmetic; if you never run it without, pass it jitted"
)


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
        tally = run_cases(self._suite, cases)
        if text := _failure(self._suite, tally):
            raise AssertionError(text)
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
    gradients: bool = True,
    departures: Sequence[Departure] = (),
    device: str | None = None,
    precision: str = "highest",
) -> Agreement:
    """Assert that two functions or models agree to rounding on `inputs`, gradients included.

    Each is a pair such as `("jax", function)`, or a torch module. A function beside a module takes
    its parameters and buffers first, as a dict by their `state_dict` names. Inputs and outputs are
    trees of arrays. They keep their dtypes, and floats are differentiated where both sides can be.
    Both run on `device`, by default the GPU if an input is there, and on either the caller's own
    settings are put back. A JAX subject runs both under jit and without, unless it is jitted.
    """
    __tracebackhide__ = True
    place = Place.of(device or arguments.device_of((subject, reference, inputs)), precision)
    named = {f"input {n}": value for n, value in enumerate(inputs, 1)}
    try:
        declaration = Declaration([subject, reference], named, None, place)
        declaration.declare(None, {}, gradients, asks_subject=True)
        port, given = declaration.sources[0], declaration.inputs
        if isinstance(given, Given):
            given.also_eager = port.framework == "jax" and not hasattr(port.given, "lower")
        found = _agreement(declaration.suite("assert_agree", True, departures), declaration)
    finally:
        forget()
    if isinstance(found, str):  # raised here, so that a traceback holds no gradients
        raise AssertionError(found)
    return found


def _agreement(suite: Suite, declaration: Declaration) -> Agreement | str:
    tally = Tally()
    for layout in suite.inputs.landmarks():
        case = Case(layout, Call(declaration.arguments).arrays)
        tally.merge(run_task(suite, Task(layout, stored=[case], stops=True)))
        if text := _failure(suite, tally):
            return text + f"\n  {ONLY_EAGER}" * all(not key.target.jit for key in tally.failures)
    tally.rows = {key: row for key, row in tally.rows.items() if key.target.jit}
    results.require_judged(suite, tally)
    rows = [results.row(suite, key, row) for key, row in tally.rows.items() if row.cases]
    notes = [note for note in suite.notes if not note.endswith(STANDS_IN)]
    return Agreement(
        sentences.sharpness(rows),
        {row.quantity: sum(row.unjudged.values()) for row in rows if not row.lifted},
        [*notes, *results.findings(tally), *sentences.reach(rows)],
        suite.place,
    )


def _failure(suite: Suite, tally: Tally) -> str | None:
    for group in failures.groups(suite, tally):
        failure, _ = failures.failure(suite, group, shrinks=False)
        lines = [f"broken  {failure.row}, {suite.place}", *sentences.failure_lines(failure)]
        return "\n  ".join(map(printable, lines))
    return None
