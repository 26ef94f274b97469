from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolkit.redaction import redact


@pytest.mark.parametrize(
    ("text", "secrets", "expected"),
    [
        ("key=abcdefgh-long!", ["abcdefgh", "abcdefgh-long"], "key=[redacted]!"),
        ("bad key: k; check it", ["k", ""], "bad key: [redacted]; check it"),
        ("at redis://:p@ss@cache:6379/0", [], "at redis://:[redacted]@cache:6379/0"),
        ("https://a.example:8080/@me", [], "https://a.example:8080/@me"),
        ('{"key": "abcd\\/efgh"}', ["abcd/efgh"], '{"key": "[redacted]"}'),
    ],
)
def test_masks_secrets_and_nothing_else(text, secrets, expected):
    assert redact(text, secrets) == expected


@settings(derandomize=True, max_examples=60)
@given(st.text("XYZ019/+= &é", min_size=8, max_size=30), st.sampled_from([str, quote, quote_plus]))
def test_a_secret_is_masked_however_a_url_spells_it(secret, spell):
    assert redact(f"a{spell(secret)}b", [secret]) == "a[redacted]b"
