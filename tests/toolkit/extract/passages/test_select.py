import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toolkit.extract.passages.pages import buried, filler, markdown, queries
from toolkit.extract.passages.select import GAP, select


def test_a_text_that_fits_is_untouched():
    assert select("  Short.\n", "anything", 9) == "  Short.\n"


@pytest.mark.parametrize("budget", [300, 500, 2000])
@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("who studies glaciers", "Ines studied the glacier for a decade."),
        ("creme brulee", "They served CRÈME BRÛLÉE at noon."),
        ("max_retries default", "Set `max_retries` to zero to fail at once."),
        ("Wie lang ist die Brücke?", "Die Hängebrücke misst 360 Meter."),
        ("Где построили мосты?", "Новым мостом соединили оба берега."),
        ("πληθυσμός της Αθήνας", "Η Αθήνα έχει μεγάλο πληθυσμό."),
        ("ما هي عاصمة المغرب", "الرباط هي العاصمة الإدارية بالمغرب."),
        ("אוכלוסיית ירושלים", "בירושלים גרים כמיליון תושבים."),
        ("भारत की राजधानी", "नई दिल्ली भारत की राजधानी है।"),
        ("长江有多长", "长江全长约六千三百公里。"),
        ("猫", "他养了一只猫。"),
        ("api", "这个ＡＰＩ是免费的。"),
        ("富士山の高さは", "富士山は標高3776メートルである。"),
        ("서울 인구", "서울의 인구는 약 940만 명이다."),
        ("เมืองหลวงของไทย", "กรุงเทพเป็นเมืองหลวงของประเทศไทย"),
    ],
)
def test_finds_the_answer_in_any_script(query, answer, budget):
    assert answer in select(buried(answer), query, budget)


def test_passages_are_whole_sentences_in_page_order_with_gaps_marked():
    first, second = "Otters were counted by Dr. J. Smith.", "The otters of the estuary eat crabs."
    text = " ".join([filler(40), first, filler(40, 100), second, filler(40, 200)]).replace("\n\n", " ")
    kept = select(text, "estuary otters", 700)
    assert kept.index(first) < kept.rindex(GAP, 0, kept.index(second))
    assert kept.endswith(GAP)
    for passage in filter(None, map(str.strip, kept.split(GAP))):
        assert passage.startswith(("Paragraph", "Otters", "The otters"))
        assert passage.endswith(("today.", "Smith.", "crabs."))


@pytest.mark.parametrize("query", ["zeppelin", "", "?!", "what is a zeppelin"])
def test_a_query_that_matches_nothing_gives_the_opening(query):
    text = "# Title\n\n## Part\n\n" + filler(100)
    opening, rest = select(text, query, 600).split("\n" + GAP)
    assert text.startswith(opening)
    assert len(opening) > 400
    assert rest == ""


def test_the_opening_comes_with_the_answer_when_there_is_room():
    kept = select("Lede of the page.\n\n" + buried("Otters eat crabs."), "otters", 3000)
    assert kept.startswith("Lede of the page.")
    assert "Otters eat crabs." in kept


def test_link_targets_are_not_words():
    link = "See [this](https://example.com/A_(b)/otters/otters) for more."
    assert link not in select(buried(link), "otters", 400)
    assert link in select(buried(link), "see more", 400)


def test_a_short_word_does_not_match_inside_others():
    text = buried("A warm reward came toward us.") + buried("Two wars followed.")
    kept = select(text, "war", 200)
    assert "Two wars followed." in kept
    assert "reward" not in kept


def test_words_in_the_order_of_the_query_win():
    text = buried("York is old, and of all its many streets few are new.") + buried("New York is big.")
    assert "New York is big." in select(text, "new york", 150)


def test_a_list_of_sources_yields_to_the_body():
    text = buried("Otters eat crabs.") + "\n\n## References\n\nOtter diet. A journal.\n\n" + filler(3)
    assert "Otters eat crabs." in select(text + buried("Its diet varies."), "otter", 150)
    assert "A journal." in select(text, "otter references", 150)


def test_a_repeated_line_is_given_once():
    footer = "Annual report on otters, printed at the foot of every page of this long document.\n\n"
    text = "".join(f"{filler(10, 10 * page)}\n\n{footer}" for page in range(20))
    assert select(text, "otters", 2000).count(footer.strip()) == 1


def test_a_heading_brings_its_section():
    text = f"{filler(80)}\n\n## Refunds\n\nWrite to us within thirty days.\n\n## Other\n\n{filler(80, 100)}"
    assert "## Refunds\n\nWrite to us within thirty days." in select(text, "refund", 300)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_table_row_keeps_its_heading_and_header_row(newline):
    rows = "".join(f"| Town{n} | {n * 7} |\n" for n in range(400))
    text = f"{filler(50)}\n\n## Census\n\n| Place | People |\n| --- | ---: |\n{rows}\n{filler(50)}"
    lines = select(text.replace("\n", newline), "town250", 400).splitlines()
    assert lines[:6] == [GAP, "## Census", "", "| Place | People |", "| --- | ---: |", GAP]
    assert "| Town250 | 1750 |" in lines


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_csv_row_keeps_the_header_row(separator):
    text = "place,people\n" + "".join(f"town{n},{n * 7}\n" for n in range(400))
    lines = select(text.replace(",", separator), "town250", 300).replace(separator, ",").splitlines()
    assert lines[:2] == ["place,people", GAP]
    assert "town250,1750" in lines


def test_code_keeps_its_heading_its_fences_and_its_indentation():
    code = "".join(f"    # step {n}\n    value{n} = {n}\n" for n in range(300))
    text = f"## Setup\n\n````python\n{code}```\n{code.replace('value', 'other')}````\n\n{filler(50)}"
    lines = select(text, "other200", 300).splitlines()
    assert lines[:4] == ["## Setup", "", "````python", GAP]
    assert "    other200 = 200" in lines
    assert lines[-3:] == [GAP, "````", GAP]


def test_a_sentence_that_ends_in_a_colon_brings_what_it_introduces():
    recipe = (
        "To uninstall the daemon for good, run this one command from any folder at all:\n\n```\nrm -r x\n```"
    )
    assert recipe in select(buried(recipe) + buried("The daemon is small.") * 3, "uninstall daemon", 200)


def test_the_answer_comes_alone_when_its_context_does_not_fit():
    text = f"## {'Long title ' * 25}\n\n{buried('Otters eat crabs.')}"
    assert "Otters eat crabs." in select(text, "otters", 200)


@pytest.mark.parametrize("frame", ["| {} |\n|---|\n| a |\n", "```{}\ncode\n```\n", "# {}\n\nBody.\n"])
def test_a_page_written_into_a_header_row_fence_or_heading_is_still_searched(frame):
    text = frame.format(buried("Otters eat crabs.").replace("\n\n", " "))
    assert "Otters eat crabs." in select(text, "otters", 400)


def test_rows_come_without_a_header_row_that_would_crowd_them_out():
    rows = "".join(f"| Town{n} | {n * 7} |\n" for n in range(400))
    kept = select(f"| {'Long label ' * 60} | b |\n|---|---|\n{rows}", "town50 town350", 400)
    assert "| Town50 |" in kept
    assert "| Town350 |" in kept


def test_wrapped_lines_of_a_pdf_do_not_end_a_passage():
    sentence = (
        "The survey of the northern coast, which took four\nyears in all, counted otters\nin every bay."
    )
    assert sentence in select(buried(sentence).replace("\n\n", "\n"), "otters", 300)


@pytest.mark.parametrize(
    "unit", ["a", "a ", ".", "字", "# a\n", "```\n", "|a|\n|-|\n", "[a](", "](()", "|", "`", "a\u0301"]
)
def test_hostile_shapes_give_text_within_the_budget(unit):
    text = unit * (60_000 // len(unit))
    kept = select(text, text + " a", 1000)
    assert len(kept) <= 1000
    assert kept.replace(GAP, "").strip()


@settings(derandomize=True, max_examples=300, deadline=None)
@given(markdown, queries, st.integers(-5, 900))
def test_the_result_is_the_texts_own_words_in_order_and_within_the_budget(text, query, budget):
    kept = select(text, query, budget)
    assert len(kept) <= max(budget, 0)
    position = 0
    for passage in map(str.strip, kept.split(GAP)):
        position = text.index(passage, position) + len(passage)
    if budget >= 40 and text.strip():
        assert kept.replace(GAP, "").strip()
