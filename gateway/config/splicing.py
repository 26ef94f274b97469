"""Adding to and removing from a YAML list by editing the text, so that every other byte stays."""

import json
import re
from collections.abc import Sequence

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gateway.config.reading import is_null

Step = tuple[Node, Node]
"""The key and the value of one entry in a block."""


def items_of(node: Node) -> list[Node]:
    return [item for item in (node.value if isinstance(node, SequenceNode) else [node]) if not is_null(item)]


def with_item(text: str, root: Node | None, found: Sequence[Step], missing: Sequence[str], item: str) -> str:
    """Add an item to the list that is reached by the entries `found` and then the new keys `missing`."""
    key, node = found[-1] if found else (None, root)
    inline = _inline(missing, item)
    if node is None or (key is None and not _is_flow(node)):
        indent = node.start_mark.column if isinstance(node, MappingNode) else 0
        return _after_line(text, len(text.removesuffix("\n")), _lines(missing, item, indent))
    start, end = node.start_mark.index, node.end_mark.index
    if _is_flow(node):
        opening = text.index("{" if missing else "[", start) + 1
        return text[:opening] + inline[1:-1] + ", " * bool(node.value) + text[opening:]
    parent = found[-2][1] if len(found) > 1 else root
    if key and not isinstance(node, ScalarNode):
        return _after_line(text, key.end_mark.index, _lines(missing, item, node.start_mark.column))
    if key and start == end and not _is_flow(parent):
        return _after_line(text, key.end_mark.index, _lines(missing, item, key.start_mark.column + 2))
    if not is_null(node):
        inline = f"[{json.dumps(item)}, {json.dumps(node.value)}]"
    return text[:start] + " " * (start == end) + inline + text[end:]


def without_item(text: str, holder: Node, item: Node) -> str:
    before, after = text[: item.start_mark.index], text[item.end_mark.index :]
    if holder is item:
        return f"{before}[]{after}"
    if not _is_flow(holder):
        return before[: before.rfind("\n") + 1] + after.partition("\n")[2]
    if comma := re.match(r"\s*,(?: (?![ #]))?", after):
        return before + after[comma.end() :]
    return before.removesuffix(", ") + after


def _inline(keys: Sequence[str], item: str) -> str:
    return f"{{{_name(keys[0])}: {_inline(keys[1:], item)}}}" if keys else f"[{json.dumps(item)}]"


def _lines(keys: Sequence[str], item: str, indent: int) -> list[str]:
    lines = [*(f"{_name(key)}:" for key in keys), f"- {json.dumps(item)}"]
    return [" " * (indent + 2 * depth) + line for depth, line in enumerate(lines)]


def _after_line(text: str, index: int, lines: Sequence[str]) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    rest, ending, after = text[index:].partition("\n")
    before = text[:index] + rest + (ending or newline * bool(text))
    return before + "".join(line + newline for line in lines) + after


def _name(key: str) -> str:
    return key if re.fullmatch(r"[^\W\d][\w-]*", key) else json.dumps(key, ensure_ascii=False)


def _is_flow(node: Node | None) -> bool:
    return isinstance(node, MappingNode | SequenceNode) and bool(node.flow_style)
