"""Rows that a new name or another folder would leave behind, unjudged."""

import ast
import shlex
from collections.abc import Iterable
from pathlib import Path

from fidelity import project, suites
from fidelity.backends.siblings import parsed
from fidelity.commands.gate import Gate
from fidelity.errors import CannotJudge
from fidelity.ledger.schema import BUILT_IN
from fidelity.ledger.store import Ledger
from fidelity.suites import own


def require_history(gate: Gate) -> None:
    """Stop if the gate has no rows, and some that exist may be meant for it."""
    selection, name = gate.selection, gate.suite.name
    if not gate.ledger.own:
        outer = None if selection.ledger else project.find().outer_ledger()
        if outer and any(s.key[:2] == (name, gate.owner) for s in Ledger.open(outer).own):
            raise CannotJudge(
                f"this folder has no ledger, and {outer} has rows for {name}; say which to use "
                "with --ledger"
            )
    elif not gate.known and (gone := [each for each in _gone(gate) if not selection.skips(each)]):
        new = name if gate.owner == BUILT_IN else str(selection.subject)
        where = ["--ledger", str(selection.ledger)] * bool(selection.ledger)
        carry = shlex.join(["fidelity", "rename", gone[0], new, *where])
        raise CannotJudge(
            f"{gate.ledger.path} has rows for {gone[0]}, which is gone, and none for {new}. If it "
            f"was renamed, carry the rows over with `{carry}`; if not, add "
            f"`{shlex.join(['--skip', gone[0]])}`"
        )


def _gone(gate: Gate) -> list[str]:
    """The recorded subjects or suites that no file of the project has any more."""
    if gate.owner == BUILT_IN and gate.suite.name in suites.BUILT_IN:
        return []
    files = [*project.find().sources(), *gate.suite.subjects[0].source.path.parent.glob("*.py")]
    if gate.owner == BUILT_IN:
        names = {s.suite for s in gate.ledger.own} - {*suites.BUILT_IN, *own.declared()}
        return sorted(name for name in names if not _declared(name, files))
    owners = {s.owner for s in gate.ledger.own if s.suite == gate.suite.name} - {BUILT_IN}
    arguments = len(gate.suite.inputs.arrays.keys() - {"cotangent"})
    return sorted(owner for owner in owners if not _defined(owner, arguments, files))


def _defined(subject: str, arguments: int, files: Iterable[Path]) -> bool:
    """An import or an alias that a move left behind does not count, nor an unrelated namesake."""
    file, _, function = subject.partition(":")[2].rpartition(":")
    for node in (node for each in files if each.name == file for node in parsed(each).body):
        if isinstance(node, ast.FunctionDef) and node.name == function:
            if node.args.vararg or len(node.args.posonlyargs + node.args.args) >= arguments:
                return True
        elif isinstance(node, ast.Assign) and function in map(ast.unparse, node.targets):
            return isinstance(node.value, ast.Call | ast.Lambda)
    return False


def _declared(suite: str, files: Iterable[Path]) -> bool:
    """Whether a file that `--suite` could name still makes a suite of this name."""
    return any(
        isinstance(node, ast.Call)
        and ast.unparse(node.func).endswith(("Operation", "Suite"))
        and repr(suite) in map(ast.unparse, [*node.args[:1], *(k.value for k in node.keywords)])
        for file in files
        for node in ast.walk(parsed(file))
    )
