"""An implementation under test, and where to find it."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fidelity.errors import CannotJudge
from fidelity.subjects import drivers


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

    def load(self) -> drivers.Driver:
        """Import the function, once in each process."""
        return _load(self.source)


@functools.cache
def _load(source: Source) -> drivers.Driver:
    try:
        return drivers.load(source.framework, str(source.path), source.function)
    except (Exception, SystemExit) as error:
        raise CannotJudge(f"cannot load {source.path}: {summary(error)}") from None


def summary(error: BaseException) -> str:
    """An exception in one line."""
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, drivers.WrongOutput):
        return first_line
    return f"{type(error).__name__}: {first_line[:300]}"
