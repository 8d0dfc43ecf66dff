"""Append a revision so that a kill, a full disk or another writer can lose nothing."""

import datetime
import json
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fidelity import atomic
from fidelity.errors import CannotJudge
from fidelity.ledger import readme
from fidelity.ledger.schema import FORMAT, Rename, Revision, Section, content_hash
from fidelity.ledger.store import Ledger


@contextmanager
def locked(path: Path) -> Iterator[Ledger]:
    """The ledger as it stands, with other writers kept out."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        with FileLock(path / ".lock", timeout=120):
            for leftover in path.rglob(".*.partial"):
                leftover.unlink()
            yield Ledger.open(path)
    except Timeout:
        raise CannotJudge(f"another process has held {path / '.lock'} for two minutes") from None
    except OSError as error:
        raise CannotJudge(
            f"cannot write to {path}: {error.strerror}. The ledger is intact"
        ) from None


def append(
    ledger: Ledger,
    changed: list[Section],
    witnesses: Mapping[str, bytes],
    reason: str,
    renames: Sequence[Rename] = (),
) -> Revision:
    """Add a revision in which `changed` replace their predecessors. Call it under `locked`."""
    draft = Revision(
        format=FORMAT,
        number=len(ledger.revisions) + 1,
        parent=ledger.head.hash if ledger.revisions else None,
        hash="",
        date=datetime.datetime.now(datetime.UTC).date().isoformat(),
        commit=_commit(ledger.path),
        reason=reason.encode(errors="replace").decode(),
        sections=changed,
        renames=list(renames),
    )
    content = json.loads(draft.model_dump_json())
    content["hash"] = content_hash(content)
    revision = Revision.model_validate(content)

    if not ledger.revisions:
        _publish({ledger.path / "HEAD": b"0 empty\n"})
    needed = {name for section in changed for name in section.witnesses}
    files = {ledger.witness_file(name): witnesses[name] for name in needed & witnesses.keys()}
    files[ledger.revision_file(revision.number)] = layout(content)
    extended = Ledger(ledger.path, [*ledger.revisions])
    extended.extend(revision)
    _publish(files | _derived(extended))
    return revision


def layout(content: dict[str, Any]) -> bytes:
    """JSON with one row to a line, which keeps a revision small and its diff readable."""
    return re.sub(r"\n {5,}|\n {4}(?=[}\]])", "", json.dumps(content, indent=1)).encode() + b"\n"


def refresh(ledger: Ledger) -> None:
    """Bring HEAD and README.md up to date, if a killed writer or an edit left them behind."""
    _publish(_derived(ledger))


def _derived(ledger: Ledger) -> dict[Path, bytes]:
    return {
        ledger.path / "HEAD": f"{ledger.head.number} {ledger.head.hash}\n".encode(),
        ledger.path / "README.md": readme.render(ledger).encode(),
    }


def _publish(files: dict[Path, bytes]) -> None:
    """Write those of `files` that have changed, in order. Every prefix is a valid ledger."""
    atomic.write(
        {
            file: data
            for file, data in files.items()
            if not file.exists()
            or data not in (held := file.read_bytes(), held.replace(b"\r", b""))
        }
    )


def _commit(folder: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        described = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        return None
    return described.stdout.strip() or None
