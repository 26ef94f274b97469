"""Fitting pages into a number of characters."""

import re
from collections.abc import Sequence

GAP = "[… truncated: characters {start}-{end} are left out …]"

_HEAD_SHARE = 2 / 3
_LONGEST_WORD = 300
_LAST_WORD = re.compile(r"(?<!\S)\S*+\Z")
_FIRST_WORD = re.compile(r"\S*+\s+")


def shares(wants: Sequence[int], total: int) -> list[int]:
    """Equal shares of the total. What a short page does not need goes to the others."""
    given = [0] * len(wants)
    for served, index in enumerate(sorted(range(len(wants)), key=wants.__getitem__)):
        given[index] = min(wants[index], total // (len(wants) - served))
        total -= given[index]
    return given


def window(text: str, share: int, limit: int) -> tuple[str, int]:
    """The first `share` characters, as a head and a tail if they exceed `limit`; and where the head ends."""
    end = min(share, len(text))
    marker = len(GAP.format(start=len(text), end=len(text))) + 2
    room = min(end, limit) - marker * ((end > limit) + (end < len(text)))
    if room < marker:
        head = min(end, limit)
        return text[:head], head
    if end <= limit:
        head = cut_before(text, room)
        return f"{text[:head]}\n{GAP.format(start=head, end=len(text))}", head
    head = cut_before(text, int(room * _HEAD_SHARE))
    end = cut_before(text, end)
    tail = _cut_after(text, max(head, end - (room - head)), end)
    parts = [text[:head], GAP.format(start=head, end=tail), text[tail:end]]
    if end < len(text):
        parts.append(GAP.format(start=end, end=len(text)))
    return "\n".join(parts), head


def cut_before(text: str, end: int, start: int = 0) -> int:
    """A place to stop, at or shortly before `end`: after a line if one ends near, else after a word."""
    if end >= len(text):
        return len(text)
    near = end - (end - start) // 5
    if (line := text.rfind("\n", max(near, end - 2 * _LONGEST_WORD), end)) >= 0:
        return line + 1
    word = _LAST_WORD.search(text, max(near, end - _LONGEST_WORD), end)
    return word.start() if word and word.start() > start else end


def _cut_after(text: str, start: int, end: int) -> int:
    near = start + min((end - start) // 5, _LONGEST_WORD)
    if (line := text.find("\n", start, near)) >= 0:
        return line + 1
    word = _FIRST_WORD.match(text, start, near)
    return word.end() if word else start
