"""The user's project: where it is, and what its pyproject.toml says under `[tool.fidelity]`."""

import difflib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from fidelity import atomic
from fidelity.backends.load import OURS
from fidelity.errors import CannotJudge

CONFIG = "pyproject.toml"
IGNORED = ("**/failures/*.npz", "**/ledger/.lock")
_NOT_SOURCE = ("__pycache__", "site-packages", "node_modules", "build", "dist")


class Project(NamedTuple):
    root: Path
    suites: list[Path]
    ledger: Path | None
    """The one that it says it has recorded."""

    @property
    def home(self) -> Path:
        """Where its ledger is, or will be."""
        return self.ledger or self.root / "ledger"

    def outer_ledger(self) -> Path | None:
        """That of the nearest project round this one."""
        for depth in range(1, len(self.root.resolve().parts)):
            if is_ledger(path := _project(self.root.joinpath(*[".."] * depth)).home):
                return path
        return None

    def sources(self) -> Iterator[Path]:
        """Its Python files."""
        for folder, inside, names in os.walk(self.root):
            inside[:] = [name for name in inside if name[0] != "." and name not in _NOT_SOURCE]
            yield from (Path(folder, name) for name in names if name.lower().endswith(".py"))

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def declare(self, **settings: str | list[str]) -> None:
        """Put `settings` in pyproject.toml, and keep what is not for committing out of git."""
        config, ignore = self.root / CONFIG, self.root / ".gitignore"
        document = _read(config)
        tool = document.setdefault(_spelling(document, "tool"), tomlkit.table(True))
        table = tool.setdefault(_spelling(tool, "fidelity"), {})
        table.update({_spelling(table, key): value for key, value in settings.items()})
        wanted = [*IGNORED]
        if "ledger" in settings and settings["ledger"] != "ledger":
            wanted.append(f"/{settings['ledger']}/.lock")
        try:
            atomic.write({config.resolve(): document.as_string().encode()})
            held = ignore.read_bytes() if ignore.exists() else b""
            if new := [line for line in map(str.encode, wanted) if line not in held.splitlines()]:
                with ignore.open("ab") as stream:
                    stream.write(b"\n" * bool(held) + b"\n".join(new) + b"\n")
        except OSError as error:
            raise CannotJudge(f"cannot write {error.filename}: {error.strerror}") from None


def find() -> Project:
    """The nearest folder, from here up to the repository's, that has a ledger or our table.

    Failing that, it is the nearest one that has a pyproject.toml or is the repository's.
    """
    others = []
    for depth in range(len(Path.cwd().parts)):
        root = Path(*[".."] * depth)
        if _table(root / CONFIG) is not None or is_ledger(root / "ledger"):
            return _project(root)
        others += [root] * any((root / mark).exists() for mark in (CONFIG, ".git"))
        if (root / ".git").exists():
            break
    return Project(others[0] if others else Path(), [], None)


def _project(root: Path) -> Project:
    table = _table(root / CONFIG) or {}
    names = (*table.get("suites", []), table.get("ledger", ""))
    *suites, ledger = (root / name.replace("\\", "/") for name in names)
    return Project(root, suites, ledger if "ledger" in table else None)


def is_ledger(path: Path) -> bool:
    return any((path / part).exists() for part in ("HEAD", "revisions", "cases"))


def _read(config: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(config.read_bytes().decode("utf-8-sig") if config.exists() else "")
    except OSError as error:
        raise CannotJudge(f"cannot read {config}: {error.strerror}") from None
    except (ValueError, TOMLKitError) as error:
        raise CannotJudge(f"{config} is not TOML in UTF-8: {error}") from None


def _spelling(table: Any, key: str) -> str:
    """`key` in the letter case that `table` has it in."""
    return next((each for each in table if each.lower() == key), key)


def _table(config: Path) -> dict[str, Any] | None:
    """Our table, in any letter case. One that looks meant for us is never passed over."""
    document = _read(config).unwrap()
    tables = document | {
        f"{outer}.{inner}": value
        for outer, table in document.items()
        if isinstance(table, dict) and _resembles(outer, "tool")
        for inner, value in table.items()
    }
    last = {name: name.lower().rpartition(".")[2] for name in tables}
    ours = [name for name in tables if any(_resembles(last[name], n) for n in ("fidelity", OURS))]
    if not ours:
        return None
    if wrong := [name for name in ours if name.lower() != "tool.fidelity"] or ours[1:]:
        raise CannotJudge(f"{config} has [{wrong[0]}]; settings go in one table, [tool.fidelity]")
    given = tables[ours[0]]
    table = {key.lower(): value for key, value in given.items()} if isinstance(given, dict) else {}
    names = table.get("suites", [])
    if (
        not isinstance(given, dict)
        or len(table) != len(given)
        or table.keys() - {"suites", "ledger"}
        or not isinstance(names, list)
        or not all(isinstance(name, str) and name for name in (*names, table.get("ledger", ".")))
    ):
        raise CannotJudge(
            f'{config}: [tool.fidelity] takes only suites = ["FILE.py"] and ledger = "DIR", '
            f"not {given}"
        )
    return table


def _resembles(word: str, meant: str) -> bool:
    return difflib.SequenceMatcher(None, word.lower(), meant).ratio() >= 0.8
