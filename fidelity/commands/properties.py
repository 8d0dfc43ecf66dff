"""The gate as assertions, for ordinary tests."""

from collections.abc import Sequence

import numpy as np
from hypothesis import strategies as st
from numpy.typing import ArrayLike

from fidelity import suites
from fidelity.commands import outcome
from fidelity.commands.gate import Choice, Gate, PathLike
from fidelity.engine.case import Case, Layout
from fidelity.engine.declared import Input
from fidelity.engine.operation import Implementation, Operation
from fidelity.engine.search import Bench, Task, perform
from fidelity.engine.survey import leading
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.reports import wording
from fidelity.subjects import drivers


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
        return _assert_holds(self._bench, cases)


def assert_agree(subject: Implementation, reference: Implementation, *inputs: ArrayLike) -> None:
    """Assert that two functions agree to rounding on `inputs`, in output and in every gradient.

    Each is a pair such as `("jax", function)`. They run in float32, with the reference in float64
    as the oracle. Integer and bool inputs, such as indices, belong inside the functions.
    """
    arrays = {f"input {n}": np.asarray(value) for n, value in enumerate(inputs, 1)}
    for name, array in arrays.items():
        if array.dtype.kind != "f" or not array.size or not np.isfinite(array).all():
            raise CannotJudge(f"{name} must hold finite floats; close over any other argument")
    probe = drivers.wrap(reference[0], lambda *a: {"output": reference[1](*a)})
    narrow = {name: array.astype(np.float32) for name, array in arrays.items()}
    output = probe(drivers.Call(narrow, (), None))["output"]
    # Each size names its own axis, so that the longest one is known to the scale.
    suite = Operation(
        "assert_agree",
        subject=subject,
        reference=reference,
        inputs={
            name: Input(" ".join(f"n{size}" for size in a.shape)) for name, a in arrays.items()
        },
        output=" ".join(map(str, output.shape)),
        float64=False,
    )
    suite.describe = lambda case: "the given inputs"  # type: ignore[method-assign]
    layout = Layout("plain", "float32", suite.bind(narrow, suite.name))
    case = suite.assemble(
        layout, narrow | {"cotangent": np.random.default_rng(0).normal(size=output.shape)}
    )
    _assert_holds(Bench.at_ceilings(suite, suite.built_in()), [case])


def _assert_holds(bench: Bench, cases: Sequence[Case]) -> float:
    tally = perform(bench, Task(cases[0].layout, stored=list(cases)))
    for breach in leading(tally.failures):
        failure = outcome.failure(bench, breach)
        raise AssertionError(
            "\n  ".join([f"broken  {failure.row}", *wording.failure_lines(failure)])
        )
    return tally.highest
