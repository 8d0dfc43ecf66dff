import os
import signal

import pytest
from distributed import Client, LocalCluster
from support import write_layer

import fidelity
from fidelity.search import journal

CASES = 400


@pytest.fixture
def options(cli):
    return {"subject": write_layer(), "cases": CASES, "seed": 3}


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

        run = fidelity.check(scheduler=cluster.scheduler_address, progress=kill, **options)
        assert victim not in client.run(os.getpid).values()
        assert run.suites[0].results == local.results
        assert run.suites[0].search == local.search

        client.wait_for_workers(2)
        client.run(
            lambda: os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2"), workers=[min(client.nthreads())]
        )
        with pytest.raises(fidelity.CannotJudge, match=r"environments differ \(ONEDNN_MAX_CPU_ISA"):
            fidelity.check(scheduler=cluster.scheduler_address, **options)


def test_an_interrupted_search_resumes_unless_the_code_changed(options, monkeypatch, tmp_path):
    monkeypatch.setenv("FIDELITY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(journal, "LONG", CASES)
    monkeypatch.setattr(journal, "EVERY_SECONDS", 0)

    def search(stop=None):
        seen = []

        def watch(activity, done, total):
            seen.append(done)
            if done == stop:
                raise KeyboardInterrupt

        return fidelity.check(jobs=1, progress=watch, **options).suites[0].results, seen[1]

    with pytest.raises(KeyboardInterrupt):
        search(stop=20)
    write_layer("y + 0")
    whole, first = search()
    assert first == 1
    write_layer()
    assert search() == (whole, 21)
    assert not list((tmp_path / "cache" / "searches").iterdir())
