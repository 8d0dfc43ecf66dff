"""A function that runs in another interpreter."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Any

from fidelity.backends import limits, wire
from fidelity.backends.call import Answer, Fault
from fidelity.backends.load import Runner
from fidelity.errors import CannotJudge


class Interpreter:
    """One long-lived process. It ends when its socket closes, or when its parent is gone."""

    def __init__(self, python: str, lent: tuple[str, ...]) -> None:
        """`lent` are packages of ours that it may import if it has none of that name."""
        self.python = python
        if os.name != "posix":
            raise CannotJudge("--python needs a POSIX system; install fidelity beside the subject")
        found = shutil.which(python)
        if not found:
            raise CannotJudge(f"--python {python} is not an executable")
        self.timeout = limits.seconds()
        ours, theirs = socket.socketpair()
        # -I keeps this folder and PYTHONPATH out, so that it imports only what it has installed.
        script = Path(__file__).with_name("serve.py")
        command = [found, "-I", str(script), str(theirs.fileno()), *lent]
        with theirs:
            try:
                self.process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=[theirs.fileno()]
                )
            except OSError as error:
                raise CannotJudge(f"cannot start {python}: {error.strerror}") from None
        ours.settimeout(self.timeout)
        self.stream = ours.makefile("rwb")
        if "error" in (greeting := self._exchange(None)):
            raise CannotJudge(f"{python} cannot run a subject: {greeting['error']}")

    def _exchange(self, request: Any) -> Any:
        try:
            if request:
                wire.send(self.stream, request)
            return wire.receive(self.stream)
        except TimeoutError:
            self.process.kill()
            self.process.wait()
            raise CannotJudge(
                limits.too_late(f"the worker in {self.python}", self.timeout)
            ) from None
        except (OSError, EOFError, json.JSONDecodeError):
            try:
                status = self.process.wait(5)
            except subprocess.TimeoutExpired:
                self.process.kill()
                status = self.process.wait()
            raise CannotJudge(f"the worker in {self.python} died with status {status}") from None

    def ask(self, **request: Any) -> Any:
        if "error" in (reply := self._exchange(request)):
            raise Fault(reply["error"])
        return reply["result"]

    def load(self, *source: str) -> Runner:
        """As `load.load`."""
        self.ask(source=source)
        return lambda call, watch: Answer(*self.ask(source=source, call=call, watch=watch))
