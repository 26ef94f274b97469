"""Replies that are nearly right."""

ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1e300,
    10**18,
    "",
    "\x00\u202e\n",
    "javascript:x",
    "é<b" * 900,
    [],
    [None, [1]],
    {},
    {"a": {}},
]


def mutated(reply, chance):
    """The reply with one value replaced or removed, or with a stretch of its text damaged."""
    if isinstance(reply, tuple):
        return (reply[0], mutated(reply[1], chance), *reply[2:])
    if isinstance(reply, str):
        start = chance.randrange(len(reply) + 1)
        return (
            reply[:start]
            + chance.choice(["", "<", '"', "&#0;", "\x00", "</div>"])
            + reply[start + chance.randrange(30) :]
        )
    places = list(_places(reply))
    if places:
        parent, key = chance.choice(places)
        if chance.random() < 0.2:
            del parent[key]
        else:
            parent[key] = chance.choice(ODD_VALUES)
    return reply


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
