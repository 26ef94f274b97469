"""Calls that wait for the user: one turn asks, and the next may run them.

The asking turn's record holds the calls, which ties them to the team, the end user, the chat and its next
message. The store also holds a ticket for each. It expires, and only the request that takes it runs the call.

A turn that ends in calls of the client's tools has no place to ask. Its calls are deferred to the first turn
after it that ends in text.
"""

import secrets
from collections.abc import Awaitable, Callable, Mapping

import orjson

from gateway.auth.teams import Team
from gateway.loop.approval_text import UserReply, new_code, read_reply, request_text, shown_call
from gateway.loop.background import is_background_task
from gateway.loop.memory.conversation import ConversationMemory
from gateway.loop.memory.record import CallResult, DeferredCall, HeldCall, ToolRound
from gateway.loop.request import RunRequest
from gateway.messages import Json, text_of
from gateway.store.operations import Put, StoreError, Take
from gateway.store.store import Store
from gateway.upstream.calls import ToolCall, new_call_id, to_json
from gateway.usage.meter import RequestMeter
from toolkit.tools.base import Tool, ToolResult

ASKING = "I need your approval to go on."
"""The model is shown this in place of the gateway's request, so that it has none to imitate."""
_WAITING = (
    "This call did not run. It needs the user's approval, which the gateway has asked for. "
    "Unless you are told that they gave it, they did not."
)
_DEFERRED = (
    "This call has not run. It needs the user's approval, which the gateway will ask for at the end of your "
    "answer. Do not repeat it. Unless you are told that they gave it, they did not."
)
_STARTED = "This call was started earlier, and its outcome is unknown. Do not repeat it."
_RAN = "This call ran earlier, and its result is no longer kept. Do not repeat it."
_STORE_DOWN = "the gateway's store is down"
_LONGEST_CALL = 20_000

RunCall = Callable[[Tool, Json], Awaitable[ToolResult]]


class CannotAsk(Exception):
    """The user cannot be asked now. The message tells the model why."""


class Approvals:
    def __init__(
        self, request: RunRequest, team: Team, store: Store, meter: RequestMeter, memory: ConversationMemory
    ) -> None:
        self._request = request
        self._team = team
        self._store = store
        self._meter = meter
        self._memory = memory
        self._has_resumed = False
        self.spent: list[HeldCall] = []
        """The approved calls that have run, in this request or in an earlier try at it."""
        self.notices: list[str] = []
        """What the user must be told of the calls that they answered, whatever the model says."""

    @property
    def text(self) -> str:
        """What the gateway adds to the end of the answer."""
        calls = [(each.code, _shown(each)) for each in self._memory.held]
        asking = [request_text(calls, self._team.loop.approval_minutes)] if calls else []
        return "\n\n".join([*self.notices, *asking])

    async def ask(self, call: ToolCall, arguments: Json, *, defer: bool) -> CallResult:
        """Hold a call for the user, and return what the model is told meanwhile. Raises CannotAsk."""
        if len(to_json(arguments)) > _LONGEST_CALL:
            raise CannotAsk(
                f"its arguments are too long to show. Keep them under {_LONGEST_CALL} characters."
            )
        memory = self._memory
        memory.deferred = [each for each in memory.deferred if each != (call.name, arguments)]
        if defer:
            memory.deferred.append(DeferredCall(call.name, arguments))
            return CallResult(_DEFERRED)
        if not await self._hold(call.id, call.name, arguments):
            raise CannotAsk(f"{_STORE_DOWN}. Tell the user to try later.")
        return CallResult(_WAITING)

    async def ask_deferred(self) -> None:
        """Hold the deferred calls, now that an answer ends in text. Being older, they come first."""
        memory = self._memory
        deferred, later, memory.deferred, memory.held = memory.deferred, memory.held, [], []
        for name, arguments in deferred:
            # The model has seen this call's result, and its id may since have been used for another.
            if not await self._hold(new_call_id(), name, arguments):
                self.notices.append(f"`{name}` did not run: {_STORE_DOWN}.")
        memory.held += later

    async def _hold(self, call_id: str, name: str, arguments: Json) -> bool:
        held = HeldCall(secrets.token_hex(12), new_code(), call_id, name, arguments)
        seconds = self._team.loop.approval_minutes * 60
        try:
            await self._store.run(Put(self._team.scope, _ticket(held), b"1", seconds))
        except StoreError:
            return False
        self._memory.held.append(held)
        self._audit(held, "asked")
        return True

    async def resume(self, messages: list[Json], tools: Mapping[str, Tool], run: RunCall) -> ToolRound | None:
        """Run the calls that this request approves, in order. `tools` are those that it may use."""
        waiting, was_tried, self._has_resumed = self._memory.waiting, self._has_resumed, True
        if was_tried:
            return None
        if not (waiting or any(tool.traits.may_need_approval for tool in tools.values())):
            return None
        if is_background_task(messages) or self._request.choices > 1:
            return None
        answered_at = next(at for at in reversed(range(len(messages))) if messages[at]["role"] == "assistant")
        reply = self._reply(messages[answered_at + 1 :])
        approved = reply.codes if reply.agrees else frozenset()
        for code in sorted(approved.difference(each.code for each in waiting)):
            if any(code in text_of(each) for each in messages if each["role"] == "assistant"):
                self.notices.append(f"No call is waiting for the code {code}, so it ran nothing.")
        outcomes = await self._store.get_many(self._team.scope, list(map(_outcome, waiting)))
        calls: list[Json] = []
        results: list[CallResult | None] = []
        for held, outcome in zip(waiting, outcomes, strict=True):
            if outcome:
                results.append(self._replay(held, outcome, is_granted=held.name in tools))
            elif held.code in approved:
                results.append(await self._run(held, tools.get(held.name), run))
            else:
                self._decline(held, reply, is_granted=held.name in tools)
                continue
            calls.append(ToolCall(held.call_id, held.name, to_json(held.arguments)).as_json())
        message = {"role": "assistant", "content": None, "tool_calls": calls}
        return ToolRound(message, results, model="", is_resumed=True) if calls else None

    def _reply(self, messages: list[Json]) -> UserReply:
        """An answer in the API's own items is exact, and so comes before any words."""
        if not (given := self._request.approvals):
            return read_reply(messages, "\n".join(map(_shown, self._memory.waiting)))
        codes = frozenset(code for code, is_approved in given.items() if is_approved)
        return UserReply(codes, agrees=bool(codes))

    async def _run(self, held: HeldCall, tool: Tool | None, run: RunCall) -> CallResult:
        if not tool:
            return self._refuse(held, "this request may not use that tool")
        try:
            if not await self._store.run(Take(self._team.scope, _ticket(held))):
                return self._refuse(held, "its code has expired, or another request has used it")
        except StoreError:
            return self._refuse(held, _STORE_DOWN)
        self._audit(held, "approved")
        await self._keep(held, CallResult(_STARTED))
        result = await run(tool, held.arguments)
        answer = CallResult.of(result, tool)
        if result.was_run:
            self.spent.append(held)
            self._audit(held, "run")
            await self._keep(held, answer if self._team.memory.enabled else CallResult(_RAN))
        else:
            await self._store.delete(self._team.scope, _outcome(held))
            self._refuse(held, "it was refused under the rules and limits that hold now")
        return answer

    def _decline(self, held: HeldCall, reply: UserReply, *, is_granted: bool) -> None:
        """Tell a user who may have meant to approve. One who only forgot the code is asked again."""
        self._audit(held, "declined")
        if reply.agrees and not reply.codes and is_granted and self._team.loop.approval_minutes:
            self.notices.append(f"`{held.name}` did not run, as a yes needs the call's code.")
            self._memory.deferred.append(DeferredCall(held.name, held.arguments))
        elif held.code in reply.codes:
            self.notices.append(
                f"`{held.name}` did not run, as the reply was no plain yes. Its code has lapsed."
            )

    def _replay(self, held: HeldCall, outcome: bytes, *, is_granted: bool) -> CallResult:
        """Give a regenerated or retried answer the result that the first one got."""
        self.notices.append(f"`{held.name}` was run by an earlier request, and was not run again.")
        result = CallResult(**orjson.loads(outcome))
        if not is_granted or (result.is_private and not self._memory.may_restore_private):
            result = CallResult(_RAN)
        self._memory.add_result(ToolResult(result.text, untrusted=True, private=result.is_private), "")
        self.spent.append(held)
        return result

    def _refuse(self, held: HeldCall, why: str) -> CallResult:
        self._audit(held, "refused", why)
        self.notices.append(f"`{held.name}` did not run: {why}.")
        return CallResult(f"Error: the call did not run: {why}.")

    async def _keep(self, held: HeldCall, result: CallResult) -> None:
        seconds = self._team.memory.hours * 3600
        await self._store.put(self._team.scope, _outcome(held), orjson.dumps(result), seconds)

    def _audit(self, held: HeldCall, status: str, reason: str = "") -> None:
        self._meter.record_approval(held.id, held.name, held.arguments, status, reason)


def _shown(held: HeldCall) -> str:
    return shown_call(held.name, held.arguments)


def _ticket(held: HeldCall) -> str:
    return f"approval:{held.id}"


def _outcome(held: HeldCall) -> str:
    return f"approval:{held.id}:outcome"
