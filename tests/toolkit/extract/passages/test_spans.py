from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toolkit.extract.passages.pages import buried, filler, markdown, queries
from toolkit.extract.passages.spans import spans


def texts(text, query):
    return [span.text for span in spans(text, query)]


def test_offsets_count_code_points():
    answer = "Otters eat crabs, and on most days they eat a great many of them before noon."
    text = "😀𠀀 " + buried(answer)
    [span] = spans(text, "otters")
    assert (span.start, span.end, span.score) == (text.index(answer), text.index(answer) + len(answer), 1)


def test_a_matching_heading_brings_its_body_and_deeper_sections():
    section = "## Refunds\n\nWrite to us.\n\n### Abroad\n\nIt takes longer."
    assert texts(f"# Shop\n\n{filler(30)}\n\n{section}\n\n## Hours\n\nNine to five.", "refund") == [section]


def test_at_most_two_sections_of_1200_characters():
    text = "".join(f"## Refunds {n}\n\n{filler(30)}\n\n" for n in range(4))
    found = texts(text, "refunds")
    sections = [passage for passage in found if passage.startswith("## Refunds")]
    assert (len(found), len(sections)) == (3, 2)
    assert all(1000 < len(passage) <= 1200 and passage.endswith("today.") for passage in sections)


def test_a_comment_in_code_is_no_heading():
    text = f"```sh\n# refunds\nrun\n```\n\n{filler(5)}"
    assert "Paragraph" not in "".join(texts(text, "refunds"))


def test_the_best_three_come_in_page_order():
    lines = ["Otters.", "Otters eat crabs.", "Crabs, crabs.", "Otters like crabs.", "Otters hunt crabs."]
    found = texts("".join(map(buried, lines)), "otters crabs")
    assert [passage.splitlines()[0] for passage in found] == [lines[1], lines[3], lines[4]]


def test_without_a_match_they_are_the_first_paragraphs_of_prose():
    menu = "".join(f"- [Menu entry {n}](/{n})\n" for n in range(12))
    text = f"{menu}\n# Title\n\n{filler(9)}"
    assert texts(text, None) == texts(text, "zeppelin") == filler(3).split("\n\n")


def test_a_blank_text_has_none():
    assert spans("", "otter") == spans(" \n\n", None) == []


@settings(derandomize=True, max_examples=300, deadline=None)
@given(markdown, st.none() | queries)
def test_spans_address_the_text_and_never_overlap(text, query):
    found = spans(text, query)
    assert len(found) <= 3
    assert all(span.text == text[span.start : span.end] and 0 < len(span.text) <= 1200 for span in found)
    assert all(left.end <= right.start for left, right in pairwise(found))
    assert found == spans(text, query)
