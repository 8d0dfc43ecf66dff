"""What a first run shows of a reference: its outputs, its state, and what has a gradient."""

import math
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from fidelity.backends.call import UNIT, Answer, Arrays, Call, is_float, summary
from fidelity.backends.subject import Subject
from fidelity.cases import recipes
from fidelity.errors import CannotJudge
from fidelity.operation.sides import PARAMS, Sides
from fidelity.scales.reference import require_repeatable
from fidelity.text import listed

MOST_TRIED = 64
"""Of more inputs than this, it is not worth finding out which one has no gradient."""

COINCIDENCE = 64
"""Two runs of dropout can agree on a few elements, so runs are repeated to cover this many."""

_NO_GRADIENT = re.compile(
    r"Reverse-mode differentiation does not work|do not support JVP|Differentiation rule for"
    r"|not differentiable|derivative for .* is not implemented|can't optimize a non-leaf"
    r"|on Tensor that requires grad|requires_grad flags of leaf|created explicitly by the user"
    r"|a leaf Variable that requires grad|don't support automatic differentiation"
)


class Gradients(NamedTuple):
    differentiated: tuple[str, ...]
    outputs: tuple[str, ...]
    """Those that get a cotangent."""
    notes: list[str]


def run(side: Subject, call: Call) -> Answer:
    try:
        return side.run(call)
    except CannotJudge:
        raise
    except Exception as error:
        raise CannotJudge(f"nothing to compare with: the reference: {summary(error)}") from error


def outputs(side: Subject, call: Call) -> Arrays:
    """The reference's, if they can be judged."""
    with ExitStack() as stack:
        if side.source.framework == "torch":
            import torch

            from fidelity.backends.torch_run import refusing_autocast

            stack.enter_context(torch.random.fork_rng([]))
            with refusing_autocast():
                run(side, call)
        found = run(side, call).values
        largest = max((a.size for a in (*call.arrays.values(), *found.values())), default=1)
        for _ in range(math.ceil(COINCIDENCE / max(largest, 1))):
            require_repeatable(side, call, found)
    floats = {path: array for path, array in call.arrays.items() if is_float(array)}
    if empty := [path for path, array in (floats | found).items() if not array.size]:
        raise CannotJudge(f"{empty[0]} is empty, so there is nothing to judge")
    for path, array in found.items():
        if array.dtype.kind == "c":
            raise CannotJudge("complex results cannot be judged; return real and imaginary parts")
        if array.dtype.kind not in "biu" and array.dtype.name not in UNIT:
            raise CannotJudge(f"{path} is {array.dtype}; return {', '.join(UNIT)} or integers")
    return found


def state(sides: Sides, call: Call) -> tuple[list[str], list[str]]:
    """The tensors that a module changes and the other side returns, and notes on the others."""
    buffers = [name for name in sides.shared if name not in sides.learned]
    if not buffers:
        return [], []
    n = 1 if 1 in sides.modules else min(sides.modules)
    after = run(Subject("the reference", sides.sources(buffers)[n]), call).values
    before = call.arrays
    changed = [
        name
        for name in buffers
        if after[f"output[1].{name}"].tobytes() != before[f"{PARAMS}.{name}"].tobytes()
    ]
    if not changed or 1 - n in sides.modules:
        return changed, []
    try:
        theirs = Subject("", sides.sources()[1 - n]).run(call).values
    except Exception:  # which the judge will report
        theirs = {}
    returned = [name for name in buffers if f"output[1].{name}" in theirs]
    left = [k for k in changed if k not in returned and is_float(after[f"output[1].{k}"])]
    note = (
        f"the module updates {listed(left)}, which was not compared; to compare it, return "
        "(output, {name: new value})"
    )
    return returned, [note] * bool(left)


def gradients(
    reference: Subject, others: Sequence[Subject], call: Call, found: Arrays
) -> Gradients:
    """Of `call.differentiated` and the float outputs, those that every side can differentiate."""
    varied, notes = call.differentiated, []
    live = [path for path, array in found.items() if is_float(array)]

    def refusal(side: Subject, paths: Iterable[str]) -> str | None:
        due = {path: found[path] for path in live}
        asked = call._replace(differentiated=(*paths,), cotangents=cotangents(due))
        try:
            side.run(asked._replace(outputs=(*found,), dry=True))
        except CannotJudge:
            raise
        except Exception as error:
            known = _NO_GRADIENT.search(str(error))
            if known or (side is reference and "by an inplace operation" in str(error)):
                return summary(error)
            if side is reference:  # any other fault in a port's backward pass is a failure
                raise CannotJudge(
                    f"the reference's backward pass fails ({summary(error)}); to compare only "
                    "outputs, pass gradients=False"
                ) from error
        return None

    for side in (reference, *others):
        if varied and live and (why := refusal(side, varied)):
            able = [p for p in varied if 1 < len(varied) <= MOST_TRIED and not refusal(side, [p])]
            left = [path for path in varied if path not in able]
            if not left:
                raise CannotJudge(
                    f"{side.name} cannot be differentiated ({why}); to compare only outputs, pass "
                    "gradients=False"
                )
            notes.append(
                f"no gradient in {listed(left)} was compared: {side.name} has none ({why})"
            )
            if side is not reference:  # a test seldom reads its notes
                warnings.warn(notes[-1], stacklevel=5)
            varied = tuple(able)
        if side is reference and varied and side.source.framework == "torch":
            detached = run(side, call._replace(differentiated=varied)).detached
            if left := [path for path in live if path in detached]:
                notes.append(f"no gradient of {listed(left)} was compared: {side.name} has none")
            live = [path for path in live if path not in detached]
    return Gradients(varied if live else (), (*live,) if varied else (), notes)


def cotangents(like: Arrays) -> Arrays:
    rng = recipes.cotangents()
    return {path: np.asarray(rng.normal(size=a.shape), a.dtype) for path, a in like.items()}
