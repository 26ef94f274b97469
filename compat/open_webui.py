"""Open WebUI as a process of its own, and its chat page as a user works it."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
from playwright.async_api import expect

from benchmarks.harness.processes import free_port
from compat.snippets import ROOT
from tests.support.gateway import KEY

PROGRAM = ROOT / ".cache/compat/open-webui/bin/open-webui"
START_SECONDS = 300

OFFLINE = {
    "ANONYMIZED_TELEMETRY": "false",
    "DO_NOT_TRACK": "true",
    "ENABLE_COMMUNITY_SHARING": "false",
    "ENABLE_OLLAMA_API": "false",
    "ENABLE_VERSION_UPDATE_CHECK": "false",
    "HF_HUB_OFFLINE": "1",
    "OFFLINE_MODE": "true",
    "OLLAMA_BASE_URL": "off",  # without one, it tries Ollama's usual ports even when that API is off
    "SCARF_NO_ANALYTICS": "true",
}


@contextmanager
def running(folder, exports):
    """Start it with no users or settings, after the shell commands `exports`. Yields its URL."""
    port = free_port()
    url, log = f"http://127.0.0.1:{port}", folder / "open-webui.log"
    env = {"PATH": os.environ["PATH"], "SEEKGATE_API_KEY": KEY, "WEBUI_AUTH": "false"} | OFFLINE
    env |= dict.fromkeys(("HOME", "TMPDIR", "DATA_DIR"), str(folder))
    script = f'{exports}exec "$0" serve --host 127.0.0.1 --port {port}'
    with (
        log.open("w") as output,
        subprocess.Popen(
            ["sh", "-c", script, PROGRAM], cwd=folder, env=env, stdout=output, stderr=output, process_group=0
        ) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_up(url):
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.5)
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _is_up(url):
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False


class ChatPage:
    def __init__(self, page):
        self.page = page

    async def open(self, url, model):
        """Start a new chat. The browser may reach nothing else, as the page asks Google for icons."""
        page = self.page
        await page.context.route(lambda other: not other.startswith(f"{url}/"), lambda route: route.abort())
        release_notes = page.get_by_role("button", name="Okay, Let's Go!")
        await page.add_locator_handler(release_notes, lambda button: button.click())
        await page.goto(f"{url}/?model={model}")
        await expect(page.get_by_role("button", name=f"Selected model: {model}")).to_be_visible(
            timeout=60_000
        )

    async def ask(self, question):
        """Returns the reply, once it is complete."""
        await self.page.locator("#chat-input").click()
        await self.page.keyboard.insert_text(question)
        await self.page.locator("#send-message-button").click()
        asked = self.page.get_by_role("log").get_by_role("listitem").filter(has_text=question)
        reply = asked.locator("xpath=following::*[@role='listitem'][1]")
        await expect(reply.get_by_role("button", name="Regenerate").first).to_be_visible()
        return reply

    async def attach(self, path):
        """Returns once Open WebUI has indexed the file."""
        async with self.page.expect_response("**/process/status*") as status:
            await self.page.locator("input[type=file]").first.set_input_files(path)
        assert "completed" in await (await status.value).text()

    async def use_legacy_function_calling(self):
        await self.page.get_by_role("button", name="Controls").click()
        setting = self.page.get_by_role("button", name="Function Calling")
        for shown in ("Native", "Legacy"):
            await setting.click()
            await expect(setting).to_have_text(shown)

    async def turn_on_web_search(self):
        await self.page.get_by_role("button", name="Integrations").click()
        await self.page.get_by_role("menuitemcheckbox", name="Web Search").click()
        await self.page.keyboard.press("Escape")
