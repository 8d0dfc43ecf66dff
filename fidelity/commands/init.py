"""`fidelity init`: a working suite to start from."""

import json
import os
from pathlib import Path

from fidelity.commands.gate import PathLike
from fidelity.errors import CannotJudge
from fidelity.ledger.store import project_root
from fidelity.suites import project

STARTER = '''\
"""Replace the two functions and the inputs with your own, then run `fidelity check`."""

import jax
import torch

import fidelity


def in_jax(x, weight):
    return jax.nn.silu(x @ weight)


def in_torch(x, weight):
    return torch.nn.functional.silu(x @ weight)


suite = fidelity.Operation(
    "dense-silu",
    subject=("jax", in_jax),
    reference=("torch", in_torch),
    inputs={"x": fidelity.Input("B I", -4, 4), "weight": fidelity.Input("I O", -1, 1)},
    output="B O",
    sizes={"I": (1, 256)},
)
'''


def init(file: PathLike = "fidelity_suite.py") -> list[str]:
    """Write the starter and name it in pyproject.toml. Returns lines that say what comes next."""
    path, config = Path(file), project_root() / "pyproject.toml"
    if path.suffix != ".py":
        raise CannotJudge(f"a suite is a Python file, and {path} does not end in .py")
    project.files()  # refuses a pyproject.toml that cannot be read
    entry = json.dumps(Path(os.path.relpath(path, config.parent)).as_posix(), ensure_ascii=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(STARTER)
        if config.exists() and b"fidelity]" in config.read_bytes():
            return [
                f"wrote {path}",
                f"next: add {entry} to suites under [tool.fidelity] in {config}",
            ]
        with config.open("a", encoding="utf-8") as stream:
            stream.write(f"\n[tool.fidelity]\nsuites = [{entry}]\n")
    except OSError as error:
        raise CannotJudge(f"cannot write {error.filename}: {error.strerror}") from None
    return [f"wrote {path}, and named it in {config}", "next: fidelity check, then fidelity record"]
