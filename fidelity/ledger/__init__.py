"""The versioned record of how closely the subjects agree. docs/ledger.md has the format."""
