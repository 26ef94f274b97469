"""Chat apps' own requests for titles, tags and follow-ups, which quote the chat and must not search it."""

import re

from gateway.messages import Json, text_of

_OPEN_WEBUI_TASK = "### Task:"
_OPEN_WEBUI_QUOTES = ("<chat_history>", "<text>")
_TITLE_REQUEST = re.compile(
    r"(?:provide|write|generate) a concise,? (?:\S+ )?title for (?:the|this) conversation"
    r"|a concise title in the detected language",
    re.IGNORECASE,
)


def is_background_task(messages: list[Json]) -> bool:
    """The default templates are sent alone, never as part of a longer chat."""
    if len(messages) > 2:
        return False
    for text in map(text_of, messages):
        opening = text[:400].lstrip()
        if opening.startswith(_OPEN_WEBUI_TASK) and any(quote in text for quote in _OPEN_WEBUI_QUOTES):
            return True
        if "title" in opening and _TITLE_REQUEST.search(opening):
            return True
    return False
