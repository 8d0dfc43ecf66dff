"""A suite whose cases follow from a declaration of its inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.random import PCG64, RandomState

from fidelity.engine.case import Case, CaseFile, Layout, stored_as
from fidelity.engine.declared_domain import Sizes
from fidelity.engine.draws import integers, pick
from fidelity.engine.suite import Corpus, Domain, Suite
from fidelity.errors import CannotJudge
from fidelity.subjects.drivers import Call
from fidelity.subjects.subject import Source, Subject

# The corpus is made from these kinds, in this order, so none of them may change.
KINDS = ("uniform", "small", "cluster", "constant", "sparse", "quarters", "ends", "zeros")


@dataclass(frozen=True)
class Input:
    """One argument of an operation.

    Attributes:
        dims: Its axes, such as `"B D"` or `"3 H"`. A name has the same size wherever it appears.
        low: The lowest value to try; by default -4.
        high: The highest; by default 4.
        differentiated: Whether its gradient is compared.
        strategy: Given a shape, a Hypothesis strategy for arrays of it, used in place of the range.
            Drift is measured on frozen cases from the range, so it needs `low` and `high` as well.
    """

    dims: str = ""
    low: float | None = None
    high: float | None = None
    differentiated: bool = True
    strategy: Callable[[tuple[int, ...]], st.SearchStrategy[Any]] | None = None

    def __post_init__(self) -> None:
        if not -math.inf < self.range[0] <= self.range[1] < math.inf:
            raise CannotJudge(f"the input {self.dims!r} needs a finite range, not {self.range}")

    @property
    def range(self) -> tuple[float, float]:
        return -4 if self.low is None else self.low, 4 if self.high is None else self.high

    def values(self, kind: str, shape: tuple[int, ...], rng: RandomState) -> np.ndarray:
        low, high = self.range
        zero, point = np.clip(0, low, high), rng.uniform(low, high)
        spread, chance = rng.uniform(low, high, shape), rng.random_sample(shape)
        return np.asarray(
            {
                "uniform": lambda: spread,
                "small": lambda: zero + (spread - zero) * 2.0 ** -rng.randint(3, 20),
                "cluster": lambda: point + (spread - point) * 2.0 ** -rng.randint(2, 10),
                "constant": lambda: np.full(shape, point),
                "sparse": lambda: np.where(chance < 0.2, spread, zero),
                "quarters": lambda: np.clip(np.round(spread * 4) / 4, low, high),
                "ends": lambda: np.where(chance < 0.5, low, high),
                "zeros": lambda: np.full(shape, zero),
            }[kind]()
        )


class Declared(Suite):
    """Gives strategies, a corpus, shrinking and case files. Subclasses add the rest."""

    inputs: Mapping[str, Input]
    sizes: Mapping[str, tuple[int, int]]
    """The smallest and largest size of each named axis."""
    output: str | None = None
    """The output's axes, if gradients are taken by the driver."""

    @property
    def arrays(self) -> Mapping[str, Input]:
        cotangent = {} if self.output is None else {"cotangent": Input(self.output, -1, 1)}
        return {**self.inputs, **cotangent}

    def stranger(self, source: Source, scale: str = "element") -> Subject:
        if scale != "element":
            raise CannotJudge(f"the suite {self.name} has no scale {scale!r}")
        ours = self.built_in()[0]
        return Subject(source.name, source, ours.modes, ours.dtypes[:1])

    def shape_of(self, dims: str, shape: Sequence[int]) -> tuple[int, ...]:
        known = dict(zip(self.sizes, shape, strict=True))
        return tuple(int(dim) if dim.isdecimal() else known[dim] for dim in dims.split())

    def assemble(self, layout: Layout, arrays: Mapping[str, Any]) -> Case:
        dtype = stored_as(layout.dtype)
        return Case(layout, {k: np.asarray(v, dtype, order="C") for k, v in arrays.items()})

    @property
    def everyday(self) -> tuple[int, ...]:
        """Small, and different on every axis."""
        return tuple(int(np.clip(3 + 2 * n, *ends)) for n, ends in enumerate(self.sizes.values()))

    def landmarks(self, subjects: Sequence[Subject]) -> Sequence[Layout]:
        """The everyday shape, the smallest, and each axis at its largest."""
        middle, (least, most) = (
            self.everyday,
            np.reshape([*self.sizes.values()], (-1, 2)).T.tolist(),
        )
        long = [(*middle[:n], size, *middle[n + 1 :]) for n, size in enumerate(most)]
        first = subjects[0]
        layouts = [
            Layout(mode, dtype, shape)
            for mode in first.modes
            for dtype in first.dtypes
            for shape in ([middle, tuple(least), *long] if dtype == first.dtypes[0] else [middle])
        ]
        return list(dict.fromkeys(layouts))

    def shapes(self) -> st.SearchStrategy[tuple[int, ...]]:
        def size(low: int, high: int) -> st.SearchStrategy[int]:
            return integers(0, 100).map(lambda n: round(low * (high / low) ** ((n / 100) ** 1.5)))

        return st.tuples(*(size(*ends) for ends in self.sizes.values()))

    def cook(self, layout: Layout, kinds: Sequence[str], rng: RandomState, **given: Any) -> Case:
        arrays = {
            name: each.values(kind, self.shape_of(each.dims, layout.shape), rng)
            for (name, each), kind in zip(self.arrays.items(), kinds, strict=True)
        }
        return self.assemble(layout, arrays | given)

    def corpus(self, layout: Layout) -> Corpus:
        if any(each.strategy and None in (each.low, each.high) for each in self.inputs.values()):
            return Corpus([], [])
        rng, count = RandomState(PCG64((0, *layout.shape))), len(self.arrays)
        probes = [
            [KINDS[0]] * n + [kind] + [KINDS[0]] * (count - n - 1)
            for n in range(count)
            for kind in KINDS[1:]
        ]
        ordinary = [[KINDS[0]] * count] * (32 if layout.shape == self.everyday else 0)
        return Corpus(
            *([self.cook(layout, kinds, rng) for kinds in part] for part in (ordinary, probes))
        )

    def cases(
        self, layout: Layout, *, count: int = 1, salt: int = 0, beyond: bool = True
    ) -> st.SearchStrategy[list[Case]]:
        own = {
            name: each.strategy(self.shape_of(each.dims, layout.shape))
            for name, each in self.inputs.items()
            if each.strategy
        }

        def family(kinds: tuple[str, ...], given: dict[str, Any], seed: int) -> list[Case]:
            for name, value in given.items():
                if np.shape(value) != (
                    wanted := self.shape_of(self.inputs[name].dims, layout.shape)
                ):
                    raise CannotJudge(
                        f"the strategy of {name} gave shape {np.shape(value)}, not {wanted}"
                    )
            rng = RandomState(PCG64((salt, seed)))
            relatives = [
                [
                    kind if rng.rand() < 0.5 else KINDS[max(0, rng.randint(-2, len(KINDS)))]
                    for kind in kinds
                ]
                for _ in range(0 if given else count - 1)
            ]
            return [self.cook(layout, each, rng, **given) for each in [kinds, *relatives]]

        kinds = st.tuples(*[pick((KINDS[0], KINDS[0], *KINDS))] * len(self.arrays))
        return st.builds(family, kinds, st.fixed_dictionaries(own), integers(0, 2**32))

    def cost(self, layout: Layout) -> float:
        numbers = sum(math.prod(self.shape_of(a.dims, layout.shape)) for a in self.arrays.values())
        return 1 + numbers / 2000

    def call(self, subject: Subject, case: Case) -> Call:
        arguments = {name: case[name] for name in self.inputs}
        varied = tuple(name for name, each in self.inputs.items() if each.differentiated)
        return Call(arguments, varied, case.arrays.get("cotangent"), subject.keywords, subject.jit)

    def simpler(self, case: Case) -> Iterator[Case]:
        if any(each.strategy for each in self.inputs.values()):
            return  # a slice or a rounding might leave the domain that the strategy stands for
        for n, (dim, (least, _)) in enumerate(self.sizes.items()):
            size = case.layout.shape[n]
            for length in sorted(
                {m for m in (least, 2, (size + 1) // 2, size - 1) if least <= m < size}
            ):
                shape = (*case.layout.shape[:n], length, *case.layout.shape[n + 1 :])
                for kept in (slice(length), slice(-length, None)):
                    arrays = {
                        name: case[name][
                            tuple(kept if d == dim else slice(None) for d in a.dims.split())
                        ]
                        for name, a in self.arrays.items()
                    }
                    yield self.assemble(case.layout._replace(shape=shape), arrays)
        for name, each in self.arrays.items():
            # Each is coarser than the next, and is offered only until the values are that coarse.
            for plain in (np.zeros_like, np.ones_like, np.round, lambda a: np.round(a, 2)):
                array = np.clip(plain(case[name]), *each.range).astype(case[name].dtype)
                if np.array_equal(array, case[name]):
                    break
                yield self.assemble(case.layout, {**case.arrays, name: array})

    def describe(self, case: Case) -> str:
        sizes = [f"{dim}={size}" for dim, size in zip(self.sizes, case.layout.shape, strict=True)]
        short = {name: case[name].ravel() for name in self.inputs if case[name].size <= 3}
        return ", ".join(sizes + [f"{name} {' '.join(map(str, a))}" for name, a in short.items()])

    def read(self, file: CaseFile, dtype: str | None) -> tuple[Case, list[str]]:
        arrays = {
            name: file.arrays[name.lower()] for name in self.arrays if name.lower() in file.arrays
        }
        if missing := [name for name in self.inputs if name not in arrays]:
            raise CannotJudge(f"{file.path}: a case of {self.name} needs {', '.join(missing)}")
        shape = self.bind(arrays, str(file.path))
        first = self.built_in()[0]
        dtype = dtype or file.labels.get("dtype", first.dtypes[0])
        if dtype not in first.dtypes:
            raise CannotJudge(f"dtype must be {' or '.join(first.dtypes)}, not {dtype!r}")
        if self.output is not None and "cotangent" not in arrays:
            arrays["cotangent"] = RandomState(0).standard_normal(self.shape_of(self.output, shape))
        notes = [
            f"ignored the array {key!r}" for key in file.arrays.keys() - map(str.lower, arrays)
        ]
        return self.assemble(Layout(first.modes[0], dtype, shape), arrays), notes

    def bind(self, arrays: Mapping[str, np.ndarray], origin: str) -> tuple[int, ...]:
        """The size of each named axis in `arrays`."""
        known: dict[str, int] = {}
        for name, array in arrays.items():
            dims = self.arrays[name].dims.split()
            if array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
                raise CannotJudge(f"{origin}: {name} must hold finite real numbers")
            wanted = [
                int(dim) if dim.isdecimal() else known.setdefault(dim, size)
                for dim, size in zip(dims, array.shape, strict=False)
            ]
            if len(dims) != array.ndim or tuple(wanted) != array.shape:
                raise CannotJudge(
                    f"{origin}: {name} has shape {array.shape}, not [{' '.join(dims)}] with {known}"
                )
        return tuple(known[dim] for dim in self.sizes)

    def admits(self, case: Case) -> bool:
        sizes = zip(case.layout.shape, self.sizes.values(), strict=True)
        ranged = {name: each.range for name, each in self.inputs.items() if not each.strategy}
        return all(low <= size <= high for size, (low, high) in sizes) and all(
            np.allclose(case[name], np.clip(case[name], *ends), atol=0)
            for name, ends in ranged.items()
        )

    def domain(self, table: Mapping[str, Any]) -> Domain:
        return Sizes(self, table)

    def in_mode(self, case: Case, mode: str) -> Case | None:
        return Case(case.layout._replace(mode=mode), case.arrays)
