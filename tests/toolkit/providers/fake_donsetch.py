"""A small MCP server on stdio that answers as DonSeTch does. It writes what it sees to `seen.jsonl`."""

import json
import os
import sys
import time
from pathlib import Path

LISTING = """# Search results
1. S1 · Tides : a guide : tides.example · official
   High water
   is at noon.
2. S2 · Ports : ports.example
Weak results"""


def record(**facts):
    with Path(sys.argv[1], "seen.jsonl").open("a") as log:
        print(json.dumps(facts), file=log)


def result(text, state, meta, folded=False):
    blocks = [f"[meta] {json.dumps(state)}", text] if folded else [text]
    reply = {"content": [{"type": "text", "text": block} for block in blocks], "_meta": meta}
    return reply if folded else {**reply, "structuredContent": state}


def search(query):
    if query == "crash":
        sys.exit(1)
    if query == "hang":
        time.sleep(60)
    if query == "fail":
        return {"isError": True, "content": [{"type": "text", "text": "No engine answered"}]}
    hits = [{"rank": 1, "url": "https://tides.example/"}, {"rank": 2, "url": "https://ports.example/"}]
    debug = {"results": [{"url": "https://ports.example/", "title": "All ports", "snippet": "A list."}]}
    state = {"results": [] if query == "nothing" else hits}
    return result(LISTING, state, {"com.donsetch/search-debug": debug}, folded=query == "folded")


def fetch(url):
    if url.endswith("slow"):
        return None
    state = {"content_ok": False, "code": "bot_wall"} if url.endswith("walled") else {"content_ok": True}
    debug = {"status": 404 if url.endswith("gone") else 200}
    return result(f"# Tides\n{url}\n\nAt noon.", state, {"com.donsetch/fetch-debug": debug})


def answer(method, params):
    if method == "initialize":
        info = {"name": "fake", "version": "1"}
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": info,
        }
    arguments = params["arguments"]
    record(arguments=arguments)
    return search(arguments["query"]) if params["name"] == "web_search" else fetch(arguments["url"])


if __name__ == "__main__":
    record(pid=os.getpid(), argv=sys.argv[2:], env=sorted(os.environ))
    print("chatter " * 20_000, file=sys.stderr)
    for line in sys.stdin:
        message = json.loads(line)
        if "id" in message and (reply := answer(message["method"], message["params"])):
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": reply}), flush=True)
