"""The `seekgate` command."""

from gateway.cli.app import main

__all__ = ["main"]
