"""Hypothesis strategies for shapes and cases.

Hypothesis draws a recipe, not every number: that is many times faster, and it makes structure such
as a lone impulse likely. The engine shrinks failures on the arrays themselves.
"""

from typing import Any

from hypothesis import strategies as st

from fidelity.engine.case import Case, Layout
from fidelity.engine.draws import integers, pick
from fidelity.suites.delayed_dense import recipes
from fidelity.suites.delayed_dense.recipes import Recipe
from fidelity.suites.delayed_dense.shape import Shape

LARGEST = Shape(steps=2100, batch=520, inputs=1030, outputs=1030, taps=301)
"""Each axis reaches past the size that it has in real networks."""
MOST_WORK = 400_000

_SMALL = Shape(steps=24, batch=4, inputs=8, outputs=8, taps=26)


@st.composite
def shapes(draw: st.DrawFn) -> tuple[int, ...]:
    """Small shapes, some with equal axes, some with one or two axes stretched."""
    sizes = [draw(integers(1, draw(pick((min(3, most), most, most))))) for most in _SMALL]
    kind = draw(pick(("small", "small", "equal", "long", "long", "twice long")))
    if kind == "equal":
        sizes[draw(integers(0, 4))] = sizes[draw(integers(0, 4))]
    stretched = [draw(integers(0, 4)) for _ in range(kind.count("long") + kind.count("twice"))]
    for axis in stretched:
        sizes[axis] = LARGEST[axis] * draw(integers(50, 100)) // draw(pick((1600, 400, 100, 100)))
    while Shape(*sizes).work > MOST_WORK:
        others = [axis for axis in range(5) if axis not in stretched[:1]]
        sizes[max(others, key=sizes.__getitem__)] //= 2
    return tuple(sizes)


def _choices(beyond: bool) -> dict[str, tuple[Any, ...]]:
    options: dict[str, Any] = {
        "x": recipes.VALUES,
        "cotangent": recipes.VALUES,
        "kernel": ("ones", "normal", "normal", *recipes.WEIGHTS),
        "bias": ("zeros", "zeros", "normal", "decades"),
        "delay": recipes.DELAYS,
        "sigma": recipes.SIGMAS,
    } | dict.fromkeys(("x_power", "kernel_power", "cotangent_power"), recipes.MAGNITUDES)
    return {
        field: tuple(kind for kind in kinds if beyond or kind not in recipes.BEYOND)
        for field, kinds in options.items()
    }


def cases(layout: Layout, count: int, salt: int, beyond: bool) -> st.SearchStrategy[list[Case]]:
    """The case of a drawn recipe, then `count - 1` that each redraw about half of its choices."""
    choices = list(_choices(beyond).values())

    def family(drawn: tuple[Any, ...]) -> list[Case]:
        *fields, seed = drawn
        rng = recipes.generator(salt, seed)
        rolls = rng.random_sample((count - 1, len(choices))).tolist()
        relatives = [
            [
                kinds[int(2 * roll * len(kinds))] if roll < 0.5 else field
                for field, kinds, roll in zip(fields, choices, row, strict=True)
            ]
            for row in rolls
        ]
        return [recipes.cook(Recipe(*each), layout, rng) for each in [fields, *relatives]]

    return st.tuples(*map(pick, choices), integers(0, 2**32)).map(family)
