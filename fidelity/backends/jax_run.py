"""Differentiate a JAX function."""

import functools
import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from fidelity.backends.call import Answer, Call, Place, require_outputs
from fidelity.backends.trace import raised_at
from fidelity.backends.trees import leaves
from fidelity.errors import CannotJudge

NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
MOST_KEPT = 24
"""Every executable holds megabytes."""


@dataclass
class Program:
    """A call for one set of shapes and dtypes, from its arrays and then its cotangents."""

    jaxpr: ClosedJaxpr
    paths: list[str]
    types: list[jax.ShapeDtypeStruct]

    @functools.cached_property
    def compiled(self) -> Callable[..., Any]:
        return jax.jit(jaxpr_as_fun(self.jaxpr)).lower(*self.types).compile()


_programs: dict[Any, Program | Exception] = {}


def device(name: str) -> Any:
    try:
        return jax.devices(name)[0]
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise CannotJudge(f"JAX finds no {name} device here ({cause})") from None


def describe(name: str) -> str:
    return str(device(name).device_kind)


@contextmanager
def placed(place: Place) -> Iterator[None]:
    full = (
        jax.default_matmul_precision("highest") if place.precision == "highest" else nullcontext()
    )
    with jax.default_device(device(place.device)), full:
        yield


def _differentiate(function: Callable[..., Any], call: Call, *operands: Any) -> dict[str, Any]:
    arrays = dict(zip(call.arrays, operands, strict=False))
    cotangents = dict(zip(call.cotangents, operands[len(arrays) :], strict=True))

    def forward(varied: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        outputs = call.apply(function, {**arrays, **varied}, jax.numpy.asarray)
        require_outputs(outputs, jax.Array, cotangents)
        return {path: outputs[path] for path in cotangents}, outputs

    if not call.differentiated:
        return forward({})[1]
    varied = {path: arrays[path] for path in call.differentiated}
    _, pull_back, outputs = jax.vjp(forward, varied, has_aux=True)
    return outputs | pull_back(cotangents)[0]


def _is_wide(arrays: list[np.ndarray], dtypes: list[Any]) -> bool:
    """Whether JAX needs its 64-bit types. It would cut down a large integer in silence."""
    whole = (array for array in arrays if array.dtype.kind in "iu" and array.itemsize == 8)
    return np.dtype(float) in dtypes or any(
        (a != a.astype(a.dtype.kind + "4")).any() for a in whole
    )


def operands(call: Call) -> list[np.ndarray]:
    return [*call.arrays.values(), *call.cotangents.values()]


def program(function: Callable[..., Any], call: Call, dtypes: list[Any]) -> Program:
    """Traced with operands of `dtypes`. What tracing raises is remembered, and raised again."""
    given = leaves(call.arguments) | {(path,): c for path, c in call.cotangents.items()}
    wide = _is_wide([leaf for leaf in given.values() if isinstance(leaf, np.ndarray)], dtypes)
    fixed = [(k, v.shape if isinstance(v, np.ndarray) else repr(v)) for k, v in given.items()]
    settings = jax.default_device.value, jax.default_matmul_precision.value
    key = (
        function,
        settings,
        wide,
        *dtypes,
        *fixed,
        call.differentiated,
        tuple(call.outputs),
        *call.keywords.items(),
    )
    if key not in _programs:
        if len(_programs) == MOST_KEPT:
            del _programs[next(iter(_programs))]
        trace = functools.partial(_trace, function, call, dtypes)
        found = trace()
        if isinstance(found, TypeError | ValueError) and not isinstance(found, NEEDS_VALUES):
            # While anything holds JAX's copy of a NumPy constant, JAX reuses that copy, even when
            # float64 has been switched on or off since.
            del found
            _programs.clear()
            jax.clear_caches()
            gc.collect()
            found = trace()
        _programs[key] = found
    if isinstance(found := _programs[key], Exception):
        raise found.with_traceback(None)
    return found


def forget() -> None:
    _programs.clear()


def _trace(function: Callable[..., Any], call: Call, dtypes: list[Any]) -> Program | Exception:
    try:
        with jax.enable_x64(_is_wide(operands(call), dtypes)):
            types = [
                jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(dtype))
                for array, dtype in zip(operands(call), dtypes, strict=True)
            ]
            differentiate = functools.partial(_differentiate, function, call)
            traced, shapes = jax.make_jaxpr(differentiate, return_shape=True)(*types)
            constants = [np.array(c) if isinstance(c, np.ndarray) else c for c in traced.consts]
            return Program(ClosedJaxpr(traced.jaxpr, constants), sorted(shapes), types)
    except Exception as error:
        raised_at(error)
        return error.with_traceback(None)


def run(function: Callable[..., Any], call: Call) -> Answer:
    arrays, notes = operands(call), []
    dtypes = [array.dtype for array in arrays]
    with placed(call.place), jax.enable_x64(_is_wide(arrays, dtypes)):
        if call.jit and jax.config.values["jax_disable_jit"]:
            notes.append("ran without jit, which is disabled")
        elif call.jit:
            try:
                traced = program(function, call, dtypes)
            except NEEDS_VALUES:
                notes.append("ran without jit, since it branches on the values of its inputs")
            else:
                if call.dry:
                    return Answer({})
                pairs = zip(arrays, traced.types, strict=True)
                results = traced.compiled(*(a.astype(due.dtype, copy=False) for a, due in pairs))
                return Answer(dict(zip(traced.paths, map(np.asarray, results), strict=True)))
        values = _differentiate(function, call, *jax.device_put(arrays))
    return Answer({path: np.asarray(value) for path, value in values.items()}, tuple(notes))


def has_float16() -> bool:
    try:
        jax.numpy.asarray(np.ones(3, np.float32)).astype(np.float16).block_until_ready()
    except jax.errors.JaxRuntimeError:
        return False
    return True
