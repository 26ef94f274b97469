"""searx, the ancestor of SearXNG, with one engine: a full-text index of the sample pages."""

import contextlib
import json
import os
import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness.processes import HOST, Server, SetupError, free_port, run, serve
from benchmarks.harness.report import progress
from benchmarks.harness.servers import write_yaml

_PROGRAM = "searx-run"
_STOCK_SETTINGS = Path("/usr/share/doc/searx/examples/settings.yml")
_INSTALL = ("apt-get", "install", "--yes", "--no-install-recommends", "searx")

# Each word of the query becomes a quoted term, so none is read as an operator, and any one may match.
_QUERY = (
    "SELECT url, title, content FROM pages "
    """WHERE pages MATCH printf('"%s"', replace(replace(:query, '"', ' '), ' ', '" OR "')) ORDER BY rank"""
)


def sample_pages() -> list[dict[str, str]]:
    return list(json.loads(Path(__file__).with_name("pages.json").read_bytes()))


@contextlib.contextmanager
def start(folder: Path) -> Iterator[Server]:
    _install()
    port = free_port()
    index = folder / "pages.db"
    settings = write_yaml(folder / "settings.yml", _settings(port, index))
    with contextlib.closing(sqlite3.connect(index)) as database, database:
        database.execute(
            "CREATE VIRTUAL TABLE pages USING fts5(url UNINDEXED, title, content, tokenize=porter)"
        )
        database.executemany("INSERT INTO pages VALUES (:url, :title, :content)", sample_pages())
    with serve(
        [_PROGRAM], port, folder, ready_path=None, env={"SEARX_SETTINGS_PATH": str(settings)}
    ) as server:
        yield server


def _settings(port: int, index: Path) -> dict[str, Any]:
    stock = yaml.safe_load(_STOCK_SETTINGS.read_bytes())
    engine = {
        "name": "sample pages",
        "shortcut": "sample",
        "categories": "general, news",
        "engine": "sqlite",
        "database": str(index),
        "query_str": _QUERY,
        "result_template": "default.html",
    }
    server = {**stock["server"], "bind_address": HOST, "port": port, "secret_key": secrets.token_hex()}
    return {**stock, "server": server, "engines": [engine], "checker": {}}


def _install() -> None:
    if shutil.which(_PROGRAM):
        return
    if not shutil.which("apt-get") or os.geteuid() != 0:
        raise SetupError(f"The demo needs searx, as packaged in Debian 12: sudo {' '.join(_INSTALL)}")
    progress("Installing the searx package with apt-get")
    run("apt-get", "update")
    run(*_INSTALL)
