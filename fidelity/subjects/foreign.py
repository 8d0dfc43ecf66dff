"""A driver whose function runs in another interpreter."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Any

from fidelity.errors import CannotJudge
from fidelity.subjects import drivers, wire


class Interpreter:
    """One long-lived process. It ends when its socket closes, or when its parent is gone."""

    def __init__(self, python: str) -> None:
        self.python = python
        found = shutil.which(python)
        if not found:
            raise CannotJudge(f"--python {python} is not an executable")
        self.timeout = float(os.environ.get("FIDELITY_TIMEOUT", "120"))
        ours, theirs = socket.socketpair()
        # -I keeps this folder and PYTHONPATH out, so that it imports only what it has installed.
        script = Path(__file__).with_name("serve.py")
        command = [found, "-I", str(script), str(theirs.fileno())]
        with theirs:
            try:
                self.process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()]
                )
            except OSError as error:
                raise CannotJudge(f"cannot start {python}: {error.strerror}") from None
        ours.settimeout(self.timeout)
        self.stream = ours.makefile("rwb")
        greeting, _ = self._exchange(None, {})
        if "error" in greeting:
            raise CannotJudge(f"{python} cannot run a subject: {greeting['error']}")

    def _exchange(self, header: Any, arrays: drivers.Values) -> tuple[Any, drivers.Values]:
        try:
            if header:
                wire.send(self.stream, header, arrays)
            return wire.receive(self.stream)
        except TimeoutError:
            self.process.kill()
            self.process.wait()
            raise CannotJudge(
                f"the worker in {self.python} gave no answer for {self.timeout:g} s and was "
                "stopped; FIDELITY_TIMEOUT sets the limit"
            ) from None
        except (OSError, EOFError, json.JSONDecodeError):
            try:
                status = self.process.wait(5)
            except subprocess.TimeoutExpired:
                self.process.kill()
                status = self.process.wait()
            raise CannotJudge(f"the worker in {self.python} died with status {status}") from None

    def _request(self, header: Any, arrays: drivers.Values) -> tuple[Any, drivers.Values]:
        answer, values = self._exchange(header, arrays)
        if "error" in answer:
            raise drivers.WrongOutput(answer["error"])
        return answer, values

    def load(self, *source: str) -> drivers.Driver:
        """As `drivers.load`."""
        self._request({"source": source}, {})

        def run(call: drivers.Call) -> drivers.Values:
            header, arrays = wire.pack(call)
            return self._request({"source": source, "call": header}, arrays)[1]

        return run

    def facts(self) -> dict[str, str]:
        """As `drivers.facts`."""
        return self._request({"facts": True}, {})[0]
