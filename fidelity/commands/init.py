"""`fidelity init`: a working suite to start from."""

from pathlib import Path

from fidelity import project
from fidelity.commands.gate import PathLike
from fidelity.errors import CannotJudge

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
    path, here = Path(file), project.find()
    if path.suffix != ".py":
        raise CannotJudge(f"a suite is a Python file, and {path} does not end in .py")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(
                STARTER.replace('"dense-silu"', repr(path.stem)) if here.suites else STARTER
            )
    except OSError as error:
        raise CannotJudge(f"cannot write {error.filename}: {error.strerror}") from None
    here.declare(suites=list(dict.fromkeys(map(here.name_of, [*here.suites, path]))))
    return [
        f"wrote {path}, and named it in {here.root / project.CONFIG}",
        "next: fidelity check, then fidelity record",
    ]
