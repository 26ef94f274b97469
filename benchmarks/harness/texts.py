"""Made-up chats and search hits with the sizes and the mix of characters that real ones have."""

import random
import re
from typing import Any

TOPIC = "how tidal turbines affect fish migration"
URL = re.compile(r"https://[\w./-]+")

_PROSE = """
    the of and to in that for with as on by from at which their more than after between during about
    tidal turbines affect fish migration estuary salmon current channel survey study report rotor noise
    seabed array monitoring sonar season spring winter river coast harbour energy power grid cable licence
    researchers found measured observed expected compared suggest remain avoid pass follow change reduce
    small large early recent local annual average lower higher clear likely several most other further
    data model risk speed depth distance number evidence effect behaviour design project water site year
"""
WORDS = tuple(_PROSE.split())
_NOUNS = tuple(word for word in WORDS if len(word) > 4)
_CODE = (
    '```python\nfor row in survey.rows:\n    if row["depth"] > limit:\n'
    '        print(f"{row.site}:\\t{row.count}")\n```'
)


def sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


def history(size: int) -> list[dict[str, str]]:
    """Pairs of a short question and a long Markdown answer, with about `size` characters in all."""
    rng = random.Random(1)
    messages: list[dict[str, str]] = []
    while size > 0:
        question = _paragraph(rng, rng.randint(1, 4))
        if rng.random() < 0.1:
            question += f" See {_url(rng, 'notes')} for the figures."
        answer = "\n\n".join(_block(rng) for _ in range(rng.randint(3, 9)))
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        size -= len(question) + len(answer)
    return messages


def files(count: int) -> dict[str, str]:
    """What an agent has read: about 1 kB of prose and code from each path."""
    rng = random.Random(2)
    paths = (f"src/{rng.choice(_NOUNS)}_{number}.md" for number in range(count))
    return {path: "\n\n".join(_block(rng) for _ in range(3)) for path in paths}


def hits(mark: str, count: int = 10) -> list[dict[str, Any]]:
    """SearXNG results on different sites, drawn afresh for each `mark`, which ends every URL."""
    rng = random.Random(mark)
    return [
        {
            "url": _url(rng, mark),
            "title": f"Tidal turbines: {sentence(rng, 6)[:-1]}",
            "content": f"{sentence(rng, 12)} Fish migration {sentence(rng, 12).lower()}",
            "publishedDate": f"2026-0{rng.randint(1, 9)}-14T00:00:00" if place % 3 == 0 else None,
            "engine": "brave",
            "engines": ["brave", "duckduckgo"],
            "positions": [place, place + 1],
            "score": 4 / place,
            "category": "general",
        }
        for place in range(1, count + 1)
    ]


def _url(rng: random.Random, ending: str) -> str:
    first, second, section, *slug = rng.choices(_NOUNS, k=6)
    return f"https://www.{first}{second}.example/{section}/{'-'.join(slug)}-{ending}"


def _paragraph(rng: random.Random, sentences: int) -> str:
    return " ".join(sentence(rng, rng.randint(8, 20)) for _ in range(sentences))


def _block(rng: random.Random) -> str:
    kind = rng.random()
    if kind < 0.1:
        return _CODE
    if kind < 0.3:
        return "\n".join(f"- **{rng.choice(_NOUNS)}** — {sentence(rng, 10)}" for _ in range(4))
    if kind < 0.35:
        return f"{_paragraph(rng, 2)} It’s “about 8 °C” there ([source]({_url(rng, 'report')}))."
    return _paragraph(rng, rng.randint(2, 6))
