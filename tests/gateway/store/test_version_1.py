"""Stores that release 0.1.0 wrote. `version_1/make.py` tells what they hold."""

import base64
import gzip
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import redis

from gateway.limits.settings import LimitSettings
from gateway.store.operations import ReadSpace, Share
from gateway.store.records import Records
from gateway.usage.reports import limit_usage, usage
from tests.gateway.store.version_1.make import ANSWER, FOLDER, LIMITS, WRITTEN_AT
from tests.support.audit import recent_records
from tests.support.gateway import QUESTION, user
from tests.support.model import says


def unpack(path):
    path.write_bytes(gzip.decompress((FOLDER / "store.db.gz").read_bytes()))


@pytest.fixture
def old_url(url, tmp_path):
    if url.startswith("sqlite"):
        unpack(tmp_path / "store.db")
    else:
        with redis.Redis.from_url(url) as client:
            for key, (lifetime, value) in json.loads((FOLDER / "redis.json").read_text()).items():
                client.restore(key, lifetime, base64.b64decode(value))
    return url


async def test_usage_audit_and_limits_are_whole(old_url, connect):
    store = await connect(old_url)
    [row] = await usage(store, ["team"], now=WRITTEN_AT)
    expected = {"team": "support", "requests": 3, "input_tokens": 40, "output_tokens": 20, "tool_calls": 1}
    assert {name: row[name] for name in expected} == expected
    [record] = await recent_records(store)
    assert record["tool"] == "web_search_plus"
    limits = (await limit_usage(store, {"support": LimitSettings(**LIMITS)}, now=WRITTEN_AT))["support"]
    assert limits["tokens_per_day"]["used"] == 60
    assert limits["tool_calls_per_day"]["used"] == 1


async def test_old_tokens_have_an_unknown_cost_and_no_user(old_url, connect):
    [row] = await usage(await connect(old_url), ["user"], now=WRITTEN_AT)
    expected = {
        "user": "",
        "requests": 3,
        "model_spend": None,
        "unpriced_tokens": 60,
        "spend_complete": False,
    }
    assert {name: row[name] for name in expected} == expected


async def test_a_remembered_turn_is_restored(old_url, start, model):
    model.script(says("Rain."))
    gateway = await start(store=old_url)
    await gateway.ask([*QUESTION, {"role": "assistant", "content": ANSWER}, user("And tomorrow?")])
    [result] = model.results()
    assert "snow, -7 C" in result


async def test_stored_responses_are_read_and_continued(old_url, start, model):
    first, second = json.loads((FOLDER / "responses.json").read_text())[old_url.partition(":")[0]]
    model.script(says("Yes."))
    gateway = await start(store=old_url)
    assert (await gateway.openai.responses.retrieve(first)).output_text == "Hello, Ann."
    await gateway.openai.responses.create(model="local", input="Sure?", previous_response_id=second)
    said = [each["content"] for each in model.requests[0]["messages"] if each["role"] != "system"]
    assert said == ["I am Ann.", "Hello, Ann.", "Who am I?", "You are Ann.", "Sure?"]


async def test_it_takes_records_and_can_be_purged(old_url, connect):
    store = await connect(old_url)
    assert await Records(store, "keys").write({"key": {}}, expected={"key": None})
    assert await store.purge("support") >= 4  # a turn, two responses and an audit record
    assert (await store.run(ReadSpace())).shares.get("support", Share(0, 0)).size == 0


def test_a_kill_while_the_file_gains_its_new_tables_loses_nothing(tmp_path):
    program = """
import os, pathlib, sqlite3, sys
from gateway.store.sqlite_file import connect

def traced(*arguments, real=sqlite3.connect, **options):
    db = real(*arguments, **options)
    db.execute("PRAGMA cache_size = 1")  # so that unfinished work reaches the disk
    db.set_trace_callback(lambda sql: "CREATE TRIGGER entry_erased" in sql and os._exit(9))
    return db

sqlite3.connect = traced
connect(pathlib.Path(sys.argv[1]))
"""

    def contents(path):
        with closing(sqlite3.connect(path)) as db:
            return list(db.iterdump())

    unpack(untouched := tmp_path / "untouched.db")
    unpack(killed := tmp_path / "killed.db")
    assert subprocess.run([sys.executable, "-c", program, killed], check=False).returncode == 9
    assert contents(killed) == contents(untouched)
