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


def overlap(one: str, other: str) -> bool:
    """Whether some name fits both patterns."""
    if "*" not in one or "*" not in other:
        return matches(one, other) or matches(other, one)
    first, second = one.casefold().split("*"), other.casefold().split("*")
    starts_agree = first[0].startswith(second[0]) or second[0].startswith(first[0])
    return starts_agree and (first[-1].endswith(second[-1]) or second[-1].endswith(first[-1]))
