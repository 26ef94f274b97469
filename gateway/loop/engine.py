"""The way into the loop: one ask in, events and one answer out, from the first model that works."""

import logging

from gateway.errors import ApiError
from gateway.governance.visit import Visit
from gateway.loop.ask import Ask
from gateway.loop.conversation import Conversation
from gateway.loop.dialogue import Dialogue
from gateway.loop.events import Answer, Emit
from gateway.loop.offer import Offer, make_offer
from gateway.loop.requests import Requests
from gateway.loop.runner import Runner
from gateway.loop.speech import Speech
from gateway.loop.transcript import Transcript
from gateway.loop.turn import Turn
from gateway.messages import Json
from gateway.store.store import Store
from gateway.teams import Team
from gateway.upstream.errors import UpstreamError
from gateway.upstream.models import Model, Models
from gateway.upstream.quirks import is_overflow
from policies.tools import GATEWAY_TOOLS
from toolkit.kit import Toolkit

logger = logging.getLogger(__name__)


class Engine:
    def __init__(self, models: Models, toolkit: Toolkit, store: Store) -> None:
        self._models = models
        self._toolkit = toolkit
        self._store = store

    async def answer(self, ask: Ask, team: Team, visit: Visit, emit: Emit) -> Answer:
        model = self.model_for(ask.body["model"], team, visit)
        # OpenRouter's own fallbacks would otherwise get round the team's list and their entries' rules.
        for other in ask.body.get("models") or ():
            if self.model_for(other, team, visit).entry != model.entry:
                message = f"'{other}' is set up apart from '{model.name}', so it cannot be named in `models`."
                raise ApiError(403, "model_not_allowed", message, param="models")
        visit.model = model.name
        offer = self.offer(ask, team, visit, model)

        conversation = Conversation(ask, team, self._store)
        transcript = Transcript(ask.messages, await conversation.restore())
        runner = Runner(ask, team, visit, self._toolkit, conversation, emit)
        turn = Turn(ask, team, visit, emit, conversation, transcript, runner, Speech(emit))
        try:
            return await self._talk(turn, model, offer, model)
        except UpstreamError as error:
            return await self._fall_back(turn, model, error)

    def model_for(self, name: str, team: Team, visit: Visit | None = None) -> Model:
        model = self._models.get(name)
        if not team.may_use(model.name):
            if visit:
                visit.refusal(model.name, "model not allowed")
            message = f"Your team may not use the model '{name}'. GET /v1/models lists those that it may."
            raise ApiError(403, "model_not_allowed", message, param="model")
        return model

    def offer(self, ask: Ask, team: Team, visit: Visit, model: Model) -> Offer:
        return make_offer(ask, team, team.policy(model.entry), visit, self._toolkit.tools)

    def schemas(self, offer: Offer, team: Team) -> list[Json]:
        full = team.loop.tool_schema == "full"
        return [{"type": "function", "function": self._toolkit.schema(name, full)} for name in offer.ours]

    async def _talk(self, turn: Turn, model: Model, offer: Offer, meant_for: Model) -> Answer:
        requests = Requests(
            model,
            offer,
            self.schemas(offer, turn.team),
            turn.transcript,
            insists=any(hosted.insists for hosted in turn.ask.hosted.values()),
            quirks=model.quirks(turn.team.name, turn.ask.body),
            window=model.settings.context_window,
            max_result_bytes=model.settings.max_result_bytes,
            drops_anthropics_fields=bool(meant_for.settings.litellm and not model.settings.litellm),
        )
        return await Dialogue(turn, requests).run()

    async def _fall_back(self, turn: Turn, first: Model, error: UpstreamError) -> Answer:
        """The calls made so far are carried over, never run again."""
        failed = first
        for model in self._models.fallbacks(first):
            has_answered = turn.speech.started if turn.ask.stream else turn.speech.is_committed
            if has_answered or (error.blames_the_request and not is_overflow(error)):
                break
            if not turn.team.may_use(model.name):
                continue
            try:
                offer = self.offer(turn.ask, turn.team, turn.visit, model)
            except ApiError:
                continue
            logger.warning("Model %r failed with status %d; trying %r", failed.name, error.status, model.name)
            turn.notes.append(
                f"Model '{failed.name}' failed with status {error.status}, so '{model.name}' was tried."
            )
            turn.visit.model = model.name
            turn.transcript.forget(set(GATEWAY_TOOLS).difference(turn.team.policy(model.entry).granted))
            try:
                return await self._talk(turn, model, offer, first)
            except UpstreamError as next_error:
                failed, error = model, next_error
        raise error.without(self._models.secrets) from None
