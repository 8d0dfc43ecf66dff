import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest
from distributed import Client, LocalCluster
from support import write_few_shapes, write_layer

import fidelity
from fidelity.search import journal
from fidelity.search.cluster import _forwarder

CASES = 400


@pytest.fixture
def options(cli):
    return {"suite": write_few_shapes(), "subject": write_layer(), "cases": CASES, "seed": 3}


def test_a_cluster_gives_the_local_result_even_if_a_worker_is_killed(options):
    local = fidelity.check(jobs=1, **options).suites[0]
    settings = {
        "n_workers": 2,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings) as cluster, Client(cluster, set_as_default=False) as client:
        victim = min(client.run(os.getpid).values())

        def kill(activity, done, total):
            if done == 5:
                os.kill(victim, signal.SIGKILL)

        def with_other_settings():
            import jax

            jax.config.update("jax_default_matmul_precision", "bfloat16")

        client.run(with_other_settings)
        run = fidelity.check(scheduler=cluster.scheduler_address, progress=kill, **options)
        assert victim not in client.run(os.getpid).values()
        assert run.suites[0].results == local.results
        assert run.suites[0].environment == local.environment
        assert run.suites[0].search == local.search

        client.wait_for_workers(2)
        client.run(
            lambda: os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2"), workers=[min(client.nthreads())]
        )
        with pytest.raises(fidelity.CannotJudge, match=r"environments differ \(ONEDNN_MAX_CPU_ISA"):
            fidelity.check(scheduler=cluster.scheduler_address, **options)


def test_a_scheduler_needs_none_of_our_code():
    task = cloudpickle.dumps(_forwarder())
    refuse = "import sys, pickle; sys.modules['fidelity'] = None; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", refuse], input=task, check=True)


SUITE = """
import fidelity
from by_value import GAIN

def port(x):
    if len(x) == 8:
        from rarely import GAIN as more
        x = x * more
    return x * GAIN

suite = fidelity.Operation(
    "copy", subject=("numpy", port), reference=("numpy", lambda x: x * 1.0), float64=False,
    inputs={"x": fidelity.Input("N")}, output="N", sizes={"N": (1, 9)},
)
"""


def test_an_interrupted_search_resumes_unless_a_module_changed(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("FIDELITY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(journal, "LONG", 40)
    monkeypatch.setattr(journal, "EVERY_SECONDS", 0)
    Path("suite.py").write_text(SUITE)

    def search(by_value=None, rarely=None, stop=False):
        for name, gain in (("by_value", by_value), ("rarely", rarely)):
            if gain:
                Path(f"{name}.py").write_text(f"GAIN = {gain}")
                sys.modules.pop(name, None)

        def watch(activity, done, total):
            if stop and done == total > 1:
                raise KeyboardInterrupt

        with contextlib.suppress(KeyboardInterrupt):
            run = fidelity.check("suite.py", cases=40, jobs=1, progress=watch)
            return run.passed, "resumed an interrupted search" in str(run.suites[0].notes)

    search("1.0", "1.25", stop=True)
    search(rarely="1.0", stop=True)
    assert search() == (True, True)
    assert not list((tmp_path / "cache" / "searches").iterdir())
    search("1.25", stop=True)
    assert search("1.0") == (True, False)
