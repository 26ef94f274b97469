"""Finds the numbers by which an answer cites, such as `[2]`, and tells them from brackets of other kinds."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import orjson

_LONGEST_RANGE = 20
_LOOK_BACK = 80

_ITEM = r"(?i:(?:source|ref)s?[:. ]{0,2})?\^?\d{1,4}(?: ?[-–] ?\d{1,4})?"
# gpt-oss adds line numbers after a dagger.
_MARKER = re.compile(rf"[\[［【]({_ITEM}(?: ?[,;，、] ?{_ITEM}){{0,20}})(?:†[^\]】\n]{{0,40}})?[\]］】]")
_RUN = re.compile(rf"(?:{_MARKER.pattern})+")
_RANGE = re.compile(r"(\d+)(?: ?[-–] ?(\d+))?")

LINK_LABEL = r"\[(?:[^\[\]\n]|\[[^\[\]\n]*\]){0,400}+\]"
_LINK = re.compile(rf"{LINK_LABEL}\((?:[^()\n]|\([^()\n]*\)){{0,4096}}+\)")
_DEFINITION = re.compile(
    r"^[ >*+-]{0,8}[\[【]\^?(\d{1,4})[\]】](?::|(?=[^\n]{0,500}://\S+[ \r]*$))[^\n]*", re.MULTILINE
)
_LABELLED_LINE = re.compile(r"^[ >*+-]{0,8}[\[【]\^?(\d{1,4})[\]】] (?![a-z\[])[^\n]+", re.MULTILINE)
"""A line such as `[1] Smith (2020)`, unlike the sentence `[1] says so`."""
_REFERENCE_LIST = re.compile(
    r"^[#* _]{0,8}(?:sources?|references?|citations?|quellen|fuentes|références|font[ei]s?|источники"
    r"|来源|参考\w{0,2})[*_:： ]{0,8}\n((?:\s{0,8}\d{1,3}[.)] [^\n]*+)++)",
    re.MULTILINE | re.IGNORECASE,
)
_ENTRY = re.compile(r"(\d{1,3})[.)] [^\n]*")
# Chinese and Japanese put no space before a number that they merely mention.
_FOOTNOTE = re.compile(r"\[(?<=[^\s\u3040-\u9fff]\[)\^?(\d{1,4})\]")

_FENCE = re.compile(r"(?:[ \t>]|[-*+] |\d+[.)] )*+(`{3,}+(?!.*`)|~{3,}+)(.*)")
_LIST_ITEM = re.compile(r" *(?:[-*+]|\d+[.)]) ")
_INLINE = re.compile(
    r"(?<![`\\])(`++)(?:[^\n]|\n(?!\n)){1,2000}?(?<!`)\1(?!`)"
    r"|<(code|pre)\b.{0,2000}?</\2>|<think>.*?(?:</think>|\Z)"
    r"|\$\$.{1,2000}?\$\$|\\[\[(](?:(?!\\[\[(]).){1,2000}?\\[\])]"
    r"|\$(?![\s\d])[^$\n]{1,200}(?<!\s)\$(?!\d)",  # a formula, unlike two prices
    re.DOTALL,
)
_OUTSIDE_STRINGS = re.compile(r'("(?:[^"\\]|\\.)*+")|[^"]+')
_FENCED_JSON = re.compile(r"```(?:json)?\n(.*)\n```", re.DOTALL)

_BEFORE_CODE = re.compile(r"(?:\w\([^()]*\)|\]|[=∈] ?)\Z", re.ASCII)
_BEFORE_LIST = re.compile(r"\b(?:array|list|vector|interval|range|shape|returns?):? \Z")
_NAME = re.compile(r"[A-Za-z_][\w.]*(?<!\.)\Z", re.ASCII)
_VARIABLE = re.compile(r"[a-z]|.*(?:_|[a-z]{2}\.[a-z]).*|[a-z]{2,}[A-Z].*|arr|arg[sv]|nums|items|df|lst|vec")
_ENDS_CLAUSE = re.compile(r"[*_\"”)]*(?:[.,;:!?](?!\w)| *(?:[\n|]|\Z)|[^\x00-\x7f]| (?:and|but|while)\b)")


class Marker(NamedTuple):
    start: int
    end: int
    numbers: list[int]


def is_json(text: str) -> bool:
    """Tell whether the whole answer is JSON, which apps also ask for without setting an output format."""
    text = text.strip()
    if fenced := _FENCED_JSON.fullmatch(text):
        text = fenced[1].strip()
    try:
        return text.startswith(("{", "[")) and orjson.loads(text) is not None
    except orjson.JSONDecodeError:
        return False


def prose_of(text: str) -> str:
    """Return the text with spaces for its code, formulas and inline reasoning, so that offsets hold."""
    if text.lstrip().startswith(("{", "[")) and is_json(text):
        return _OUTSIDE_STRINGS.sub(lambda part: part[1] or _blank(part[0]), text)
    thought, end, rest = text.partition("</think>")
    if end and "<think>" not in thought:  # the template opened it in the prompt
        text = _blank(thought + end) + rest
    prose = "\n".join(_prose_lines(text))
    has_inline = any(map(prose.__contains__, "`<$\\"))  # the pattern is slow even where it finds nothing
    return _INLINE.sub(lambda found: _blank(found[0]), prose) if has_inline else prose


def definitions_in(prose: str) -> dict[int, range]:
    """Return the span of each line on which the answer itself says what a number stands for."""
    entries = (
        each for found in _REFERENCE_LIST.finditer(prose) for each in _ENTRY.finditer(prose, *found.span(1))
    )
    # In an entry such as `1. Tides [4]`, the first number only counts the list's lines.
    defining = [each for each in entries if not _MARKER.search(each[0])]
    lines = [*defining, *_LABELLED_LINE.finditer(prose), *_DEFINITION.finditer(prose)]
    return {int(line[1]): range(*line.span()) for line in lines}


def footnotes_in(text: str) -> set[int]:
    """Return the numbers of marks that are joined to a word, as in `tides.[3]` but not `more on [3]`."""
    return set(map(int, _FOOTNOTE.findall(text)))


def markers_in(prose: str) -> Iterator[Marker]:
    """Yield the brackets that cite. A bracket that is part of a link, or of a definition, does not."""
    for pattern in (_DEFINITION, _LINK):
        prose = pattern.sub(lambda found: _blank(found[0]), prose)
    for run in _RUN.finditer(prose):
        markers = [Marker(*each.span(), _numbers(each[1])) for each in _MARKER.finditer(prose, *run.span())]
        is_plain = run[0][0] == "[" and run[0][1].isdigit()
        if not any(0 in each.numbers for each in markers) and not (is_plain and _is_code(prose, run)):
            yield from markers


def numbers_in(text: str) -> set[int]:
    """Return the numbers in all brackets outside code, which an app may take for citations."""
    return {number for found in _MARKER.finditer(prose_of(text)) for number in _numbers(found[1])}


def without_markers(text: str) -> str:
    return _MARKER.sub("", _LINK.sub("", text))


def _numbers(items: str) -> list[int]:
    ranges = (range(int(first), int(last or first) + 1) for first, last in _RANGE.findall(items))
    return list(dict.fromkeys(number for each in ranges if len(each) <= _LONGEST_RANGE for number in each))


def _is_code(prose: str, run: re.Match[str]) -> bool:
    """Tell whether brackets in running text are an index, a list of numbers or a link's reference."""
    before = prose[max(0, run.start() - _LOOK_BACK) : run.start()]
    if _BEFORE_CODE.search(before) or ("," in run[0] and _BEFORE_LIST.search(before)):
        return True
    if not (name := _NAME.search(before)):
        return False
    # Many models leave out the space before a citation, but then it follows a proper noun or ends a clause.
    return bool(_VARIABLE.fullmatch(name[0])) or not (
        name[0].istitle() or _ENDS_CLAUSE.match(prose, run.end())
    )


def _prose_lines(text: str) -> Iterator[str]:
    fence, in_list, may_be_indented_code = "", False, True
    for line in text.split("\n"):
        found, is_code = _FENCE.match(line), True
        if fence:
            fence = "" if found and found[1].startswith(fence) and not found[2].strip() else fence
        elif found:
            fence = found[1]
        elif not line.strip():
            may_be_indented_code = not in_list
        elif not (may_be_indented_code and line.startswith(("    ", "\t"))):
            in_list = bool(_LIST_ITEM.match(line)) or (in_list and line[0] in " \t")
            is_code = may_be_indented_code = False
        yield " " * len(line) if is_code else line


def _blank(text: str) -> str:
    return "\n".join([" " * len(line) for line in text.split("\n")])
