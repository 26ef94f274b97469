"""The connection to an MCP server. Importing this imports the SDK."""

import asyncio
import logging
from base64 import b64decode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import Context, ContextVar
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import httpx2
import orjson
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp.types.methods import validate_server_result
from pydantic import ValidationError

from gateway.messages import Json
from gateway.tools.connection import Connection, ServerError, ServerReply, left_out, too_large
from gateway.tools.mcp_transports import TOO_LARGE, HttpFailure, HttpTransport, Program
from gateway.tools.pins import MAX_TOOLS, Definition, Listing
from gateway.tools.settings import McpServerSettings
from toolkit.caller import Caller
from toolkit.http import USER_AGENT

_CLIENT = types.Implementation(name="seekgate", version=version("seekgate"))
_LISTEN_AGAIN_SECONDS = 5
_GOODBYE_SECONDS = 3
_IDENTITY: ContextVar[Mapping[str, str] | None] = ContextVar("identity", default=None)
"""The SDK sends each request in its caller's context, so calls that share a session keep their own users."""
_FAULTS: ContextVar[dict[str, str] | None] = ContextVar("faults", default=None)
"""Where the listing that is under way collects its broken tools."""

# The SDK logs the messages that it cannot read, and they may hold tokens or private results.
for _name in ("mcp.client", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class McpConnection(Connection[McpServerSettings]):
    def __init__(self, settings: McpServerSettings, folder: Path) -> None:
        super().__init__(settings, folder)
        self._session: _Session | None = None
        self._is_closed = False
        self._tasks: set[asyncio.Task[None]] = set()

    async def list_tools(self) -> Listing:
        async with self._open_session() as (session, is_new):
            try:
                return session.listing if is_new else await session.list_tools()
            except ServerError:
                session.retire()
                raise

    def reset(self) -> None:
        if self._session:
            self._session.retire()

    async def call(
        self, tool: Definition, arguments: Json, caller: Caller, *, acts: bool, is_pinned: bool
    ) -> ServerReply:
        # A call that acts is sent only once, so it first makes sure that the server still has the session.
        if acts and (current := self._session) and current.is_ready:
            await current.is_alive()
        async with self._open_session() as (session, _):
            if session.is_stale or (is_pinned and session.listing.tools.get(tool.name) != tool):
                try:
                    await session.list_tools()
                except ServerError as error:
                    raise error.before_call(is_passing=error.is_passing) from None
            if is_pinned and session.listing.tools.get(tool.name) != tool:
                message = "has changed or removed this tool, which the operator has yet to accept"
                raise ServerError(message, may_have_run=False)
            key = self.settings.user_meta
            token = _IDENTITY.set(self.identity_headers(caller))
            try:
                return await session.call(
                    tool.name, arguments, {key: caller.user} if key and caller.user else None
                )
            finally:
                _IDENTITY.reset(token)

    async def aclose(self) -> None:
        self._is_closed = True
        if session := self._session:
            session.retire()
            if not session.is_ready:
                session.task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def request_headers(self) -> dict[str, str]:
        return {**await self.credential_headers(), **(_IDENTITY.get() or {})}

    @asynccontextmanager
    async def _open_session(self) -> AsyncIterator[tuple["_Session", bool]]:
        """Hold the current session open, or a new one, and say whether it has only just listed its tools."""
        if self._is_closed:
            raise ServerError("has been removed or set up anew", may_have_run=False)
        if not (session := self._session) or session.is_retired:
            session = self._session = _Session(self)
            self._tasks.add(session.task)
            session.task.add_done_callback(self._tasks.discard)
        is_new = not session.is_ready
        with session.in_use():
            await session.wait_until_ready()
            yield session, is_new


class _Session:
    """One run of a program, or one session over HTTP. The SDK must be entered and left in a single task."""

    listing: Listing
    _client: Client

    def __init__(self, connection: McpConnection) -> None:
        self._connection = connection
        self._settings = connection.settings
        self._program: Program | None = None
        self._http: HttpTransport | None = None
        self._settled = asyncio.Event()
        self._unused = asyncio.Event()
        self._error = ServerError("was disconnected", may_have_run=False)
        self._users = self._notifications = self._notifications_listed = 0
        self.is_ready = self.is_retired = False
        self.task = asyncio.create_task(self._run(), context=Context())

    @property
    def is_stale(self) -> bool:
        return self._notifications != self._notifications_listed

    async def wait_until_ready(self) -> None:
        await self._settled.wait()
        if not self.is_ready:
            raise self._error.before_call(is_passing=False)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.is_retired:
                self.retire()

    def retire(self) -> None:
        """Take no more calls, and close once those that are running have ended."""
        self.is_retired = True
        if not self._users:
            self._unused.set()

    async def list_tools(self) -> Listing:
        notifications = self._notifications
        found: list[types.Tool] = []
        faults: dict[str, str] = {}
        page = None
        for _ in range(MAX_TOOLS):
            token = _FAULTS.set(faults)
            try:
                page = await self._client.list_tools(cursor=page.next_cursor if page else None)
            except Exception as error:
                raise await self._failure(error) from None
            finally:
                _FAULTS.reset(token)
            found += page.tools
            if not page.next_cursor or len(found) + len(faults) > MAX_TOOLS:
                break
        if (page and page.next_cursor) or len(found) + len(faults) > MAX_TOOLS:
            raise ServerError(f"lists more than {MAX_TOOLS:,} tools or pages")
        self.listing = await asyncio.to_thread(
            Listing.checked, map(_definition, found), self._connection.redact_body, faults
        )
        self._notifications_listed = notifications
        return self.listing

    async def _without_broken_tools(self, message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
        """Take out of a page the tools that are not valid MCP. For one of them the SDK would refuse all."""
        page = await send(message)
        if (faults := _FAULTS.get()) is None or not isinstance(tools := page.get("tools"), list):
            return page
        validate_server_result("tools/list", self._client.protocol_version, page | {"tools": []})
        sound = []
        for tool in tools:
            if why := self._flaw(tool, page):
                name = tool.get("name") if isinstance(tool, dict) else None
                faults[name if isinstance(name, str) else "unnamed"] = f"it is not valid MCP ({why})"
            else:
                sound.append(tool)
        return page | {"tools": sound}

    def _flaw(self, tool: Any, page: Json) -> str | None:
        try:
            validate_server_result("tools/list", self._client.protocol_version, page | {"tools": [tool]})
        except ValidationError as error:
            return _first_error(error).removeprefix("tools.0").lstrip(".: ")
        # The SDK would leave a tool with such a flaw out, and say nothing.
        is_modern = self._client.session.discover_result is not None
        return find_invalid_x_mcp_header(tool["inputSchema"]) if is_modern else None

    async def call(self, name: str, arguments: Json, meta: Json | None) -> ServerReply:
        try:
            # The client's own `call_tool` would send the call again for some answers.
            result = await self._client.session.call_tool(
                name, arguments, meta=cast(Any, meta), allow_input_required=True
            )
        except Exception as error:
            failure = await self._failure(error)
            if type(error) is MCPError and error.code != TOO_LARGE and not self.is_retired:
                return ServerReply(error.message, is_error=True)
            raise failure from None
        if not isinstance(result, types.CallToolResult):
            raise ServerError("asked the user for more input, which the gateway cannot pass on")
        parts = [text for block in result.content if (text := _as_text(block))]
        structured = result.structured_content
        if structured is not None and not any(
            block.type == "text" and block.text for block in result.content
        ):
            parts.insert(0, orjson.dumps(structured).decode())
        return ServerReply("\n\n".join(parts), bool(result.is_error), structured)

    async def is_alive(self) -> bool:
        """Tell whether the server still has this session, and retire it if not."""
        if self._http and self._http.has_session and not self.is_retired:
            try:
                await self._client.session.send_ping()
            except Exception as error:
                if not (type(error) is MCPError and error.code == types.METHOD_NOT_FOUND):
                    self.retire()
        return not self.is_retired

    async def _failure(self, error: BaseException) -> ServerError:
        # Servers answer for a session that they have lost with all manner of errors, so it is put to a test.
        is_answer = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
        if is_answer and self.is_ready and not await self.is_alive():
            return ServerError("has ended the session", is_passing=True)
        return self._translated(error)

    def _translated(self, error: BaseException) -> ServerError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        for each in (error, error.__cause__):
            if isinstance(each, HttpFailure | ServerError):
                return each.error if isinstance(each, HttpFailure) else each
        if self._program and self._program.failure:
            return self._program.failure
        if isinstance(error, ConnectionClosedError):
            return ServerError("broke off the connection", is_passing=True)
        if isinstance(error, MCPError) and error.code == TOO_LARGE:
            return too_large(self._settings.max_bytes)
        if isinstance(error, MCPError):
            return ServerError("answered with an error", error.message)
        if isinstance(error, ValidationError):
            return ServerError("sent a reply that is not valid MCP", _first_error(error))
        return ServerError("sent a reply that cannot be used", type(error).__name__)

    async def _run(self) -> None:
        try:
            async with asyncio.timeout(self._settings.connect_timeout) as deadline:
                try:
                    await self._serve("auto", deadline)
                except Exception as error:
                    if self.is_ready or not self._translated(error).may_have_run:
                        raise
                    # Some older servers crash on the SDK's first question, which asks for their version.
                    await self._serve("legacy", deadline)
        except TimeoutError:
            self._error = ServerError(f"did not list its tools within {self._settings.connect_timeout:g} s")
        except Exception as error:
            self._error = self._translated(error)
        finally:
            self.is_retired = True
            self._settled.set()

    async def _serve(self, mode: str, deadline: asyncio.Timeout) -> None:
        async with AsyncExitStack() as stack:
            client = Client(
                await self._transport(stack),
                mode=mode,
                client_info=_CLIENT,
                message_handler=self._receive,
                validate_tool_results=False,
                middleware=[self._without_broken_tools],
                cache=None,
            )
            self._client = await stack.enter_async_context(client)
            await self.list_tools()
            deadline.reschedule(None)
            self.is_ready = True
            self._settled.set()
            self._connection.on_change()
            listening = asyncio.create_task(self._listen())
            try:
                await self._unused.wait()
            finally:
                listening.cancel()
            deadline.reschedule(asyncio.get_running_loop().time() + _GOODBYE_SECONDS)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        connection, settings = self._connection, self._settings
        if settings.command:
            self._program = Program(
                settings, connection.folder, lambda: self.retire() if self.is_ready else None
            )
            return self._program.transport()
        self._http = HttpTransport(settings.max_bytes, connection.request_headers, connection.refusal)
        stack.push_async_callback(self._http.aclose)
        client = httpx2.AsyncClient(transport=self._http, headers={"user-agent": USER_AGENT}, trust_env=False)
        return streamable_http_client(
            settings.endpoint,
            http_client=await stack.enter_async_context(client),
            max_sse_event_size=None,
            keep_open_on_network_error=True,
        )

    async def _receive(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._note_change()

    def _note_change(self) -> None:
        self._notifications += 1
        self._connection.on_change()

    async def _listen(self) -> None:
        """Ask for notifications of changes. Since protocol 2026-07-28, a server sends none unasked."""
        tools = self._client.server_capabilities.tools
        while self._client.session.discover_result and tools and tools.list_changed:
            with suppress(Exception):
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._note_change()  # there may have been one while nothing listened
                    async for _ in changes:
                        self._note_change()
            await asyncio.sleep(_LISTEN_AGAIN_SECONDS)


def _first_error(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def _definition(tool: types.Tool) -> Definition:
    title = tool.title or (tool.annotations and tool.annotations.title) or ""
    return Definition(tool.name, tool.description or title or tool.name, tool.input_schema, title)


def _as_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"Link: {block.title or block.name} <{block.uri}> {block.description or ''}".rstrip()
    if not isinstance(block, types.EmbeddedResource):
        return _left_out(block.mime_type, block.data)
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"{resource.uri}:\n{resource.text}"
    with suppress(ValueError):
        if "\0" not in (text := b64decode(resource.blob).decode()):
            return f"{resource.uri}:\n{text}"
    return f"{resource.uri}: {_left_out(resource.mime_type, resource.blob)}"


def _left_out(mime_type: str | None, base64: str) -> str:
    return left_out(mime_type, len(base64.rstrip("=")) * 3 // 4)
