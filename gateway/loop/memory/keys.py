"""How a conversation's records are found, since chat requests need carry no id.

A turn is found by a hash of the whole history up to it. Apps change histories by themselves, so it is also
listed under a hash of its answer alone, with clues that tell conversations with the same answer apart.
"""

import re
import string
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from hashlib import sha256
from itertools import pairwise
from typing import Any, NamedTuple
from zlib import crc32

import orjson

from gateway.loop.policy import tool_name
from gateway.loop.request import RunRequest, Translation
from gateway.messages import Json, positions_of, text_of, without_inline_reasoning

MAX_LISTED = 8
"""An answer that this many records share is too common to find any of them by."""
_DISTINCTIVE_BYTES = 32
_UNMISTAKABLE_BYTES = 200
_OPENING_BYTES = 100
_CHECKPOINT_BYTES = 50
_LAST_CHECKPOINT = 2000
_CUT_MARK_BYTES = 40
_QUESTION_ENDS = 600

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[AaPp][Mm])?")
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|\w+")
_LONG_RUN = re.compile(r"[a-zA-Z0-9]{9,}")
_DETAILS = re.compile(r"</?details\b[^<>]*>")
_LINK_PARTS = re.compile(r"\]\((?:[^()\s]|\([^()\s]*\))*\)")
_LINE_MARKS = re.compile(r"\n[ \t]*(?:\d+[.)]\s|```\w+)")
_FOOTNOTES = re.compile(r"\[\^?\d+\]")
_ASCII_MARKS = (string.punctuation + string.whitespace).encode()
_OTHER_MARKS = re.compile(rb"\xe2[\x80-\x97].")
"""In UTF-8, these are U+2000 to U+25FF: spaces, dashes, quotes, bullets and the lines of tables."""


class Clues(NamedTuple):
    """What is known of one turn without its text. A listing holds these for each record under an answer."""

    key: str
    history: str
    """A digest of all that came before the answer."""
    answer: int
    length: int
    checkpoints: list[int]
    """Hashes of ever longer starts of the answer's letters. The last is of all `length` of them."""
    question: list[int]
    """Hashes of the words at both ends of the message that was answered, alone and in pairs."""
    is_question_cut: bool
    previous_answer: int
    system: int


class ConversationKeys:
    def __init__(self, request: RunRequest, translation: Translation) -> None:
        self._messages: list[Json] = translation.body["messages"]
        self._translation = translation
        self._request = request
        self.answers = positions_of("assistant", self._messages)
        """The position of each turn's assistant message."""
        self._owner = orjson.dumps([request.user, request.chat_id])
        self._user = orjson.dumps(request.named_user)
        self._hashes: list[Any] = []
        """The hash of all that comes before each turn's answer, as far as it has been needed."""

    @cached_property
    def affinity(self) -> bytes:
        """What all of a chat's requests share, to keep them on one deployment."""
        # Agents open with a message about their machine, which many of their chats share.
        first = self._messages[: self.answers[0]] if self.answers else self._messages
        asked = [] if self._request.chat_id else [text_of(each) for each in first if each["role"] == "user"]
        return sha256(self._owner + "".join(asked).encode()).digest()

    @cached_property
    def opening(self) -> str:
        """The start of a chat's keys, so that they sort together. Unrelated chats may share it."""
        return f"chat:{sha256(self._user + self._first_question()).hexdigest()[:16]}"

    @property
    def has_records(self) -> str:
        """The key of a flag that some chat with this opening has records of turns."""
        return f"{self.opening}:turns"

    @property
    def is_anonymous(self) -> bool:
        return not (self._request.user or self._request.chat_id)

    def answer(self, turn: int) -> Json:
        return self._messages[self.answers[turn]]

    def conversation(self, first: Json) -> str:
        """Return the key for a chat that has no records of turns. `first` is its first answer."""
        start = (self._setting(), self._first_question(), _canonical(first))
        return "start:" + _digest(b"\0".join(start))

    def history(self, turn: int, answer: Json | None = None) -> str:
        """Return a key for the history up to and including a turn's answer, or `answer` in its place."""
        whole = self._before(turn).copy()
        whole.update(_canonical(answer or self.answer(turn)))
        return f"{self.opening}:{whole.hexdigest()}"

    def record(self, turn: int, answer: Json | None = None) -> str:
        """Return the key of a turn's record. Chats with the same text but other tools or ids share none."""
        return f"{self.history(turn, answer)}:{self._variant}"

    def listings(self, answer: Json) -> list[str]:
        """Return the keys to list an answer under: all its letters, and their start if they are many."""
        letters = _letters(answer)
        return [self._listing(answer, each) for each in dict.fromkeys([letters, letters[:_OPENING_BYTES]])]

    def sign(self, turn: int) -> str:
        """Return one of a turn's listings' keys, for which only the start of a long answer need be read."""
        answer = self.answer(turn)
        if len(letters := _letters(answer, 4 * _OPENING_BYTES)) < 2 * _OPENING_BYTES:
            letters = _letters(answer)
        return self._listing(answer, letters[:_OPENING_BYTES])

    def clues(self, turn: int, answer: Json, key: str = "") -> Clues:
        """Describe a turn, which may be the one that is being answered now."""
        previous = self.answer(turn - 1) if turn else None
        letters, asked = _letters(answer), self._question(turn)
        is_cut = len(asked) > 2 * _QUESTION_ENDS
        if is_cut:  # without the word that each cut may have split
            runs = [_WORD.findall(asked[:_QUESTION_ENDS])[:-1], _WORD.findall(asked[-_QUESTION_ENDS:])[1:]]
        else:
            runs = [_WORD.findall(asked)]
        phrases = {phrase for words in runs for phrase in (*words, *map(" ".join, pairwise(words)))}
        return Clues(
            key,
            self._before(turn).hexdigest()[:16],
            crc32(_canonical(answer)),
            len(letters),
            _checkpoints(letters),
            [crc32(phrase.encode()) >> 8 for phrase in phrases],
            is_cut,
            crc32(_letters(previous) + _call_set(previous)) if previous else 0,
            self._system,
        )

    def choose(self, turn: int, listed: Sequence[Clues]) -> tuple[Clues, Clues] | None:
        """Return the one listed record that this turn can only be, if there is one, and its own clues."""
        answer, has_chat_id = self.answer(turn), bool(self._request.chat_id)
        own, ids = self.clues(turn, answer), _call_ids(answer)
        exact = [each for each in listed if each.answer == own.answer]
        alike = exact or list(filter(partial(_is_same_answer, _letters(answer)), listed))
        size = len(_answer_text(answer)) if exact else own.length
        needs_no_question = has_chat_id or any(map(_is_random, ids))
        is_unmistakable = needs_no_question or size >= _UNMISTAKABLE_BYTES
        is_distinctive = needs_no_question or size >= _DISTINCTIVE_BYTES

        fitting: list[Clues] = []
        if same := [each for each in alike if each.history == own.history]:
            fitting = [each for each in same if each.key.endswith(self._variant)]
            if is_distinctive or self._request.user or ids:  # the app may have changed its tools
                fitting = fitting or same
        elif is_distinctive and len(listed) < MAX_LISTED:
            fitting = _told_apart(own, alike, is_sure=is_unmistakable)
            is_gone = not (turn or own.question)
            may_be_buried = is_unmistakable and any(each.is_question_cut for each in (own, *alike))
            if needs_no_question or is_gone or may_be_buried:
                fitting = fitting or alike
        return (fitting[0], own) if len(fitting) == 1 else None

    @cached_property
    def _variant(self) -> str:
        return _digest(self._setting())[:12]

    def _setting(self) -> bytes:
        """Encode the owner and the tools, less cache marks and deferred tools, which come and go."""
        later = self._translation.loaded_later
        tools = [
            tool | {"cache_control": None}
            for tool in self._translation.tools
            if not (tool.get("defer_loading") or (later and tool_name(tool) in later))
        ]
        return self._owner + orjson.dumps(tools)

    def _listing(self, answer: Json, letters: bytes) -> str:
        return f"answer:{_digest(self._owner + _call_set(answer) + letters)}"

    def _first_question(self) -> bytes:
        for message in self._messages:
            if message["role"] == "user":
                return text_of(message).strip()[:4000].encode()
        return b""

    @cached_property
    def _system(self) -> int:
        first = self._messages[0]
        return crc32(_canonical(first)) if first["role"] in ("system", "developer") else 0

    def _span(self, turn: int) -> tuple[int, int]:
        """Return the positions of the answer before a turn and of its own."""
        answers = self.answers
        return answers[turn - 1] if turn else 0, answers[turn] if turn < len(answers) else len(self._messages)

    def _question(self, turn: int) -> str:
        """Return what a turn answers: the user's last message, or else the last result of a tool."""
        given = self._messages[slice(*self._span(turn))]
        asked = (each for role in ("user", "tool") for each in reversed(given) if each["role"] == role)
        return text_of(next(asked, {}), " ")

    def _before(self, turn: int) -> Any:
        for unhashed in range(len(self._hashes), turn + 1):
            so_far = self._hashes[-1].copy() if unhashed else sha256(self._user)
            so_far.update(b"".join(map(_canonical, self._messages[slice(*self._span(unhashed))])))
            self._hashes.append(so_far)
        return self._hashes[turn]


def _told_apart(own: Clues, listed: Iterable[Clues], *, is_sure: bool) -> list[Clues]:
    """Return the records that answered this question. Other clues then choose among several."""
    asked = {*own.question}
    # Apps wrap the latest question in context, so one may hold the other.
    fitting = [
        each
        for each in listed
        if asked and each.question and (asked.issuperset(each.question) or asked.issubset(each.question))
    ]
    if own.previous_answer and (len(fitting) > 1 or not is_sure):
        fitting = [each for each in fitting if each.previous_answer in (0, own.previous_answer)]
    return fitting if len(fitting) < 2 else [each for each in fitting if each.system == own.system]


def _is_same_answer(letters: bytes, listed: Clues) -> bool:
    """Tell whether the letters are those of the listed answer, or go on from it, or are its start."""
    if len(letters) >= listed.length:
        return crc32(letters[: listed.length]) == listed.checkpoints[-1]
    start = _checkpoints(letters[:-_CUT_MARK_BYTES])[:-1]
    return len(letters) + _CUT_MARK_BYTES < listed.length and start == listed.checkpoints[: len(start)]


def _checkpoints(letters: bytes) -> list[int]:
    ends = range(_OPENING_BYTES, min(len(letters), _LAST_CHECKPOINT), _CHECKPOINT_BYTES)
    return [*(crc32(letters[:end]) for end in ends), crc32(letters)]


def _is_random(call_id: object) -> bool:
    """Some servers number their calls, as in `functions.find:0`, so that all chats have the same ids."""
    runs = _LONG_RUN.findall(str(call_id)[:200])
    return any(len({*run}) >= 5 and not (run.isalpha() and run[1:].islower()) for run in runs)


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def _call_ids(message: Json) -> list[object]:
    return [call.get("id") for call in message.get("tool_calls") or ()]


def _call_set(message: Json) -> bytes:
    """Clients need not keep the order of calls."""
    return orjson.dumps(sorted(map(str, _call_ids(message)))) if message.get("tool_calls") else b"[]"


def _letters(answer: Json, most_chars: int = 100_000) -> bytes:
    """Return the letters and digits that are left of an answer however an app has reformatted it."""
    text = text_of(answer)
    if "<" in text:
        text = _without_details(without_inline_reasoning(text))
    text = _LINE_MARKS.sub("", f"\n{text[:most_chars]}")
    if "]" in text:
        text = _FOOTNOTES.sub("", _LINK_PARTS.sub("]", text))
    letters = text.encode().translate(None, _ASCII_MARKS)
    return letters if letters.isascii() else _OTHER_MARKS.sub(b"", letters).replace(b"\xc2\xa0", b"")


def _without_details(text: str) -> str:
    """Remove the `<details>` blocks in which Open WebUI keeps an answer's reasoning and calls."""
    kept, start, depth = [], 0, 0
    for tag in _DETAILS.finditer(text):
        kept += [] if depth else [text[start : tag.start()]]
        start, depth = tag.end(), max(0, depth + (-1 if tag[0][1] == "/" else 1))
    return "".join([*kept, text[start:]])


def _answer_text(message: Json) -> bytes:
    """Clients drop inline reasoning, and join an answer's parts with line breaks of their own."""
    text = text_of(message)
    return (without_inline_reasoning(text) if "<" in text else text).strip().encode().replace(b"\n", b"")


def _canonical(message: Json) -> bytes:
    """Encode what clients send back faithfully. Lengths keep two histories from running together."""
    role = message["role"]
    if role == "assistant":
        words = _answer_text(message)
    elif role in ("system", "developer"):
        words = _TIME_OF_DAY.sub("", text_of(message)).strip().encode()  # apps write it afresh each time
    else:
        words = text_of(message).strip().encode()
    canonical = b"%d:%d:%b%b" % (len(role), len(words), role.encode(), words)
    if len(message) == 2 and type(message.get("content")) is str:
        return canonical
    others = _call_ids(message)
    if isinstance(parts := message.get("content"), list):
        others += [part | {"cache_control": None} for part in parts if "text" not in part]
    return canonical + orjson.dumps(others, option=orjson.OPT_SORT_KEYS) if others else canonical
