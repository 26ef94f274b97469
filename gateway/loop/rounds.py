"""One round with one model: ask, pass on what the client may see, and adapt to what the upstream refuses."""

import time
from collections.abc import Mapping
from contextlib import suppress

from gateway.loop.events import RoundFinished, RoundStarted
from gateway.loop.fitting import estimate_tokens
from gateway.loop.requests import Requests, Stage
from gateway.loop.transcript import result_sizes
from gateway.loop.turn import Turn
from gateway.messages import Json
from gateway.upstream.base import OnChunk, Upstream
from gateway.upstream.calls import ToolCall
from gateway.upstream.errors import UpstreamError
from gateway.upstream.quirks import Quirk, is_overflow, stated_window, suspected_quirks
from gateway.upstream.reply import Reply
from gateway.upstream.via_litellm import LitellmUpstream

RUNAWAY_CALLS = 40
"""A model that makes this many hidden calls in one message is stuck in a loop."""


class _Runaway(Exception):
    pass


class Rounds:
    def __init__(self, turn: Turn, requests: Requests) -> None:
        self._turn = turn
        self._requests = requests
        self._model = requests.model
        self._has_shrunk = False

    async def play(self, stage: Stage) -> Reply:
        turn, requests = self._turn, self._requests
        turn.rounds += 1
        await turn.emit(RoundStarted(turn.rounds, self._model.name))
        known = requests.quirks
        while True:
            try:
                reply = await self._ask(stage)
                break
            except UpstreamError as error:
                if turn.speech.is_committed or not self._adapt(error, stage, known):
                    raise
        if requests.quirks != known:  # only now: a request that fails anyway teaches nothing
            self._model.learn(turn.team.name, turn.ask.body, requests.quirks)
        await turn.emit(RoundFinished(turn.rounds, reply.usage))
        return reply

    def shrink_results(self, window: int | None = None) -> bool:
        """Once. Whether there was anything to shrink."""
        requests, transcript = self._requests, self._turn.transcript
        size = sum(result_sizes(transcript.needed))
        if self._has_shrunk or not (size or (transcript.recalls and requests.ours)):
            return False
        self._has_shrunk = True
        requests.recalls = False
        if size:
            requests.max_result_bytes = min(size, requests.result_room()) // (2 if window else 3)
        requests.window = window or requests.window
        return True

    async def _ask(self, stage: Stage) -> Reply:
        speech, offer = self._turn.speech, self._requests.offer
        body, muted = self._requests.body(stage), self._requests.is_muted(stage)
        # Text that is held back would be parted from its logprobs.
        recovers_calls = stage is not Stage.LOOKUP and not body.get("logprobs")
        reply = Reply({*offer.theirs, *offer.ours}, self._requests.ours if recovers_calls else ())
        speech.new_round(self._model, reply)

        async def on_chunk(chunk: Json) -> None:
            if not (progress := reply.read(chunk)):
                return
            if progress.delta and not muted:
                await speech.say(progress.delta, chunk)
            for block in () if muted else progress.thinking_blocks:
                await speech.sign(block)
            for call in progress.calls if body.get("stream") else ():
                await self._on_call_fragment(reply, call)

        async def on_choices(chunk: Json) -> None:
            reply.read(chunk)
            await speech.relay_choices(chunk)

        with suppress(_Runaway):
            await self._send(body, reply, on_choices if self._turn.ask.choices > 1 else on_chunk)
        if (held := reply.finish()) and not muted:
            await speech.say({"content": held})
        return reply

    async def _on_call_fragment(self, reply: Reply, call: ToolCall) -> None:
        offer, speech = self._requests.offer, self._turn.speech
        if not call.fragments:  # a name is complete only once arguments follow it
            return
        if call.name not in offer.theirs:
            is_stuck = len(reply.assembly) > RUNAWAY_CALLS or self._turn.runner.is_out_of_time
            if is_stuck and not any(each.name in offer.theirs for each in reply.assembly):
                raise _Runaway
        elif not any(name.startswith(call.name) for name in offer.ours):
            await speech.relay_call(call)

    async def _send(self, body: Json, reply: Reply, on_chunk: OnChunk) -> None:
        upstream: Upstream = self._model.upstream
        if Quirk.NEEDS_RESPONSES_API in self._requests.quirks and self._requests.ours:
            upstream = LitellmUpstream.responses_bridge(self._model.settings)
        began, refused = time.monotonic(), False
        try:
            await upstream.complete(body, on_chunk)
        except UpstreamError:
            refused = not reply.choice
            raise
        finally:
            if reply.usage:
                self._turn.usage.add(reply.usage)
            if not refused:
                usage = reply.usage or _guess_usage(body, reply)
                self._turn.visit.round(self._model.name, usage, time.monotonic() - began)

    def _adapt(self, error: UpstreamError, stage: Stage, known: frozenset[Quirk]) -> bool:
        """Change the request so that it may work. Whether anything could be changed."""
        requests = self._requests
        if is_overflow(error) and self.shrink_results(stated_window(error)):
            return True
        if Quirk.NEEDS_RESPONSES_API in requests.quirks - known and error.status != 429:
            requests.quirks -= {Quirk.NEEDS_RESPONSES_API}
            requests.quirks |= {Quirk.REFUSES_TOOLS}
            return not requests.offer.theirs
        for quirk in suspected_quirks(error):
            if quirk not in requests.quirks and self._is_our_doing(quirk, stage):
                requests.quirks |= {quirk}
                return True
        return False

    def _is_our_doing(self, quirk: Quirk, stage: Stage) -> bool:
        """An error that the client would get without us is the client's to see."""
        requests, transcript = self._requests, self._turn.transcript
        added_tools = bool(requests.ours) and stage is Stage.OPEN
        match quirk:
            case Quirk.NEEDS_RESPONSES_API:
                return added_tools and not self._model.settings.litellm
            case Quirk.REFUSES_TOOLS:
                return added_tools and not requests.offer.theirs
            case Quirk.REFUSES_FORCED_CHOICE:
                return added_tools and bool(requests.offer.first_choice) and not transcript.exchanges
            case Quirk.REFUSES_STREAM_OPTIONS:
                options = requests.offer.body.get("stream_options") or {}
                return self._turn.ask.stream and options.keys() <= {"include_usage"}
            case Quirk.NEEDS_REASONING:
                return added_tools or not transcript.is_plain
            case Quirk.REFUSES_REASONING:
                return not transcript.is_plain


def _guess_usage(body: Json, reply: Reply) -> Mapping[str, int]:
    """For the books alone, so that leaving early or a silent upstream is no way round a token limit."""
    return {
        "prompt_tokens": estimate_tokens(body["messages"], body.get("tools")),
        "completion_tokens": estimate_tokens([{"content": reply.all_output()}]),
    }
