import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.patterns import matches, overlap


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("GPT-*", "gpt-5", True),
        ("*", "", True),
        ("*_config_*", "web_routing_config_plus", True),
        ("gpt", "gpt-5", False),
        ("ab*ba", "aba", False),
        ("a?c", "abc", False),
        ("[a]", "a", False),
        ("[a]", "[A]", True),
        ("a*b", "a\nb", True),
        ("*a" * 50 + "*b*", "a" * 100_000, False),
    ],
    ids=lambda value: str(value)[:24],
)
def test_only_the_star_is_special(pattern, name, expected):
    assert matches(pattern, name) is expected


@settings(derandomize=True, max_examples=300)
@given(st.text("aB*.", max_size=7), st.text("Ab.", max_size=8))
def test_a_pattern_agrees_with_its_regular_expression(pattern, name):
    expression = ".*".join(map(re.escape, pattern.split("*")))
    assert matches(pattern, name) == bool(re.fullmatch(expression, name, re.IGNORECASE))


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [("gpt-*", "*-MINI", True), ("gpt-*", "gpt-5", True), ("gpt-*", "claude-*", False), ("*a", "*b", False)],
)
def test_patterns_overlap_when_one_name_fits_both(one, other, expected):
    assert overlap(one, other) is overlap(other, one) is expected
