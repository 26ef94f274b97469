"""Edits a package before anydoc reads it, so that what anydoc passes over shows in the text."""

import io
import re
import zipfile
from collections.abc import Iterator
from html import escape

from lxml import etree
from w3lib.encoding import html_body_declared_encoding, html_to_unicode

from toolkit.extract.html.formulas import script_in_prose
from toolkit.extract.html.tree import is_hidden

MARKUP_PART = re.compile(r"(?:\.(?:xml|rels|x?html?|opf|css)|^mimetype)$", re.IGNORECASE)
NEW_SLIDE = "\ufdd0"
"""This stands alone in the first block of each slide. Unicode keeps it for a program's own use."""

_SCRIPT_STARTS = {"sup": "\ufdd1", "sub": "\ufdd2"}
_SCRIPT_END = "\ufdd3"
_SCRIPT_MARKS = re.compile("[\ufdd1-\ufdd3]")
# An editor may cut one exponent into many runs.
_SCRIPT_RUNS = re.compile("([\ufdd1\ufdd2])[^\ufdd1-\ufdd3\n]*+\ufdd3(?:\\1[^\ufdd1-\ufdd3\n]*+\ufdd3)*+")
_POSITIONS = {"sup": (b"super", b"[1-9]"), "sub": (b"sub", b"-[0-9]")}
"""Formats give a position by its name, or as an offset from the baseline."""
_TO_RUN_TEXT = rb"(?:<[^<>]*/>|\s){0,30}+</(?:w:)?rPr>(?:<[^<>]*/>|\s){0,30}+<(?:w:)?t\b[^<>]*+>"
_TO_SLIDE_TEXT = rb"[^<>]*+>(?:<(?!a:t>|/a:[rp]>)[^<>]*+>|\s){0,60}+<a:t>"
_RTF_RUN = rb"(?:[^\\{}]|\\'\w\w|\\(?!nosupersub|plain|par|cell|su[bp])[a-z]++-?\d*+ ?){1,200}+"

_SLIDE_PART = re.compile(r"ppt/slides/[^/]+\.xml|content\.xml")
_SLIDE_START = re.compile(rb"<p:spTree>|<draw:page(?:\s[^<>]*+)?>")
_SHAPE = f"<p:sp><p:txBody><a:p><a:r><a:t>{NEW_SLIDE}</a:t></a:r></a:p></p:txBody></p:sp>".encode()
# anydoc moves the titles of an OpenDocument slide to its top, so the mark must be one.
_FRAME = (
    '<draw:frame xmlns:presentation="urn:oasis:names:tc:opendocument:xmlns:presentation:1.0" '
    f'presentation:class="title"><draw:text-box><text:p>{NEW_SLIDE}</text:p></draw:text-box></draw:frame>'
).encode()

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
_WORD_TEXT_PART = re.compile(r"word/(?:document\d*|footnotes|endnotes)\.xml")


def marked(file: bytes) -> bytes:
    """Return the package with its slides and scripts marked, and without its hidden text."""
    with zipfile.ZipFile(io.BytesIO(file)) as package:
        names = dict.fromkeys(package.namelist())
        # Pictures are not read.
        parts = {name: package.read(name) if MARKUP_PART.search(name) else b"" for name in names}
    styles = _hiding_word_styles(parts.get("word/styles.xml", b""))
    edited = {
        name: _with_scripts(_without_hidden(name, _with_slides(name, part), styles))
        for name, part in parts.items()
    }
    if edited == parts:
        return file
    written = io.BytesIO()
    with zipfile.ZipFile(written, "w") as copy:
        for name, part in edited.items():
            copy.writestr(name, part)
    return written.getvalue()


def marked_rtf(file: bytes) -> bytes:
    for tag, (name, _) in _POSITIONS.items():
        start, end = (rb"{\\uc0\\u%d }" % (ord(mark) - 2**16) for mark in (_SCRIPT_STARTS[tag], _SCRIPT_END))
        pattern = rb"(?<!\\)(\\%b(?![a-z0-9]) ?+)(%b)" % (name, _RTF_RUN)
        file = re.sub(pattern, rb"\1%b\2%b" % (start, end), file)
    return file


def with_written_scripts(text: str) -> str:
    """Turn the marks around subscripts and superscripts into the notation that web pages get."""

    def written(runs: re.Match[str]) -> str:
        tag = "sup" if runs[1] == _SCRIPT_STARTS["sup"] else "sub"
        return script_in_prose(tag, _SCRIPT_MARKS.sub("", runs[0]), text[runs.start() - 1 : runs.start()])

    return _SCRIPT_MARKS.sub("", _SCRIPT_RUNS.sub(written, text))


def _with_scripts(part: bytes) -> bytes:
    """Mark subscripts and superscripts. The libraries drop their position, so 10^6 would read as 106."""
    for tag, (name, offset) in _POSITIONS.items():
        start, end = _SCRIPT_STARTS[tag].encode(), _SCRIPT_END.encode()
        runs = [
            rb'vertAlign (?:w:)?val="%bscript"\s*+/>%b' % (name, _TO_RUN_TEXT),
            rb' baseline="%b%b' % (offset, _TO_SLIDE_TEXT),
        ]
        style = rb'<style:style style:name="([^"]++)"[^<>]*+>\s*+<[^<>]*?text-position="(?:%b|%b)'
        if styles := b"|".join(map(re.escape, re.findall(style % (name, offset), part))):
            runs.append(rb'<text:span text:style-name="(?:%b)">' % styles)
        for run in runs:
            part = re.sub(rb"(%b)(?<!/>)([^<]++)" % run, rb"\1%b\2%b" % (start, end), part)
        part = re.sub(rb"<%b(?:\s[^<>]*+)?(?<!/)>" % tag.encode(), rb"\g<0>" + start, part)
        part = re.sub(rb"</%b>" % tag.encode(), end + rb"\g<0>", part)
    return part


def _with_slides(name: str, part: bytes) -> bytes:
    def opened(start: re.Match[bytes]) -> bytes:
        if start[0].endswith(b"/>"):
            return start[0][:-2] + b">" + _FRAME + b"</draw:page>"
        return start[0] + (_FRAME if start[0].startswith(b"<draw") else _SHAPE)

    return _SLIDE_START.sub(opened, part) if _SLIDE_PART.fullmatch(name) else part


def _without_hidden(name: str, part: bytes, word_styles: set[str]) -> bytes:
    """Remove text that no person sees, with which a file could instruct a model."""
    is_word = _WORD_TEXT_PART.fullmatch(name) and (b":vanish" in part or word_styles)
    is_open_document = name == "content.xml" and re.search(rb':display="none"|:is-hidden="true"', part)
    is_chapter = name.lower().endswith(("html", "htm")) and re.search(rb"(?i)\s(?:hidden|style\s*=)", part)
    if not (is_word or is_open_document or is_chapter):
        return part
    if (root := _parsed(part)) is None and (not is_chapter or (root := _parsed_as_html(part)) is None):
        return part
    if is_word:
        hidden = [run for run in root.iter(f"{_WORD}r") if _is_hidden_run(run, word_styles)]
    elif is_open_document:
        hidden = list(_hidden_in_open_document(root))
    else:
        hidden = [each for each in root.iter(etree.Element) if _is_hidden_in_chapter(each)]
    for element in hidden:
        element.clear(keep_tail=True)
    return etree.tostring(root.getroottree(), encoding="utf-8") if hidden else part


def _parsed(part: bytes) -> etree._Element | None:
    """Return None for malformed XML, since repairing it would lose text that anydoc can read."""
    try:
        return etree.fromstring(part, etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError:
        return None


def _parsed_as_html(chapter: bytes) -> etree._Element | None:
    charset = html_body_declared_encoding(chapter) or "utf-8"  # EPUB's default
    markup = html_to_unicode(f"text/html; charset={charset}", chapter)[1]
    markup = _CDATA.sub(lambda section: escape(section[1]), markup)  # HTML takes these for comments.
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, default_doctype=False)
    return etree.fromstring(markup.encode(), parser)


def _vanishes(element: etree._Element) -> bool | None:
    """Return what a Word run or style says about being hidden, or None if it says nothing."""
    flag = element.find(f"{_WORD}rPr/{_WORD}vanish")
    return None if flag is None else flag.get(f"{_WORD}val") not in ("0", "false", "off")


def _named(element: etree._Element | None, path: str) -> str:
    found = None if element is None else element.find("/".join(_WORD + step for step in path.split("/")))
    return "" if found is None else found.get(f"{_WORD}val", "")


def _hiding_word_styles(part: bytes) -> set[str]:
    if b":vanish" not in part or (root := _parsed(part)) is None:
        return set()
    hiding: set[str] = set()
    for style in root.iter(f"{_WORD}style"):
        own = _vanishes(style)
        hides = _named(style, "basedOn") in hiding if own is None else own
        if hides and (name := style.get(f"{_WORD}styleId")):
            hiding.add(name)
    return hiding


def _is_hidden_run(run: etree._Element, styles: set[str]) -> bool:
    if (own := _vanishes(run)) is not None or not styles:
        return bool(own)
    paragraph = next(run.iterancestors(f"{_WORD}p"), None)
    return _named(run, "rPr/rStyle") in styles or _named(paragraph, "pPr/pStyle") in styles


def _hidden_in_open_document(root: etree._Element) -> Iterator[etree._Element]:
    styles = {
        style.get(f"{_STYLE}name")
        for style in root.iter(f"{_STYLE}style")
        if any(properties.get(f"{_TEXT}display") == "none" for properties in style)
    }
    for element in root.iter(f"{_TEXT}*"):
        is_styled = element.get(f"{_TEXT}style-name", "") in styles
        is_field = element.get(f"{_TEXT}is-hidden") == "true"
        if is_styled or is_field or element.get(f"{_TEXT}display") == "none":
            yield element


def _is_hidden_in_chapter(element: etree._Element) -> bool:
    # An e-book hides the notes that pop up, and `aria-hidden` text is in plain view.
    is_note = "note" in element.get("{http://www.idpf.org/2007/ops}type", element.get("epub:type", ""))
    return not is_note and is_hidden({**element.attrib, "aria-hidden": ""})
