"""Which passages of several hits are shown for one budget."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.toolkit.extract.site import prose
from toolkit.extract.passages.packing import pack, shortlist
from toolkit.extract.passages.pool import HitText, pool_of

FRAME = 60
OPENED = "The new bridge over the Tamar was opened by the mayor on a wet morning, before a small crowd."


def excerpts(query, *hits, budget=4000):
    hits = [
        HitText("Local news", *hit) if isinstance(hit, tuple) else HitText("Local news", "", hit)
        for hit in hits
    ]
    return pack(pool_of(hits, query), [FRAME] * len(hits), budget)


def shown(query, *hits, budget=4000):
    return "\n".join(
        f"{each.snippet}\n{each.passages}" for each in excerpts(query, *hits, budget=budget).values()
    )


def test_a_story_that_several_sites_carry_is_shown_once():
    assert shown("Tamar bridge", OPENED, OPENED, OPENED.replace("small", "modest")).count("wet morning") == 1


def test_sources_that_disagree_on_a_fact_are_all_shown():
    versions = [f"{OPENED[:-1]} of {count} people." for count in (200, 350)] + [
        OPENED.replace("was", "was not")
    ]
    text = shown("Tamar bridge", *versions)
    assert all(version in text for version in versions)


def test_the_kind_of_answer_that_is_asked_for_decides():
    page = "\n\n".join(
        f"The bridge over the Tamar was finally opened {detail}, as the council had long promised."
        for detail in ("with much ceremony", "in March 1961", "by Edith Marlow", "for 250 cars")
    )
    assert "March 1961" in shown("When was the Tamar bridge opened?", page, budget=170)
    assert "Edith Marlow" in shown("Who opened the Tamar bridge?", page, budget=170)
    assert "250" in shown("How many could use the Tamar bridge when it opened?", page, budget=170)


def test_a_sentence_with_only_the_querys_words_can_answer_it():
    assert "is closed" in shown(
        "is the Tamar bridge closed", f"The Tamar bridge is closed.\n\n# Walks\n{prose(50)}", budget=300
    )


def test_a_snippet_that_cuts_a_sentence_short_gives_way_to_the_sentence():
    [excerpt] = excerpts("Tamar bridge", (f"{OPENED[:50]} ...", OPENED)).values()
    assert excerpt.passages == OPENED
    assert not excerpt.snippet


def test_a_whole_snippet_stays_and_is_not_repeated_from_its_page():
    [excerpt] = excerpts("Tamar bridge", (OPENED, f"{OPENED} Tolls start in May.")).values()
    assert excerpt.snippet == OPENED
    assert excerpt.passages == "Tolls start in May."


def test_a_hit_whose_page_was_not_read_competes_with_its_snippet():
    assert OPENED in shown("Who opened the Tamar bridge?", prose(80), (OPENED, ""), budget=500)


def test_a_row_comes_with_its_heading_and_header_and_a_mark_for_the_rest():
    rows = "\n".join(
        f"| Crossing {n} of the lower river | {n} pounds | open on weekdays and at weekends |"
        for n in range(60)
    )
    page = f"## Tolls\n\n| Place | Toll | Hours |\n|---|---|---|\n{rows}\n| Tamar | 3 pounds | always |"
    text = shown("Tamar toll", page, budget=260)
    assert "## Tolls\n| Place | Toll | Hours |\n|---|---|---|\n" in text
    assert "[…]\n" in text
    assert "| Tamar | 3 pounds" in text


def test_an_abbreviation_does_not_end_a_passage():
    sentence = f"{OPENED[:-1]} and Gov. Edith Marlow, at 4 p.m. Friday, Nov. 18, as had been planned."
    assert sentence in shown("Who opened the Tamar bridge?", f"{sentence}\n\n{prose(9)}", budget=260)
    assert "Gov." not in shown("Who opened the Tamar bridge?", f"{sentence}\n\n{prose(9)}", budget=200)


def test_a_language_without_spaces():
    page = (
        "。".join(f"第{n}条记录描述了山谷里平常的天气以及去市场的路" for n in range(200))
        + "。这座灯塔建于1873年。"
    )
    assert "1873" in shown("灯塔是哪一年建的", page, budget=300)


PIECES = [
    "bridge ",
    "Tamar. ",
    "1961",
    "\n",
    "\n\n",
    "# ",
    "| a | b |\n|---|---|\n",
    "```\n",
    "... ",
    "   ",
    "\u2028",
    "灯塔",
    OPENED,
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.tuples(TEXT, TEXT, TEXT), min_size=1, max_size=3), TEXT, st.integers(0, 900))
def test_any_text_stays_within_the_budget(texts, query, budget):
    hits = [
        HitText(" ".join(title.split()), " ".join(snippet.split()), page) for title, snippet, page in texts
    ]
    pool = pool_of(hits, query)
    size = 0
    for each in pack(pool, [FRAME] * len(hits), budget).values():
        size += (
            FRAME
            + len(f" {each.snippet}".rstrip())
            + sum(len(line) + 3 for line in each.passages.splitlines())
        )
    assert size <= budget
    assert len(shortlist(pool, 5)) <= 5
