"""The loop's events as output items, one after another."""

from collections.abc import Sequence

from gateway.api.responses import searches
from gateway.api.responses.ask import Order
from gateway.api.responses.items import Call, Message, Reasoning, Refusal, Wire
from gateway.api.responses.reasoning import pack_blocks
from gateway.loop.citations import find_citations
from gateway.loop.events import (
    CallPiece,
    Citation,
    Event,
    Piece,
    RoundStarted,
    ThinkingSigned,
    ToolFinished,
    ToolStarted,
)
from gateway.messages import Json
from toolkit.kit import Toolkit
from toolkit.tools.base import Source


class Output:
    """An item stays open until the next one begins, so that the last can still prove incomplete."""

    def __init__(self, wire: Wire, order: Order, toolkit: Toolkit, *, cites: bool) -> None:
        self._wire = wire
        self._order = order
        self._toolkit = toolkit
        self._cites = cites
        self._model = ""
        self._wants_logprobs = "logprobs" in order.ask.body
        self._open: Message | Reasoning | Refusal | None = None
        self._call: Call | None = None
        self._messages: list[Message] = []
        self._searches: dict[int, list[tuple[Json, Json]]] = {}
        self._sources: list[Source] = []
        self._blank = ""
        """Space that waits for words: a message of nothing else would fail clients that parse it."""
        self._said = 0

    def add(self, event: Event) -> None:
        match event:
            case Piece():
                self._add_piece(event)
            case CallPiece():
                self._add_call(event)
            case ThinkingSigned(block):
                reasoning = self._reasoning()
                reasoning.signed.append(block)
                reasoning.item["encrypted_content"] = pack_blocks(self._model, reasoning.signed)
            case RoundStarted():
                self._model = event.model
                if isinstance(self._open, Reasoning):
                    self._close()
            case ToolStarted() if self._order.shows_searches:
                self._start_search(event)
            case ToolFinished():
                self._finish_search(event)

    def finish(self, citations: Sequence[Citation], status: str) -> None:
        for message in self._messages if citations else ():
            message.cite(citations, of_whole_answer=True)
        for item in filter(None, (self._call, self._open)):
            item.close(status)

    def _add_piece(self, piece: Piece) -> None:
        delta = piece.delta
        text = delta.get("content")
        if not text or len(delta) > 1:
            if isinstance(thought := delta.get("reasoning_content") or delta.get("reasoning"), str):
                self._reasoning().add(thought)
            if isinstance(refusal := delta.get("refusal"), str):
                self._refusal().add(refusal)
        if not text:
            return
        self._said += len(text)
        if not isinstance(self._open, Message):
            text, self._blank = self._blank + text, ""
            if text.isspace():
                self._blank = text
                return
            self._close()
            self._open = Message(self._wire, self._said - len(text))
            self._messages.append(self._open)
        self._open.add(text, _logprobs(piece) if self._wants_logprobs else None)

    def _reasoning(self) -> Reasoning:
        if not isinstance(self._open, Reasoning):
            self._close()
            self._open = Reasoning(self._wire)
        return self._open

    def _refusal(self) -> Refusal:
        if not isinstance(self._open, Refusal):
            self._close()
            self._open = Refusal(self._wire)
        return self._open

    def _add_call(self, piece: CallPiece) -> None:
        if piece.first or not self._call:
            self._close()
            self._call = Call(self._wire, self._order.tools[piece.call.name], piece)
        self._call.add(piece)

    def _start_search(self, call: ToolStarted) -> None:
        for action in searches.actions(call, self._toolkit):
            self._close()
            _, place = self._wire.open("ws", {"type": "web_search_call", "action": action})
            self._searches.setdefault(call.number, []).append((action, place))
            self._wire.send("response.web_search_call.in_progress", **place)
            self._wire.send("response.web_search_call.searching", **place)

    def _finish_search(self, call: ToolFinished) -> None:
        self._sources += call.result.sources
        for action, place in self._searches.pop(call.number, ()):
            outcome = searches.outcome(action, call, self._order.include)
            if outcome["status"] == "completed":
                self._wire.send("response.web_search_call.completed", **place)
            self._wire.close(place, **outcome)

    def _close(self) -> None:
        if self._call and self._call.is_whole:
            self._call.close("completed")
            self._call = None
        if isinstance(self._open, Message) and self._cites:
            # The loop cites only at the end, and this message cannot wait for that.
            self._open.cite(find_citations(self._open.text, self._sources), of_whole_answer=False)
        if self._open:
            self._open.close("completed")
            self._open = None


def _logprobs(piece: Piece) -> list[Json] | None:
    given = piece.chunk["choices"][0].get("logprobs") if piece.chunk else None
    return _tokens(given.get("content")) if isinstance(given, dict) else None


def _tokens(given: object) -> list[Json]:
    """Chat completions may leave their bytes null, and this API may not."""
    tokens = []
    for token in given if isinstance(given, list) else ():
        if isinstance(token, dict) and isinstance(text := token.get("token"), str):
            filled = token | {"bytes": token.get("bytes") or list(text.encode())}
            if "top_logprobs" in token:
                filled["top_logprobs"] = _tokens(token["top_logprobs"])
            tokens.append(filled)
    return tokens
