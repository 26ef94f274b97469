"""`/v1/tools`."""

import pytest

from tests.support.web import BERGEN, OSLO


async def test_the_callers_tools_are_listed_with_every_parameter(gateway):
    search, extract = (await gateway.http.get("/v1/tools")).json()["data"]
    assert (search["name"], extract["name"]) == ("web_search_plus", "web_extract_plus")
    assert "include_domains" in search["parameters"]["properties"]


async def test_a_search_gives_its_full_result(gateway):
    result = (await gateway.http.post("/v1/tools/web_search_plus", json={"query": "oslo"})).json()
    assert (result["status"], [hit["url"] for hit in result["results"]]) == ("ok", [OSLO, BERGEN])
    assert (result["results"][0]["title"], result["results"][0]["snippet"]) == (
        "Oslo weather",
        "Today: snow, -7 C.",
    )


async def test_the_caller_is_the_user_and_may_read_any_allowed_url(gateway, web):
    html = (
        "<title>Notes</title><article><h1>Notes</h1><p>The ferry leaves at nine each morning.</p></article>"
    )
    url = web.page("/notes", html, "text/html")
    (page,) = (await gateway.http.post("/v1/tools/web_extract_plus", json={"urls": [url]})).json()["results"]
    assert (page["url"], page["title"], "leaves at nine" in page["content"]) == (url, "Notes", True)


async def test_private_addresses_are_refused_by_default(start, web):
    gateway = await start(extract=None)
    result = (
        await gateway.http.post("/v1/tools/web_extract_plus", json={"urls": [web.page("/a", "Text.")]})
    ).json()
    assert (result["status"] == "ok", web.fetched) == (False, [])


@pytest.mark.parametrize(
    ("name", "body", "status"),
    [
        ("web_search_plus", b"{}", 400),
        ("web_search_plus", b"[", 400),
        ("web_search_health_plus", b"{}", 403),
        ("nonsense", b"{}", 404),
    ],
)
async def test_a_call_that_cannot_run_gets_an_error(gateway, name, body, status):
    response = await gateway.http.post(f"/v1/tools/{name}", content=body)
    assert (response.status_code, bool(response.json()["error"]["message"])) == (status, True)
