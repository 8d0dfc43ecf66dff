"""Build the site from a ledger of many revisions, each of which re-records the largest suite."""

import json
import shutil
import tempfile
import time
from pathlib import Path

import fidelity
from fidelity.ledger import append, store
from fidelity.ledger.schema import content_hash


def lengthen(path: Path, revisions: int) -> None:
    ledger = store.Ledger.open(path)
    content = ledger.head.model_dump(mode="json")
    content["sections"] = content["sections"][:1]
    for number in range(ledger.head.number + 1, revisions + 1):
        content |= {"number": number, "parent": content["hash"], "reason": f"Step {number}"}
        content["hash"] = content_hash(content)
        ledger.revision_file(number).write_bytes(append.layout(content))


def build(revisions: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        ledger = Path(shutil.copytree(store.shipped(), f"{scratch}/ledger"))
        lengthen(ledger, revisions)
        started = time.perf_counter()
        index = fidelity.report(f"{scratch}/site", ledger=ledger)
        seconds = time.perf_counter() - started
        sizes = {
            name: index.with_name(f"{name}.html").stat().st_size for name in ("index", "history")
        }
        print(f"{revisions:,} revisions: {seconds:.1f} s; page sizes in bytes {json.dumps(sizes)}")


if __name__ == "__main__":
    for count in (100, 1000):
        build(count)
