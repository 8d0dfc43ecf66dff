"""Steps that make a case smaller or plainer, and a case in words."""

from collections.abc import Iterator

import numpy as np

from fidelity.engine.case import Case
from fidelity.suites.delayed_dense.shape import Shape, is_deployed, replace

_AXES = {
    "batch": {"x": 1, "cotangent": 1},
    "inputs": {"x": 2, "kernel": 0, "delay": 0, "sigma": 0},
    "outputs": {"cotangent": 2, "kernel": 1, "delay": 1, "sigma": 1, "bias": 0},
    "steps": {"x": 0, "cotangent": 0},
}


def simpler(case: Case) -> Iterator[Case]:
    """Each candidate is strictly simpler, so shrinking ends."""
    yield from _smaller(case)
    for name, array in _plainer(case):
        if _intricacy(array) < _intricacy(case[name]):
            yield replace(case, mode="", taps=0, **{name: array})


def _smaller(case: Case) -> Iterator[Case]:
    shape = Shape(*case.layout.shape)
    for axis, arrays in _AXES.items():
        size = getattr(shape, axis)
        for length in _lengths(size):
            starts = {0, size - length} | set(range(min(size, 8)) if length == 1 else ())
            for start in sorted(starts):
                kept = np.arange(start, start + length)
                cut = {
                    name: case[name].take(kept, at)
                    for name, at in arrays.items()
                    if case[name].ndim
                }
                yield replace(case, taps=0, mode="", **cut)
    last = shape.taps - 1
    inside = np.clip(case["delay"], 0, last)
    for taps in _lengths(shape.taps):
        # Keep each delay's distance from the first lag, or from the last.
        for shift in (0, shape.taps - taps):
            delay = np.clip(inside - shift, 0, taps - 1) + (case["delay"] - inside)
            yield replace(case, taps=taps, delay=delay)


def _lengths(size: int) -> list[int]:
    return sorted({n for n in (1, 2, 3, (size + 1) // 2, size * 3 // 4, size - 1) if 0 < n < size})


def _plainer(case: Case) -> Iterator[tuple[str, np.ndarray]]:
    for name in ("bias", "x", "cotangent", "kernel"):
        array = case[name]
        yield name, np.zeros_like(array)
        yield name, (array != 0).astype(array.dtype)
        nonzero = np.flatnonzero(array)
        for part in np.array_split(nonzero, 2):
            thinned = array.copy()
            thinned.flat[part] = 0
            yield name, thinned
    yield "delay", np.zeros_like(case["delay"])
    for parts in (1, 2, 4, 16):
        yield "delay", np.round(case["delay"] * parts) / parts
    if not is_deployed(case.layout.mode):
        for sigma in (1, 0.5, np.ceil(case["sigma"].max())):
            yield "sigma", np.full_like(case["sigma"], sigma)


def _intricacy(array: np.ndarray) -> tuple[int, ...]:
    """How many values are not zero, not one, not whole, not halves, and so on."""
    off_grid = [np.count_nonzero(np.fmod(array, 1 / parts)) for parts in (16, 4, 2, 1)]
    return (
        int(np.count_nonzero(array)),
        int(np.count_nonzero(array * (array != 1))),
        *map(int, off_grid),
    )


def describe(case: Case) -> str:
    shape = Shape(*case.layout.shape)
    words = [f"{shape.steps} step{'s' * (shape.steps > 1)}"]
    if shape.batch > 1:
        words.append(f"batch {shape.batch}")
    if case["delay"].size == 1:
        words += ["1 synapse", f"delay {case['delay'].flat[0]!s}"]
    else:
        words.append(f"{shape.inputs} x {shape.outputs} synapses")
    words.append(f"max_delay {shape.taps - 1}")
    words.append("a sigma per synapse" if case["sigma"].ndim else f"sigma {case['sigma'][()]!s}")
    return ", ".join(words)
