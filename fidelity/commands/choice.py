"""Which gates a command runs, and what it leaves out."""

from fidelity import suites
from fidelity.backends.call import UNIT
from fidelity.commands.gate import Gate, Selection
from fidelity.commands.orphans import require_history
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.run import Skip
from fidelity.ledger.schema import BUILT_IN
from fidelity.ledger.store import Ledger
from fidelity.suites.own import declared

BY_NAME = "left out with --skip"


def selected_gates(selection: Selection, ledger: Ledger) -> tuple[list[Gate], list[Skip]]:
    """The gate of the suite that was named, or of every suite, and those left out."""
    sections = ledger.own
    recorded = {section.suite for section in sections if section.owner == BUILT_IN}
    if selection.suite or selection.subject:
        first = suites.find(selection.suite or suites.DEFAULT)
        own, names = {first.name: first}, [first.name]
    else:
        # A project with suites of its own runs a built-in one only if it has recorded it.
        own = declared()
        names = [*own, *(name for name in suites.BUILT_IN if not own or name in recorded)]
    known = [*own, *suites.BUILT_IN, *UNIT, *(n for s in sections for n in (s.suite, s.owner))]
    if unknown := [name for name in selection.skip if name.lower() not in map(str.lower, known)]:
        raise CannotJudge(
            f"--skip takes a suite, a recorded subject or a dtype, not {unknown[0]!r}"
        )
    gates, skipped = [], []
    for name in names:
        if selection.skips(name):
            skipped.append(Skip(name=name, reason=BY_NAME))
            continue
        try:
            gates.append(Gate(selection, own.get(name) or suites.find(name), ledger))
        except suites.NotInstalled as error:
            if name in recorded:
                raise must_run(ledger, name, str(error)) from None
            skipped.append(Skip(name=name, reason=str(error)))
    if not gates:
        raise CannotJudge("--skip leaves nothing to judge")
    for gate in gates:
        require_history(gate)
    return gates, skipped


def must_run(ledger: Ledger, name: str, obstacle: str) -> CannotJudge:
    return CannotJudge(
        f"{ledger.path} has rows for {name}, which cannot run here ({obstacle}); "
        f"to go without it, add --skip {name}"
    )


def gates_to_check(selection: Selection) -> tuple[list[Gate], list[Skip]]:
    """As `selected_gates`, accounting for everything that the ledger has rows for."""
    book = store.for_reading(selection.ledger_path)
    gates, skipped = selected_gates(selection, book)
    if selection.suite is None and selection.subject is None:
        known = {*suites.BUILT_IN, *(g.suite.name for g in gates), *(s.name for s in skipped)}
        for name in dict.fromkeys(s.suite for s in book.head.sections if s.suite not in known):
            if not selection.skips(name):
                raise CannotJudge(
                    f"{book.path} has rows for the suite {name}, which this project does not have; "
                    "list its file under [tool.fidelity], leave it out with --skip, or choose a "
                    "suite with --suite"
                )
            skipped.append(Skip(name=name, reason=BY_NAME))
        idle = [gate for gate in gates if gate.suite.name in suites.BUILT_IN and not gate.known]
        skipped += [Skip(name=g.suite.name, reason=f"it has no rows in {book.path}") for g in idle]
        gates = [gate for gate in gates if gate not in idle]
    others = [
        section.owner
        for section in book.head.sections
        if section.owner not in (BUILT_IN, *(gate.owner for gate in gates))
    ]
    if not gates:
        raise CannotJudge(
            f"{book.path} has rows only for {', '.join(others) or 'other suites'}; "
            "name what to judge with --subject or --suite"
        )
    why = "it has rows; name its file with --subject"
    return gates, skipped + [Skip(name=owner, reason=why) for owner in dict.fromkeys(others)]
