"""What a backend is asked, and what it answers."""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fidelity.backends.trees import is_array, leaves, map_leaves
from fidelity.errors import CannotJudge

Arrays = dict[str, np.ndarray]
"""Arrays by path, such as `output`, `output[0]` or `params.bias`."""

UNIT = {"float16": 2.0**-11, "bfloat16": 2.0**-8, "float32": 2.0**-24, "float64": 2.0**-53}
"""The relative error of one rounding."""

TF32 = 2.0**-9
"""What TF32 can do to a product: each operand keeps 10 bits of its fraction, perhaps truncated."""
DEVICES = ("cpu", "cuda")
PRECISIONS = ("highest", "default")


class Place(NamedTuple):
    """Where every side runs, and with what precision of matrix products and convolutions."""

    device: str = "cpu"
    precision: str = "highest"
    """`default` is whatever each framework does there when it is left alone."""

    @classmethod
    def of(cls, device: object, precision: object) -> "Place":
        """From a user's words."""
        place = cls(str(device).lower(), str(precision).lower())
        for name, given, known in zip(cls._fields, place, (DEVICES, PRECISIONS), strict=True):
            if given not in known:
                raise CannotJudge(f"{name} must be {' or '.join(known)}, not {given!r}")
        return place

    @property
    def tf32(self) -> bool:
        return self == ("cuda", "default")

    @property
    def options(self) -> list[str]:
        """The words of a command that ask for it."""
        changed = [(k, v) for k, v in self._asdict().items() if v != self._field_defaults[k]]
        return [word for name, value in changed for word in (f"--{name}", value)]

    def __str__(self) -> str:
        return f"on {self.device} at {self.precision} precision"


ON_CPU = Place()


class Defect(NamedTuple):
    """A fault to plant while a function runs. `rounding.Rule` says what each kind does."""

    kind: str
    where: str
    size: float


class Call(NamedTuple):
    """One evaluation of a function and its gradients."""

    arguments: dict[str, Any]
    """Trees, passed in order. Their arrays are traced, and any other leaf is a constant."""
    differentiated: tuple[str, ...] = ()
    cotangents: Mapping[str, np.ndarray] = {}
    """By the path of an output, which must have that shape and dtype."""
    keywords: Mapping[str, Any] = {}
    jit: bool = True
    defect: Defect | None = None
    outputs: tuple[str, ...] = ()
    """The paths that are due, if those are not just the cotangents'."""
    tied: Mapping[str, str] = {}
    """Leaves that are the same array as the leaf at another path."""
    dry: bool = False
    """Whether it is only asked if the call raises, so that nothing need be compiled."""
    place: Place = ON_CPU
    """A watched run is on the CPU whatever this says."""

    @property
    def arrays(self) -> Arrays:
        return {k: v for k, v in leaves(self.arguments).items() if isinstance(v, np.ndarray)}

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> "Call":
        """The call with `change` applied to each float array, cotangents included."""

        def visit(path: str, leaf: Any) -> Any:
            return (
                np.asarray(change(leaf))
                if isinstance(leaf, np.ndarray) and is_float(leaf)
                else leaf
            )

        arguments, cotangents = map_leaves(visit, (self.arguments, self.cotangents))
        return self._replace(arguments=arguments, cotangents=cotangents)

    def lifted(self, dtype: str) -> "Call":
        """With float64 in place of `dtype` and of every wider float."""
        return self.changed(
            lambda array: array.astype(float) if UNIT[array.dtype.name] <= UNIT[dtype] else array
        )

    def only(self, paths: Iterable[str]) -> "Call":
        """With no gradients but those in `paths`."""
        varied = tuple(filter(set(paths).__contains__, self.differentiated))
        due, cotangents = self.outputs or (*self.cotangents,), self.cotangents if varied else {}
        return self._replace(differentiated=varied, cotangents=cotangents, outputs=due)

    def apply(
        self, function: Callable[..., Any], arrays: Mapping[str, Any], as_array: Callable[..., Any]
    ) -> dict[str, Any]:
        """The outputs by path, with `arrays` in place of the arguments' own.

        What is no number, such as a model's cache, is left out, and a lone array needs no name.
        """
        arrays = {**arrays, **{path: arrays[first] for path, first in self.tied.items()}}
        result = function(*map_leaves(arrays.get, self.arguments).values(), **self.keywords)
        outputs = {
            path: as_array(leaf) if isinstance(leaf, int | float | np.generic) else leaf
            for path, leaf in leaves(result, "output").items()
            if is_array(leaf) or isinstance(leaf, int | float)
        }
        due = [*(self.outputs or self.cotangents)]
        # A module's state comes second, so its output is one level down.
        for root in ("output", "output[0]"):
            ours, theirs = ([p for p in paths if p.startswith(root)] for paths in (outputs, due))
            if len(ours) == len(theirs) == 1:
                outputs[theirs[0]] = outputs.pop(ours[0])
        if due and outputs.keys() != set(due):
            given = _listed(outputs) if outputs else f"a {type(result).__name__}"
            raise Fault(f"returned {given}, not {_listed(due)}")
        return outputs


class Watch(NamedTuple):
    """Run a call one operation at a time, in float64 wherever it uses `dtype` or a wider float."""

    dtype: str
    unit: float = 0
    """Also estimate each element's error, if every operation rounds by this much."""
    shake: float = 0
    """Instead of estimating those errors, make them: at random, and this many times as large."""
    seed: int | None = 0
    """Without one, errors are made by rounding to fewer bits, so that close values become equal."""
    backward: bool = False
    """Estimate only the errors of operations that a cotangent reaches."""
    rounded: Sequence[float] | np.ndarray = ()
    """The sizes of constants that count as roundings of something."""
    tf32: bool = False
    """Whether matrix products and convolutions may round their operands to TF32."""
    typical: bool = False
    """Whether a sum rounds as long random ones do, and not as badly as it could."""
    trace: Sequence[int] | None = None
    """Answer with a trace, and in place of the values with the arrays of these nodes of it."""


class Answer(NamedTuple):
    """The outputs, and the gradient in each differentiated argument under that argument's path.

    All but `values`, `notes` and `detached` come from a watched run.
    """

    values: Arrays
    notes: tuple[str, ...] = ()
    errors: Mapping[str, np.ndarray] = {}
    constants: tuple[np.ndarray, ...] = ()
    """Those that it used. The first array holds the scalars."""
    operations: Mapping[str, int] = {}
    """How often it ran each operation that rounds."""
    narrowest: str = "float64"
    """The narrowest float that it computed in."""
    asks_epsilon: bool = False
    """Whether it used float64's epsilon, which was then taken for that of the user's dtype."""
    near_kink: bool = False
    """Whether rounding may have decided a comparison or an index."""
    opaque: bool = False
    """Whether it could not be walked through, and counted as one operation."""
    trace: Sequence[Any] = ()
    """Of `trace.Node`."""
    detached: tuple[str, ...] = ()
    """The outputs that torch gives no gradient, if gradients are asked for without cotangents."""


class Fault(Exception):
    """A subject gave no answer of the kind that was asked for. The message is complete."""


def summary(error: BaseException) -> str:
    """An exception in one line."""
    line = str(error).strip().partition("\n")[0]
    return line if isinstance(error, Fault) else f"{type(error).__name__}: {line[:300]}"


def known(dtype: str) -> str:
    """The name, once NumPy knows it. What teaches it bfloat16 takes most of a second to import."""
    if dtype == "bfloat16":
        importlib.import_module("ml_dtypes")
    return dtype


def is_float(array: Any) -> bool:
    """Of any width. NumPy does not count bfloat16 among its floats."""
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def require_outputs(outputs: dict[str, Any], kind: Any, wanted: Mapping[str, Any]) -> None:
    """`wanted` are arrays of the same framework, with the shapes and dtypes that are due."""
    for path, output in outputs.items():
        where = f" as {path}" * (path != "output")
        if not isinstance(output, kind):
            raise Fault(f"returned a {type(output).__name__}{where}, not an array of its framework")
        like = wanted.get(path, output)
        if tuple(output.shape) != tuple(like.shape):
            raise Fault(f"returned shape {tuple(output.shape)}{where}, not {tuple(like.shape)}")
        if output.dtype != like.dtype:
            raise Fault(f"returned dtype {output.dtype}{where}, not {like.dtype}")


def _listed(paths: Iterable[str]) -> str:
    return "one array" if list(paths) == ["output"] else f"a tree of {', '.join([*paths][:3])}"
