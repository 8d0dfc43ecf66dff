import gc
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

jax.config.update("jax_num_cpu_devices", 4)  # for the sharding tests

# Each worker imports the frameworks, so commands take one unless a test asks for more.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"

gc.set_threshold(100_000)  # as in a worker

settings.register_profile(
    "suite", deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("suite")

ROOT = Path(__file__).parents[1]


@pytest.fixture
def unoptimised():
    """For tests of structure, which spend their time compiling and do not look at roundings."""
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real recordings and trained parameters are not beside this checkout")
    return folder


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run `fidelity` in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words, env=None, expect=0):
        done = subprocess.run(
            [sys.executable, "-m", "fidelity", *map(str, words)],
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run
