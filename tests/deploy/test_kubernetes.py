"""Runs the manifests' pod on loopback, with a config folder that changes as the kubelet's does."""

import asyncio
import itertools
import shutil
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from benchmarks.harness.processes import HOST, free_port, serve
from benchmarks.harness.servers import SEEKGATE
from gateway.config.loader import load_config
from tests.support.gateway import QUESTION, Stream
from tests.support.model import DONE, chunk, says, streams
from tests.support.redis_server import RedisServer
from tests.support.responses_server import ResponsesServer
from tests.support.servers import serving
from tests.system.fleet import until

FOLDER = Path(__file__).parents[2] / "deploy/kubernetes"
SECRETS = {
    "admin-key": "admin-5c1e9b7a40d2f6",
    "valkey-password": "9f86d081884c7d65",
    "openai-api-key": "sk-upstream-first",
    "brave-api-key": "brave-never-sent",
}


def first_object(name):
    return next(yaml.safe_load_all((FOLDER / name).read_bytes()))


POD = first_object("gateway.yaml")["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
(VALKEY,) = first_object("valkey.yaml")["spec"]["template"]["spec"]["containers"]
MOUNTS = {mount["name"]: mount["mountPath"] for mount in CONTAINER["volumeMounts"]}


class Volume:
    """Each file is a link into `..data`, a link to the current version that is swapped by a rename."""

    def __init__(self, path):
        self.path, self.files = path, {}
        self._versions = (f"..{number}" for number in itertools.count())

    def update(self, files):
        self.files |= files
        data, version = self.path / "..data", self.path / next(self._versions)
        previous = data.exists() and data.resolve()
        version.mkdir(parents=True)
        for name, text in self.files.items():
            (version / name).write_text(text)
            (version / name).chmod(POD["volumes"][0]["projected"]["defaultMode"])
        (self.path / "..data_tmp").symlink_to(version.name)
        (self.path / "..data_tmp").rename(data)
        for name in self.files:
            if not (self.path / name).is_symlink():
                (self.path / name).symlink_to(f"..data/{name}")
        if previous:
            shutil.rmtree(previous)

    def edit(self, old, new):
        assert old in self.files["seekgate.yaml"]
        self.update({"seekgate.yaml": self.files["seekgate.yaml"].replace(old, new)})


@pytest.fixture
def volume(tmp_path):
    volume = Volume(tmp_path / "config")
    volume.update({"seekgate.yaml": (FOLDER / "seekgate.yaml").read_text(), **SECRETS})
    volume.edit(MOUNTS["config"], str(volume.path))
    return volume


@pytest.fixture
async def model():
    server = ResponsesServer(otherwise=lambda _: says("Hello."))
    async with serving(server.handle) as server.url:
        yield server


class Pod:
    def __init__(self, server, http):
        self.server, self._http = server, http

    async def passes(self, probe):
        return (await self._http.get(self.server.url + CONTAINER[probe]["httpGet"]["path"])).is_success

    async def post(self, path, key, **body):
        headers = {"authorization": f"Bearer {key}"}
        return await self._http.post(self.server.url + path, json=body, headers=headers)

    async def chat(self, key, name="gpt-4.1", **fields):
        return await self.post("/v1/chat/completions", key, model=name, messages=QUESTION, **fields)

    async def answers(self, key, name="gpt-4.1"):
        return (await self.chat(key, name)).is_success


def start_pod(stack, volume, root):
    port = free_port()
    own = {"seekgate": SEEKGATE, "0.0.0.0": HOST, str(CONTAINER["ports"][0]["containerPort"]): str(port)}
    command = [own.get(word, word) for word in CONTAINER["command"]]
    env = {
        each["name"]: each["value"].replace(MOUNTS["config"], str(volume.path)) for each in CONTAINER["env"]
    }
    path = CONTAINER["livenessProbe"]["httpGet"]["path"]
    return stack.enter_context(serve(command, port, root, ready_path=path, env=env, timeout=60))


async def test_the_life_of_two_pods(volume, model, tmp_path):
    password = SECRETS["valkey-password"]
    valkey = RedisServer(tmp_path, *(word.replace("$(PASSWORD)", password) for word in VALKEY["args"]))
    volume.edit("valkey:6379", f"{HOST}:{valkey.port}")
    volume.edit("https://api.openai.com", model.url)
    home = tmp_path / "home"

    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        with ExitStack() as stack:
            stack.callback(valkey.kill)
            starts = (asyncio.to_thread(start_pod, stack, volume, home) for _ in range(2))
            one, other = (Pod(server, http) for server in await asyncio.gather(*starts))

            # A pod waits for the store before it takes traffic.
            assert not await one.passes("startupProbe")
            await asyncio.to_thread(valkey.start)
            await until(lambda: one.passes("startupProbe"))
            await until(lambda: other.passes("startupProbe"))
            assert (await one.chat("any key")).status_code == 401

            # A key that one pod makes works on the other.
            await one.post("/admin/teams", SECRETS["admin-key"], name="support", template="standard")
            key = (await one.post("/admin/keys", SECRETS["admin-key"], team="support")).json()["key"]
            await until(lambda: other.answers(key))
            assert model.headers[-1]["authorization"] == "Bearer sk-upstream-first"

            async def sends_rotated_key():
                await one.chat(key)
                return model.headers[-1]["authorization"] == "Bearer sk-upstream-second"

            volume.update({"openai-api-key": "sk-upstream-second", "admin-key": "admin-rotated-7a40d2f6"})
            await until(sends_rotated_key)
            assert (await one.post("/admin/keys", SECRETS["admin-key"], team="support")).status_code == 401
            assert (await one.post("/admin/keys", "admin-rotated-7a40d2f6", team="support")).is_success

            assert not await one.answers(key, "fast")
            volume.edit('"gpt-*":', "fast:\n    model: gpt-4.1")
            await until(lambda: one.answers(key, "fast"))

            # Neither a bad edit nor the loss of the store takes a running pod out of service.
            async def would_not_start():
                return not await one.passes("startupProbe")

            volume.edit("profile: web", "profil: web")
            await until(would_not_start)
            valkey.kill()
            assert await one.answers(key, "fast")
            assert await one.passes("readinessProbe")
            assert await one.passes("livenessProbe")

            await finishes_a_stream_after_sigterm(one, key, model)

    assert [file.name for file in home.iterdir() if file.suffix != ".log"] == []


async def finishes_a_stream_after_sigterm(pod, key, model):
    async def has_stopped_listening():
        try:
            await pod.passes("livenessProbe")
        except httpx.TransportError:
            return True

    async def reply(request, body):
        pod.server.process.terminate()
        await until(has_stopped_listening)
        return await streams(chunk(content="Hello."), chunk("stop"), DONE)(request, body)

    model.script(reply)
    assert Stream(await pod.chat(key, "fast", stream=True)).text == "Hello."
    assert await asyncio.to_thread(pod.server.process.wait, 30) == 0


@pytest.fixture
def config(volume):
    return load_config(volume.path / "seekgate.yaml", {})


def test_a_pod_is_not_killed_before_it_has_shut_down(config):
    pause = CONTAINER["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert POD["terminationGracePeriodSeconds"] >= pause + config.server.shutdown_seconds + 10


def test_the_memory_limit_leaves_room_beside_the_parser_workers(config):
    limit_mb = int(CONTAINER["resources"]["limits"]["memory"].removesuffix("Gi")) * 1024
    assert limit_mb - config.extract.workers * config.extract.worker_memory_mb >= 1024


def test_the_ingress_admits_what_the_gateway_does(config):
    annotations = first_object("ingress.yaml")["metadata"]["annotations"]
    settings = {name.rpartition("/")[2]: value for name, value in annotations.items()}
    assert int(settings["proxy-read-timeout"]) >= config.loop.deadline_seconds
    assert int(settings["proxy-body-size"].removesuffix("m")) >= config.server.max_body_mb
