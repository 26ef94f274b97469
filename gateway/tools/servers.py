"""A company's own tool servers: their accepted tools as the toolkit's, kept up to date while it runs."""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import Context
from difflib import get_close_matches
from itertools import chain
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily

from gateway.config.problems import some_of, suggest
from gateway.config.schema import Config
from gateway.store.operations import StoreError
from gateway.tools.connection import ServerError
from gateway.tools.pins import Pins, PinStore
from gateway.tools.server import ListedTool, ToolServer, names_tool
from gateway.tools.settings import as_tool_name
from policies.patterns import matches, overlap
from toolkit.kit import Toolkit

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 1.0
"""How often pins are read, and the least time between two listings of one server."""
_FIRST_LISTING_SECONDS = 3
_LONGEST_BACKOFF_SECONDS = 30


class ServerProblem(NamedTuple):
    server: str
    detail: str
    fix: str
    is_error: bool = False
    """Whether it is a mistake in the config that keeps sound tools from running."""

    def __str__(self) -> str:
        return f"Server {self.server}: {self.detail}. {self.fix}"


class ToolServers:
    """The servers of one config. Until `prepare`, it only shows what the pins say, and starts nothing."""

    def __init__(self, config: Config, toolkit: Toolkit, pins: Mapping[str, Pins]) -> None:
        self._config, self._toolkit = config, toolkit
        self.servers = [
            ToolServer(name, settings, config, pins)
            for name, settings in config.tool_servers.items()
            if not settings.disabled
        ]
        self._tasks: list[asyncio.Task[None]] = []
        self._applied: list[Pins | None] = [None] * len(self.servers)
        self._clashes: dict[str, dict[str, str]] = {}
        self._logged: set[ServerProblem] = set()
        self.problems: list[ServerProblem] = []
        """All that the operator should mend, but for a server that does not answer."""
        self.apply_pins()

    async def prepare(self, store: PinStore, previous: "ToolServers | None" = None) -> None:
        """Get ready for calls, with the tools that the store knows. No server is reached yet."""
        self._store = store
        before = {server.key: server for server in previous.servers} if previous else {}
        for server in self.servers:
            await server.prepare(before.get(server.key))
        if self.servers:
            with suppress(StoreError):
                await store.refresh()
            self.apply_pins()

    async def start(self, previous: "ToolServers | None" = None) -> None:
        """Begin to follow the servers and the store, in place of the previous config's."""
        if previous:
            await previous._stop()
            self._logged = previous._logged
        if self.servers:
            work = [*map(self._follow_server, self.servers), self._follow_store()]
            self._tasks = [asyncio.create_task(each, context=Context()) for each in work]

    async def wait_for_new_servers(self) -> None:
        """Give a server whose tools are not known yet a moment, so that the first requests have them."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LISTING_SECONDS):
                for server in self.servers:
                    if not server.pins:
                        await server.was_tried.wait()

    async def aclose(self) -> None:
        await self._stop()
        connections = [each for server in self.servers for each in server.connections.values()]
        for connection in connections:
            connection.users -= 1
        await asyncio.gather(*(each.aclose() for each in connections if not each.users))

    async def refresh(self, server: ToolServer) -> None:
        """List a server's tools, and note in the store how they differ from the accepted ones."""
        try:
            listing = await server.list_tools()
            # Only news is written, or two workers that see different replicas would overwrite each other.
            if listing != server.recorded or not self._store.is_stored(server.key):
                await self._store.record(server.key, listing)
            server.recorded, server.error = listing, None
        except ServerError as error:
            server.error = error
        except StoreError:
            server.error = ServerError("answers, but its tools cannot be pinned while the store is down")
        server.was_tried.set()
        self.apply_pins()

    def status(self, server: ToolServer, name: str) -> tuple[str, str]:
        """Return `accepted` or what else a tool is, and for a broken one the reason."""
        assert server.pins
        if clash := self._clashes[server.key].get(name):
            return "broken", clash
        return server.pins.status(name), server.pins.faults.get(name, "")

    def withheld(self, server: ToolServer) -> list[str]:
        names = server.pins.names if server.pins else []
        return [name for name in names if self.status(server, name)[0] not in ("accepted", "gone")]

    def collect(self) -> list[GaugeMetricFamily]:
        """Return this worker's view of the servers, for Prometheus."""
        up = GaugeMetricFamily("seekgate_tool_server_up", "Whether it listed its tools.", labels=["server"])
        withheld = GaugeMetricFamily(
            "seekgate_withheld_tools", "New, changed or broken tools.", labels=["server"]
        )
        for server in self.servers:
            up.add_metric([server.name], server.was_tried.is_set() and not server.error)
            withheld.add_metric([server.name], len(self.withheld(server)))
        return [up, withheld] if self.servers else []

    def _problems(self) -> Iterator[ServerProblem]:
        for server in self.servers:
            if not (pins := server.pins):
                continue
            statuses = {name: self.status(server, name) for name in pins.names}
            for kind in ("new", "changed", "gone"):
                if names := [
                    server.tool_name(name) for name, (status, _) in statuses.items() if status == kind
                ]:
                    fix = f"Read `seekgate tools diff {server.name}`, which shows how to accept it."
                    yield ServerProblem(server.name, f"{kind} and so withheld: {some_of(names, 10)}", fix)
            for name, (status, why) in statuses.items():
                if status == "broken":
                    yield ServerProblem(
                        server.name, f"{server.tool_name(name)} is withheld: {why}", "Mend it at the server."
                    )
            for setting, entries in server.misspelt.items():
                outcome = "every one needs approval" if setting == "approval" else ""
                yield from (_misspelling(server, setting, entry, pins.names, outcome) for entry in entries)
            names = list(map(server.tool_name, pins.names))
            for place, entry in self._misspelt_in_policy(server):
                outcome = "that block denies them all" if place.endswith((".deny", ".arguments")) else ""
                yield _misspelling(server, place, entry, names, outcome)
            yield from self._near_misses(server, pins)

    def _misspelt_in_policy(self, server: ToolServer) -> Iterator[tuple[str, str]]:
        """Yield the place and text of each entry that could mean only a server's tool, and names none."""
        listed = {each.name: map(each.tool_name, each.pins.names) for each in self.servers if each.pins}
        known = set(map(str.lower, chain(self._toolkit.registry.classes, *listed.values())))
        unlisted = [f"{name}_*" for name in self._config.server_names() if name not in listed]
        for place, entry in self._config.policy_entries():
            plain = entry.strip().lower()
            if owner := self._config.server_of(plain):
                is_suspect = owner == server.name
            else:  # a pattern in the other settings may be there for a client's own tools
                is_suspect = place.endswith(".arguments") and overlap(plain, f"{server.name}_*")
                is_suspect &= not any(overlap(plain, names) for names in unlisted)
            if is_suspect and plain not in known and not any(matches(plain, name) for name in known):
                yield place, entry

    def _near_misses(self, server: ToolServer, pins: Pins) -> Iterator[ServerProblem]:
        """Report a `deny` entry that gets the server's name wrong. It may be meant for a client's tool."""
        by_own_name = {as_tool_name(name).lower(): server.tool_name(name) for name in pins.names}
        by_name = {name.lower(): name for name in by_own_name.values()}
        catalog = self._toolkit.registry.catalog
        denied = [each for each in self._config.policy_entries() if each[0].endswith(".deny")]
        for place, entry in denied:
            if "*" in entry or self._config.server_of(entry) or catalog.select([entry]):
                continue
            near = [by_name[each] for each in get_close_matches(entry.lower(), by_name, n=1, cutoff=0.85)]
            meant = by_own_name.get(entry.lower()) or next(iter(near), None)
            if meant and not catalog.first_match([each for at, each in denied if at == place], meant):
                detail = f"`{place}` lists {entry}, which can only deny a client's own tool"
                yield ServerProblem(server.name, detail, f"Did you mean {meant}?")

    def apply_pins(self) -> None:
        """Give the toolkit the tools that the pins offer, in an order that depends on nothing else."""
        pins = [server.pins for server in self.servers]
        if not all(now is before for now, before in zip(pins, self._applied, strict=True)):
            self._applied = pins
            listed, misspelt = {}, dict[str, list[str]]()
            for server in self.servers:
                if its := server.pins:
                    server.find_misspelt(its)
                    listed[server.name] = list(self._tools(server, its))
                    for _, entry in self._misspelt_in_policy(server):
                        misspelt.setdefault(entry, []).append(server.group)
            self._toolkit.set_listed_tools(listed, misspelt)
            self.problems = list(self._problems())

    def _tools(self, server: ToolServer, pins: Pins) -> Iterator[ListedTool]:
        taken = {name.lower() for name in self._toolkit.registry.classes}
        clashes = self._clashes[server.key] = {}
        chosen = getattr(server.settings, "operations", None)
        for definition in pins.offered:
            name = server.tool_name(definition.name).lower()
            if name in taken or self._config.server_of(name) != server.name:
                clashes[definition.name] = "its name is another tool's, or belongs to another server"
            elif chosen is None or any(names_tool(entry, definition) for entry in chosen):
                taken.add(name)
                yield ListedTool(server, definition, self._toolkit)

    async def _follow_server(self, server: ToolServer) -> None:
        failures = 0
        while True:
            server.wake.clear()
            try:
                await self.refresh(server)
                self._log_news()
                await server.replace_hanging()
            except Exception:  # Following must go on, or a change would never be noticed.
                logger.exception("Could not list the tools of the server %s", server.name)
            failures = min(failures + 1, 10) if server.error or not server.pins else 0
            backoff = min(PAUSE_SECONDS * (2**failures - 2), _LONGEST_BACKOFF_SECONDS)
            await asyncio.sleep(PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(backoff if failures else server.settings.refresh_seconds):
                    await server.wake.wait()

    async def _follow_store(self) -> None:
        while True:
            await asyncio.sleep(PAUSE_SECONDS)
            with suppress(StoreError):
                await self._store.refresh()
            self.apply_pins()
            self._log_news()

    def _log_news(self) -> None:
        down = (
            ServerProblem(s.name, f"it {s.describe(s.error)}", "It is tried again.")
            for s in self.servers
            if s.error
        )
        problems = [*down, *self.problems]
        for problem in problems:
            if problem not in self._logged:
                logger.warning("%s", problem)
        self._logged = set(problems)

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def _misspelling(
    server: ToolServer, place: str, entry: str, names: Iterable[str], outcome: str
) -> ServerProblem:
    detail = f"`{place}` lists {entry}, which names none of its tools{outcome and f', so {outcome}'}"
    hint = suggest(entry, names)
    fix = f"D{hint[1:]}" if hint.endswith("?") else "Mend or remove the entry: `seekgate tools` lists them."
    return ServerProblem(server.name, detail, fix, is_error=bool(outcome))
