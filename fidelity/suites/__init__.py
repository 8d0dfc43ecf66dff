"""The suites that ship with the harness, imported only when they are asked for."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import pkgutil
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from fidelity.errors import CannotJudge

if TYPE_CHECKING:
    from fidelity.suite import Suite

BUILT_IN = {
    "delayed-dense": "delayed_dense.suite",
    "delayed-dense-extended": "delayed_dense.extended",
    "delayed-dense-variants": "variants.layer",
    "neurons": "neurons.suite",
    "learned-tau": "variants.neurons",
    "snn-delays": "snn_delays.suite",
    "explorer": "explorer.suite",
}
DEFAULT = "delayed-dense"
SITE = {name: Path(__file__).parent / name.replace("-", "_") / "site" for name in BUILT_IN}
"""What a suite adds to the site of a ledger that records it, if that folder exists."""


class NotInstalled(CannotJudge):
    """A suite needs an optional package."""


def find(name: str) -> Suite:
    """A built-in suite, one of the project's, or the one in a Python file."""
    from fidelity.suites import own

    if name.lower().endswith(".py"):
        first, *more = own.in_file(Path(name))
        if more:
            raise CannotJudge(
                f"{name} has several suites; list it under [tool.fidelity] and name one"
            )
        return first
    if name.lower() not in BUILT_IN:
        listed = {key.lower(): suite for key, suite in own.declared().items()}
        if name.lower() not in listed:
            known = ", ".join([*listed, *BUILT_IN])
            raise CannotJudge(f"there is no suite {name!r}; give its FILE.py, or one of {known}")
        return listed[name.lower()]
    require(name := name.lower())
    return pkgutil.resolve_name(f"fidelity.suites.{BUILT_IN[name]}:SUITE")


def require(name: str) -> None:
    if name in ("neurons", "learned-tau", "snn-delays") and not importlib.util.find_spec(
        "spikingjelly"
    ):
        remedy = "pip install --no-deps spikingjelly==2.0.0 loguru"
        raise NotInstalled(f"the suite {name} needs spikingjelly: {remedy}")
    if name in ("delayed-dense-variants", "learned-tau") and _nnx_is_broken():
        raise NotInstalled(
            f"the suite {name} needs Flax NNX, which up to 0.12.12 does not import under jax 0.12: "
            "upgrade flax, or pip install 'jax<0.12'"
        )
    if name == "explorer" and not shutil.which("node"):
        raise NotInstalled(f"the suite {name} needs node: install Node.js")


def _nnx_is_broken() -> bool:
    """By the versions, since only the workers import a framework."""
    jax, flax = (Version(importlib.metadata.version(name)) for name in ("jax", "flax"))
    return jax >= Version("0.12") and flax <= Version("0.12.12")


def named_by_data(name: str) -> str:
    """A suite's name as a data file gives it, which must never lead to running another file."""
    if name.lower().endswith(".py"):
        raise CannotJudge(f"a data file may not name code to run ({name}); pass it with --suite")
    return name
