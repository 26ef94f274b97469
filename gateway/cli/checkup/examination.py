"""All the checks at once."""

import asyncio
import os
from collections.abc import Collection, Sequence
from contextlib import aclosing
from dataclasses import replace

from gateway.cli.checkup.finding import Finding
from gateway.cli.checkup.models import ModelChecks
from gateway.cli.checkup.providers import check_providers
from gateway.config.schema import Config
from gateway.store.connect import open_store
from gateway.store.operations import StoreError
from gateway.upstream.connections import Connections
from gateway.upstream.models import Models
from policies.tools import SEARCH
from toolkit.kit import Toolkit
from toolkit.redaction import redact

_DETAIL_CHARS = 300


async def examine(config: Config, model_names: Sequence[str], timeout: float) -> list[Finding]:
    async with aclosing(Connections()) as connections, Toolkit(config, os.environ) as toolkit:
        models = Models(config.models, os.environ, connections)
        await models.prepare()
        groups = await asyncio.gather(
            ModelChecks(models, config.models, toolkit.schema(SEARCH), timeout).run(model_names),
            check_providers(config, toolkit.accounts),
            _check_store(config.store),
        )
    secrets = {*config.secrets(), *models.secrets, *toolkit.accounts.secrets}
    return [_presentable(finding, secrets) for group in groups for finding in group]


def _presentable(finding: Finding, secrets: Collection[str]) -> Finding:
    """Details quote other servers."""
    return replace(finding, detail=" ".join(redact(finding.detail, secrets).split())[:_DETAIL_CHARS])


async def _check_store(url: str | None) -> list[Finding]:
    is_file = not url or url.lower().startswith("sqlite")
    try:
        async with aclosing(await open_store(url, os.environ)) as store:
            problem = store.problem
    except StoreError as error:
        problem = str(error)
    name = "sqlite" if is_file else "redis"
    if problem is None:
        return [Finding("store", name, "ok", "answers")]
    fix = "Set `store` to a file that you may write." if is_file else "Start the server, or correct `store`."
    return [Finding("store", name, "failed", problem, fix)]
