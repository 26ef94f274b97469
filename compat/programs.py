"""Clients that run as processes of their own, in an empty project."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from compat.snippets import ROOT

NODE_MODULES = ROOT / ".cache/compat/node_modules"


class Programs:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "node_modules").symlink_to(NODE_MODULES)

    async def python(self, source):
        return await self.run(sys.executable, "-c", source)

    async def node(self, source, *arguments):
        return await self.run("node", "--input-type=module", "--eval", source, *arguments)

    async def run(self, *command):
        """The output of a command that must succeed."""
        process = await asyncio.create_subprocess_exec(
            *command, cwd=self.folder, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
        try:
            output, errors = await asyncio.wait_for(process.communicate(), 60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == 0, (errors + output).decode()
        return output.decode()
