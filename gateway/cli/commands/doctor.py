from dataclasses import asdict
from typing import Annotated

import typer

from gateway.cli.options import ConfigOption, JsonOption, load
from gateway.cli.output import progress, say, say_json, say_table


def command(
    model: Annotated[
        list[str] | None, typer.Option("--model", "-m", help="Try this model, in place of all of them.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for each model.")] = 60,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try each model, each provider and the store, and say how to fix what fails.

    Each model and provider gets one real request, which may be billed. Exits with 1 if any check fails.

    \b
    Examples:
      seekgate doctor
      seekgate doctor --model gpt-5-mini --json
    """
    import asyncio

    from gateway.cli.checkup.examination import examine

    config, _ = load(config_file)
    with progress("Trying the models, the providers and the store"):
        findings = asyncio.run(examine(config, model or [], timeout))
    failures = sum(finding.status == "failed" for finding in findings)
    if as_json:
        say_json({"ok": not failures, "checks": list(map(asdict, findings))})
    else:
        rows = (
            [
                f"{each.kind} {each.name}",
                each.status,
                each.detail + (f"\nFix: {each.fix}" if each.fix else ""),
            ]
            for each in findings
        )
        say_table(["Check", "Status", "Result"], rows)
        say(f"\n{failures} of {len(findings)} checks failed." if failures else "\nNo check failed.")
    if failures:
        raise typer.Exit(1)
