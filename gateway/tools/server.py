"""One of a company's own tool servers: its connections, its listings and the calls of its tools."""

import asyncio
import hashlib
import importlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import orjson

from gateway.config.schema import Config
from gateway.tools.connection import Connection, ServerError, ServerReply
from gateway.tools.openapi_spec import is_chosen
from gateway.tools.pins import Definition, Listing, Pins
from gateway.tools.schemas import lenient, with_plain_names
from gateway.tools.settings import McpServerSettings, OpenApiServerSettings, ServerCredentials, as_tool_name
from policies.patterns import matches
from toolkit.caller import Caller
from toolkit.extract.slots import Slots
from toolkit.kit import Toolkit
from toolkit.providers.cleaning import visible
from toolkit.redaction import BodyRedactor, redact, spellings
from toolkit.tools.arguments import ArgumentError, SchemaReader
from toolkit.tools.base import ErrorCode, Tool, ToolError, ToolResult, Traits

logger = logging.getLogger(__name__)

_LONGEST_NAME = 64


class ListedTool(Tool):
    def __init__(self, server: "ToolServer", definition: Definition, toolkit: Toolkit) -> None:
        super().__init__(toolkit.context)
        self._server, self._definition = server, definition
        self.name, self.groups = server.tool_name(definition.name), (server.group,)
        self.title, self.description = definition.title, visible(definition.description)
        self.input_schema, self._real_names = with_plain_names(definition.input_schema)
        self.traits = server.traits(definition)

    @cached_property
    def reader(self) -> SchemaReader:
        return SchemaReader(lenient(self.input_schema))

    def schema(self, *, full: bool) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": self.input_schema}

    async def run(self, arguments: Mapping[str, Any], caller: Caller) -> ToolResult:
        for name, real in self._real_names.items():
            if real in arguments:  # under that name it would get round the schema and the policy's rules
                raise ArgumentError(f"write `{real}` as `{name}`")
        arguments = {self._real_names.get(name, name): value for name, value in arguments.items()}
        return await self._server.call(self._definition, arguments, caller, acts=not self.traits.read_only)


def names_tool(entry: str, tool: Definition) -> bool:
    is_route = tool.route is not None and is_chosen(entry, tool.name, tool.route)
    return is_route or matches(entry, tool.name) or matches(entry, as_tool_name(tool.name))


def _redacted(value: Any, secrets: set[str]) -> Any:
    if isinstance(value, dict):
        return {redact(key, secrets): _redacted(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [_redacted(each, secrets) for each in value]
    return value if (masked := redact(str(value), secrets)) == str(value) else masked


class ToolServer:
    """One entry of `mcp_servers` or `openapi_servers`."""

    def __init__(
        self,
        name: str,
        settings: McpServerSettings | OpenApiServerSettings,
        config: Config,
        pins: Mapping[str, Pins],
    ) -> None:
        self.name, self.key, self.settings = name, name.lower(), settings
        self.group = f"group:{self.key}"
        self.credentials = {
            team: each.server_credentials[name]
            for team, each in config.teams.items()
            if name in each.server_credentials
        }
        self.connections: dict[str, Connection[Any]] = {}
        """There is one for each set of credentials, under its settings' fingerprint."""
        self.error: ServerError | None = None
        """Why the latest listing failed."""
        self.misspelt: dict[str, list[str]] = {}
        """The entries of `read_only`, `approval` and `operations` that name none of its tools."""
        self.recorded: Listing | None = None
        self.was_tried = asyncio.Event()
        self.wake = asyncio.Event()
        self._pins = pins
        self._timed_out: set[Connection[Any]] = set()
        self._folder = config.load_info.folder
        self._by_credentials: dict[str | None, Connection[Any]] = {}
        secrets = {secret for each in (settings, *self.credentials.values()) for secret in each.secrets()}
        self._slots = Slots(settings.max_calls)
        self._spellings = {form: secret for secret in secrets for form in spellings(secret)}

    @property
    def pins(self) -> Pins | None:
        return self._pins.get(self.key)

    def tool_name(self, name: str) -> str:
        full = f"{self.name}_{as_tool_name(name)}"
        if len(full) <= _LONGEST_NAME:
            return full
        return f"{full[: _LONGEST_NAME - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"

    def traits(self, tool: Definition) -> Traits:
        """Only the operator says what is harmless. A server's own hints count for nothing."""
        settings, name = self.settings, self.tool_name(tool.name)
        is_get = tool.route is not None and tool.route["method"] in ("GET", "HEAD")
        # The gateway's name for the tool counts here too, since a miss would let a call through.
        needs_approval = any(names_tool(entry, tool) or matches(entry, name) for entry in settings.approval)
        needs_approval |= bool(self.misspelt.get("approval"))  # it may have meant any of the tools
        read_only = is_get or any(names_tool(entry, tool) for entry in settings.read_only)
        return Traits(
            read_only=read_only, untrusted=not settings.trusted, private=True, needs_approval=needs_approval
        )

    def find_misspelt(self, pins: Pins) -> None:
        """The config could not check these entries, as it loads without the server."""
        tools = [tool for tool in (*pins.accepted.values(), *pins.pending.values()) if tool]
        for setting in ("read_only", "approval", "operations"):
            others = [*pins.faults, *map(as_tool_name, pins.faults)]
            others += map(self.tool_name, pins.names) if setting == "approval" else ()
            self.misspelt[setting] = [
                entry
                for entry in getattr(self.settings, setting, None) or ()
                if not any(names_tool(entry, tool) for tool in tools)
                and not any(matches(entry, name) for name in others)
            ]

    async def prepare(self, previous: "ToolServer | None") -> None:
        """Take over the connections that have not changed, and make the others. None connects yet."""
        reusable = previous.connections if previous else {}
        if previous and previous.settings.max_calls == self.settings.max_calls:
            self._slots = previous._slots
        is_mcp = isinstance(self.settings, McpServerSettings)
        # Importing the SDK takes a second, so that is done only for a config that needs it, in a thread.
        module = await asyncio.to_thread(
            importlib.import_module, f"gateway.tools.{'mcp' if is_mcp else 'openapi'}_client"
        )
        kind = module.McpConnection if is_mcp else module.OpenApiConnection
        for own in (None, *self.credentials.values()):
            settings = self.settings.with_credentials(own) if own else self.settings
            if (key := settings.fingerprint()) not in self.connections:
                self.connections[key] = reusable.get(key) or kind(settings, self._folder)
                self.connections[key].users += 1
                self.connections[key].redact_body = self._redact_body
            self._by_credentials[own.fingerprint() if own else None] = self.connections[key]
        self._list_with(self.connection(self.credentials.get(self.settings.list_as or "")))

    def _list_with(self, connection: Connection[Any]) -> None:
        self._lister, connection.on_change = connection, self.wake.set

    def connection(self, own: ServerCredentials | None) -> Connection[Any]:
        return self._by_credentials[own.fingerprint() if own else None]

    async def list_tools(self) -> Listing:
        """Ask the server for its tools. One that lacks credentials of its own may need a team's for that."""
        first, failure = self._lister, None
        may_borrow = not (self.settings.list_as or any(self.settings.secrets()))
        # Once it has listed without any, a crash must not change whose tools every team is shown.
        may_borrow &= not (self.recorded and first is self.connection(None))
        for connection in dict.fromkeys([first, *(self.connections.values() if may_borrow else ())]):
            try:
                listing = await self.list_over(connection)
            except ServerError as error:
                failure = failure or error
                if not error.may_lack_credentials:
                    raise
            else:
                self._list_with(connection)
                return listing
        assert failure
        raise failure

    async def list_over(self, connection: Connection[Any]) -> Listing:
        """Raises ServerError."""
        seconds = self.settings.connect_timeout
        try:
            async with asyncio.timeout(seconds):
                try:
                    return await connection.list_tools()
                except ServerError as error:
                    if not error.is_passing:
                        raise
                return await connection.list_tools()
        except TimeoutError:
            connection.reset()
            raise ServerError(f"did not list its tools within {seconds:g} s") from None

    async def replace_hanging(self) -> None:
        """Try the teams' own connections on which a call has timed out. One that hangs is then reset."""
        suspects, self._timed_out = self._timed_out - {self._lister}, set()
        await asyncio.gather(*map(self.list_over, suspects), return_exceptions=True)

    async def call(
        self, tool: Definition, arguments: dict[str, Any], caller: Caller, *, acts: bool
    ) -> ToolResult:
        # A request keeps its tools to its end, but one that has been withheld since must not run.
        if not (pins := self.pins) or tool.name in pins.pending or pins.accepted.get(tool.name) != tool:
            return ToolResult.failure("unavailable", "this tool has changed, and the call was not run.")
        connection = self.connection(caller.server_credentials.get(self.name))
        is_pinned = connection is self._lister  # a server may word its tools otherwise for other accounts
        has_slot = False
        try:
            async with asyncio.timeout(self.settings.timeout) as deadline, self._slots.hold(caller.scope):
                has_slot = True
                # A call that waited gets its full time, or it could be sent only to be given up.
                deadline.reschedule(asyncio.get_running_loop().time() + self.settings.timeout)
                try:
                    reply = await connection.call(tool, arguments, caller, acts=acts, is_pinned=is_pinned)
                except ServerError as error:
                    if acts or not error.is_passing:
                        raise
                    reply = await connection.call(tool, arguments, caller, acts=acts, is_pinned=is_pinned)
        except TimeoutError:
            if not has_slot:
                busy = ServerError("is busy with other calls", "see `max_calls`", may_have_run=False)
                return self._failure("unavailable", tool, busy, acts)
            self._timed_out.add(connection)
            failure = ServerError(f"gave no answer within {self.settings.timeout:g} s")
            return self._failure("timeout", tool, failure, acts)
        except ServerError as error:
            return self._failure("unavailable", tool, error, acts)
        return self._result(reply)

    def describe(self, error: ServerError) -> str:
        """Word an error for the operator."""
        detail = " ".join(self._redact(error.detail).split())[:400]
        return f"{error} ({detail})" if detail else str(error)

    def _failure(self, code: ErrorCode, tool: Definition, error: ServerError, acts: bool) -> ToolResult:
        logger.warning("A call of %s failed: the server %s.", self.tool_name(tool.name), self.describe(error))
        self.wake.set()
        outcome = " The call may have run: do not repeat it." if acts else ""
        outcome = outcome if error.may_have_run else " The call was not run."
        result = ToolResult.failure(code, f"the server {self.name} {error}.{outcome}")
        result.retry_safe = not error.may_have_run
        return result

    def _secrets_in(self, text: str) -> set[str]:
        """A server may quote what anyone has sent it, so this looks for every team's credentials."""
        known = (
            self._spellings,
            *(each.tokens.spellings for each in self.connections.values() if each.tokens),
        )
        return {secret for forms in known for form, secret in forms.items() if form in text}

    def _redact(self, text: str) -> str:
        return redact(text, self._secrets_in(text))

    def _redact_body(self, body: bytes) -> bytes:
        return BodyRedactor(self._secrets_in(body.decode()))(body)

    def _result(self, reply: ServerReply) -> ToolResult:
        text = self._redact(reply.text)
        data: dict[str, Any] = {"text": text}
        if reply.structured is not None:
            with suppress(orjson.JSONEncodeError):
                secrets = self._secrets_in(orjson.dumps(reply.structured).decode())
                data["structured"] = _redacted(reply.structured, secrets) if secrets else reply.structured
        if not reply.is_error:
            return ToolResult(text or "The call succeeded, and returned nothing.", data)
        text = text or "the server reported a failure, and gave no reason."
        return ToolResult(f"Error: {text}", data, "failed", ToolError("unavailable", text[:500]))
