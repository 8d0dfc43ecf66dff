"""The declaration of one argument."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fidelity.backends.call import UNIT, known
from fidelity.errors import CannotJudge


@dataclass(frozen=True)
class Input:
    """One argument of an operation.

    Attributes:
        dims: Its axes, such as `"B D"` or `"3 H"`. A name has the same size wherever it appears.
        low: The lowest value to try; by default -4.
        high: The highest; by default 4. For indices, the name of the axis that they stay below.
        differentiated: Whether its gradient is compared.
        strategy: Given a shape, a Hypothesis strategy for arrays of it, used in place of the range.
            Drift is measured on frozen cases from the range, so it needs `low` and `high` as well.
        dtype: Such as `int` or `bool`; by default the suite's.
        values: The only ones that it takes, such as a mask's `(0, -inf)`. It has no gradient.
    """

    dims: str = ""
    low: float | None = None
    high: float | str | None = None
    differentiated: bool = True
    strategy: Callable[[tuple[int, ...]], st.SearchStrategy[Any]] | None = None
    dtype: Any = None
    values: Sequence[float] = ()

    def __post_init__(self) -> None:
        dtype = "int64" if isinstance(self.high, str) and self.dtype is None else self.dtype
        object.__setattr__(self, "dtype", dtype and dtype_name(dtype))
        low, high = self.range
        if not (self.values or isinstance(self.high, str) or -math.inf < low <= high < math.inf):
            raise CannotJudge(
                f"the input {self.dims!r} needs a finite range, not {self.range}; "
                "for a mask, give values=(0, -inf)"
            )
        if self.is_whole:
            limits = np.iinfo("uint8" if self.dtype == "bool" else self.dtype)
            if not limits.min <= math.ceil(low) <= min(high, limits.max) or (
                math.inf > high > limits.max
            ):
                raise CannotJudge(f"the input {self.dims!r} cannot be {self.dtype} in {self.range}")
        if self.is_whole or self.values:
            object.__setattr__(self, "differentiated", False)

    @property
    def is_whole(self) -> bool:
        return self.dtype not in (None, *UNIT)

    @property
    def range(self) -> tuple[float, float]:
        if self.values:
            return min(self.values), max(self.values)
        natural = isinstance(self.high, str) or str(self.dtype).startswith(("uint", "bool"))
        high = math.inf if isinstance(self.high, str) else self.high
        low = (0 if natural else -4) if self.low is None else self.low
        return low, (1 if self.dtype == "bool" else 4) if high is None else high


def dtype_name(dtype: Any) -> str:
    """For a dtype of NumPy, JAX or torch, or its name."""
    name = getattr(dtype, "__name__", str(dtype)).lower().removeprefix("torch.")
    with suppress(TypeError):
        if (found := np.dtype(known(name))).kind in "biu" or found.name in UNIT:
            return found.name
    raise CannotJudge(f"dtype must be {', '.join(UNIT)}, an integer or bool, not {name!r}")
