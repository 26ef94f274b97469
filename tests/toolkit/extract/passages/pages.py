"""Texts for the passage tests."""

from hypothesis import strategies as st


def filler(count, first=0):
    return "\n\n".join(
        f"Paragraph {n} goes on at some length on nothing worth knowing by anybody today."
        for n in range(first, first + count)
    )


def buried(answer):
    return f"{filler(60)}\n\n{answer}\n\n{filler(60, 60)}\n\n"


_WORDS = ["otter", "crabs", "The", "长江", "мост", "İß", "😀", "ﬁ", "x" * 130, "Some words make a sentence. "]
_SYNTAX = ["\n# ", "\n### ", "\n```", "\n~~~\n", "\n| a | b |", "\n|---|---|", "\n- ", "](", ")", ",", "\t"]
_BREAKS = [" ", " ", ". ", "。", "\n", "\n\n", "\r\n", " " * 40]

markdown = st.lists(
    st.sampled_from(_WORDS + _SYNTAX + _BREAKS) | st.text(max_size=4), min_size=0, max_size=150
).map("".join) | st.lists(st.sampled_from(_WORDS + _SYNTAX + _BREAKS), min_size=60, max_size=200).map("".join)
queries = st.lists(st.sampled_from(_WORDS) | st.text(max_size=8), max_size=4).map(" ".join)
