"""A case is arrays by path, each in its true dtype, and a target to run them on."""

import base64
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from fidelity.backends.call import UNIT, Place, known


def _to_json(array: np.ndarray) -> list[Any]:
    return [array.dtype.name, array.shape, base64.b64encode(array.tobytes()).decode()]


def _from_json(stored: list[Any]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(stored[2]), known(stored[0])).reshape(stored[1])


Array = Annotated[np.ndarray, PlainValidator(_from_json), PlainSerializer(_to_json)]


class Target(NamedTuple):
    """How a subject is run."""

    dtype: str = "float32"
    device: str = "cpu"
    precision: str = "highest"
    """Of matrix products and convolutions."""
    jit: bool = True
    lifted: bool = False
    """The program for `dtype`, with every operation in it done in float64."""

    @property
    def unit(self) -> float:
        """The relative error of one rounding."""
        return UNIT["float64" if self.lifted else self.dtype]

    @property
    def tf32(self) -> bool:
        """Whether a right result may have the errors of products in TF32."""
        return Place(self.device, self.precision).tf32 and self.unit == UNIT["float32"]

    def at(self, place: Place) -> "Target":
        return self._replace(device=place.device, precision=place.precision)

    def __str__(self) -> str:
        words = [self.dtype] if self.device == "cpu" else [self.device, self.dtype]
        words += [f"{self.precision} precision"] * (self.precision != "highest")
        return " ".join(words + ["eager"] * (not self.jit) + ["in float64"] * self.lifted)


class Layout(NamedTuple):
    """What the cases that share one compilation have in common."""

    mode: str
    """Which of a suite's functions."""
    target: Target
    shape: tuple[int, ...]
    """The size of each named axis."""


@dataclass(frozen=True, eq=False)
class Case:
    layout: Layout
    arrays: dict[str, Array]

    def __getitem__(self, path: str) -> np.ndarray:
        return self.arrays[path]

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays.values())
