"""Each job of the harness through Python, the command line and pytest, at a size and ten times it.

Every run is a new process with an empty cache, in a project that `fidelity init` made.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import layer_sides
import numpy as np
from report import lengthen

import fidelity
from fidelity.commands.init import STARTER

AGREE = """
import fidelity, jax, numpy as np, torch

def test():
    x = np.random.default_rng(0).standard_normal({size}, "f4")
    fidelity.assert_agree(("jax", jax.nn.silu), ("torch", torch.nn.functional.silu), x)
"""
PROPERTY = """
import fidelity
from hypothesis import given, settings

agreement = fidelity.Property("dense-silu")

@settings(deadline=None, max_examples={size}, derandomize=True)
@given(agreement.cases("plain", "float32"))
def test(cases):
    agreement.assert_holds(cases)
"""


def edited(old: str, new: str) -> Callable[[int], Any]:
    text = STARTER.replace(old, new)
    return lambda size: Path("fidelity_suite.py").write_text(text.replace("SIZE", str(size)))


def wrong(size: int) -> None:
    text = STARTER.replace("jax.nn.silu(x @ weight)", "jax.nn.silu(x @ weight) + (x.sum() > 3)")
    Path("fidelity_suite.py").write_text(text.replace("(1, 256)", f"(1, {size})"))


def recorded(revisions: int) -> None:
    edited('output="B O",', 'output="B O", shapes=[{}],')(0)
    fidelity.record(cases=0, jobs=1)
    lengthen(Path("ledger"), revisions)


def renamed(revisions: int) -> None:
    recorded(revisions)
    edited("dense-silu", "new")(0)


def case_file(batch: int) -> None:
    x, kernel, delay, _ = layer_sides.operands((100, batch, 140, 256, 25))
    np.savez("case.npz", x=x, kernel=kernel, delay=delay, sigma=0.5, max_delay=24)


def a_test(text: str) -> Callable[[int], Any]:
    return lambda size: Path("test_it.py").write_text(text.format(size=size))


class Job(NamedTuple):
    size: int
    unit: str
    prepare: Callable[[int], Any]
    python: str
    command: str = ""
    pytest: str = ""
    status: int = 0


cases = edited('output="B O",', 'output="B O", cases=SIZE,')
JOBS = {
    "check": Job(300, "cases", cases, "check()", "check", "--fidelity"),
    "check, failing": Job(256, "inputs", wrong, "check()", "check", "--fidelity", 1),
    "record": Job(300, "cases", int, "record(cases=SIZE)", "record --cases SIZE"),
    "compare": Job(3, "recordings", case_file, "compare('case.npz')", "compare case.npz"),
    "audit": Job(200, "cases", int, "audit(cases=SIZE)", "audit --cases SIZE", status=1),
    "selftest": Job(
        30,
        "cases",
        cases,
        "selftest('dense-silu', quick=True)",
        "selftest --suite dense-silu --quick",
    ),
    "report": Job(100, "revisions", recorded, "report('site')", "report --out site"),
    "diff": Job(100, "revisions", recorded, "diff()", "diff"),
    "rename": Job(
        100, "revisions", renamed, "rename('dense-silu', 'new')", "rename dense-silu new"
    ),
    "init": Job(1, "file", int, "init('other.py')", "init other.py"),
    "assert_agree": Job(300_000, "elements", a_test(AGREE), "", pytest="test_it.py"),
    "Property": Job(10, "examples", a_test(PROPERTY), "", pytest="test_it.py"),
}


def seconds(job: Job, size: int) -> list[str]:
    """For each interface, in a copy of one prepared folder."""
    code = (
        f"import fidelity; fidelity.{job.python}" if job.python else "import test_it as t; t.test()"
    )
    runs = [
        (["-c", code.replace("SIZE", str(size))], 0),
        (
            job.command and ["-m", "fidelity", *job.command.replace("SIZE", str(size)).split()],
            job.status,
        ),
        (job.pytest and ["-m", "pytest", job.pytest], job.status),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        (project := Path(scratch, "project")).mkdir()
        os.chdir(project)
        fidelity.init()
        job.prepare(size)
        os.chdir(Path.home())
        return [
            f"{timed(words, status, project, Path(scratch, str(n))):.1f}" if words else ""
            for n, (words, status) in enumerate(runs)
        ]


def timed(words: Any, status: int, project: Path, folder: Path) -> float:
    shutil.copytree(project, folder)
    env, started = os.environ | {"FIDELITY_CACHE": f"{folder}-cache"}, time.perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=folder, env=env, capture_output=True)
    assert done.returncode == status, done
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*JOBS])
    print("| Job | Size | Python | Command line | pytest |")
    for name in parser.parse_args().jobs:
        job = JOBS[name]
        small, large = seconds(job, job.size), seconds(job, 10 * job.size)
        cells = [f"{a}, {b}" * bool(a) for a, b in zip(small, large, strict=True)]
        print(f"| `{name}` | {job.size:,} {job.unit} | {' | '.join(cells)} |", flush=True)
