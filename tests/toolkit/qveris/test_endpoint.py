import pytest

from tests.toolkit.qveris.service import API, KEY
from toolkit.qveris.settings import QverisSettings
from toolkit.settings import ToolkitSettings

TOOLS = {"qveris_discover", "qveris_inspect", "qveris_call"}
BAD_URLS = [
    "qveris.ai/api/v1",
    "ftp://qveris.ai",
    "https://user:hunter2@qveris.ai/api/v1",
    "https://qveris.ai/api v1",
    "https://qveris.ai\\api",
    "https://qveris.ai/api?",
    "https://qveris.ai/api#top",
]


def test_the_tools_exist_only_with_a_key(qveris):
    assert TOOLS.issubset(qveris.kit.tools)
    qveris.configure(env={"QVERIS_API_KEY": " ", "QVERIS_BASE_URL": "unused"})
    assert TOOLS.isdisjoint(qveris.kit.tools)


@pytest.mark.parametrize(
    ("settings", "env", "url", "key"),
    [
        ({}, {}, API, KEY),
        ({"apiKey": "cn-key"}, {}, API, "cn-key"),
        ({}, {"QVERIS_BASE_URL": "https://qveris.cn/api/v1//"}, "https://qveris.cn/api/v1", KEY),
        ({"baseUrl": "http://a.test/api/v1/"}, {"QVERIS_BASE_URL": "unused"}, "http://a.test/api/v1", KEY),
    ],
)
async def test_settings_come_before_the_environment(qveris, settings, env, url, key):
    qveris.configure({"QVERIS_API_KEY": KEY, **env}, **settings)
    await qveris.discover()
    request = qveris.search.calls.last.request
    assert (request.url, request.headers["authorization"]) == (f"{url}/search", f"Bearer {key}")


@pytest.mark.parametrize("url", BAD_URLS)
def test_a_bad_endpoint_is_refused_without_being_quoted(qveris, url):
    with pytest.raises(ValueError, match="base_url") as from_settings:
        QverisSettings(base_url=url)
    with pytest.raises(ValueError, match="QVERIS_BASE_URL must") as from_environment:
        qveris.configure({"QVERIS_API_KEY": KEY, "QVERIS_BASE_URL": url})
    assert url not in f"{from_settings.value} {from_environment.value}"


def test_region_is_refused_with_what_to_do():
    with pytest.raises(ValueError, match="set `base_url`"):
        QverisSettings(region="cn")


def test_a_model_is_shown_few_parameters(qveris):
    shown = {name: list(qveris.kit.schema(name)["parameters"]["properties"]) for name in TOOLS}
    assert shown == {
        "qveris_discover": ["query"],
        "qveris_inspect": ["tool_ids"],
        "qveris_call": ["tool_id", "params_to_tool", "allow_uncorrelated"],
    }


@pytest.mark.parametrize("url", [*BAD_URLS, "https://qveris.ai:hunter2/api"])
def test_a_bad_variable_is_reported_before_a_toolkit_is_built(url):
    settings = ToolkitSettings()
    (problem,) = settings.environment_problems({"QVERIS_API_KEY": KEY, "QVERIS_BASE_URL": url})
    assert problem.startswith("QVERIS_BASE_URL must")
    assert "hunter2" not in problem
    assert settings.environment_problems({"QVERIS_BASE_URL": url}) == []


def test_a_key_from_the_environment_is_among_the_toolkits_secrets(qveris):
    assert qveris.kit.secrets == {KEY}
