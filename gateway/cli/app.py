"""Finds the commands, and turns their failures into a message and an exit code."""

import gc
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from gateway.cli import commands
from gateway.cli.output import CommandError, echo, echo_err
from gateway.config.problems import ConfigError


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 for success, 1 for a failure and 2 for a wrong command line."""
    # An inherited value would make prometheus_client write our metrics among another program's.
    os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)
    gc.set_threshold(200_000)  # Collections during the imports would free nothing, in a tenth of the start.
    try:
        build_app()(arguments, prog_name="seekgate")
    except (CommandError, ConfigError) as error:
        echo_err(str(error))
        sys.exit(1)


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_seekgate)
    for module in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{module.name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=module.name)
        else:
            app.command(module.name)(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        echo(f"seekgate {version('seekgate')}")
        raise typer.Exit


def _seekgate(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """An OpenAI-compatible gateway that gives any chat app and any model web search.

    \b
    Examples:
      seekgate serve                      run with the usual variables, or a local Ollama
      seekgate init && seekgate serve     run with a config file and a key
    """
