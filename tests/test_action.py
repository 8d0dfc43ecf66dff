"""The steps of the GitHub action, run as a runner would."""

import os
import subprocess
import sys
from pathlib import Path

import yaml
from support import ROOT

SUITE = """
import fidelity

suite = fidelity.Operation(
    "twice", subject=("numpy", lambda x: 2.001 * x), reference=("numpy", lambda x: x + x),
    inputs={"x": fidelity.Input("N")}, output="N", shapes=[{"N": 3}], cases=0,
)
"""


def test_a_failing_gate_is_summarised_and_its_site_and_cases_are_there_to_upload(tmp_path):
    (tmp_path / "my $suite.py").write_text(SUITE)
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PIP_NO_INDEX": "1",
        "RUNNER_TEMP": str(tmp_path / "runner temp"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "GITHUB_OUTPUT": str(tmp_path / "output"),
        "GITHUB_ACTION_PATH": str(ROOT),
        "ARGS": '--suite "my $suite.py" --json mine.json --failures cases',
    }
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    statuses = [
        subprocess.call(
            ["bash", "-eo", "pipefail", "-c", step["run"]], cwd=tmp_path, env=os.environ | variables
        )
        for step in steps
        if "run" in step
    ]
    assert statuses == [0, 1]
    assert "another function" in (tmp_path / "summary").read_text()
    upload = tmp_path / "runner temp" / "fidelity"
    assert all([*upload.glob(name)] for name in ("site/index.html", "failures/*.npz", "junit.xml"))
