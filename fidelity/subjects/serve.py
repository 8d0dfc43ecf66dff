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
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def follow_parent() -> None:
    """Leave Ctrl-C to the parent process, and end this one when the parent is gone."""
    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _import(name: str, file: Path) -> Any:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    assert spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Lender:
    """Lends our `sparx`, and nothing beside it, to an interpreter that has none of its own."""

    def find_spec(self, name: str, *unused: Any) -> Any:
        file = HERE.parents[1] / "sparx" / "__init__.py"
        return importlib.util.spec_from_file_location(name, file) if name == "sparx" else None


def serve(stream: Any) -> None:
    try:
        drivers, wire = (_import(f"_fidelity_{n}", HERE / f"{n}.py") for n in ("drivers", "wire"))
    except Exception as error:
        stream.write(json.dumps([{"error": repr(error)}, []]).encode() + b"\n")
        stream.flush()
        return
    sys.meta_path.append(_Lender())
    load = functools.cache(drivers.load)
    wire.send(stream, {}, {})
    while True:
        try:
            request, arrays = wire.receive(stream)
        except (EOFError, OSError):
            return
        try:
            if "facts" in request:
                wire.send(stream, drivers.facts(), {})
                continue
            run = load(*request["source"])
            call = "call" in request and drivers.Call(**wire.unpack(request["call"], arrays))
            wire.send(stream, {}, run(call) if call else {})
        except (Exception, SystemExit) as error:
            wire.send(stream, {"error": drivers.summary(error)}, {})


if __name__ == "__main__":
    follow_parent()
    serve(socket.socket(fileno=int(sys.argv[1])).makefile("rwb"))
