"""The parts of a running gateway, and their replacement when the config changes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.auth.directory import Directory
from gateway.auth.teams import Teams
from gateway.config.access import JwtSettings
from gateway.config.schema import Config
from gateway.config.watch import ConfigStatus, watch
from gateway.limits.capacity import Capacity
from gateway.loop.run import LoopRunner
from gateway.store.connect import open_store
from gateway.store.operations import StoreError
from gateway.store.store import Store
from gateway.tools.pins import PinStore
from gateway.tools.servers import ToolServers
from gateway.upstream.http import ConnectionPool
from gateway.upstream.router import ModelRouter
from gateway.usage.metering import Metering
from gateway.watchdog import Watchdog
from policies.query_guard import KnownSecrets
from toolkit.kit import Toolkit
from toolkit.providers.health import Health

if TYPE_CHECKING:
    from gateway.auth.tokens import TokenVerifier

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Runtime:
    """Everything that is built from one config. A request keeps the runtime that it began with."""

    config: Config
    teams: Teams
    models: ModelRouter
    toolkit: Toolkit
    servers: ToolServers
    runner: LoopRunner
    tokens: "TokenVerifier | None"
    requests: int = 0

    async def aclose(self) -> None:
        await self.servers.aclose()
        await self.toolkit.aclose()


class Service:
    """The state of one gateway process. Its attributes exist only inside `running()`."""

    store: Store
    directory: Directory
    metering: Metering
    runtime: Runtime
    connections: ConnectionPool

    def __init__(self, config: Config, env: Mapping[str, str], config_path: Path | None = None) -> None:
        self.config_status = ConfigStatus(revoked=config.load_info.revoked)
        self.running_requests = Capacity("running requests", "server.max_requests")
        self.request_bodies = Capacity("large requests", "server.max_bodies_mb")
        self.watchdog = Watchdog()
        self._first_config = config
        self.env = env
        self._config_path = config_path
        self._health = Health()
        self._tokens: TokenVerifier | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Service"]:
        config = self._first_config
        async with AsyncExitStack() as stack:
            self.store = await open_store(config.store, self.env, config.store_max_mb)
            stack.push_async_callback(self.store.aclose)
            self.directory = Directory(self.store)
            with suppress(StoreError):
                await self.directory.refresh()
            stack.push_async_callback(self.directory.write_uses)
            self.connections = ConnectionPool()
            stack.push_async_callback(self.connections.aclose)
            self.metering = Metering(self.store, config.observability)
            self._pins = PinStore(self.store)
            await self._adopt(config)
            await self.metering.start()
            stack.push_async_callback(self.metering.aclose)
            stack.push_async_callback(self._stop)
            self._tasks.add(asyncio.create_task(self.directory.follow()))
            await self.runtime.servers.wait_for_new_servers()
            watching = watch(self._config_path, self.env, self.reload, config, self.config_status)
            self._tasks.add(asyncio.create_task(watching))
            yield self

    async def reload(self, config: Config) -> None:
        old = self.runtime
        if config.store != self._first_config.store:
            logger.warning("The new `store` takes effect at the next start.")
        if config.store_max_mb != self._first_config.store_max_mb:
            logger.warning("The new `store_max_mb` takes effect at the next start.")
        await self._adopt(config.following(old.config), old.servers)
        retiring = asyncio.create_task(_retire(old))
        self._tasks.add(retiring)
        retiring.add_done_callback(self._tasks.discard)

    async def _adopt(self, config: Config, old_servers: ToolServers | None = None) -> None:
        models = ModelRouter(config.models, self.env, self.connections)
        await models.prepare()
        jwt = config.auth.jwt
        verifier = await asyncio.to_thread(_token_verifier, jwt, self._tokens) if jwt else None
        toolkit = Toolkit(config, self.env, state=self.store, cache=self.store.cache, health=self._health)
        toolkit.start()
        teams = Teams(config, registry=toolkit.registry, status=self.config_status, directory=self.directory)
        for problem in filter(None, map(teams.problem_with, self.directory.teams.values())):
            logger.warning("%s Its keys are suspended.", problem)
        servers = ToolServers(config, toolkit, self._pins.by_server)
        await servers.prepare(self._pins, old_servers)
        secrets = {*config.secrets(), *models.secrets, *toolkit.secrets}
        self.metering.configure(config.observability, secrets)
        toolkit.known_secrets = KnownSecrets(secrets, config.key_hashes(), jwt.issuer if jwt else "")
        self._use_tokens(verifier)
        runner = LoopRunner(models, toolkit, self.store)
        self.runtime = Runtime(config, teams, models, toolkit, servers, runner, verifier)
        await servers.start(old_servers)

    def _use_tokens(self, verifier: "TokenVerifier | None") -> None:
        old, self._tokens = self._tokens, verifier
        if old and not (verifier and verifier.issuer is old.issuer):
            old.issuer.close()

    async def _stop(self) -> None:
        self._use_tokens(None)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.runtime.aclose()


def _token_verifier(settings: JwtSettings, previous: "TokenVerifier | None") -> "TokenVerifier":
    from gateway.auth.tokens import TokenVerifier  # Only a gateway with sign-in loads the cryptography.

    return TokenVerifier(settings, previous)


async def _retire(runtime: Runtime) -> None:
    try:
        while runtime.requests:  # noqa: ASYNC110 - a reload is rare, and an event would cost every request
            await asyncio.sleep(1)
    finally:
        await runtime.aclose()
