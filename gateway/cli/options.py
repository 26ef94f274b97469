"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="The config file. Default: $SEEKGATE_CONFIG, then ./seekgate.yaml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other argument of the tool.")
]
AsTeamOption = Annotated[str | None, typer.Option("--team", help="Apply this team's policy and providers.")]
