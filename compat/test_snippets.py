"""The programs of docs/clients.md, run as a reader would run them."""

import pytest

from compat.scenario import ANSWER, FOUND
from tests.support.model import calls, says, search


@pytest.mark.parametrize(
    ("heading", "language"),
    [
        ("OpenAI SDK", "python"),
        ("Anthropic SDK", "python"),
        ("LangChain", "python"),
        ("OpenAI Agents SDK", "python"),
        ("Pydantic AI", "python"),
        ("Vercel AI SDK", "node"),
    ],
)
async def test_a_snippet_prints_a_searched_answer(heading, language, snippets, programs, model):
    setup, *uses = snippets.under(heading)
    for use in uses or [""]:
        model.script(calls(search()), says(ANSWER))
        assert await getattr(programs, language)(setup + use) == f"{ANSWER}\n"
        assert FOUND in model.results()[0]


async def test_the_mcp_snippet_prints_results(snippets, programs):
    [snippet] = snippets.under("MCP SDK")
    assert FOUND in await programs.python(snippet)
