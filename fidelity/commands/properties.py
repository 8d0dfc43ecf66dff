"""The gate as a property, for ordinary `@given` tests."""

from collections.abc import Sequence

from hypothesis import strategies as st

from fidelity import suites
from fidelity.commands import outcome
from fidelity.commands.gate import Choice, Gate, PathLike
from fidelity.engine.case import Case, Layout
from fidelity.engine.search import Task, perform
from fidelity.engine.survey import leading
from fidelity.ledger import store
from fidelity.reports import wording


class Property:
    """A suite's strategies and a ledger's tolerances, judged in this process.

    ```python
    agreement = fidelity.Property("delayed-dense")

    @settings(deadline=None)
    @given(agreement.cases("gaussian", "float32"))
    def test_layers_agree(cases):
        target(agreement.assert_holds(cases))
    ```
    """

    def __init__(
        self, suite: str, *, subject: str | None = None, ledger: PathLike | None = None
    ) -> None:
        choice = Choice(suite, subject, ledger)
        gate = Gate.of(choice, suites.find(suite), store.for_reading(choice.ledger_path))
        self._bench = gate.bench()

    def cases(self, mode: str, dtype: str, count: int = 8) -> st.SearchStrategy[list[Case]]:
        """`count` cases of one drawn shape."""
        bench = self._bench
        if not any(key[:2] == (mode, dtype) for key in bench.limits):
            known = ", ".join(dict.fromkeys(f"{key.mode} {key.dtype}" for key in bench.limits))
            raise ValueError(f"{bench.suite.name} has no rows for {mode} {dtype}; it has {known}")
        return bench.suite.shapes().flatmap(
            lambda shape: bench.suite.cases(
                Layout(mode, dtype, shape), count=count, beyond=bench.beyond
            )
        )

    def assert_holds(self, cases: Sequence[Case]) -> float:
        """Raise the gate's failure text if a row breaks. Returns the highest score."""
        tally = perform(self._bench, Task(cases[0].layout, stored=list(cases)))
        for breach in leading(tally.failures):
            failure = outcome.failure(self._bench, breach)
            lines = [f"broken  {failure.row}", *wording.failure_lines(failure)]
            raise AssertionError("\n  ".join(lines))
        return tally.highest
