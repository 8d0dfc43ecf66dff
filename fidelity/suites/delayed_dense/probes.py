"""Every known departure as a minimal case: one synapse of weight 1, answering an impulse."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fidelity.engine.case import stored_as
from fidelity.engine.suite import Probe
from fidelity.errors import CannotJudge
from fidelity.subjects.drivers import Call
from fidelity.subjects.subject import Subject
from fidelity.suites.delayed_dense.departures import INEXPRESSIBLE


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


SETUPS = {
    Probe("deployed tie", "convention", "K=7, delays 0.5, 1.5, 2.5: the lags", "0, 2, 2"): Setup(
        _lag, (0.5, 1.5, 2.5), 7, 0
    ),
    Probe("near tie", "convention", "K=25, converted from P=-0.5000001: the lag", "13"): Setup(
        _lag, (-0.5000001,), 25, 0, measure="position"
    ),
    Probe("dropped synapse", "defect", "K=4, P=2 (delay -1), deployed: the lag", "0"): Setup(
        _lag, (-1,), 4, 0
    ),
    Probe("delay out of range", "convention", "K=4, delay -1: share at lag 0", "0.8805"): Setup(
        _at(0), (-1,), 4
    ),
    Probe("far out of range", "limit", "delay -3: share at lag 0", "0.881", 3): Setup(
        _at(0), (-3,)
    ),
    Probe(
        "normaliser epsilon",
        "convention",
        "float64, sigma 0.27, delay 0.5: 1 - sum of shares",
        "0",
        3,
    ): Setup(_shortfall, (0.5,), sigma=0.27, dtype="float64"),
    Probe("deployed gain", "convention", "deployed, delay 1: share at lag 1", "1", 8): Setup(
        _at(1), (1,), sigma=0
    ),
    Probe(
        "second derivative",
        "defect",
        "delay 1: second derivative of the share at lag 1",
        "-2.6822",
        5,
    ): Setup(_whole, (1,), measure="curvature"),
    Probe(
        "width gradient",
        "limit",
        "sigma 0.27, delay 1: gradient in sigma of the share at lag 1",
        "-0.1063",
    ): Setup(_whole, (1,), sigma=0.27, measure="widening"),
    Probe(
        INEXPRESSIBLE,
        "limit",
        "sigma 1e-20, delay 0.5: the shares",
        "0.5, 0.5, 0",
        4,
        (("sparx", "defect"),),
    ): Setup(_whole, (0.5,), sigma=1e-20),
    Probe(
        "zero as an array", "defect", "sigma a float32 array of 0, delay 1: the shares", "0, 1, 0"
    ): Setup(_whole, (1,), sigma=0, measure="array"),
    Probe("NaN delay", "defect", "deployed, delay NaN: the response at lag 2", "nan"): Setup(
        _at(2), (np.nan,), sigma=0
    ),
    Probe(
        "float64 kernel",
        "defect",
        "float64, K=25, delay 3.25: share at lag 3",
        "0.70413066",
        8,
        (("dcls", "convention"),),
    ): Setup(_at(3), (3.25,), 25, dtype="float64"),
    Probe(
        "bfloat16 delay", "limit", "bfloat16, K=25, delay 3.3: share at lag 3", "0.668", 3
    ): Setup(_at(3), (3.3,), 25, dtype="bfloat16"),
    Probe(
        "NaN input", "limit", "deployed, one NaN input step: how many outputs are NaN", "1"
    ): Setup(
        lambda y: np.isnan(y).sum(), (1,), sigma=0, x=np.array([0, np.nan, 0, 0, 0], np.float32)
    ),
    Probe("no steps", "limit", "T=0: the number of outputs", "0"): Setup(
        len, (1,), x=np.zeros(0, np.float32)
    ),
    Probe("bool spikes", "limit", "bool input, deployed, delay 1: the lag", "1"): Setup(
        _lag, (1,), sigma=0, x=np.array([True, False, False])
    ),
    Probe(
        "float64 weight",
        "defect",
        "float64, weight 1 + 1e-9, deployed: the response less 1",
        "1e-09",
        3,
        (("dcls", "convention"),),
    ): Setup(lambda y: y[1] - 1, (1,), sigma=0, dtype="float64", measure="weight"),
}


def run_probe(subject: Subject, probe: Probe) -> str:
    """What `subject` gives, in the words of `probe.right`."""
    setup = SETUPS[probe]
    if subject.name == "dcls" and probe.name == INEXPRESSIBLE:
        return "cannot be expressed"
    source = dataclasses.replace(subject.source, function="respond")
    respond = dataclasses.replace(subject, source=source).load()
    x = np.eye(setup.taps, dtype=stored_as(setup.dtype))[0] if setup.x is None else setup.x
    values = []
    for delay in setup.delays:
        keywords = {"delay": float(delay)} | {
            name: getattr(setup, name) for name in ("taps", "sigma", "dtype", "measure")
        }
        try:
            response = respond(Call({"x": x[:, None, None]}, (), None, tuple(keywords.items())))
        except CannotJudge:
            raise
        except Exception:
            return "raises"
        values += np.ravel(setup.read(response["output"].astype(np.float64))).tolist()
    return ", ".join(v if isinstance(v, str) else f"{v + 0:.{probe.digits}g}" for v in values)
