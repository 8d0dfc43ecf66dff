"""The whole default `fidelity check`, cold and then warm, beside that of another checkout."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(checkout: Path, cache: str) -> float:
    print(f"in {checkout.name}:", flush=True)
    env = os.environ | {"FIDELITY_CACHE": cache, "PYTHONPATH": str(checkout)}
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fidelity", "check"], cwd=checkout, env=env, check=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="such as a git worktree of the last release")
    other = parser.parse_args().other.resolve()
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        base = seconds(other, theirs)
        cold, warm = (seconds(Path(__file__).resolve().parents[1], ours) for _ in range(2))
    print(f"the other, cold: {base:.0f} s")
    for name, ours_took in (("cold", cold), ("warm", warm)):
        print(f"this, {name}: {ours_took:.0f} s, or {ours_took / base:.2f} times that")
