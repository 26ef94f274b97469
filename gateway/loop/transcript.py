"""What the model is shown: the client's messages, with our calls and results in their places."""

from collections.abc import Set
from dataclasses import dataclass, field

from gateway.loop.fitting import cut, fair_share
from gateway.messages import Json, with_text


@dataclass(slots=True)
class Exchange:
    """An assistant message with calls that the client did not see whole, and what answered them."""

    message: Json
    results: list[str | None]
    """One for each call. None where the call is the client's."""
    model: str
    """Who wrote it. Another model is not shown its reasoning."""
    client_replies: dict[str, Json] = field(default_factory=dict)
    """The client's tool messages, by call id."""
    recalled: bool = False
    """From a turn that has its answer, so the model can do without it."""

    @property
    def calls(self) -> list[Json]:
        return self.message["tool_calls"]  # type: ignore[no-any-return]

    @property
    def has_hidden_parts(self) -> bool:
        """Results, or reasoning and signatures that clients tend to drop."""
        has_extras = self.message.keys() - {"role", "content", "tool_calls"} or any(
            len(c) > 3 for c in self.calls
        )
        return bool(has_extras) or any(result is not None for result in self.results)


@dataclass(slots=True)
class View:
    """How one round shows the exchanges."""

    model: str
    room: int
    """Bytes for all results."""
    recall: bool
    flat: bool
    """Results go in as plain text, for a round without our tools."""
    echo_reasoning: bool = True
    closing_words: str = ""


class Transcript:
    def __init__(self, history: list[Json], restored: list[Json | Exchange] | None) -> None:
        """`restored` is the history with earlier turns' exchanges put back, if it had any."""
        self._history = history
        self._restored = restored
        self.exchanges: list[Exchange] = []
        """This turn's."""

    @property
    def is_plain(self) -> bool:
        return not (self._restored or self.exchanges)

    def forget(self, tools: Set[str]) -> None:
        """Drop this turn's exchanges that used any of these tools."""
        self.exchanges = [
            each
            for each in self.exchanges
            if tools.isdisjoint(call["function"]["name"] for call in each.calls)
        ]

    def shown(self, recall: bool) -> list[Exchange]:
        earlier = (entry for entry in self._restored or () if isinstance(entry, Exchange))
        return [*(exchange for exchange in earlier if recall or not exchange.recalled), *self.exchanges]

    def result_sizes(self, recall: bool) -> list[int]:
        return [len(text.encode()) for exchange in self.shown(recall) for text in exchange.results if text]

    def messages(self, view: View) -> list[Json]:
        if self.is_plain:
            return self._history
        share = fair_share(self.result_sizes(view.recall), view.room)
        messages: list[Json] = []
        for entry in (*(self._restored or self._history), *self.exchanges):
            if not isinstance(entry, Exchange):
                messages.append(entry)
            elif view.recall or not entry.recalled:
                _add_exchange(messages, entry, view, share)
        if view.closing_words and self.exchanges:
            # Inside the last result: several chat templates refuse a new message after one.
            messages[-1] = with_text(messages[-1], view.closing_words)
        return messages


def _add_exchange(messages: list[Json], exchange: Exchange, view: View, share: int | None) -> None:
    calls, replies = [], []
    for call, result in zip(exchange.calls, exchange.results, strict=True):
        if result is None:
            calls.append(call)
            replies.append(exchange.client_replies[call["id"]])
        elif view.flat:
            _add_as_text(
                messages, f"Web results for {call['function']['arguments'][:300]}:\n{cut(result, share)}"
            )
        else:
            calls.append(call)
            replies.append({"role": "tool", "tool_call_id": call["id"], "content": cut(result, share)})
    if not calls:
        return
    if view.echo_reasoning and exchange.model == view.model:
        message = {**exchange.message, "tool_calls": calls}
    else:
        if exchange.model != view.model:
            calls = [{name: call[name] for name in ("id", "type", call["type"])} for call in calls]
        message = {"role": "assistant", "content": exchange.message["content"], "tool_calls": calls}
    messages += [message, *replies]


def _add_as_text(messages: list[Json], text: str) -> None:
    """Never into a system message: web text would gain its authority."""
    if messages and messages[-1]["role"] in ("user", "tool"):
        messages[-1] = with_text(messages[-1], text)
    else:
        messages.append({"role": "user", "content": text})
