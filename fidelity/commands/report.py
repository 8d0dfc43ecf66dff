"""`fidelity report`: the ledger and saved runs as a static site."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from fidelity import project, suites
from fidelity.cases.files import MAX_FILE_BYTES
from fidelity.commands.gate import PathLike
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.claims import Audit
from fidelity.ledger.run import Run
from fidelity.ledger.schema import witness_name
from fidelity.ledger.selftest import SelfTest
from fidelity.ledger.store import Ledger
from fidelity.reports.site import pages

_CASE_FILE = re.compile(r"(?:counterexample-)?([0-9a-f]{8,16})\.npz")


def report(out: PathLike, runs: Sequence[PathLike] = (), *, ledger: PathLike | None = None) -> Path:
    """Write the site into the folder `out`, and return its `index.html`.

    `runs` are files that `--json` wrote. Those in the ledger's `results/` are always included.
    """
    book = store.for_reading(None if ledger is None else Path(ledger))
    given = [(Path(file), _read(Path(file))) for file in runs]
    kept = [(file, _read(file)) for file in sorted((book.path / "results").glob("*.json"))]
    if book.borrowed and (given or project.find().suites):
        book, kept = _as_used(book, [result for _, result in given]), []
    saved: dict[str, pages.Saved] = {}
    files: dict[str, bytes] = {}
    for file, result in [*kept, *given]:
        saved[file.stem if file.stem not in saved else f"{file.stem} ({len(saved) + 1})"] = result
        files |= _cases_named_in(result, file)
    contents = pages.Contents(book, saved, [*saved][len(kept) :], files)
    _write(Path(out), dict(pages.render(contents, suites.SITE)))
    return Path(out) / "index.html"


def _as_used(ledger: Ledger, results: list[pages.Saved]) -> Ledger:
    """Of the package's ledger, another project's site shows only what its runs were held to."""
    if not results:
        raise CannotJudge("this project has no ledger; run `fidelity record`, or give a saved run")
    runs = [each for result in results if isinstance(result, Run) for each in result.suites]
    used = {(run.suite, run.owner, run.place) for run in runs if run.borrowed}
    revisions = [
        each.model_copy(update={"sections": [s for s in each.sections if s.key in used]})
        for each in ledger.revisions
    ]
    return replace(ledger, revisions=revisions)


def _read(file: Path) -> pages.Saved:
    content = store.read_json(file)
    if "findings" in content:
        return store.validate(file, Audit, content)
    return (
        store.validate(file, SelfTest, content)
        if "trials" in content
        else store.validate(file, Run, content)
    )


def _cases_named_in(result: pages.Saved, origin: Path) -> dict[str, bytes]:
    """Only a file whose name is its own digest is taken, so a run can publish nothing else."""
    named = [f.counterexample for f in result.findings] if isinstance(result, Audit) else []
    if isinstance(result, Run):
        named = [failure.file for suite in result.suites for failure in suite.failures]
    found: dict[str, bytes] = {}
    for name in filter(None, named):
        last = Path(*PureWindowsPath(name).parts[-2:])
        beside = (
            folder / end for folder in origin.absolute().parents[:2] for end in (last, last.name)
        )
        for file in (Path(name), *beside):
            match = _CASE_FILE.fullmatch(file.name)
            if match and file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
                data = file.read_bytes()
                found |= {name: data} if witness_name(data).startswith(match[1]) else {}
    return found


def _write(folder: Path, site: dict[str, bytes]) -> None:
    """Replace an earlier report's pages and downloads, and nothing else."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ours: set[Path] = set()
        for file in folder.glob("*.html"):
            if pages.GENERATOR in (text := file.read_text(encoding="utf-8", errors="replace")):
                downloads = re.findall(r'href="([\w-]+\.npz)" download', text)
                ours |= {file, *(folder / name for name in downloads)}
        for name, data in site.items():
            file = folder / name
            if file.exists() and file not in ours and file.read_bytes() != data:
                raise CannotJudge(f"{file} is not from an earlier report; choose another --out")
        for name, data in site.items():
            (folder / name).write_bytes(data)
        for file in ours - {folder / name for name in site}:
            file.unlink(missing_ok=True)
    except OSError as error:
        raise CannotJudge(f"cannot write to {folder}: {error.strerror}") from None
