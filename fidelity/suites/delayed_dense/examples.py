"""Every known departure as a minimal case: one synapse of weight 1, answering an impulse."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fidelity.backends.call import Call
from fidelity.backends.subject import Subject
from fidelity.errors import CannotJudge
from fidelity.suite import Departure
from fidelity.suites.delayed_dense.meanings import MEANINGS
from fidelity.suites.delayed_dense.rules import INEXPRESSIBLE
from fidelity.suites.delayed_dense.shape import parameter_dtype


class Setup(NamedTuple):
    read: Callable[[np.ndarray], Any]
    """What to take from the response."""
    delays: tuple[float, ...]
    taps: int = 3
    sigma: float = 0.5
    dtype: str = "float32"
    measure: str = "response"
    x: np.ndarray | None = None


def _lag(response: np.ndarray) -> Any:
    return response.argmax() if response.any() and np.isfinite(response).all() else "nothing"


def _whole(response: np.ndarray) -> np.ndarray:
    return response


def _at(lag: int) -> Callable[[np.ndarray], Any]:
    return lambda response: response[lag]


def _shortfall(response: np.ndarray) -> float:
    return round(1 - response.sum(), 12) + 0


def _known(name: str, kind: str, case: str, right: str, digits: int = 4, kinds: Any = ()) -> Any:
    """`digits` of each number are compared."""
    told = {"kind": kind, "case": case, "right": right, "meaning": MEANINGS[name]}
    return Departure(name, kinds=dict(kinds), **told), digits  # type: ignore[arg-type]


_SETUPS = {
    _known("deployed tie", "convention", "K=7, delays 0.5, 1.5, 2.5: the lags", "0, 2, 2"): Setup(
        _lag, (0.5, 1.5, 2.5), 7, 0
    ),
    _known("near tie", "convention", "K=25, converted from P=-0.5000001: the lag", "13"): Setup(
        _lag, (-0.5000001,), 25, 0, measure="position"
    ),
    _known("dropped synapse", "defect", "K=4, P=2 (delay -1), deployed: the lag", "0"): Setup(
        _lag, (-1,), 4, 0
    ),
    _known("delay out of range", "convention", "K=4, delay -1: share at lag 0", "0.8805"): Setup(
        _at(0), (-1,), 4
    ),
    _known("far out of range", "limit", "delay -3: share at lag 0", "0.881", 3): Setup(
        _at(0), (-3,)
    ),
    _known(
        "normaliser epsilon",
        "convention",
        "float64, sigma 0.27, delay 0.5: 1 - sum of shares",
        "0",
        3,
    ): Setup(_shortfall, (0.5,), sigma=0.27, dtype="float64"),
    _known("deployed gain", "convention", "deployed, delay 1: share at lag 1", "1", 8): Setup(
        _at(1), (1,), sigma=0
    ),
    _known(
        "second derivative",
        "defect",
        "delay 1: second derivative of the share at lag 1",
        "-2.6822",
        5,
    ): Setup(_whole, (1,), measure="curvature"),
    _known(
        "width gradient",
        "limit",
        "sigma 0.27, delay 1: gradient in sigma of the share at lag 1",
        "-0.1063",
    ): Setup(_whole, (1,), sigma=0.27, measure="widening"),
    _known(
        INEXPRESSIBLE,
        "limit",
        "sigma 1e-20, delay 0.5: the shares",
        "0.5, 0.5, 0",
        4,
        (("sparx", "defect"),),
    ): Setup(_whole, (0.5,), sigma=1e-20),
    _known(
        "zero as an array", "defect", "sigma a float32 array of 0, delay 1: the shares", "0, 1, 0"
    ): Setup(_whole, (1,), sigma=0, measure="array"),
    _known("NaN delay", "defect", "deployed, delay NaN: the response at lag 2", "nan"): Setup(
        _at(2), (np.nan,), sigma=0
    ),
    _known(
        "float64 kernel",
        "defect",
        "float64, K=25, delay 3.25: share at lag 3",
        "0.70413066",
        8,
        (("dcls", "convention"),),
    ): Setup(_at(3), (3.25,), 25, dtype="float64"),
    _known(
        "bfloat16 delay", "limit", "bfloat16, K=25, delay 3.3: share at lag 3", "0.668", 3
    ): Setup(_at(3), (3.3,), 25, dtype="bfloat16"),
    _known(
        "NaN input", "limit", "deployed, one NaN input step: how many outputs are NaN", "1"
    ): Setup(
        lambda y: np.isnan(y).sum(), (1,), sigma=0, x=np.array([0, np.nan, 0, 0, 0], np.float32)
    ),
    _known("no steps", "limit", "T=0: the number of outputs", "0"): Setup(
        len, (1,), x=np.zeros(0, np.float32)
    ),
    _known("bool spikes", "limit", "bool input, deployed, delay 1: the lag", "1"): Setup(
        _lag, (1,), sigma=0, x=np.array([True, False, False])
    ),
    _known(
        "float64 weight",
        "defect",
        "float64, weight 1 + 1e-9, deployed: the response less 1",
        "1e-09",
        3,
        (("dcls", "convention"),),
    ): Setup(lambda y: y[1] - 1, (1,), sigma=0, dtype="float64", measure="weight"),
}


def _run(setup: Setup, digits: int, subject: Subject) -> str:
    """What `subject` gives, in the words of the departure's `right`."""
    source = dataclasses.replace(subject.source, function="respond")
    respond = dataclasses.replace(subject, source=source, keywords={})
    x = np.eye(setup.taps, dtype=parameter_dtype(setup.dtype))[0] if setup.x is None else setup.x
    fixed = {name: getattr(setup, name) for name in ("taps", "sigma", "dtype", "measure")}
    values = []
    for delay in setup.delays:
        try:
            call = Call({"x": x[:, None, None]}, keywords=fixed | {"delay": float(delay)})
            response = respond.run(call).values["output"]
        except CannotJudge:
            raise
        except Exception as error:
            return "cannot be expressed" if "cannot be expressed" in str(error) else "raises"
        values += np.ravel(setup.read(response.astype(np.float64))).tolist()
    return ", ".join(v if isinstance(v, str) else f"{v + 0:.{digits}g}" for v in values)


DEPARTURES = [
    dataclasses.replace(departure, example=functools.partial(_run, setup, digits))
    for (departure, digits), setup in _SETUPS.items()
]
