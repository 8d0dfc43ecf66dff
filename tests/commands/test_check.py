import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import ROOT, write_few_shapes, write_layer

import fidelity
from fidelity import suites
from fidelity.backends.subject import Source
from fidelity.cases.case import Layout, Target
from fidelity.cases.files import encode
from fidelity.ledger import store
from fidelity.search.plan import Task, run_task

EDITS = {
    "normaliser detached": ("total.sum(axis=0)", "jax.lax.stop_gradient(total.sum(axis=0))"),
    "plain clip": ("centre = _clamp(delay, max_delay)", "centre = jnp.clip(delay, 0, max_delay)"),
    "wider sigma": ("jnp.asarray(sigma, delay.dtype)", "jnp.asarray(sigma, delay.dtype) * 1.00002"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_to_sparx_is_blamed_on_sparx(edit, cli, tmp_path):
    """On one of the gate's tasks, which keeps three compilations of the whole gate out of CI."""
    shutil.copytree(ROOT / "sparx", tmp_path / "sparx")
    file = tmp_path / "sparx" / "nn" / "kernels.py"
    assert EDITS[edit][0] in file.read_text()
    file.write_text(file.read_text().replace(*EDITS[edit]))
    layout = Layout("gaussian", Target(), (5, 1, 2, 2, 3))
    _, hard = suites.find("delayed-dense").inputs.corpus(layout)
    Path("probe.npz").write_bytes(encode(hard[2], suite="delayed-dense"))
    output = cli("compare", "probe.npz", env={"PYTHONPATH": str(tmp_path)}, expect=1)
    assert "so sparx is the one that moved" in output
    assert "at fault: sparx\n" in output


def test_a_failure_is_shrunk_saved_and_replayed(cli):
    subject = write_layer("y * (1 + 1e-4 * (len(x) > 2))", "my layer.py")
    output = cli("check", "--subject", subject, "--cases", 50, "--json", "run.json", expect=1)
    assert "smallest case: 3 steps, 1 synapse, delay 0.0, max_delay 0" in output
    assert "--scale window" not in output
    run = json.loads(Path("run.json").read_text())
    assert run["passed"] is False
    replay = shlex.split(run["suites"][0]["failures"][0]["replay"])
    assert "is off by" in cli(*replay[1:], expect=1)
    assert "name it with --subject" in cli(*replay[1:3], expect=2)
    write_layer("y", "my layer.py")
    assert "holds" in cli(*replay[1:])


def test_the_number_of_jobs_changes_nothing(cli):
    options = {"suite": write_few_shapes(), "subject": write_layer(), "cases": 300, "seed": 5}
    runs = [fidelity.check(jobs=jobs, **options) for jobs in (1, 2)]
    assert runs[0].passed
    assert runs[0].suites[0].results == runs[1].suites[0].results


def test_a_jax_layer_that_branches_on_sigma_runs_unjitted_and_says_so(cli):
    Path("branchy.py").write_text(
        "def layer(x, kernel, delay, bias, sigma, max_delay):\n"
        "    return x @ kernel + bias if sigma > 0 else None\n"
    )
    suite = suites.find("delayed-dense").with_subject(Source.parse("jax:branchy.py:layer"))
    tally = run_task(
        suite, Task(Layout("gaussian", Target("float32"), (1, 1, 1, 1, 1)), corpus=True)
    )
    assert tally.cases > 10
    assert not tally.failures
    assert "ran without jit" in str(tally.notes)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("def other(): ...", "defines no function 'layer'"),
        ("import os\ndef layer(*a): os.abort()", "a worker died"),
    ],
)
def test_a_subject_that_cannot_run_is_not_judged(cli, source, message):
    Path("mine.py").write_text(source)
    env = {"PYTHONFAULTHANDLER": ""}
    words = ("check", "--subject", "torch:mine.py:layer", "--jobs", 1, "--json", "run.json")
    assert message in cli(*words, env=env, expect=2)
    assert json.loads(Path("run.json").read_text())["passed"] is False


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--suite", "dense"], "there is no suite 'dense'"),
        (["--suite", "absent", "--suite", "neurons"], "--suite takes one"),
        (["--subject", "dcls", "--subject", "sparx"], "each of dcls, sparx"),
        (["--subject", "mine.py"], "jax:FILE.py:FUNCTION"),
        (["--subject", "jax:absent.py:layer"], "absent.py does not exist"),
        (["--ledger", "nowhere"], "there is no ledger at nowhere"),
        (["--cases", "-1"], "--cases"),
    ],
)
def test_bad_usage_is_exit_2(cli, words, message):
    assert message in cli("check", *words, expect=2)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_no_worker(cli, stop):
    subject = write_layer("open('started', 'w') and __import__('time').sleep(600)")
    command = [sys.executable, "-m", "fidelity", "check", "--subject", subject]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    with subprocess.Popen(command) as process:
        while not Path("started").exists():
            assert process.poll() is None
            time.sleep(0.05)
        workers = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, stop)
        assert process.wait(60) in (130, -signal.SIGKILL)
    assert workers
    _, alive = psutil.wait_procs(workers, timeout=20)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)


def test_help_and_diff_import_no_framework(cli):
    assert store.for_reading(None).path == ROOT / "ledger"
    for words in (["--help"], ["diff"]):
        lines = cli(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).splitlines()
        imports = [line.split()[-1] for line in lines if line.startswith("import time:")]
        assert "typer" in imports
        assert not {"jax", "torch"} & set(imports)


def test_a_transform_is_told_about_the_window_scale_and_passes_on_it(cli):
    transform = (
        "torch.fft.irfft(torch.einsum('fbi,fij->fbj', *(torch.fft.rfft(a, len(x) + max_delay, 0) "
        "for a in (x, shares * kernel))), len(x) + max_delay, 0)[: len(x)] + bias"
    )
    words = ("check", "--suite", write_few_shapes(), "--subject", write_layer(transform))
    words += ("--cases", 200)
    assert "--scale window" in cli(*words, expect=1)
    assert "gaussian-window" in cli(*words, "--scale", "window", "--tables")
