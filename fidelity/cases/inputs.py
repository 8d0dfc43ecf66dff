"""A declaration of a function's inputs, and the cases that follow from it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.random import RandomState

from fidelity.backends.call import known
from fidelity.cases import recipes, shapes
from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.draws import integers, pick
from fidelity.cases.files import CaseFile
from fidelity.cases.input import Input
from fidelity.errors import CannotJudge

GIVEN = "the given inputs"

Recipe = Mapping[str, Any]
"""One of the options for each of `Inputs.choices`."""


class Inputs:
    """All of a suite's arrays and axes. It is complete as it is.

    A suite whose values are particular overrides `choices` and `cook`, and what else it needs to.

    Args:
        arrays: By path, cotangents included.
        sizes: The smallest and largest size of each named axis.
        special: Gives values that are worth hitting exactly. It is called where subjects run.
    """

    kinds: Sequence[str] = recipes.KINDS
    covered: Sequence[shapes.Shape] = ()
    """The landmarks' shapes, if they were chosen."""

    def __init__(
        self,
        arrays: Mapping[str, Input],
        sizes: Mapping[str, tuple[int, int]],
        modes: Sequence[str] = ("plain",),
        targets: Sequence[Target] = (Target(),),
        special: Callable[[], Sequence[float]] = tuple,
    ) -> None:
        self.arrays, self.sizes, self.special = arrays, sizes, special
        self.modes, self.targets, self.ends = modes, targets, list(sizes.values())
        # Small, and different on every axis.
        self.everyday = tuple(int(np.clip(3 + 2 * n, *ends)) for n, ends in enumerate(self.ends))
        self.small = tuple(int(np.clip(24, *ends)) for ends in self.ends)

    def cover(self, chosen: Sequence[Mapping[str, int]]) -> None:
        """Have every run cover these sizes and no others. The first is the everyday one."""
        if not all(isinstance(each, Mapping) for each in chosen):
            raise CannotJudge("shapes must be a list of dicts, each from an axis to its size")
        for axis, size in (pair for each in chosen for pair in each.items()):
            if axis not in self.sizes:
                raise CannotJudge(f"no input has the axis {axis!r}")
            least, most = self.sizes[axis]
            if not (isinstance(size, int) and least <= size <= most):
                raise CannotJudge(f"{axis!r} has sizes from {least} to {most}, not {size!r}")
        small = dict(zip(self.sizes, self.everyday, strict=True))
        self.covered = [*dict.fromkeys(tuple({**small, **each}.values()) for each in chosen)]
        self.everyday = next(iter(self.covered), self.everyday)

    def judged_on(self, target: Target) -> list[Target]:
        """Where a case of `target` is judged. Whether it is the same function comes first."""
        return list(dict.fromkeys([target._replace(lifted=True), target]))

    def shape_of(self, path: str, shape: Sequence[int]) -> tuple[int, ...]:
        lengths = dict(zip(self.sizes, shape, strict=True))
        return tuple(
            int(d) if d.isdecimal() else lengths[d] for d in self.arrays[path].dims.split()
        )

    def cost(self, layout: Layout) -> float:
        """The work of judging one case, where the smallest costs about 1."""
        return 1 + sum(math.prod(self.shape_of(path, layout.shape)) for path in self.arrays) / 2000

    def fits(self, shape: shapes.Shape) -> bool:
        """Whether a search can afford to stretch several axes to `shape` at once."""
        return self.cost(Layout(self.modes[0], self.targets[0], shape)) < 20

    def landmarks(self) -> Sequence[Layout]:
        """The layouts that every run covers."""
        edges = shapes.edges(self.ends, self.everyday, self.fits)
        every = self.covered or dict.fromkeys([*shapes.corners(self.ends, self.everyday), *edges])
        return [Layout(m, t, shape) for m in self.modes for t in self.targets for shape in every]

    def shapes(self) -> st.SearchStrategy[tuple[int, ...]]:
        return shapes.drawn(self.ends, self.small, self.fits)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        """What a recipe decides, each with its options from the simplest on."""
        options = ("uniform",) * 4 + (*self.kinds, *[recipes.SPECIAL] * 2 * bool(self.special()))
        return dict.fromkeys(self.arrays, options)

    def cook(self, layout: Layout, recipe: Recipe, rng: RandomState) -> Case:
        """The case that `recipe` describes. What it leaves out is uniform."""
        arrays: dict[str, np.ndarray] = {}
        for path, each in self.arrays.items():
            kind, size = recipe.get(path, "uniform"), self.shape_of(path, layout.shape)
            special = self.special() if kind == recipes.SPECIAL else ()
            low, high = self._range(path, layout)
            if each.values or each.is_whole:
                first, last = (0, len(each.values) - 1) if each.values else (math.ceil(low), high)
                drawn = np.rint(recipes.within(kind, first - 0.499, last + 0.499, size, rng))
                drawn = np.clip(drawn, first, math.floor(last))
                arrays[path] = np.take(each.values, drawn.astype(int)) if each.values else drawn
            else:
                earlier = [array for array in arrays.values() if np.isfinite(array).all()]
                arrays[path] = recipes.within(kind, low, high, size, rng, earlier, special)
        return self.assemble(layout, arrays)

    def _range(self, path: str, layout: Layout) -> tuple[float, float]:
        each = self.arrays[path]
        if isinstance(each.high, str):
            return each.range[0], layout.shape[[*self.sizes].index(each.high)] - 1
        return each.range

    def assemble(self, layout: Layout, arrays: Mapping[str, Any]) -> Case:
        dtype = "float64" if layout.target.lifted else known(layout.target.dtype)
        made = {}
        for path, array in arrays.items():
            each = self.arrays.get(path)
            if each and isinstance(each.high, str):  # the axis may have been cut
                array = np.minimum(array, self._range(path, layout)[1])
            made[path] = np.asarray(array, (each and each.dtype) or dtype, order="C")
        return Case(layout, made)

    def corpus(self, layout: Layout) -> tuple[list[Case], list[Case]]:
        """A landmark's frozen cases: everyday ones, which give the typical error, and hard ones."""
        if any(each.strategy and None in (each.low, each.high) for each in self.arrays.values()):
            return [], []
        rng, values = recipes.generator(0, *layout.shape), list(self.arrays)[:-1]
        hard: list[Recipe] = [{}, dict.fromkeys(values, self.kinds[sum(layout.shape) % 7 + 1])]
        if self.covered and layout.shape == self.everyday:
            hard = [dict.fromkeys(values, kind) for kind in self.kinds[1:]]
        elif layout.shape in shapes.corners(self.ends, self.everyday):
            hard = [{path: kind} for path in self.arrays for kind in recipes.BASIC[1:]]
            hard += [dict.fromkeys(values, k) for k in self.kinds if k not in recipes.BASIC]
        count = max(8, 32 // len(self.modes) if self.covered else 32) * (
            layout.shape == self.everyday
        )
        everyday = [self.cook(layout, {}, rng) for _ in range(count)]
        return everyday, [self.cook(layout, recipe, rng) for recipe in hard]

    def cases(self, layout: Layout, count: int = 1, salt: int = 0) -> st.SearchStrategy[list[Case]]:
        """The case of a drawn recipe, then `count - 1` that each redraw about half of its choices.

        Hypothesis draws a recipe, not every number: that is many times faster, and it makes
        structure such as a lone impulse likely.
        """
        choices = self.choices()

        def family(drawn: tuple[Any, ...], given: dict[str, Any], seed: int) -> list[Case]:
            rng = recipes.generator(salt, seed)
            relatives = [
                [
                    options[int(2 * roll * len(options))] if roll < 0.5 else chosen
                    for chosen, options, roll in zip(drawn, choices.values(), rolls, strict=True)
                ]
                for rolls in rng.random_sample((0 if given else count - 1, len(drawn))).tolist()
            ]
            cases = [
                self.cook(layout, dict(zip(choices, each, strict=True)), rng)
                for each in [drawn, *relatives]
            ]
            return [self.assemble(layout, {**cases[0].arrays, **given})] if given else cases

        recipe = st.tuples(*map(pick, choices.values()))
        return st.builds(family, recipe, self.given(layout.shape), integers(0, 2**32))

    def given(self, shape: Sequence[int]) -> st.SearchStrategy[dict[str, Any]]:
        """The arrays that come from the user's own strategies."""

        def checked(arrays: dict[str, Any]) -> dict[str, Any]:
            for path, array in arrays.items():
                if np.shape(array) != (wanted := self.shape_of(path, shape)):
                    found = np.shape(array)
                    raise CannotJudge(f"the strategy of {path} gave shape {found}, not {wanted}")
            return arrays

        own = {k: a.strategy(self.shape_of(k, shape)) for k, a in self.arrays.items() if a.strategy}
        return st.fixed_dictionaries(own).map(checked)

    def cut(self, case: Case, axis: str, start: int, length: int) -> Case:
        """`case` with only a part of one axis."""

        def part(path: str, array: np.ndarray) -> np.ndarray:
            dims = self.arrays[path].dims.split()[: array.ndim]
            return array[
                tuple(slice(start, start + length) if d == axis else slice(None) for d in dims)
            ]

        sizes = dict(zip(self.sizes, case.layout.shape, strict=True)) | {axis: length}
        arrays = {path: part(path, case[path]) for path in self.arrays}
        return self.assemble(case.layout._replace(shape=tuple(sizes.values())), arrays)

    def admits(self, case: Case) -> bool:
        """Whether a stored or shrunk case lies in the declared domain."""
        sizes = zip(case.layout.shape, self.ends, strict=True)
        ranged = {path: each.range for path, each in self.arrays.items() if not each.strategy}
        slack = max(1e-5, 2 * Target(case.layout.target.dtype).unit)
        for path, ends in ranged.items():
            wide, allowed = case[path].astype(float), self.arrays[path].values
            options = np.asarray(allowed, case[path].dtype) if allowed else [np.clip(wide, *ends)]
            if not np.any(
                [np.isclose(wide, np.asarray(o, float), slack, 0) for o in options], 0
            ).all():
                return False
        return all(least <= size <= most for size, (least, most) in sizes)

    def in_mode(self, case: Case, mode: str) -> Case | None:
        """The same arrays as a case of another mode, if they make one."""
        return Case(case.layout._replace(mode=mode), case.arrays)

    def describe(self, case: Case) -> str:
        """`case` in a few words."""
        sizes = [f"{dim}={size}" for dim, size in zip(self.sizes, case.layout.shape, strict=True)]
        short = {
            k: a.ravel() for k, a in case.arrays.items() if a.size <= 3 and "cotangent" not in k
        }
        words = sizes + [f"{path} {' '.join(map(str, array))}" for path, array in short.items()]
        words = words if len(words) <= len(sizes) + 4 else sizes
        return ", ".join(words) or GIVEN

    def __str__(self) -> str:
        """The domain in words."""

        def ranged(path: str, each: Input) -> str:
            name = f"{path} [{each.dims}]" if each.dims else path
            if each.strategy or each.values:
                return f"{name} from {'its own strategy' if each.strategy else each.values}"
            high = f"{each.high} - 1" if isinstance(each.high, str) else f"{each.range[1]:g}"
            return f"{name} from {each.range[0]:g} to {high}"

        arrays = [ranged(*pair) for pair in self.arrays.items() if pair[0] != "cotangent"]
        axes = [f"{axis} from {least} to {most}" for axis, (least, most) in self.sizes.items()]
        return "; ".join(filter(None, map(", ".join, (arrays, axes))))

    def traits(self, case: Case) -> Mapping[str, float]:
        """Positive measures of a case, which reports plot the error against."""
        return {"size": case.size}

    def read(self, file: CaseFile, target: Target | None) -> tuple[Case, list[str]]:
        """The case in a file, with notes on anything that was left out."""
        paths = {path.lower(): path for path in self.arrays} | {path: path for path in self.arrays}
        held = {paths[key]: array for key, array in file.arrays.items() if key in paths}
        arrays = {path: held[path] for path in self.arrays if path in held}
        if missing := [path for path in self.arrays if path not in (*arrays, "cotangent")]:
            raise CannotJudge(f"a case needs {', '.join(missing)}")
        lengths: dict[str, int] = {}
        for path, array in arrays.items():
            dims = self.arrays[path].dims.split()
            if array.dtype.kind not in "biuf" or not array.size or np.isnan(array).any():
                raise CannotJudge(f"{path} must hold real numbers, and no NaN")
            if (each := self.arrays[path]).is_whole and (array.astype(each.dtype) != array).any():
                raise CannotJudge(f"{path} must hold whole numbers that fit {each.dtype}")
            wanted = [
                int(dim) if dim.isdecimal() else lengths.setdefault(dim, size)
                for dim, size in zip(dims, array.shape, strict=False)
            ]
            if len(dims) != array.ndim or tuple(wanted) != array.shape:
                raise CannotJudge(
                    f"{path} has shape {array.shape}, not [{' '.join(dims)}] with {lengths}"
                )
        layout = Layout(
            self.modes[0], target or self.targets[0], tuple(map(lengths.__getitem__, self.sizes))
        )
        if "cotangent" in self.arrays.keys() - arrays.keys():
            size = self.shape_of("cotangent", layout.shape)
            arrays["cotangent"] = np.asarray(recipes.cotangents().standard_normal(size))
        notes = [f"ignored the array {k!r}" for k in file.arrays if k not in paths]
        return self.assemble(layout, arrays), notes
