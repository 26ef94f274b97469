"""Prepares a request for its model, and runs the tool loop with the first model that works."""

import asyncio
import logging
import math
from dataclasses import replace
from functools import partial

from gateway.auth.teams import Team
from gateway.errors import ApiError
from gateway.loop.approvals import Approvals
from gateway.loop.calls import CallDispatcher
from gateway.loop.declared import declare
from gateway.loop.events import Emit, RunResult
from gateway.loop.history import MessageHistory
from gateway.loop.memory.conversation import ConversationMemory
from gateway.loop.memory.record import ToolRound, screened
from gateway.loop.output import OutputStream
from gateway.loop.policy import resolve_tools, tool_name
from gateway.loop.prompt import RequestBuilder, Stage
from gateway.loop.request import RunRequest, Translation
from gateway.loop.round import NeedsOtherApi, RunState
from gateway.loop.tool_loop import ToolLoop
from gateway.messages import Json, text_of
from gateway.offload import offload_if
from gateway.store.store import Store
from gateway.tools.executor import ToolExecutor, ignore
from gateway.upstream.deployments import DeploymentQueue
from gateway.upstream.errors import UpstreamError
from gateway.upstream.profiles import ModelProfile
from gateway.upstream.router import Model, ModelRouter
from gateway.usage.meter import RequestMeter
from toolkit.kit import Toolkit

logger = logging.getLogger(__name__)


class LoopRunner:
    """The loop's entry point. It takes a request, emits events and returns one result."""

    def __init__(self, models: ModelRouter, toolkit: Toolkit, store: Store) -> None:
        self._models = models
        self._toolkit = toolkit
        self._store = store

    async def run(self, request: RunRequest, team: Team, meter: RequestMeter, emit: Emit) -> RunResult:
        state, builder = await self.prepare(request, team, meter, emit)
        try:
            return await self._first_answer(state, builder)
        finally:
            if meter.audit_content:
                _record_content(state)
            await state.dispatcher.stop_early_calls()

    async def prepare(
        self, request: RunRequest, team: Team, meter: RequestMeter, emit: Emit = ignore
    ) -> tuple[RunState, RequestBuilder]:
        """Do all that comes before the first round with the model that the client named."""
        model = self.model_for(request.model, team, meter)
        meter.model = model.name
        await model.discover()
        profile = model.profile_for(request.api, (team.name, request.situation))
        translation = await offload_if(request.is_large, request.translate, model.name, profile)
        memory = ConversationMemory(request, translation, team, self._store)
        await memory.load(profile)
        if translation.replayed:
            await self._note_private_pages(translation, team, memory)
        executor = ToolExecutor(self._toolkit, team, meter, emit)
        approvals = Approvals(request, team, self._store, meter, memory)
        dispatcher = CallDispatcher(request, team, executor, memory, approvals)
        state = RunState(request, team, meter, emit, memory, executor, dispatcher, OutputStream(emit, memory))
        meter.prompt = partial(_prompt_text, translation.body["messages"], state.tool_rounds)
        if model.settings.fallbacks:
            state.fallbacks = [other for other in self._models.fallbacks(model) if team.may_use(other.name)]
        return state, self._builder(state, model, profile, translation)

    async def _note_private_pages(
        self, translation: Translation, team: Team, memory: ConversationMemory
    ) -> None:
        """A client sends back the pages that it was shown, which may outlive the records that mark them."""
        calls = (call for calls in translation.replayed.values() for call in calls if call.kind == "fetch")
        pages, caller = [page for call in calls for page in call.sources], team.caller()
        found = await asyncio.gather(*(self._toolkit.context.extractor.access(p.url, caller) for p in pages))
        for page, access in zip(pages, found, strict=True):
            if access != "public":
                memory.private_text.add(page.excerpt)

    def model_for(self, name: str, team: Team, meter: RequestMeter | None = None) -> Model:
        model = self._models.get(name)
        if not team.may_use(model.name):
            if meter:
                meter.record_refusal(model.name, "model not allowed")
            message = f"Your team may not use the model '{name}'. GET /v1/models lists those that it may."
            raise ApiError(403, "model_not_allowed", message, param="model")
        return model

    def _builder(
        self, state: RunState, model: Model, profile: ModelProfile, translation: Translation
    ) -> RequestBuilder:
        """Apply the policy that holds with this model, to the request and to all that is restored into it."""
        request, team, memory, tools = state.request, state.team, state.memory, self._toolkit.tools
        # An upstream's own fallbacks would otherwise get round the team's list and their entries' rules.
        for other in translation.other_models:
            if self.model_for(other, team, state.meter).entry != model.entry:
                message = f"'{other}' is set up apart from '{model.name}', so one request cannot name both."
                raise ApiError(403, "model_not_allowed", message, param="models")
        policy, had_tools = team.policy(model.entry), memory.conversation.has_tools
        state.executor.policy = policy
        translation, resolved = resolve_tools(
            request, translation, team, policy, state.meter, tools, api=profile.api, had_tools=had_tools
        )
        must_search = bool(request.hosted) and any(hosted.must_search for hosted in request.hosted.values())
        cannot_force = bool(resolved.first_choice) and not profile.takes_forced_choice
        forced = tool_name(resolved.first_choice) if isinstance(resolved.first_choice, dict) else ""
        if forced in resolved.server_tools and not tools[forced].traits.hosted:
            memory.conversation.forced_tools = sorted({*memory.conversation.forced_tools, forced})
            resolved.notes += [f"This model cannot be forced to call {forced}."] * cannot_force
            cannot_force = False  # telling it to search first would not be what was asked for
        if resolved.has_web_tools:
            memory.instruct(must_search=must_search or cannot_force, cites=not resolved.has_format)
        screen = state.dispatcher.access.screen(policy, tools)
        records, withheld = memory.restore(translation, screen, state.dispatcher.access.may_reach)
        if state.tool_rounds:  # left by an earlier model that failed
            state.tool_rounds = screened(state.tool_rounds, screen, list(memory.sources.values()))
        history = MessageHistory(resolved.body["messages"], records, memory.conversation, state.tool_rounds)
        if team.memory.turns:
            history.keep_latest(team.memory.turns)
        budget = min(team.loop.catalog_tokens, (profile.context_window or math.inf) / 4)
        resolved.server_tools, schemas = declare(
            resolved.server_tools, self._toolkit.context, budget, resolved.client_tools,
            memory.conversation.forced_tools, full=team.loop.tool_schema == "full",
        )  # fmt: skip
        return RequestBuilder(
            model, _queue(model, state), profile, translation, resolved, schemas, memory, history,
            state.tool_rounds, must_search, model.settings.max_result_bytes, withheld,
        )  # fmt: skip

    async def _attempt(self, state: RunState, builder: RequestBuilder) -> RunResult:
        model, known = builder.model, builder.profile
        try:
            return await ToolLoop(state, builder, known).run()
        except NeedsOtherApi as refusal:
            other, cause = refusal.profile, refusal.cause
        try:
            translation = state.request.translate(model.name, other)
            return await ToolLoop(state, self._builder(state, model, other, translation), known).run()
        except UpstreamError as error:
            if state.output.started or error.status not in (400, 404, 405):
                raise
            if not builder.server_tools or builder.resolved.client_tools or cause.status == 404:
                raise (error if error.status == 400 else cause) from None
        # The server lacks that API, but may still answer without the gateway's tools.
        state.rounds -= 1
        builder.profile = replace(known, tool_calling="none", may_change_api=False)
        return await ToolLoop(state, builder, known).run()

    async def _first_answer(self, state: RunState, first: RequestBuilder) -> RunResult:
        """Try the model and then its fallbacks, those in cooldown last. Finished calls carry over."""
        named, why = first.model, ""
        if state.fallbacks:
            state.fallbacks = sorted([named, *state.fallbacks], key=lambda each: each.cooldown is not None)
            if state.fallbacks[0] is named:
                state.fallbacks.pop(0)
            elif cooldown := named.cooldown:
                why = f"Model '{named.name}' {cooldown.cause}"
        builder: RequestBuilder | None = await self._next_builder(state, first, why) if why else first
        while builder:
            try:
                return await self._attempt(state, builder)
            except UpstreamError as error:
                failure = error.redacted(self._models.secrets).of_model(builder.model.name)
                if not state.may_fall_back or (error.is_request_error and not error.is_overflow):
                    break
                why = f"Model '{builder.model.name}' failed with status {error.status}"
            builder = await self._next_builder(state, first, why)
        raise failure

    async def _next_builder(self, state: RunState, first: RequestBuilder, why: str) -> RequestBuilder | None:
        """Prepare the next fallback that can take the request."""
        request = state.request
        while state.fallbacks:
            model = state.fallbacks.pop(0)
            await model.discover()
            profile = model.profile_for(request.api, (state.team.name, request.situation))
            try:
                translation = request.translate(model.name, profile)
                if request.api == "chat" and model is not first.model:
                    translation.body = profile.adapt_as_fallback(translation.body, first.model.profile)
                builder = self._builder(state, model, profile, translation)
                builder.wire(Stage.OPEN)
            except ApiError:
                if model is first.model:
                    raise
                continue
            logger.warning("%s; trying %r", why, model.name)
            state.notes.append(f"{why}, so '{model.name}' was tried.")
            state.meter.model = model.name
            state.meter.record_failover(model.name, why)
            return builder
        return None


def _record_content(state: RunState) -> None:
    state.meter.record_content("question", state.memory.question())
    if not state.memory.private_text:  # an answer may repeat a private result of any turn
        state.meter.record_content("answer", state.output.text)


def _prompt_text(messages: list[Json], rounds: list[ToolRound]) -> str:
    results = (result.text for each in rounds for result in each.results if result)
    return "\n".join([*map(text_of, messages), *results])


def _queue(model: Model, state: RunState) -> DeploymentQueue:
    key = state.memory.affinity if len(model.deployments) > 1 else b""
    return DeploymentQueue(model.deployments, state.team.name, key, is_new=not state.memory.turn)
