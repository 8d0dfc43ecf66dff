"""Let a user's file import the files beside it, and never their namesakes in another folder."""

import ast
import sys
import warnings
from importlib.machinery import PathFinder
from pathlib import Path

from fidelity.errors import CannotJudge

_folders: list[str] = []


def make_importable(file: Path) -> None:
    """Python keeps one module of a name, so a port could otherwise be compared with itself."""
    folder = str(file.parent.resolve())
    if folder not in _folders:
        _folders.append(folder)
        sys.path.append(folder)
    waiting, seen = [file], set[str]()
    while waiting:
        for name in _imports(waiting.pop()) - seen:
            seen.add(name)
            own, first = (PathFinder.find_spec(name, among) for among in ([folder], _folders))
            if not (own and own.origin and first):
                continue
            if own.origin != first.origin:
                raise CannotJudge(
                    f"{file} would import {first.origin} in place of {own.origin}; rename one"
                )
            waiting.append(Path(own.origin))


def _imports(file: Path) -> set[str]:
    nodes = [*ast.walk(parsed(file))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [str(n.module) for n in nodes if isinstance(n, ast.ImportFrom) and not n.level]
    return {name.partition(".")[0] for name in names}


def parsed(file: Path) -> ast.Module:
    """Empty if it cannot be read, which whoever runs it will report."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])
