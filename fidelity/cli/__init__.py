"""The `fidelity` command."""

from fidelity.cli.app import main

__all__ = ["main"]
