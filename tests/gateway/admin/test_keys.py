import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from gateway.config.keys import hash_of
from tests.gateway.admin.conftest import ADMIN_KEY, Admin, bearer
from tests.gateway.store.fixtures import connect, redis_server, until, url  # noqa: F401
from tests.support.audit import recent_records
from tests.support.gateway import KEY
from tests.support.model import says


async def backdate(gateway, key_id, **times):
    directory, now = gateway.service.directory, datetime.now(UTC)
    changes = {name: now - timedelta(days=days) for name, days in times.items()}
    assert await directory.write(put=[replace(directory.keys[key_id], **changes)], delete=[])


async def test_a_key_works_from_when_it_is_made_until_it_is_revoked(start, url):  # noqa: F811
    admin = Admin(await start(store=url))
    made = await admin("POST", "/keys", {"team": "Support", "label": "help desk"})
    assert await admin.refusal(made["key"]) is None
    listed = (await admin("GET", "/keys?team=support"))["data"]
    assert {(key["source"], key["label"]) for key in listed} == {("file", None), ("store", "help desk")}
    assert (await admin("DELETE", f"/keys/{made['id']}"))["status"] == "revoked"
    assert "was revoked on" in await admin.refusal(made["key"])
    assert made["id"] not in str(await admin("GET", "/keys"))
    assert made["id"] in str(await admin("GET", "/keys?include_revoked=true"))


async def test_the_store_holds_no_key(admin, tmp_path):
    made = await admin("POST", "/keys", {"team": "support"})
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert hash_of(made["key"]).encode() in stored
    assert made["key"].encode() not in stored
    assert made["key"] not in str(await admin("GET", "/keys"))


async def test_an_expired_key_says_so(admin, gateway):
    made = await admin("POST", "/keys", {"team": "support", "expires_in_days": 30})
    life = datetime.fromisoformat(made["expires_at"]) - datetime.fromisoformat(made["created_at"])
    assert life == timedelta(days=30)
    assert await admin.refusal(made["key"]) is None
    await backdate(gateway, made["id"], expires_at=1)
    assert "expired on" in await admin.refusal(made["key"])
    assert (await admin("GET", f"/keys/{made['id']}"))["status"] == "expired"


async def test_keys_that_ended_long_ago_are_dropped(admin, gateway):
    old, recent = [await admin("POST", "/keys", {"team": "support"}) for _ in range(2)]
    overruled = await admin("DELETE", f"/keys/{hash_of(KEY)[:12]}")
    await backdate(gateway, old["id"], revoked_at=91)
    await backdate(gateway, overruled["id"], revoked_at=91)
    await backdate(gateway, recent["id"], expires_at=89)
    new = await admin("POST", "/keys", {"team": "support"})
    assert gateway.service.directory.keys.keys() == {recent["id"], overruled["id"], new["id"]}


async def test_the_store_overrules_a_key_of_the_file(admin, start):
    await admin("DELETE", f"/keys/{hash_of(KEY)[:12]}")
    assert "revoked" in await Admin(await start()).refusal(KEY)


async def test_a_keys_user_cannot_be_overridden_and_its_id_is_booked(start, model, caplog):
    caplog.set_level("INFO")
    gateway = await start(server={"user_header": "X-User"})
    made = await Admin(gateway)("POST", "/keys", {"team": "support", "user": "ann"})
    headers = bearer(made["key"]) | {"x-user": "bob"}
    await gateway.http.post("/v1/tools/web_search_plus", json={"query": "tides"}, headers=headers)
    model.script(says("Hello."))
    await gateway.post(headers=headers, user="cat", tools=[{"type": "file_search"}])
    await gateway.post(headers=headers, user="cat")
    await gateway.service.metering.flush()
    lines = [line for record in caplog.records for line in getattr(record.msg, "lines", [])]
    assert {(line["user"], line["key_id"]) for line in lines if line.get("team") == "support"} == {
        ("ann", made["id"])
    }


async def test_checking_a_key_asks_nothing_of_the_store_and_its_use_is_written_once(
    admin, gateway, monkeypatch
):
    made = await admin("POST", "/keys", {"team": "support"})
    assert (await admin("GET", f"/keys/{made['id']}"))["last_used_at"] is None
    store, asked = gateway.service.store, []
    run = store.run
    monkeypatch.setattr(
        store, "run", lambda operation: asked.append(type(operation).__name__) or run(operation)
    )
    for _ in range(3):
        await admin.refusal(made["key"])
        await gateway.service.directory.write_uses()
    assert [name for name in asked if name != "ReadRecordChanges"] == ["WriteRecords"]
    used = datetime.fromisoformat((await admin("GET", f"/keys/{made['id']}"))["last_used_at"])
    assert datetime.now(UTC) - used < timedelta(minutes=5)


async def test_pages_cover_every_key_once(admin):
    made = [(await admin("POST", "/keys", {"team": "support", "user": "ann"}))["id"] for _ in range(4)]
    first = await admin("GET", "/keys?user=ann&limit=2")
    second = await admin("GET", f"/keys?user=ann&limit=2&after={first['next']}")
    assert [key["id"] for key in first["data"] + second["data"]] == sorted(made)
    assert second["next"] is None


async def test_a_stored_admin_key_administers_and_nothing_else(admin, gateway):
    made = await admin("POST", "/keys", {"admin": True})
    for path in ("/admin/keys", "/metrics", "/console/api/overview"):
        assert (await gateway.http.get(path, headers=bearer(made["key"]))).status_code == 200
    assert "admin key" in await admin.refusal(made["key"])
    await admin("DELETE", f"/keys/{made['id']}")
    assert "revoked" in (await gateway.http.get("/admin/keys", headers=bearer(made["key"]))).text


async def test_a_teams_key_opens_no_admin_route(admin, gateway):
    stored = (await admin.team_with_key())["key"]
    paths = (await gateway.http.get("/admin/openapi.json")).json()["paths"]
    routes = [(method, re.sub("{.*}", "sales", path)) for path in paths for method in paths[path]]
    assert len(routes) >= 9
    for method, path in (*routes, ("get", "/docs/%2e%2e/keys"), ("get", "/static/%2e%2e/keys")):
        for key in (KEY, stored, "wrong"):
            reply = await gateway.http.request(method, f"/admin{path}", content="{", headers=bearer(key))
            assert reply.status_code == 401, (method, path)


async def test_every_change_is_audited_with_who_made_it(start):
    admin = Admin(gateway := await start(observability={"audit": False}))
    made = await admin.team_with_key()
    await admin("PATCH", "/teams/sales", {"limits": {"tokens_per_day": 5}})
    await admin("DELETE", f"/keys/{made['id']}")
    await admin("DELETE", "/teams/sales")
    await gateway.service.store.purge("sales")
    records = (await recent_records(gateway.service.store))[::-1]
    actions = ["team.create", "key.create", "team.update", "key.revoke", "team.delete"]
    assert [record["action"] for record in records] == actions
    assert {(each["kind"], each["team"], each["actor"]) for each in records} == {
        ("admin", "sales", f"key:{hash_of(ADMIN_KEY)[:12]}")
    }
    assert made["key"] not in str(records)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "/keys", {"team": "suport"}, 404, "did you mean support?"),
        ("GET", "/keys?team=suport", None, 404, "did you mean support?"),
        ("POST", "/keys", {"team": "standard"}, 400, "is a template"),
        ("POST", "/keys", {}, 400, "either `team` or `admin: true`"),
        ("POST", "/keys", {"team": "support", "admin": True}, 400, "either"),
        ("POST", "/keys", {"team": "support", "expires_in": 3}, 400, "expires_in: Extra"),
        ("POST", "/keys", {"team": "support", "expires_in_days": 0}, 400, "expires_in_days"),
        ("POST", "/keys", {"team": "support", "expires_in_days": 1e30}, 400, "expires_in_days"),
        ("POST", "/keys", {"team": "support", "user": "a\nb"}, 400, "user"),
        ("POST", "/keys", [], 400, "The body"),
        ("DELETE", "/keys/0123456789ab", None, 404, "no such key"),
        ("PUT", "/keys", None, 405, "/admin/docs"),
        ("GET", "/kyes", None, 404, "/admin/docs"),
        ("GET", "", None, 404, "/admin/docs"),
        ("POST", "/teams", {"name": "a", "template": "standrad"}, 404, "did you mean standard?"),
        ("POST", "/teams", {"name": "a", "template": "support"}, 404, "no template support"),
        ("POST", "/teams", {"name": "SUPPORT", "template": "standard"}, 409, "has the name support"),
        ("POST", "/teams", {"name": "Standard", "template": "standard"}, 409, "has the name standard"),
        ("POST", "/teams", {"name": "(admin)", "template": "standard"}, 400, "starts with a letter"),
        ("POST", "/teams", {"name": "a", "template": "standard", "limits": {"rpm": 1}}, 400, "limits.rpm"),
        ("PATCH", "/teams/support", {"limits": None}, 409, "config file"),
        ("PATCH", "/teams/support", {"models": ["*"]}, 400, "models"),
        ("DELETE", "/teams/support", None, 409, "config file"),
        ("GET", "/teams/suport", None, 404, "did you mean support?"),
        ("GET", "/teams/%00", None, 404, "no team"),
    ],
)
async def test_a_bad_request_says_what_is_wrong(admin, method, path, body, status, words):
    reply = await admin.send(method, path, body)
    assert reply.status_code == status
    assert words in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("content", "kind", "words"),
    [
        (b'{"team": "support"}', "application/x-www-form-urlencoded", "Content-Type: application/json"),
        (b"{", "application/json", "not valid JSON"),
        (b'{"team": "\xff"}', "application/json", "not valid JSON"),
        (b'{"team": "support", "label": "\\ud83c"}', "application/json", "label"),
        (b'{"team": "support", "\\ud83c": 1}', "application/json", "string"),
        (b'{"team": "support", "expires_in_days": NaN}', "application/json", "expires_in_days"),
    ],
)
async def test_a_bad_body_is_refused(gateway, content, kind, words):
    headers = bearer(ADMIN_KEY) | {"content-type": kind}
    reply = await gateway.http.post("/admin/keys", content=content, headers=headers)
    assert reply.status_code == 400
    assert words in reply.json()["error"]["message"]


async def test_the_openapi_page_loads_nothing_from_other_hosts(gateway):
    page = (await gateway.http.get("/admin/docs", headers={"authorization": ""})).text
    assert "//" not in page
    for path in re.findall(r"""["'](/admin/[^"']+)""", page):
        assert (await gateway.http.get(path, headers={"authorization": ""})).status_code == 200


async def test_with_the_store_down_known_keys_work_and_changes_fail(start, redis_server):  # noqa: F811
    admin = Admin(gateway := await start(store=redis_server.url))
    made = await admin.team_with_key()
    redis_server.kill()
    await until(lambda: not gateway.service.store.ready())
    assert await admin.refusal(made["key"]) is None
    for reply in (
        await admin.send("POST", "/keys", {"team": "sales"}),
        await admin.send("DELETE", f"/keys/{made['id']}"),
    ):
        assert reply.status_code == 503
        assert re.search("is down.*Nothing was changed", reply.json()["error"]["message"])

    newcomer = await start(store=redis_server.url)
    assert (await newcomer.http.get("/v1/models")).status_code == 200
    assert (await newcomer.http.get("/v1/models", headers=bearer(made["key"]))).status_code == 503
    without_teams = await start(store=redis_server.url, teams=None)
    assert (await without_teams.http.get("/v1/models")).status_code == 503


async def test_a_stored_key_closes_a_gateway_without_teams_for_good(start):
    gateway = await start(teams=None)
    admin = Admin(gateway)
    assert await admin.refusal("any") is None
    made = await admin("POST", "/keys", {"team": "default"})
    assert await admin.refusal(made["key"]) is None
    assert await admin.refusal("any")
    await admin("DELETE", f"/keys/{made['id']}")
    restarted = await start(teams=None, admin=None)
    assert await Admin(restarted).refusal("any")
    assert (await restarted.http.get("/console/api/overview")).status_code == 401


async def test_a_stored_admin_key_locks_the_console_for_good(start):
    admin = Admin(await start(teams=None, admin=None))
    made = await admin("POST", "/keys", {"admin": True})
    assert made["created_by"] == "local"
    await admin.gateway.http.delete(f"/admin/keys/{made['id']}", headers=bearer(made["key"]))
    restarted = await start(teams=None, admin=None)
    assert (await restarted.http.get("/admin/keys")).status_code == 401


async def test_a_web_page_cannot_administer_an_open_gateway(start):
    gateway = await start(teams=None, admin=None)
    reply = await gateway.http.post(
        "/admin/keys", json={"admin": True}, headers={"origin": "https://a.example"}
    )
    assert reply.status_code == 403


async def test_a_keys_label_and_expiry_are_changed_one_by_one(admin):
    made = await admin("POST", "/keys", {"team": "support", "label": "old", "expires_in_days": 9})
    path = f"/keys/{made['id']}"
    assert (await admin("PATCH", path, {"label": "new"}))["expires_at"] == made["expires_at"]
    assert (await admin("PATCH", path, {"expires_in_days": 0}))["label"] == "new"
    assert "expired" in await admin.refusal(made["key"])
    await admin("PATCH", path, {"expires_in_days": None})
    assert await admin.refusal(made["key"]) is None
    assert (await admin("GET", "/audit?kind=admin"))["data"][0]["action"] == "key.update"


async def test_a_revoked_key_or_one_of_the_file_cannot_be_changed(admin):
    made = await admin("POST", "/keys", {"team": "support"})
    await admin("DELETE", f"/keys/{made['id']}")
    [in_file] = (await admin("GET", "/keys?team=support"))["data"]
    for key in (made, in_file):
        assert (await admin.send("PATCH", f"/keys/{key['id']}", {"label": "new"})).status_code == 409
