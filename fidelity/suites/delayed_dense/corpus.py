"""The frozen corpus: the same cases in every run, on every machine, in every release.

Ledgers hold its digest and the typical errors measured on it, so nothing here may change.
"""

from numpy.random import RandomState

from fidelity.cases.case import Layout, Target
from fidelity.cases.recipes import generator
from fidelity.suites.delayed_dense.recipes import Recipe
from fidelity.suites.delayed_dense.shape import DEFAULT, DEPLOYED, GAUSSIAN, WINDOW, Shape

_EVERYDAY = (
    Shape(12, 2, 4, 5, 7),
    Shape(30, 3, 9, 6, 25),
    Shape(8, 8, 8, 8, 8),  # all equal, so that a transposed axis raises no error
)
_SMALL = (
    Shape(1, 1, 1, 1, 1),
    Shape(2, 1, 1, 1, 2),
    Shape(5, 1, 2, 2, 3),
    Shape(1, 3, 3, 2, 5),  # one step
    Shape(3, 2, 1, 3, 10),  # shorter than the kernel
    Shape(17, 2, 3, 1, 4),
)
_LARGE = (
    Shape(2100, 1, 2, 2, 5),
    Shape(4, 520, 2, 3, 3),
    Shape(5, 1, 1030, 2, 4),
    Shape(4, 2, 2, 1030, 3),
    Shape(310, 1, 2, 2, 301),
    Shape(128, 33, 2, 2, 16),  # many steps in all
    Shape(3, 1, 140, 256, 3),  # many synapses
    Shape(70, 17, 33, 32, 33),  # no axis small
)

LANDMARKS = tuple(
    Layout(mode, Target(dtype), tuple(shape))
    for mode in (GAUSSIAN, DEPLOYED)
    for dtype, shapes in (
        ("float32", _EVERYDAY + _SMALL + _LARGE),
        ("float64", (*_EVERYDAY[:2], _SMALL[2])),
    )
    for shape in shapes
)

SPECTRAL = (
    *(
        Layout(GAUSSIAN + WINDOW, Target(), tuple(shape))
        for shape in (*_EVERYDAY[:2], _SMALL[1], _SMALL[4], _LARGE[4], _LARGE[7])
    ),
    Layout(GAUSSIAN + WINDOW, Target("float64"), tuple(_EVERYDAY[0])),
)

# The default method takes the transform at the last two, which the tests check.
AS_TRAINED = tuple(
    Layout(DEFAULT, Target(), shape)
    for shape in ((30, 3, 9, 6, 25), (128, 8, 20, 24, 25), (260, 2, 6, 5, 101))
)

_ORDINARY = [
    Recipe(x=x, bias="normal", sigma=sigma)
    for sigma in ("half", "middling", "wide")
    for x in ("normal", "many ones")
]

# Few terms in a sum make the sharpest test, so most of these pair something sparse with something
# dense. The first eight cover each kind of delay and each range of sigma, for the dearest layouts.
_HARD = [
    Recipe("one a channel", "normal", delay="grid", sigma="narrowest"),
    Recipe("normal", "one a channel", delay="halves", sigma="middling"),
    Recipe("impulse", "normal", delay="ends", sigma="half"),
    Recipe("positive", "last", "positive", delay="near halves", sigma="wide"),
    Recipe("rare ones", "rare ones", delay="mixed", sigma="narrow", bias="normal"),
    Recipe("counts", "impulse", delay="whole", sigma="widest"),
    Recipe("first", "positive", delay="grid", sigma="widest", x_power=-27, cotangent_power=30),
    Recipe("decades", "gaps", "decades", delay="near whole", x_power=17, cotangent_power=-27),
    Recipe("ones", "ones", "ones", delay="ends", sigma="wide"),
    Recipe("first", "last", delay="ends", sigma="widest"),
    Recipe("gaps", "some ones", "gaps", delay="mixed", sigma="narrowest", bias="decades"),
    Recipe("some ones", "normal", delay="halves", sigma="narrowest", kernel_power=-27),
    Recipe("last", "normal", delay="whole", sigma="narrow", kernel_power=30),
    Recipe("zeros", "normal", bias="normal", delay="grid"),
    Recipe("normal", "normal", "zeros", delay="grid"),
    Recipe("negative", "constant", "negative", delay="equal", sigma="middling", x_power=45),
]
_SILENT_OR_FADING = [
    Recipe("late", "normal"),
    Recipe("early", "late", sigma="wide"),
    Recipe("some ones", "fading"),
    Recipe("fading", "normal"),
    Recipe("one a channel", "one a channel", sigma="widest"),
]


def of(layout: Layout) -> tuple[RandomState, list[Recipe], list[Recipe]]:
    """A landmark's generator, and its everyday and hard recipes."""
    shape = Shape(*layout.shape)
    dear = shape.work > 300_000
    ordinary = _ORDINARY * 4 if shape in _EVERYDAY else _ORDINARY[:: 5 if dear else 1]
    if shape in _SMALL:  # too few elements for a steady mean
        ordinary = []
    hard = _HARD[:8] if dear else _HARD * (1 if shape in _LARGE else 2)
    if layout.mode == DEFAULT:
        ordinary, hard = _ORDINARY, _HARD + _SILENT_OR_FADING
    return generator(*layout.shape), ordinary, hard
