"""Load a plain function from a file, and differentiate it with its own framework.

This file needs only NumPy and that framework, and imports nothing else of `fidelity`.
"""

import functools
import hashlib
import importlib.metadata
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Call(NamedTuple):
    """One evaluation of a subject."""

    arguments: dict[str, Any]
    """Passed in order. Arrays are traced; anything else is a constant."""
    differentiated: tuple[str, ...]
    cotangent: np.ndarray | None
    """Also gives the output's shape and dtype. Without one, the function returns the values."""
    keywords: tuple[tuple[str, Any], ...] = ()
    jit: bool = True


Values = dict[str, np.ndarray]
"""The `"output"`, and the gradient in each differentiated argument under that argument's name."""

Driver = Callable[[Call], Values]


class WrongOutput(Exception):
    """A subject returned something other than the array that was asked for."""


def summary(error: BaseException) -> str:
    """An exception in one line."""
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, WrongOutput):
        return first_line
    return f"{type(error).__name__}: {first_line[:300]}"


def facts() -> dict[str, str]:
    """The versions and settings of what this interpreter has loaded."""
    found = {"python": platform.python_version()}
    for name in ("numpy", "jax", "jaxlib", "flax", "torch", "DCLS", "spikingjelly"):
        if name in sys.modules:
            found[name] = importlib.metadata.version(name)
    if sparx := sys.modules.get("sparx"):
        found["sparx"] = _provider(Path(str(sparx.__file__)))
    if jax := sys.modules.get("jax"):
        found["jax device"] = jax.devices()[0].device_kind
        found["jax matmul precision"] = str(jax.config.jax_default_matmul_precision)
    if torch := sys.modules.get("torch"):
        found["instruction set"] = torch.backends.cpu.get_cpu_capability()
        found["torch device"] = torch.get_default_device().type
        found["torch matmul precision"] = torch.get_float32_matmul_precision()
    return found


def _provider(file: Path) -> str:
    """Which `sparx` was loaded, judged by where its file is. Two distributions use that name."""
    if file.parents[1].samefile(Path(__file__).parents[2]):
        return "sparx-fidelity"
    for distribution in importlib.metadata.distributions(path=[str(file.parents[1])]):
        if "sparx/__init__.py" in (distribution.read_text("RECORD") or ""):
            return f"{distribution.name} {distribution.version}"
    return "a copy that no distribution installed"


def load(framework: str, path: str, name: str) -> Driver:
    """Import the file at `path` and wrap its function `name`."""
    importlib.import_module(framework)
    file = Path(path)
    alias = "_subject_" + hashlib.sha256(path.encode()).hexdigest()[:12]
    if alias not in sys.modules:
        module = type(sys)(alias)
        module.__file__ = path
        sys.modules[alias] = module
        sys.path.append(str(file.parent))
        try:
            # Compiled from source: cached bytecode can miss an edit made within the same second.
            exec(compile(file.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[alias]
            raise
    function = getattr(sys.modules[alias], name, None)
    if not callable(function):
        raise ImportError(f"it defines no function {name!r}")
    return wrap(framework, function)


def wrap(framework: str, function: Callable[..., Any]) -> Driver:
    return {"jax": _jax_driver, "torch": _torch_driver}[framework](function)


def _require_like(output: Any, kind: Any, cotangent: Any) -> None:
    if not isinstance(output, kind):
        raise WrongOutput(f"returned a {type(output).__name__}, not an array of its framework")
    if tuple(output.shape) != tuple(cotangent.shape):
        raise WrongOutput(f"returned shape {tuple(output.shape)}, not {tuple(cotangent.shape)}")
    if output.dtype != cotangent.dtype:
        raise WrongOutput(f"returned dtype {output.dtype}, not {cotangent.dtype}")


def _jax_driver(function: Callable[..., Any]) -> Driver:
    import jax

    def evaluate(call: Call, arrays: Values, cotangent: Any) -> dict[str, Any]:
        def forward(varied: Values) -> Any:
            arguments = call.arguments | arrays | varied
            return function(*arguments.values(), **dict(call.keywords))

        if cotangent is None:
            return forward({})
        output, pull_back = jax.vjp(forward, {name: arrays[name] for name in call.differentiated})
        _require_like(output, jax.Array, cotangent)
        return {"output": output, **pull_back(cotangent)[0]}

    compiled: dict[Any, Callable[..., Any]] = {}
    needs_values = (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError)

    def run(call: Call) -> Values:
        arrays = {k: v for k, v in call.arguments.items() if isinstance(v, np.ndarray)}
        signature = (
            *((v.shape, v.dtype) if k in arrays else v for k, v in call.arguments.items()),
            call.differentiated,
            call.keywords,
            call.jit,
        )

        def unjitted(*operands: Any) -> Any:
            return evaluate(call, *jax.device_put(operands))

        if signature not in compiled:
            if len(compiled) == 12:  # every executable holds megabytes
                del compiled[next(iter(compiled))]
            compiled[signature] = (
                jax.jit(functools.partial(evaluate, call)) if call.jit else unjitted
            )
        with jax.enable_x64(any(array.dtype == np.float64 for array in arrays.values())):
            try:
                values = compiled[signature](arrays, call.cotangent)
            except needs_values:
                # A function may branch on a value, as in `if sigma == 0`. It then runs unjitted.
                compiled[signature] = unjitted
                values = compiled[signature](arrays, call.cotangent)
        return {name: np.asarray(value) for name, value in values.items()}

    return run


def _torch_driver(function: Callable[..., Any]) -> Driver:
    import torch

    def run(call: Call) -> Values:
        arguments = {
            name: torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
            for name, value in call.arguments.items()
        }
        varied = [arguments[name].requires_grad_() for name in call.differentiated]
        output = function(*arguments.values(), **dict(call.keywords))
        if call.cotangent is None:
            return {name: torch.as_tensor(v).numpy(force=True) for name, v in output.items()}
        cotangent = torch.from_numpy(call.cotangent.copy())
        _require_like(output, torch.Tensor, cotangent)
        pull_back = functools.partial(torch.autograd.grad, materialize_grads=True)
        gradients = pull_back(output, varied, cotangent) if varied else ()
        values = {"output": output, **dict(zip(call.differentiated, gradients, strict=True))}
        return {name: value.numpy(force=True) for name, value in values.items()}

    return run
