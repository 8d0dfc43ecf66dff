from pathlib import Path

import pytest
from support import write_few_shapes, write_layer

import fidelity
from fidelity.ledger.store import Ledger


def contents():
    return {file: file.read_bytes() for file in Path("ledger").rglob("*") if file.is_file()}


def verdicts(run):
    return {(r.mode, r.quantity): r.verdict for r in run.suites[0].results}


def test_a_team_gates_its_own_layer(cli):
    options = {"suite": write_few_shapes(), "subject": write_layer(), "ledger": "ledger", "jobs": 1}
    assert fidelity.record(cases=3000, **options).recorded == 1
    recorded = contents()
    assert fidelity.record(cases=3000, **options).recorded is None
    options["cases"] = 0
    assert set(verdicts(fidelity.check(**options)).values()) == {"identical"}
    assert "name what to judge with --subject" in cli("check", expect=2)

    write_layer("y + (y.detach() * (1 + 2**-23) - y.detach()) * (len(x) == 2)")  # a few bits
    output = cli(
        "check",
        "--suite",
        options["suite"],
        "--subject",
        options["subject"],
        "--cases",
        0,
        env={"XLA_FLAGS": "--a"},
    )
    assert "bits changed" in output
    assert "XLA_FLAGS: absent -> --a" in output

    write_layer("y + (y.detach() * (1 + 2**-23) - y.detach())")  # under the tolerance
    run = fidelity.check(**options)
    Path("run.json").write_text(run.model_dump_json())
    assert fidelity.diff("run.json").changes[0].what == "drifted"
    drifted = verdicts(run)
    assert drifted["deployed", "output"] == "drifted"
    assert "broken" not in drifted.values()

    write_layer("y * 1.001")
    assert not fidelity.record(reason="faster", **options).passed
    assert contents() == recorded

    write_layer("y + (y.detach() * (1 + 5 * 2**-23) - y.detach())")  # under the ceiling
    with pytest.raises(fidelity.CannotJudge, match="loosening needs --reason"):
        fidelity.record(**options)
    assert contents() == recorded
    assert fidelity.record(reason="[bold]faster\x1b[2J", **options).recorded == 2

    (section,) = Ledger.open(Path("ledger")).head.sections
    assert len(section.regressions) > len(list(Path("failures").iterdir())) > 0
    assert all(row.tolerance <= row.ceiling for row in section.rows)
    output = cli("diff")
    assert r"reason: [bold]faster\x1b[2J" in output
    assert output.splitlines()[3].endswith("loosened")
    fidelity.rename(options["subject"], write_layer(name="other.py"))
    assert fidelity.diff(1).reason.startswith("revision 2: [bold]faster")
