"""Writes code and formulas, which must come out as they were typed."""

import re

from toolkit.extract.html.tree import Node, words

BREAK = "\0"
"""Stands for a line break while white space is collapsed. The parser lets none through."""
_LANGUAGE = re.compile(r"(?:^|\s)(?:language-|lang-|highlight-(?:source-)?|brush:\s*)([\w+#]+)")
_NO_LANGUAGE = words("default none plain plaintext text")


def wrap(opening: str, text: str, closing: str) -> str:
    """Marks the text, leaving the space around it outside."""
    core = text.strip().strip(BREAK + " ")
    return text.replace(core, f"{opening}{core}{closing}", 1) if core else text


def _ticks(code: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", code))])


def code_span(node: Node) -> str:
    code = _verbatim(node)
    ticks, pad = _ticks(code, 1), " " * ("`" in code)
    return wrap(ticks + pad, code, pad + ticks)


def formula(node: Node) -> str:
    sources = (part.text() for part in node.walk() if part.attrs.get("encoding") == "application/x-tex")
    tex = node.attrs.get("alttext") or next(sources, "")
    return wrap("$", tex, "$") or node.text()


def language_of(node: Node) -> str:
    named = node.attrs.get("data-language") or node.attrs.get("data-lang")
    found = _LANGUAGE.search(f"lang-{named}" if named else node.attrs.get("class", ""))
    return found[1].lower() if found and found[1].lower() not in _NO_LANGUAGE else ""


def _verbatim(node: Node) -> str:
    """Text as written. Highlighters often put each line in a block of its own."""
    parts = [
        child if isinstance(child, str) else "\n" if child.tag == "br" else _verbatim(child)
        for child in node.children
    ]
    for index, child in enumerate(node.children[:-1]):
        is_line = isinstance(child, Node) and (
            bool(language_of(child)) or child.tag in ("div", "p", "li", "tr") or "line" in child.classes
        )
        if is_line and not parts[index].endswith("\n") and not parts[index + 1].startswith("\n"):
            parts[index] += "\n"
    return "".join(parts)


def fenced(node: Node, inherited: str) -> list[str]:
    code = _verbatim(node).replace("\xa0", " ").lstrip("\n").rstrip()
    language = next(filter(None, map(language_of, [*node.elements()[:2], node])), inherited)
    fence = _ticks(code, 3)
    return [f"{fence}{language}\n{code}\n{fence}"] if code else []
