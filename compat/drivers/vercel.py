import json
from dataclasses import asdict
from pathlib import Path

from compat.scenario import Reply

DRIVER = Path(__file__).with_suffix(".mjs").read_text("utf-8")


async def converse(scenario, snippets, programs):
    source = snippets.under("Vercel AI SDK")[0] + DRIVER
    for reply in json.loads(await programs.node(source, json.dumps(asdict(scenario)))):
        yield Reply(**reply)
