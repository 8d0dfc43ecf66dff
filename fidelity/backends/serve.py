"""The far end of `--python`, run as a script by an interpreter that has nothing of ours."""

import functools
import importlib.util
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def follow(parent_lives: Callable[[], bool]) -> None:
    """Leave Ctrl-C to the parent process, and end this one when the parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while parent_lives():
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Lender:
    """Lends some of our packages, and nothing that lies beside them."""

    def __init__(self, *packages: str) -> None:
        self.packages = packages

    def find_spec(self, name: str, *unused: Any) -> Any:
        file = Path(__file__).parents[2] / name / "__init__.py"
        return importlib.util.spec_from_file_location(name, file) if name in self.packages else None


def serve(stream: Any, lent: list[str]) -> None:
    sys.meta_path = [_Lender("fidelity"), *sys.meta_path, _Lender(*lent)]
    try:
        from fidelity.backends import load, wire
        from fidelity.backends.call import Call, Place, Watch, summary
    except Exception as error:
        stream.write(json.dumps({"error": repr(error)}).encode() + b"\n")
        stream.flush()
        return
    loaded = functools.cache(load.load)

    def answer(source: Any = None, call: Any = None, watch: Any = None, **asked: Any) -> Any:
        if source is None:
            return load.facts(lent=lent, **asked)
        run = loaded(*source)
        if call is None:
            return None
        call = Call(*call)  # whose tuples have come as lists
        call = call._replace(differentiated=tuple(call.differentiated), place=Place(*call.place))
        return run(call, watch and Watch(*watch))

    wire.send(stream, {"result": None})
    while True:
        try:
            request = wire.receive(stream)
        except (EOFError, OSError):
            return
        try:
            wire.send(stream, {"result": answer(**request)})
        except (Exception, SystemExit) as error:
            wire.send(stream, {"error": summary(error)})


if __name__ == "__main__":
    parent = os.getppid()
    follow(lambda: os.getppid() == parent)
    serve(socket.socket(fileno=int(sys.argv[1])).makefile("rwb"), sys.argv[2:])
