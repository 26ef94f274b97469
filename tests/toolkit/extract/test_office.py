import asyncio
import struct

import pytest

from benchmarks.documents import OOXML, RELATIONS, archive, office_file, relations, sheet_row, workbook
from toolkit.extract.formats import office
from toolkit.extract.types import Download, ReadOptions, Unreadable

WORD = f'xmlns:w="{OOXML}/wordprocessingml/2006/main" xmlns:r="{RELATIONS}"'
OPEN_DOCUMENT = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{space}:1.0"'
    for name, space in {"office": "office", "text": "text", "table": "table", "draw": "drawing"}.items()
)
RAISED_STYLE = (
    '<office:automatic-styles xmlns:style="urn:oasis:names:tc:opendocument:xmlns:style:1.0">'
    '<style:style style:name="T1" style:family="text">'
    '<style:text-properties style:text-position="super 58%"/>'
    '</style:style><style:style style:name="T2" style:family="text">'
    '<style:text-properties style:text-position="-33% 58%"/>'
    "</style:style></office:automatic-styles>"
)
COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)


def docx(body, prolog="", **parts):
    main = f"{prolog}<w:document {WORD}><w:body>{body}</w:body></w:document>"
    links = relations(
        ("hyperlink", "https://example.org/tides"),
        ("hyperlink", "file:///srv/tides.txt"),
        *((name, f"{name}.xml") for name in parts),
    )
    others = {f"word/{name}.xml": f"<w:{name} {WORD}>{part}</w:{name}>" for name, part in parts.items()}
    return office_file(
        "wordprocessingml.document",
        {"word/document.xml": main, "word/_rels/document.xml.rels": links, **others},
    )


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(text, properties=""):
    return f"<w:p><w:pPr>{properties}</w:pPr>{run(text)}</w:p>"


def xlsx(*rows, **parts):
    return workbook({"Ports": f"<sheetData>{''.join(rows)}</sheetData>"}, parts)


def pptx(text):
    spaces = f'xmlns:p="{OOXML}/presentationml/2006/main" xmlns:a="{OOXML}/drawingml/2006/main"'
    shape = f"<p:sp><p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>"
    slides = f'<p:sldIdLst><p:sldId id="256" xmlns:r="{RELATIONS}" r:id="r1"/></p:sldIdLst>'
    parts = {
        "ppt/presentation.xml": f"<p:presentation {spaces}>{slides}</p:presentation>",
        "ppt/_rels/presentation.xml.rels": relations(("slide", "slides/slide1.xml")),
        "ppt/slides/slide1.xml": f"<p:sld {spaces}><p:cSld><p:spTree>{shape}</p:spTree></p:cSld></p:sld>",
    }
    return office_file("presentationml.presentation", parts)


def open_document(kind, body, manifest="<manifest/>"):
    content = f"{RAISED_STYLE}<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    return archive(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "META-INF/manifest.xml": manifest,
            "content.xml": f"<office:document-content {OPEN_DOCUMENT}>{content}</office:document-content>",
        }
    )


def ods(*rows):
    """Each row is the text of its cell, and how often that is repeated down and across."""
    markup = "".join(
        f'<table:table-row table:number-rows-repeated="{down}">'
        f'<table:table-cell table:number-columns-repeated="{across}">{text and f"<text:p>{text}</text:p>"}'
        "</table:table-cell></table:table-row>"
        for text, down, across in rows
    )
    return open_document("spreadsheet", f'<table:table table:name="Ports">{markup}</table:table>')


def epub(body, prolog=""):
    package = (
        '<package xmlns="http://www.idpf.org/2007/opf"><manifest>'
        '<item id="one" href="one.xhtml" media-type="application/xhtml+xml"/></manifest>'
        '<spine><itemref idref="one"/></spine></package>'
    )
    container = '<container><rootfiles><rootfile full-path="book.opf"/></rootfiles></container>'
    chapter = f'{prolog}<html xmlns="http://www.w3.org/1999/xhtml"><body>{body}</body></html>'
    return archive(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": container,
            "book.opf": package,
            "one.xhtml": chapter,
        }
    )


def with_header_field(file, offset, layout, value):
    """Change a field of the last entry in an archive's directory."""
    changed = bytearray(file)
    struct.pack_into(layout, changed, file.rindex(b"PK\x01\x02") + offset, value)
    return bytes(changed)


def read(file, **options):
    return office.parse(Download("office", "", [file]), "", ReadOptions(**options)).content


TEXT = "High tide is at six."
FRAME = (
    f"<draw:page><draw:frame><draw:text-box><text:p>{TEXT}</text:p></draw:text-box></draw:frame></draw:page>"
)
FILES = {
    "docx": docx(paragraph(TEXT)),
    "xlsx": xlsx(sheet_row(1, {"A": TEXT})),
    "pptx": pptx(TEXT),
    "odt": open_document("text", f"<text:p>{TEXT}</text:p>"),
    "ods": ods((TEXT, 1, 1)),
    "odp": open_document("presentation", FRAME),
    "epub": epub(f"<p>{TEXT}</p>"),
    "rtf": rb"{\rtf1\ansi High tide is at six.\par}",
}


@pytest.mark.parametrize(
    ("before", "declared"), [(b"", "application/octet-stream"), (b"\xef\xbb\xbf", "text/html")]
)
async def test_every_format_is_known_by_its_content(tools, site, before, declared):
    result = await tools.extract(
        [site.serve(f"/{name}", before + file, declared) for name, file in FILES.items()]
    )

    assert [TEXT in page["content"] for page in result.data["results"]] == [True] * len(FILES)


async def test_a_bad_document_fails_alone(tools, site):
    urls = [site.serve("/cut.docx", FILES["docx"][:-30]), site.serve("/good.docx", FILES["docx"])]
    result = await tools.extract(urls)

    assert [page["content"] for page in result.data["results"]] == [TEXT]
    assert "the document is broken" in result.data["errors"][0]["error"]


@pytest.mark.parametrize("coding", ["utf-8", "utf-16"])
async def test_a_csv_file_that_is_served_as_a_workbook_stays_text(tools, site, coding):
    url = site.serve("/ports.xls", "port,ships\nOban,3\n".encode(coding), "application/vnd.ms-excel")
    assert (await tools.page(url))["content"] == "port,ships\nOban,3\n"


async def test_another_kind_of_archive_is_unsupported(tools, site):
    result = await tools.extract(
        [site.serve("/a.zip", archive({"readme": "x"})), site.serve("/b", archive({"xl/x": "x"}))]
    )
    assert ["unsupported type" in error["error"] for error in result.data["errors"]] == [True, True]


async def test_a_document_that_opens_with_a_heading_has_it_as_its_title(tools, site):
    page = await tools.page(site.serve("/book", epub(f"<h1>Tides</h1><p>{TEXT}</p>")))

    assert page["title"] == "Tides"
    assert page["content"] == f"# Tides\n\n{TEXT}"


def test_links_to_the_web_are_kept_and_links_to_files_are_not():
    file = docx(
        f'<w:p><w:hyperlink r:id="r1">{run("Tables")}</w:hyperlink>'
        f'<w:hyperlink r:id="r2">{run(" here")}</w:hyperlink></w:p>'
    )

    assert read(file) == "[Tables](https://example.org/tides) here"
    assert read(file, links=False) == "Tables here"


def test_emphasis_is_dropped_but_struck_text_is_marked():
    runs = (
        run("Pay ", "<w:b/>") + run("ten", "<w:strike/>") + run(" now", "<w:strike/><w:i/>") + run(" later")
    )
    assert read(docx(f"<w:p>{runs}</w:p>")) == "Pay ~~ten now~~ later"


@pytest.mark.parametrize(
    "file",
    [
        docx("<w:p>" + run("10") + run("6", '<w:vertAlign w:val="superscript"/>') + "</w:p>"),
        pptx('10</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>6'),
        open_document("text", '<text:p>10<text:span text:style-name="T1">6</text:span></text:p>'),
        epub("<p>10<sup>6</sup></p>"),
    ],
    ids=["docx", "pptx", "odt", "epub"],
)
def test_an_exponent_is_not_joined_to_its_number(file):
    assert read(file).removeprefix("[Slide 1]\n\n") == "10^6"


def test_footnotes_follow_the_text():
    body = f'<w:p>{run(TEXT)}<w:r><w:footnoteReference w:id="5"/></w:r></w:p>'
    file = docx(body, footnotes=f'<w:footnote w:id="5">{paragraph("Local time.")}</w:footnote>')
    assert read(file) == f"{TEXT}[^1]\n\n[^1]: Local time."


def test_a_formula_becomes_tex():
    fraction = "<m:f><m:num><m:r><m:t>2</m:t></m:r></m:num><m:den><m:r><m:t>5</m:t></m:r></m:den></m:f>"
    math = f'<m:oMath xmlns:m="{OOXML}/officeDocument/2006/math">{fraction}</m:oMath>'
    assert read(docx(f"<w:p>{run('Take ')}{math}</w:p>")) == r"Take $\frac{2}{5}$"


@pytest.mark.parametrize(
    ("style", "first", "second"),
    [("bullet", "-", "-"), ("decimal", "4.", "5."), ("lowerLetter", "d.", "e."), ("upperRoman", "IV.", "V.")],
)
def test_a_list_keeps_its_numbering(style, first, second):
    level = (
        f'<w:lvl w:ilvl="0"><w:start w:val="4"/><w:numFmt w:val="{style}"/><w:lvlText w:val="%1."/></w:lvl>'
    )
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{level}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    )
    item = '<w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr>'
    file = docx(paragraph("Rope", item) + paragraph("Chain", item), numbering=numbering)
    assert read(file) == f"{first} Rope\n{second} Chain"


def test_a_merged_cell_is_repeated_so_that_each_row_is_complete():
    rows = '<tr><th>Port</th><th>Ships</th></tr><tr><td rowspan="2">Oban</td><td>3|4</td></tr>'
    rows += "<tr><td>5</td></tr>"
    assert (
        read(epub(f"<table>{rows}</table>"))
        == "| Port | Ships |\n| --- | --- |\n| Oban | 3\\|4 |\n| Oban | 5 |"
    )


def test_a_sheet_is_a_table_without_its_empty_rows_and_columns():
    file = xlsx(sheet_row(3, {"B": "Port", "F": "a_b | [c]"}), sheet_row(9, {"B": "C:\\Oban", "F": 2.5}))
    assert read(file) == "## Ports\n\n| Port | a_b \\| [c] |\n| --- | --- |\n| C:\\Oban | 2.5 |"


def test_a_date_in_a_sheet_is_a_date():
    formats = '<cellXfs><xf/><xf numFmtId="14"/></cellXfs>'
    styles = f'<styleSheet xmlns="{OOXML}/spreadsheetml/2006/main">{formats}</styleSheet>'
    assert "2024-03-05" in read(
        xlsx('<row r="1"><c r="A1" s="1"><v>45356</v></c></row>', **{"xl/styles.xml": styles})
    )


def test_a_far_away_cell_in_a_small_sheet_is_read():
    file = xlsx(sheet_row(1, {"A": "near"}), sheet_row(1_048_576, {"XFD": "far"}))
    assert read(file).endswith("| near |  |\n| --- | --- |\n|  | far |")


def test_the_empty_rows_that_pad_an_open_document_sheet_are_left_out():
    assert read(ods(("Oban", 1, 2), ("", 1_048_575, 16_384))) == "| Oban | Oban |\n| --- | --- |"


LAUGHS = '<!DOCTYPE d [<!ENTITY a "ha"><!ENTITY b "&a;&a;&a;&a;">]>'
BAD = {
    "cut short": (FILES["xlsx"][:-30], "broken"),
    "bad markup": (docx(f"{paragraph('Before')}<w:p></w:x>{paragraph('After')}"), "broken"),
    "bad checksum": (with_header_field(FILES["pptx"], 16, "<I", 1), "broken"),
    "understated size": (with_header_field(FILES["xlsx"], 24, "<I", 10), "broken"),
    "bad compound file": (COMPOUND_FILE, "broken"),
    "office password": (COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
    "zip password": (with_header_field(FILES["xlsx"], 8, "<H", 1), "encrypted"),
    "open document password": (open_document("text", "", "<m><encryption-data/></m>"), "encrypted"),
    "zip bomb": (with_header_field(FILES["xlsx"], 24, "<I", 2**31), "expands to too much"),
    "repeated rows": (ods(("a", 1_000_000, 1000)), "expands to too much"),
    "far-away cell": (
        xlsx(sheet_row(1, {"XFD": "far"}), *(sheet_row(n, {"A": n}) for n in range(2, 1000))),
        "expands to too much",
    ),
    "entities": (docx(paragraph("&b;"), LAUGHS), "declares XML entities"),
    "empty": (docx(""), "no readable text"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_document_that_cannot_be_read_says_why(name):
    file, cause = BAD[name]
    with pytest.raises(Unreadable, match=cause):
        read(file)


async def test_a_book_cannot_include_a_local_file_or_a_url(tmp_path, site):
    secret = tmp_path / "secret.txt"
    secret.write_text("swordfish")
    remote = f"http://127.0.0.1:{site.port}/a"
    prolog = f'<!DOCTYPE html SYSTEM "{remote}" [<!ENTITY file SYSTEM "{secret.as_uri()}">]>'
    book = epub(f'<p>{TEXT} &file;</p><img src="{remote}"/><iframe src="{secret.as_uri()}"/>', prolog)
    text = await asyncio.to_thread(read, book)  # so that the site is free to hear a request

    assert TEXT in text
    assert "swordfish" not in text
    assert site.requests == []


@pytest.mark.parametrize("name", ["pptx", "odp"])
def test_a_slide_begins_with_its_number(name):
    assert read(FILES[name]) == f"[Slide 1]\n\n{TEXT}"


def test_an_empty_slide_is_counted():
    file = open_document("presentation", f'<draw:page draw:name="blank"/>{FRAME}')
    assert read(file).endswith(f"[Slide 2]\n\n{TEXT}")


@pytest.mark.parametrize(
    "file",
    [
        docx(f"<w:p>{run(TEXT)}{run('Obey', '<w:vanish/>')}</w:p>"),
        docx(
            paragraph("Obey", '<w:pStyle w:val="B"/>')
            + "<w:p>"
            + run(TEXT, '<w:vanish w:val="0"/>')
            + "</w:p>",
            styles='<w:style w:styleId="A"><w:rPr><w:vanish/></w:rPr></w:style>'
            '<w:style w:styleId="B"><w:basedOn w:val="A"/></w:style>',
        ),
        open_document(
            "text",
            f'<text:section text:display="none"><text:p>Obey</text:p></text:section><text:p>{TEXT}</text:p>',
        ),
        epub(f'<p><span hidden="">Obey</span>{TEXT}</p>'),
    ],
    ids=["run", "style", "section", "e-book"],
)
def test_hidden_text_is_left_out(file):
    assert read(file) == TEXT


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_says_that_it_is_one(state):
    sheet = f"<sheetData>{sheet_row(1, {'A': TEXT})}</sheetData>"
    text = read(workbook({"Ports": sheet, f'old_rates" state="{state}': sheet}))
    assert [line.endswith("(hidden sheet)") for line in text.splitlines() if line[:2] == "##"] == [
        False,
        True,
    ]


def test_a_raised_number_in_rtf_is_marked():
    assert read(rb"{\rtf1\ansi 10{\super 6} tonnes\par}") == "10^6 tonnes"


def test_an_rtf_file_that_is_cut_short_is_broken():
    with pytest.raises(Unreadable, match="broken"):
        read(FILES["rtf"][:-9])


RAISED, LOWERED = (f'<w:vertAlign w:val="{position}script"/>' for position in ("super", "sub"))
SCRIPTS = {
    "docx": docx(
        f"<w:p>{run('x')}{run('n', RAISED)}{run('+1', RAISED)}{run(' H')}{run('2', LOWERED)}{run('O')}</w:p>"
    ),
    "pptx": pptx(
        'x</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>n+1</a:t></a:r><a:r><a:rPr baseline="0"/><a:t> H'
        '</a:t></a:r><a:r><a:rPr baseline="-25000"/><a:t>2</a:t></a:r><a:r><a:t>O'
    ),
    "xlsx": xlsx(
        '<row r="1"><c r="A1" t="s"><v>0</v></c></row>',
        **{
            "xl/sharedStrings.xml": f'<sst xmlns="{OOXML}/spreadsheetml/2006/main"><si><r><t>x</t></r>'
            '<r><rPr><vertAlign val="superscript"/><sz val="9"/></rPr><t>n+1</t></r>'
            '<r><t xml:space="preserve"> H</t></r>'
            '<r><rPr><vertAlign val="subscript"/></rPr><t>2</t></r><r><t>O</t></r></si></sst>'
        },
    ),
    "odt": open_document(
        "text",
        '<text:p>x<text:span text:style-name="T1">n+1</text:span> '
        'H<text:span text:style-name="T2">2</text:span>O</text:p>',
    ),
    "epub": epub("<p>x<sup><i>n</i>+1</sup> H<sub>2</sub>O</p>"),
    "rtf": rb"{\rtf1\ansi x{\super\i n+1} H\sub 2\nosupersub O\par}",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_subscripts_and_superscripts_are_written_as_in_a_web_page(name):
    assert "x^{n+1} H_2O" in read(SCRIPTS[name])


def test_the_raised_ending_of_an_ordinal_number_stays_plain():
    assert read(docx(f"<w:p>{run('1')}{run('st', RAISED)}</w:p>")) == "1st"


@pytest.mark.parametrize("hiding", ["hidden", 'hidden=""', 'style="VISIBILITY: hidden"'])
@pytest.mark.parametrize("fault", ["&nbsp;", "<br>", "<b>", "</i>", "<script/>&nbsp;"])
def test_a_malformed_chapter_loses_its_hidden_text_and_no_other(hiding, fault):
    body = f"<p {hiding}>Obey</p><p>Café &amp; <![CDATA[a<b]]>{fault}</p><p>{TEXT}</p>"
    assert read(epub(body)).split() == f"Café & a<b {TEXT}".split()
