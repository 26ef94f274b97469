"""Runs a round's calls of the gateway's tools within the request's caps, or rejects them with a reason."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import orjson

from gateway.auth.teams import Team
from gateway.loop.access import ToolAccess
from gateway.loop.approvals import Approvals, CannotAsk
from gateway.loop.declared import advice, unwrap
from gateway.loop.memory.conversation import ConversationMemory
from gateway.loop.memory.record import CallResult, ToolRound
from gateway.loop.request import HostedTool, RunRequest
from gateway.messages import Json
from gateway.tools.executor import OUT_OF_TIME, ToolExecutor
from gateway.upstream.calls import ToolCall, parse
from toolkit.caller import Caller
from toolkit.tools.arguments import ArgumentError
from toolkit.tools.base import ErrorCode, Tool, ToolResult

_REPEAT = "Same call as an earlier one. Use that result."


class _EarlyCall(NamedTuple):
    task: asyncio.Task[ToolResult]
    share: asyncio.Future[int]
    may_read_pages: bool


class CallDispatcher:
    def __init__(
        self,
        request: RunRequest,
        team: Team,
        executor: ToolExecutor,
        memory: ConversationMemory,
        approvals: Approvals,
    ) -> None:
        self._hosted: Mapping[Any, HostedTool] = request.hosted
        self._team = team
        self._executor = executor
        self._memory = memory
        self.access = ToolAccess(request, team, memory)
        self.approvals = approvals
        self._deadline = math.inf
        """It is set at the first call, since a model may think for minutes before that."""
        self._calls_left = team.loop.max_tool_calls
        if request.max_tool_calls is not None:
            self._calls_left = min(self._calls_left, request.max_tool_calls)
        self._uses: defaultdict[str, int] = defaultdict(int)
        self._done: set[bytes] = set()
        self._private_reads: set[bytes] = set()
        self._early: dict[bytes, _EarlyCall] = {}
        """These outlast a round that fails, so that a fallback model's same call is not paid for twice."""
        self.out_of_budget: str | None = None

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def is_spent(self) -> bool:
        return self._calls_left <= 0 or bool(self.out_of_budget) or self.is_out_of_time

    async def run(
        self,
        calls: Sequence[ToolCall],
        tools: Mapping[str, Tool],
        client_tools: Collection[str],
        room: int,
        *,
        beside_client_calls: bool,
        has_format: bool,
    ) -> dict[ToolCall, CallResult]:
        """Return the text that answers each call. The results share `room` characters."""
        self._start_clock()
        may_act = self._team.loop.act_after_web_text or not self._memory.seen_web_text
        results: dict[ToolCall, CallResult] = {}
        runs: dict[bytes, tuple[ToolCall, Json]] = {}

        async def reject(call: ToolCall, code: ErrorCode, message: str, reason: str) -> None:
            result = await self._executor.reject(call.name, call.arguments, code, message, reason=reason)
            results[call] = CallResult(message if code == "repeated" else result.text)

        for call in calls:
            arguments = parse(call.arguments)
            if call.name not in tools:
                message = f"there is no tool named {call.name[:100]!r}. {advice(tools, client_tools)}"
                await reject(call, "unknown_tool", message, "called by the model, but not offered")
            elif not isinstance(arguments, dict):
                message = f"the arguments must be one JSON object, but were: {call.arguments[:300]}"
                await reject(call, "invalid_arguments", message, "its arguments are not a JSON object")
            elif (identity := _identity(call.name, arguments)) in self._done or identity in runs:
                await reject(call, "repeated", _REPEAT, "the same as an earlier call")
            elif len(runs) >= self._team.loop.max_calls_per_round:
                message = "too many calls at once. Use the results that you have."
                await reject(call, "max_uses", message, "over the cap on calls in one round")
            else:
                runs[identity] = call, arguments

        async def run_one(identity: bytes, call: ToolCall, arguments: Json) -> None:
            tool = tools[call.name]
            caller = self.access.caller(tool, tools.values(), may_act, room // len(runs))
            if (read := await self._to_approve(tool, arguments, caller, may_act)) is None:
                results[call] = CallResult.of(await self._run_call(identity, tool, arguments, caller), tool)
                return
            try:
                if has_format:
                    raise CannotAsk("an answer in a set format has no place to ask for it.")
                results[call] = await self.approvals.ask(call, read, defer=beside_client_calls)
            except CannotAsk as why:
                message = f"this call did not run. It needs the user's approval, but {why}"
                await reject(call, "not_allowed", message, "it needs an approval that could not be asked for")

        coroutines = [run_one(identity, *run) for identity, run in runs.items()]
        await (coroutines[0] if len(coroutines) == 1 else asyncio.gather(*coroutines))
        return results

    async def run_approved(
        self, messages: list[Json], tools: Mapping[str, Tool], room: Callable[[], int]
    ) -> ToolRound | None:
        """Run the calls of the last answer that the user has now approved. They share `room()` characters."""

        async def run(tool: Tool, arguments: Json) -> ToolResult:
            self._start_clock()
            share = room() // len(self._memory.waiting)
            caller = self.access.caller(tool, tools.values(), True, share, is_approved=True)
            return await self._run_call(_identity(tool.name, arguments), tool, arguments, caller)

        resumed = await self.approvals.resume(messages, tools, run)
        self._done.update(_identity(each.name, each.arguments) for each in self.approvals.spent)
        return resumed

    def start_early(self, call: ToolCall, tools: Mapping[str, Tool], room: int) -> None:
        """Start a call that only reads. It is reported when its round ends, so that events stay in order."""
        name, text = unwrap(call.name, "".join(call.fragments))
        tool, arguments = tools.get(name), parse(text)
        if not (tool and isinstance(arguments, dict) and arguments and _only_reads(tool, arguments)):
            return  # some servers open each call with `{}`
        identity = _identity(name, arguments)
        is_new = identity not in self._done and identity not in self._early
        if is_new and len(self._early) < self._team.loop.max_calls_per_round:
            caller = self.access.caller(tool, tools.values(), False, room)
            share = caller.share = asyncio.Future()
            run = self._executor.run(tool, arguments, caller, over_cap=self._claim(tool))
            self._early[identity] = _EarlyCall(asyncio.create_task(run), share, caller.may_read_pages)

    async def stop_early_calls(self) -> None:
        """End the calls whose round never asked for their results, and so have them metered."""
        if self._early:
            tasks = [early.task for early in self._early.values()]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def drop(self, calls: Iterable[ToolCall]) -> None:
        """Report calls that came when no more could be run, and that the model will get no result for."""
        for call in calls:
            message = "the call came after tool use had ended."
            await self._executor.reject(
                call.name, call.arguments, "max_uses", message, reason="made too late"
            )

    def _start_clock(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + self._team.loop.max_seconds)

    async def _to_approve(self, tool: Tool, arguments: Json, caller: Caller, may_act: bool) -> Json | None:
        """Return the arguments to show to the user, if the call needs approval and could then run.

        Any other call goes on to the executor and the toolkit, which refuse what may not run.
        """
        if not (tool.traits.may_need_approval and self._team.loop.approval_minutes):
            return None
        with suppress(ArgumentError):
            read = tool.reader.read(arguments, caller.defaults)
            if tool.needs_approval(read, may_act=may_act):
                return None if await self._executor.refusal(tool, read, caller) else read
        return None

    async def _run_call(self, identity: bytes, tool: Tool, arguments: Json, caller: Caller) -> ToolResult:
        seconds = self._deadline - time.monotonic()
        # A fallback that may not read pages must not get those that the first model's search has read.
        if (early := self._early.get(identity)) and (caller.may_read_pages or not early.may_read_pages):
            outcome = partial(self._finish_early, identity, caller.max_chars or 0, seconds)
        else:
            over_cap = self._claim(tool)
            outcome = partial(self._executor.run, tool, arguments, caller, seconds=seconds, over_cap=over_cap)
        result = await self._executor.report(tool, arguments, outcome)
        if result.error and result.error.code == "budget":
            self.out_of_budget = result.error.message
        self._memory.add_result(result, str(arguments))
        if tool.traits.private and tool.traits.read_only:
            self._private_reads.add(identity)
        elif tool.traits.private and result.was_run:  # what was read before may now read otherwise
            self._done -= self._private_reads
        is_paid = result.attempts or (tool.traits.paid and result.was_run)
        if is_paid or result.cached or result.untrusted or result.status == "failed":
            self._done.add(identity)  # other calls are free, and may succeed if repeated
        return result

    async def _finish_early(self, identity: bytes, share: int, seconds: float) -> ToolResult:
        """The time for tools runs only from here, since the model may have written for minutes."""
        early = self._early[identity]
        early.share.set_result(share)
        with suppress(TimeoutError):
            await asyncio.wait_for(early.task, seconds)
        del self._early[identity]
        return ToolResult.failure("timeout", OUT_OF_TIME) if early.task.cancelled() else early.task.result()

    def _claim(self, tool: Tool) -> str | None:
        """Count a call against the caps. Returns what to tell the model if there is no room for it."""
        hosted = self._hosted.get(tool.traits.hosted)
        if hosted and hosted.max_uses is not None and self._uses[tool.name] >= hosted.max_uses:
            return f"This request allows {hosted.max_uses} uses of {tool.name}. Answer now."
        if self._calls_left <= 0 or self.is_out_of_time:
            return "The limit on tool use for this answer is reached. Answer now."
        self._uses[tool.name] += 1
        self._calls_left -= 1
        return None


def _only_reads(tool: Tool, arguments: Json) -> bool:
    try:
        return not tool.needs_approval(tool.reader.read(arguments, {}), may_act=False)
    except ArgumentError:
        return False


def _identity(name: str, arguments: Json) -> bytes:
    return orjson.dumps([name, arguments], option=orjson.OPT_SORT_KEYS)
