"""`fidelity report`: the ledger and saved runs as a static site."""

from collections.abc import Sequence
from pathlib import Path

from fidelity import suites
from fidelity.commands.gate import PathLike
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.claims import Audit
from fidelity.ledger.run import Run
from fidelity.ledger.selftest import SelfTest
from fidelity.reports.site import pages


def report(out: PathLike, runs: Sequence[PathLike] = (), *, ledger: PathLike | None = None) -> Path:
    """Write the site into the folder `out`, and return its `index.html`.

    `runs` are files that `--json` wrote. Those in the ledger's `results/` are always included.
    """
    book, folder = store.for_reading(None if ledger is None else Path(ledger)), Path(out)
    saved: dict[str, pages.Saved] = {}
    for file in [*sorted((book.path / "results").glob("*.json")), *map(Path, runs)]:
        name = file.stem if file.stem not in saved else f"{file.stem} ({len(saved) + 1})"
        saved[name] = _read(file)
    site = dict(pages.render(book, saved, suites.SITE))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ours = {f for f in folder.glob("*.html") if pages.GENERATOR.encode() in f.read_bytes()}
        for file in (folder / name for name in site):
            if file.exists() and file not in ours:
                raise CannotJudge(f"{file} is not from an earlier report; choose another --out")
        for name, text in site.items():
            (folder / name).write_text(text, encoding="utf-8")
        for file in ours - {folder / name for name in site}:
            file.unlink()
    except OSError as error:
        raise CannotJudge(f"cannot write to {folder}: {error.strerror}") from None
    return folder / "index.html"


def _read(file: Path) -> pages.Saved:
    content = store.read_json(file)
    if "findings" in content:
        return store.validate(file, Audit, content)
    return (
        store.validate(file, SelfTest, content)
        if "trials" in content
        else store.validate(file, Run, content)
    )
