"""The one error that the harness raises on purpose."""


class CannotJudge(Exception):
    """Bad usage, an unreadable file, a damaged ledger or a missing dependency: exit status 2."""
