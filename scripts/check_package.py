"""Install Seekgate outside the checkout, from a built wheel and from a git URL, and use each installation.

The wheel is built from the working tree, and the git URL gives the last commit.
"""

import asyncio
import re
import sys
import tempfile
from pathlib import Path
from urllib.parse import urljoin

import aiohttp

from benchmarks.comparison.workloads import CPU_WORKLOADS
from benchmarks.harness import servers
from benchmarks.harness.load import Client, Manner, Workload, WrongReplyError, open_session
from benchmarks.harness.processes import ROOT, SetupError, exit_on_sigterm, make_venv, run

_PINS = ("--constraint", ROOT / "constraints.txt")
_ASSET = re.compile(r'<(?:script|link)\b[^>]*\b(?:src|href)="(?!data:)([^"]+)"')


def main() -> None:
    exit_on_sigterm()
    with tempfile.TemporaryDirectory(prefix="seekgate-package-") as name:
        folder = Path(name)
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        tools = make_venv(folder / "venv", *_PINS, *folder.glob("seekgate-*.whl"))
        _use(tools / "seekgate", folder / "wheel")
        run(tools / "python", "-m", "pip", "uninstall", "--yes", "seekgate")
        run(tools / "python", "-m", "pip", "install", *_PINS, f"git+{ROOT.as_uri()}")
        _use(tools / "seekgate", folder / "git")


def _use(program: Path, folder: Path) -> None:
    with servers.stub(folder / "stub") as stub:
        config = {**servers.stub_config(stub.url), "admin": {"keys": ["package-check-admin-key"]}}
        with servers.seekgate(folder / "seekgate", config, program=program) as gateway:
            asyncio.run(_visit(gateway.url))
    print(f"Installed from {folder.name}: it searches, answers and serves the console.")


async def _visit(url: str) -> None:
    async with open_session() as session:
        for workload in (CPU_WORKLOADS["search"], Workload("a streamed search", hits=10, streamed=True)):
            await Client(session, url, Manner(), workload).ask()
        async with session.get(f"{url}/console", raise_for_status=True) as response:
            page = await response.text()
        if "<html" not in page:
            raise WrongReplyError(f"/console is not a page: {page[:200]!r}")
        for asset in _ASSET.findall(page):
            async with session.get(urljoin(str(response.url), asset), raise_for_status=True):
                pass


if __name__ == "__main__":
    try:
        main()
    except (SetupError, WrongReplyError, aiohttp.ClientError) as error:
        sys.exit(f"The package check failed: {error}")
