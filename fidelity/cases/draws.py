"""Hypothesis, set up so that a seed alone decides what is drawn."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import hypothesis
from hypothesis import strategies as st

T = TypeVar("T")

# Hypothesis mixes in constants from whichever source files are imported, if they fall in the range
# that is being drawn. No source holds a number up here, so an edit or an import changes no draw.
_FAR = 0x5EED * 10**13


def integers(low: int, high: int) -> st.SearchStrategy[int]:
    """Uniform from `low` to `high`, both included. It shrinks towards `low`."""
    return st.integers(_FAR + low, _FAR + high).map(lambda value: value - _FAR)


def pick(options: Sequence[T]) -> st.SearchStrategy[T]:
    """One of `options`. It shrinks towards the first."""
    return integers(0, len(options) - 1).map(options.__getitem__)


def climb(
    strategy: st.SearchStrategy[T], score: Callable[[T], float | None], examples: int, seed: int
) -> None:
    """Call `score` on about `examples` draws, steering towards those that score highest."""
    raised: list[Exception] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.target],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
        backend="hypothesis",
    )
    @hypothesis.given(strategy)
    def search(value: T) -> None:
        try:
            height = None if raised else score(value)
        except Exception as error:  # which Hypothesis would replay, and call flaky
            raised.append(error)
            return
        if height is not None:
            hypothesis.target(min(height, 1e30))

    search()
    if raised:
        raise raised[0]


def distinct(strategy: st.SearchStrategy[T], count: int, seed: int) -> list[T]:
    """Up to `count` different draws, from the end of a run, since it starts with the simplest."""
    drawn: dict[T, None] = {}
    climb(strategy, drawn.setdefault, 3 * count + 10, seed)
    values = list(drawn)[::-1]
    return values[:: max(1, len(values) // count - 1)][:count]
