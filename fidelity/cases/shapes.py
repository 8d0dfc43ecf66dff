"""Which sizes a search tries. A shape gives one size for each axis, between that axis's ends."""

import itertools
from collections.abc import Callable, Sequence

from hypothesis import strategies as st

from fidelity.cases.draws import integers, pick

Shape = tuple[int, ...]
Ends = Sequence[tuple[int, int]]


def corners(ends: Ends, everyday: Shape) -> list[Shape]:
    """The everyday shape, the smallest, and each axis at its largest."""
    long = [_with(everyday, {n: most}) for n, (_, most) in enumerate(ends)]
    return list(dict.fromkeys([everyday, tuple(least for least, _ in ends), *long]))


def edges(ends: Ends, everyday: Shape, fits: Callable[[Shape], bool]) -> list[Shape]:
    """Each axis at its smallest, equal to each other one, and on and beside each power of two.

    Every shape costs a compilation, so axes take their turns together as far as that `fits`.
    """
    shapes = [_with(everyday, {n: least}) for n, (least, _) in enumerate(ends)]
    together = tuple(min(max(6, least), most) for least, most in ends)
    shapes.append(together if fits(together) else everyday)
    for a, b in itertools.combinations(range(len(ends)), 2):
        least, most = max(ends[a][0], ends[b][0]), min(ends[a][1], ends[b][1])
        if least <= most and not any(s[a] == s[b] >= min(2, most) for s in shapes):
            shapes.append(_with(everyday, dict.fromkeys((a, b), min(max(least, 3), most))))
    # Axes alternate in direction, so that one is small while the next is large.
    waiting = [_beside_powers(*each)[:: (-1) ** n] for n, each in enumerate(ends)]
    while any(waiting):
        chosen: dict[int, int] = {}
        for n in sorted(range(len(ends)), key=lambda n: -len(waiting[n])):
            if waiting[n] and (not chosen or fits(_with(everyday, chosen | {n: waiting[n][-1]}))):
                chosen[n] = waiting[n].pop()
        shapes.append(_with(everyday, chosen))
    return list(dict.fromkeys(shapes))


@st.composite
def drawn(draw: st.DrawFn, ends: Ends, small: Shape, fits: Callable[[Shape], bool]) -> Shape:
    """Shapes up to `small`, some with two axes equal, and some with one or two stretched."""
    if not ends:
        return ()
    sizes = [
        draw(integers(least, draw(pick((min(least + 2, most), most, most)))))
        for (least, _), most in zip(ends, small, strict=True)
    ]
    axes, kind = pick(range(len(ends))), draw(pick(("", "", "equal", "long", "long", "long long")))
    stretched = [draw(axes) for _ in range(kind.count("long"))]
    if kind == "equal":
        sizes[draw(axes)] = sizes[draw(axes)]
    for n in stretched:
        long = ends[n][1] * draw(integers(50, 100)) // draw(pick((1600, 400, 100, 100)))
        sizes[n] = draw(pick((long, long, draw(pick(_beside_powers(*ends[n]) or [long])))))
    sizes = [min(max(size, least), most) for size, (least, most) in zip(sizes, ends, strict=True)]
    while not fits(tuple(sizes)):
        others = [n for n, size in enumerate(sizes) if n not in stretched[:1] and size > ends[n][0]]
        if not others:
            break
        n = max(others, key=sizes.__getitem__)
        sizes[n] = max(ends[n][0], sizes[n] // 2)
    return tuple(sizes)


def _beside_powers(least: int, most: int) -> list[int]:
    near = (2**power + side for power in range(3, most.bit_length() + 1) for side in (-1, 0, 1))
    return [size for size in near if least <= size <= most]


def _with(shape: Shape, changes: dict[int, int]) -> Shape:
    return tuple(changes.get(n, size) for n, size in enumerate(shape))
