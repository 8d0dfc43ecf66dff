"""An implementation under test, and where to find it."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fidelity.errors import CannotJudge
from fidelity.subjects import drivers
from fidelity.subjects.foreign import Interpreter


@dataclass(frozen=True)
class Source:
    """A function in a file."""

    framework: str
    path: Path
    function: str

    @classmethod
    def parse(cls, spec: str) -> "Source":
        """Read `jax:FILE.py:FUNCTION` or `torch:FILE.py:FUNCTION`."""
        framework, _, rest = spec.partition(":")
        file, _, function = rest.rpartition(":")
        if framework.lower() not in ("jax", "torch") or not file or not function:
            raise CannotJudge(
                f"subject {spec!r} is not built in, and is not of the form jax:FILE.py:FUNCTION "
                "or torch:FILE.py:FUNCTION"
            )
        path = Path(file).expanduser()
        if not path.is_file():
            raise CannotJudge(f"the subject's file {file} does not exist")
        return cls(framework.lower(), path.absolute(), function)

    @property
    def name(self) -> str:
        """What a ledger calls it: no folders, so that rows do not depend on the checkout."""
        return f"{self.framework}:{self.path.name}:{self.function}"


@dataclass(frozen=True)
class Subject:
    """One side of a comparison. It is judged against the oracle, and against `peer` if named."""

    name: str
    source: Source
    modes: tuple[str, ...]
    dtypes: tuple[str, ...]
    peer: str | None = None
    built_in: bool = False
    keywords: tuple[tuple[str, Any], ...] = ()
    jit: bool = True
    python: str | None = None
    """Another interpreter to run it in."""

    def load(self) -> drivers.Driver:
        """Import the function, once in each process."""
        return _load(self.source, self.python)

    def facts(self) -> dict[str, str]:
        """Describe the interpreter that it was loaded in."""
        return _interpreter(self.python).facts() if self.python else drivers.facts()


_interpreter = functools.cache(Interpreter)


@functools.cache
def _load(source: Source, python: str | None) -> drivers.Driver:
    load = _interpreter(python).load if python else drivers.load
    try:
        return load(source.framework, str(source.path), source.function)
    except CannotJudge:
        raise
    except (Exception, SystemExit) as error:
        where = f" in {python}" if python else ""
        raise CannotJudge(f"cannot load {source.path}{where}: {drivers.summary(error)}") from None
