"""Append revisions to a ledger. As a script: PATH REASON COUNT STEP, killing itself at STEP."""

import itertools
import os
import signal
import sys
from pathlib import Path

from fidelity.ledger import append
from fidelity.ledger.schema import Row, Search, Section, Worst, witness_name


def row(score=3.0, typical=0.1, cases=5000, witness=None, **changes):
    worst = Worst(score=score, absolute=1e-7, case="1 step", index=[0], values={}, witness=witness)
    names = {
        "mode": "m",
        "dtype": "float32",
        "subject": "s",
        "reference": "oracle",
        "quantity": "q",
    }
    limits = {"ceiling": 16, "tolerance": 8, "typical_limit": 0.15, "bits": "0", "departures": {}}
    return Row(**names | limits | changes, worst=worst, typical=typical, cases=cases)


def section(*rows):
    search = Search(seed=0, cases=1, shapes=1, corpus="0")
    return Section(suite="x", owner="s", search=search, environment={}, rows=rows, regressions=[])


def add(path, reason):
    data = os.urandom(64)
    with append.locked(path) as ledger:
        new = section(row(witness=witness_name(data)))
        append.append(ledger, [new], {witness_name(data): data}, reason)


if __name__ == "__main__":
    path, reason, count, fatal = sys.argv[1:]
    steps = itertools.count(1)

    def watch(event, arguments):
        writes = event == "os.rename" or (event == "open" and arguments[1] == "w")
        if writes and str(arguments[0]).startswith(path) and next(steps) == int(fatal):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    for _ in range(int(count)):
        add(Path(path), reason)
