"""A user's arrays as a case, or one sentence on why they are not one."""

import math

import numpy as np

from fidelity.cases.case import Case, Target
from fidelity.cases.files import CaseFile
from fidelity.errors import CannotJudge
from fidelity.suites.delayed_dense.shape import DEPLOYED, GAUSSIAN, Shape, assemble

REQUIRED = ("x", "kernel", "delay", "sigma", "max_delay")
OPTIONAL = ("bias", "cotangent")

MOST_WORK = {"float32": 2 * 10**11, "float64": 10**10}
MOST_VALUES = 10**8
"""The most numbers in any one array that a subject or the oracle has to build."""


def read(file: CaseFile, target: Target | None) -> tuple[Case, list[str]]:
    if missing := [key for key in REQUIRED if key not in file.arrays]:
        held = ", ".join(file.arrays) or "nothing"
        raise CannotJudge(f"a case needs {', '.join(missing)}, but the file holds {held}")
    arrays = {key: _real(key, a) for key, a in file.arrays.items() if key in REQUIRED + OPTIONAL}
    notes = [f"ignored the array {key!r}" for key in file.arrays if key not in arrays]

    shape = _shape(arrays, arrays.pop("max_delay"))
    if target is None:
        with np.errstate(over="ignore"):
            fits = all((arrays[k].astype(np.float32) == arrays[k]).all() for k in REQUIRED[:3])
        target = Target("float32" if fits else "float64")
    _require_within_limits(shape, target.dtype)

    output = (shape.steps, shape.batch, shape.outputs)
    arrays["x"] = arrays["x"].reshape(shape[:3])
    arrays.setdefault("bias", np.zeros(shape.outputs))
    if "cotangent" not in arrays:
        arrays["cotangent"] = np.random.RandomState(0).standard_normal(output).astype(np.float32)
    arrays["cotangent"] = arrays["cotangent"].reshape(output)
    if arrays["sigma"].size == 1:
        arrays["sigma"] = arrays["sigma"].reshape(())
    _require_in_range(arrays, shape, target.dtype)

    mode = GAUSSIAN if arrays["sigma"].any() else DEPLOYED
    return assemble(mode, target, shape.taps, **arrays), notes


def _real(key: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise CannotJudge(f"{key} must hold real numbers, not {array.dtype}")
    if not np.isfinite(array).all():
        raise CannotJudge(f"{key} holds NaN or infinity, for which there is no exact answer")
    return array


def _shape(arrays: dict[str, np.ndarray], max_delay: np.ndarray) -> Shape:
    x, kernel = arrays["x"], arrays["kernel"]
    if max_delay.size != 1 or max_delay.item() < 0 or max_delay.item() % 1:
        shown = max_delay.item() if max_delay.size == 1 else f"an array of shape {max_delay.shape}"
        raise CannotJudge(f"max_delay must be one whole number, 0 or more, not {shown}")
    if x.ndim < 2:
        raise CannotJudge(f"x must have shape [T, B, in] or [T, in], not {x.shape}")
    if kernel.ndim != 2 or kernel.shape[0] != x.shape[-1]:
        raise CannotJudge(
            f"kernel must have shape [{x.shape[-1]}, out] to match x {x.shape}, not {kernel.shape}"
        )
    if not (x.size and kernel.size):
        raise CannotJudge(
            f"x {x.shape} or kernel {kernel.shape} is empty: there is nothing to judge"
        )
    steps, batch, outputs = len(x), math.prod(x.shape[1:-1]), kernel.shape[1]
    allowed = {
        "delay": [kernel.shape],
        "sigma": [(), kernel.shape, (1,), (1, 1)],
        "bias": [(outputs,)],
        "cotangent": [(*x.shape[:-1], outputs), (steps, batch, outputs)],
    }
    for key, shapes in allowed.items():
        if key in arrays and arrays[key].shape not in shapes:
            wanted = " or ".join(dict.fromkeys(map(str, shapes[:2])))
            raise CannotJudge(f"{key} must have shape {wanted}, not {arrays[key].shape}")
    return Shape(steps, batch, len(kernel), outputs, int(max_delay.item()) + 1)


def _require_within_limits(shape: Shape, dtype: str) -> None:
    steps, batch, inputs, outputs, taps = shape
    sizes = {
        "T x B x in x out x (max_delay + 1)": (shape.work, MOST_WORK[dtype]),
        "in x out x (max_delay + 1)": (inputs * outputs * taps, MOST_VALUES),
        "T x B x (max_delay + 1)": (steps * batch * taps, MOST_VALUES // 5),
        "(T + max_delay) x B x in": ((steps + taps - 1) * batch * inputs, MOST_VALUES // 5),
        "T x B x out": (steps * batch * outputs, MOST_VALUES // 5),
    }
    for name, (size, limit) in sizes.items():
        if size > limit:
            raise CannotJudge(f"{name} is {size:,}, past the limit of {limit:,} for {dtype}")


def _require_in_range(arrays: dict[str, np.ndarray], shape: Shape, dtype: str) -> None:
    sigma = arrays["sigma"].astype(float)
    if sigma.any() and not 1e-6 <= sigma.min() <= sigma.max() <= 1e6:
        stray = sigma.min() if sigma.min() < 1e-6 else sigma.max()
        raise CannotJudge(f"sigma must be 0 everywhere, or from 1e-6 to 1e6, not {stray:g}")
    peak = {key: max(1.0, float(a.max()), -float(a.min())) for key, a in arrays.items()}
    product = peak["x"] * peak["kernel"] * peak["cotangent"] * max(shape[:2]) * max(shape[2:])
    if max(product, *peak.values()) > float(np.finfo(dtype).max) ** 0.96:
        raise CannotJudge(f"its values are so large that a right answer could overflow {dtype}")
