import pytest

from tests.support.gateway import KEY

ADMIN_KEY = "sk-admin-7d1f0c52b9e4"
STANDARD = {
    "template": True,
    "tools": {"profile": "search"},
    "limits": {"tokens_per_day": 1000, "per_user": {"requests_per_minute": 50}},
}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


class Admin:
    """A client of one gateway's admin API."""

    def __init__(self, gateway):
        self.gateway = gateway

    async def send(self, method, path, body=None):
        return await self.gateway.http.request(method, f"/admin{path}", json=body, headers=bearer(ADMIN_KEY))

    async def __call__(self, method, path, body=None):
        reply = await self.send(method, path, body)
        assert reply.is_success, reply.text
        return reply.json()

    async def team_with_key(self, name="sales", **fields):
        await self("POST", "/teams", {"name": name, "template": "standard", **fields})
        return await self("POST", "/keys", {"team": name})

    async def metrics(self):
        return (await self.gateway.http.get("/metrics", headers=bearer(ADMIN_KEY))).text

    async def refusal(self, key):
        """The message of the 401 that a key gets, or None if it works."""
        reply = await self.gateway.http.get("/v1/models", headers=bearer(key))
        assert reply.status_code in (200, 401), reply.text
        return reply.json()["error"]["message"] if reply.is_error else None


@pytest.fixture
def base_config(base_config):
    return base_config | {
        "teams": {"support": {"keys": [KEY]}, "standard": STANDARD},
        "admin": {"keys": [ADMIN_KEY]},
    }


@pytest.fixture
def admin(gateway):
    return Admin(gateway)
