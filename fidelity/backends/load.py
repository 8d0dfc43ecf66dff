"""Load a plain function from a file, and run it with its own framework."""

import hashlib
import importlib.metadata
import platform
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fidelity.backends import limits
from fidelity.backends.call import Answer, Call, Fault, Watch, is_float, summary
from fidelity.backends.floats import EPSILON
from fidelity.backends.rounding import Rule, Step
from fidelity.backends.siblings import make_importable
from fidelity.backends.trees import map_leaves

FRAMEWORKS = ("jax", "torch", "numpy")
OURS = "sparx-fidelity"

Runner = Callable[[Call, Watch | None], Answer]


def load(framework: str, path: str, name: str) -> Runner:
    """Import the file at `path` and wrap its function `name`."""
    importlib.import_module(framework)
    file = Path(path)
    alias = "_subject_" + hashlib.sha256(path.encode()).hexdigest()[:12]
    if alias not in sys.modules:
        make_importable(file)
        module = type(sys)(alias)
        module.__file__ = path
        sys.modules[alias] = module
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


def wrap(framework: str, given: Callable[..., Any]) -> Runner:
    plain = importlib.import_module(f"fidelity.backends.{framework}_run").run

    def function(*arguments: Any, **keywords: Any) -> Any:  # hashable, whatever `given` is
        return given(*arguments, **keywords)

    literal: list[bool] = []  # once known: whether float64's epsilon is typed in, or from `finfo`

    def run(call: Call, watch: Watch | None) -> Answer:
        if watch is None:
            return plain(function, call)
        if framework == "numpy":
            with np.errstate(all="ignore"):
                return _as_one_step(lambda c: plain(function, c), call, watch)
        walk = importlib.import_module(f"fidelity.backends.{framework}_walk").walk
        with np.errstate(all="ignore"):
            try:
                answer = walk(function, call, Rule(watch, call.defect, any(literal)))
                if answer.asks_epsilon and not literal:
                    narrow = call.changed(lambda array: array.astype(watch.dtype))
                    found = walk(function, narrow, Rule(Watch("float64"))).constants[0]
                    literal.append(EPSILON in np.abs(found))
                    return run(call, watch) if any(literal) else answer
                return answer
            except Fault:
                raise
            except Exception as error:
                limits.require_memory(error, "a run in float64")
                return _as_one_step(lambda c: plain(function, c), call, watch, summary(error))

    return run


def _as_one_step(
    plain: Callable[[Call], Answer], call: Call, watch: Watch, why: str = ""
) -> Answer:
    """A function that cannot be walked through counts as one operation.

    That is in the user's dtype, unless it is NumPy's and shows that it computes in float64.
    """
    if watch.trace is not None:
        return Answer({})
    values, rule = plain(call).values, Rule(watch, call.defect)
    floats = [path for path, value in values.items() if is_float(value)]
    given = {p: a for p, a in {**call.arrays, **call.cotangents}.items() if is_float(a)}

    def run(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        new = {p: x.astype(a.dtype) for (p, a), x in zip(given.items(), operands, strict=True)}
        arguments = map_leaves(new.get, call.arguments)
        moved = call._replace(arguments=arguments, cotangents={p: new[p] for p in call.cotangents})
        found = plain(moved).values
        return [found[path].astype(float) for path in floats]

    operands = [array.astype(float) for array in given.values()]
    results, errors = [values[path].astype(float) for path in floats], [None] * len(operands)
    wide = not why and watch.unit and _feels_float64(run, operands, results)
    op = Step("function", "other", operands, [*errors], results, run, watch.dtype)
    op = op._replace(dtype="float64") if wide else op
    moved, estimates = rule(op)
    found, bounds = dict(zip(floats, moved, strict=True)), dict(zip(floats, estimates, strict=True))
    rule.near_kink = True
    rule.opaque = True
    note = f"was measured as a single operation ({why or 'NumPy has none to walk through'})"
    return rule.answer(values | found, bounds, note)


def _feels_float64(
    run: Callable[..., list[np.ndarray]], operands: list[np.ndarray], results: list[np.ndarray]
) -> bool:
    """A cast to float32 anywhere inside makes a function a staircase, whose steps are flat."""
    rng = np.random.default_rng(0)
    noise = [operand * rng.uniform(-1, 1, operand.shape) for operand in operands]
    far, near = (
        run([operand + each * size for operand, each in zip(operands, noise, strict=True)])
        for size in (2.0**-22, 2.0**-34)
    )
    for result, a, b in zip(results, far, near, strict=True):
        moved = np.abs(a - result) > 0
        if (np.abs((a - result) - 2**12 * (b - result)) > np.abs(a - result) / 64)[moved].sum() > (
            moved.sum() / 4
        ):
            return False
    return True


def facts(
    libraries: Sequence[str], lent: Sequence[str], framework: str = "", device: str = "cpu"
) -> dict[str, str]:
    """The versions and settings of what this interpreter has loaded.

    `framework` must have the `device`.
    """
    found = {"python": platform.python_version()}
    for name in ("numpy", "jax", "jaxlib", "flax", "torch", *libraries):
        if name in sys.modules:
            found[name] = importlib.metadata.version(name)
    found |= {name: _provider(name) for name in lent if name in sys.modules}
    if jax := sys.modules.get("jax"):
        found["jax device"] = jax.devices("cpu")[0].device_kind
        found["jax matmul precision"] = str(jax.config.jax_default_matmul_precision)
    if torch := sys.modules.get("torch"):
        found["instruction set"] = torch.backends.cpu.get_cpu_capability()
        found["torch device"] = torch.get_default_device().type
        try:
            level = torch.get_float32_matmul_precision()
        except RuntimeError:  # a subject has used the newer settings, which an older torch lacks
            level = "medium" if torch.backends.mkldnn.matmul.fp32_precision == "bf16" else "high"
        found["torch matmul precision"] = level
    if device != "cpu":
        runs = importlib.import_module(f"fidelity.backends.{framework}_run")
        found[f"{framework} {device} device"] = runs.describe(device)
    return found


def _provider(package: str) -> str:
    """Whose `package` was loaded, judged by where it is. Other distributions may use our names."""
    home = Path(str(sys.modules[package].__file__)).parents[1]
    if home.samefile(Path(__file__).parents[2]):
        return OURS
    for distribution in importlib.metadata.distributions(path=[str(home)]):
        if f"{package}/__init__.py" in (distribution.read_text("RECORD") or ""):
            return f"{distribution.name} {distribution.version}"
    return "a copy that no distribution installed"
