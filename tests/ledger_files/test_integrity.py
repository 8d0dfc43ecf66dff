import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from support import ROOT
from writer import add

from fidelity.errors import CannotJudge
from fidelity.ledger import readme
from fidelity.ledger.schema import Revision, content_hash
from fidelity.ledger.store import Ledger

HERE = Path(__file__).parent


@pytest.fixture
def ledger(tmp_path):
    for n in range(3):
        add(tmp_path / "ledger", f"reason {n}")
    return tmp_path / "ledger"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def rehash(file):
    content = json.loads(file.read_text()) | {"reason": "rewritten"}
    file.write_text(json.dumps(content | {"hash": content_hash(content)}))


def swap(file):
    other = file.with_name("0003.json")
    first, second = file.read_bytes(), other.read_bytes()
    file.write_bytes(second)
    other.write_bytes(first)


def conflict(file):
    file.write_text(f"{'<' * 7} ours\n{file.read_text()}{'=' * 7}\n{'>' * 7} theirs\n")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("revisions/0001.json", lambda f: edit(f, '"tolerance": ', '"tolerance": 1'), "was edited"),
        ("revisions/0002.json", rehash, "does not follow"),
        ("revisions/0003.json", rehash, "is not the revision"),
        ("revisions/0001.json", Path.unlink, "is missing"),
        ("revisions/0003.json", Path.unlink, "is missing"),
        ("revisions/0002.json", swap, "out of order"),
        ("revisions/0003.json", lambda f: os.truncate(f, 300), "half-written"),
        ("revisions/0003.json", conflict, "Two branches both recorded.*fidelity record"),
        ("revisions/0003 (2).json", Path.touch, "Two branches both recorded"),
        ("revisions/0003.json", lambda f: edit(f, '"format": 2', '"format": 3'), "upgrade"),
        ("HEAD", conflict, "merge-conflict markers"),
        ("HEAD", Path.unlink, "is missing"),
        ("cases", Path.unlink, "is missing"),
        ("cases", lambda f: f.write_bytes(f.read_bytes() + b"0"), "was altered"),
    ],
)
def test_damage_is_refused_by_name(ledger, name, damage, message):
    file = min((ledger / name).iterdir()) if name == "cases" else ledger / name
    damage(file)
    with pytest.raises(CannotJudge, match=message) as error:
        Ledger.open(ledger)
    assert str(file) in str(error.value)


def test_damage_is_exit_2(ledger, cli):
    (ledger / "revisions" / "0002.json").unlink()
    for command in ("check", "record", "diff"):
        assert "0002.json is missing" in cli(command, expect=2)


def test_crlf_is_not_damage(ledger):
    before = Ledger.open(ledger).revisions
    for file in [*ledger.glob("revisions/*"), ledger / "HEAD", ledger / "README.md"]:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert Ledger.open(ledger).revisions == before


def write_in_process(*arguments):
    return subprocess.Popen([sys.executable, HERE / "writer.py", *map(str, arguments)])


@pytest.mark.parametrize("existing", [0, 3])
def test_a_kill_at_each_step_loses_nothing(ledger, tmp_path, existing):
    before = Ledger.open(ledger).revisions[:existing]
    for step in range(1, 99):
        copy = tmp_path / f"copy{step}"
        if existing:
            shutil.copytree(ledger, copy)
        survived = write_in_process(copy, "doomed", 1, step).wait() == 0
        assert Ledger.open(copy).revisions[:existing] == before
        add(copy, "afterwards")
        assert (copy / "README.md").read_text() == readme.render(Ledger.open(copy))
        assert not list(copy.rglob("*.partial"))
        if survived:
            break
    assert 8 < step < 98


@pytest.mark.parametrize("room", range(4))
def test_a_full_disk_changes_nothing(ledger, monkeypatch, room):
    before = {file: file.read_bytes() for file in ledger.rglob("*.*") if file.is_file()}
    calls = iter(range(99))

    def fsync(descriptor):
        if next(calls) == room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(CannotJudge, match="No space left"):
        add(ledger, "too much")
    assert {file: file.read_bytes() for file in ledger.rglob("*.*") if file.is_file()} == before


def test_two_writers_both_land_while_a_reader_looks_on(tmp_path):
    writers = [write_in_process(tmp_path, name, 10, 0) for name in "ab"]
    while any(writer.poll() is None for writer in writers):
        Ledger.open(tmp_path)
    assert sorted(r.reason for r in Ledger.open(tmp_path).revisions) == ["a"] * 10 + ["b"] * 10


@pytest.mark.parametrize("seen", [0, 1])
def test_a_first_record_during_a_read_is_no_damage(tmp_path, monkeypatch, seen):
    def listing(ledger):
        monkeypatch.undo()
        add(tmp_path, "meanwhile")
        return seen

    monkeypatch.setattr(Ledger, "_last_number", listing)
    assert len(Ledger.open(tmp_path).revisions) == seen


def test_the_shipped_ledger_is_small_current_and_valid():
    shipped = Ledger.open(ROOT / "ledger")
    assert sum(file.stat().st_size for file in shipped.path.rglob("*")) < 5e6
    assert (shipped.path / "README.md").read_text() == readme.render(shipped)
    schema = json.loads((ROOT / "docs" / "revision.schema.json").read_text())
    assert schema == Revision.model_json_schema()
    text = shipped.revision_file(shipped.head.number).read_text()
    jsonschema.validate(json.loads(text), schema)
    assert str(ROOT) not in text
    assert str(Path.home()) not in text
