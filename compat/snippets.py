"""The code blocks of docs/clients.md, pointed at a test's gateway."""

import re
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parents[1]
DOCUMENTED_URL = "http://127.0.0.1:8787"
BLOCK = re.compile(r"^```.*?\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Snippets:
    def __init__(self, url):
        page = (ROOT / "docs/clients.md").read_text("utf-8").replace(DOCUMENTED_URL, url)
        self._sections = dict(section.split("\n", 1) for section in page.split("\n## ")[1:])

    def under(self, heading):
        """The first block is the set-up, and each later one goes on from it."""
        return BLOCK.findall(self._sections[heading])

    def set_up(self, heading):
        """What a Python set-up block defines."""
        names = {}
        exec(self.under(heading)[0], names)
        return SimpleNamespace(**names)
