"""The state of one answer, which outlasts a change to a fallback model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gateway.governance.visit import Visit
from gateway.loop.ask import Ask
from gateway.loop.conversation import Conversation
from gateway.loop.events import Emit
from gateway.loop.runner import Runner
from gateway.loop.speech import Speech
from gateway.loop.transcript import Transcript
from gateway.loop.usage import Usage
from gateway.messages import Json
from gateway.teams import Team
from policies.tools import SEARCH


@dataclass(slots=True)
class Turn:
    ask: Ask
    team: Team
    visit: Visit
    emit: Emit
    conversation: Conversation
    transcript: Transcript
    runner: Runner
    speech: Speech
    usage: Usage = field(default_factory=Usage)
    rounds: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def must_answer(self) -> bool:
        caps = self.team.loop
        return (
            self.runner.is_spent or self.rounds + 1 >= caps.max_rounds or self.usage.tokens >= caps.max_tokens
        )

    def summary(self, notes: Sequence[str]) -> Json:
        calls = sorted(self.runner.finished, key=lambda call: call.number)
        if self.runner.out_of_budget:
            notes = [*notes, f"Web tools were turned off: {self.runner.out_of_budget}"]
        return {
            "rounds": self.rounds,
            "calls": [
                {"tool": call.name, "status": call.result.status, "ms": round(call.seconds * 1000)}
                for call in calls
            ],
            "sources": [
                {"url": source.url, "title": source.title} for source in self.conversation.sources.values()
            ],
            "searches": sum(call.name == SEARCH and call.result.status != "refused" for call in calls),
            "context_tokens": self.usage.context_tokens,
            "notes": [*self.notes, *notes],
        }
