"""An implementation under test, and where to find it."""

import functools
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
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
    given: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    """The function itself, where there is no need to load it."""
    token: str = field(default="", repr=False)
    """Tells given functions apart, and stays the same when one is sent to a worker."""

    @classmethod
    def of(cls, framework: str, function: Callable[..., Any]) -> "Source":
        if framework not in ("jax", "torch") or not callable(function):
            raise CannotJudge(
                f"expected ('jax' or 'torch', function), not {framework!r}, {function!r}"
            )
        file = getattr(getattr(function, "__code__", None), "co_filename", "")
        name = getattr(function, "__name__", framework)
        return cls(framework, Path(file), name, function, uuid.uuid4().hex)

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


@functools.lru_cache(maxsize=64)
def _load(source: Source, python: str | None) -> drivers.Driver:
    if source.given and not python:
        return drivers.wrap(source.framework, source.given)
    load = _interpreter(python).load if python else drivers.load
    try:
        return load(source.framework, str(source.path), source.function)
    except CannotJudge:
        raise
    except (Exception, SystemExit) as error:
        where = f" in {python}" if python else ""
        raise CannotJudge(f"cannot load {source.path}{where}: {drivers.summary(error)}") from None
