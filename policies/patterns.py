"""Patterns for tool and model names."""


def matches(pattern: str, name: str) -> bool:
    """Whether the whole name fits the pattern, ignoring case. Only `*`, any run of characters, is special."""
    first, *rest = pattern.casefold().split("*")
    name = name.casefold()
    if not rest:
        return name == first
    *middle, last = rest
    start, end = len(first), len(name) - len(last)
    if start > end or not name.startswith(first) or not name.endswith(last):
        return False
    # The leftmost place for each piece leaves the most room for the next, so nothing is tried twice.
    for piece in middle:
        found = name.find(piece, start, end)
        if found < 0:
            return False
        start = found + len(piece)
    return True
