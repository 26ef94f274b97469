"""Opens the listening socket and runs the app under uvicorn, in one process or several."""

import asyncio
import errno
import gc
import ipaddress
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from urllib.parse import urlsplit

import orjson
import uvicorn
from prometheus_client.multiprocess import mark_process_dead
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.protocols.http.httptools_impl import STATUS_LINE
from uvicorn.supervisors import Multiprocess
from uvicorn.supervisors.multiprocess import Process

from gateway.api.protocol import HttpProtocol
from gateway.auth.teams import Teams
from gateway.config.loader import load_config
from gateway.config.problems import ConfigError
from gateway.config.revocations import revoked_keys
from gateway.config.schema import Config
from gateway.config.watch import ChangeDetector
from gateway.errors import TooSlow
from gateway.telemetry.logs import configure_logging
from gateway.telemetry.metrics import shared_metrics
from policies.domains import normal_host

_BACKLOG = 4096
_CHECKS_PER_TIMEOUT = 4


def run(config: Config, path: Path | None, listener: socket.socket, workers: int) -> None:
    """Serve until SIGTERM or SIGINT, then let running streams finish."""
    allow_many_connections()
    if workers == 1:
        uvicorn.Server(_UvicornConfig(config, path, workers)).run([listener])
        return
    with shared_metrics() as metrics_folder:
        supervisor = _Supervisor(config, path, listener, workers, metrics_folder)
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        sys.exit(STARTUP_FAILURE)


class _TimedProtocol(HttpProtocol):
    """Closes a connection whose request does not arrive, which uvicorn would keep for ever.

    It looks now and then, since a timer for each request would cost every request. A handler times the body
    that it reads, so this is for headers, and for a body that nobody reads.
    """

    config: "_UvicornConfig"

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check(None, 0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _check(self, seen: object, checks: int) -> None:
        """Count the checks in a row that find the connection waiting after the same request."""
        is_serving = self.cycle and not self.cycle.response_complete
        checks = checks + 1 if self.cycle is seen else 1
        if is_serving or self.timeout_keep_alive_task:
            checks = 0
        if checks <= _CHECKS_PER_TIMEOUT:
            interval = self.config.receive_seconds / _CHECKS_PER_TIMEOUT
            self._timer = self.loop.call_later(interval, self._check, self.cycle, checks)
            return
        if self.scope and not (self.cycle and self.cycle.scope is self.scope):  # Its headers have begun.
            body = orjson.dumps(TooSlow(self.config.receive_seconds).openai_body())
            head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
            self.transport.write(STATUS_LINE[408] + head % len(body) + body)
        self.transport.close()


class _UvicornConfig(uvicorn.Config):
    """Holds everything that a worker needs to start. The supervisor gives each worker a copy."""

    def __init__(self, config: Config, path: Path | None, workers: int) -> None:
        self.receive_seconds = config.server.receive_seconds
        self._logging = config.observability, config.secrets()
        super().__init__(
            partial(_create_app, config, path),
            factory=True,
            workers=workers,
            lifespan="on",
            http=_TimedProtocol,
            ws="none",
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=75,  # This outlasts the idle connections of load balancers and SDKs.
            timeout_graceful_shutdown=config.server.shutdown_seconds,
            timeout_worker_healthcheck=60,  # A worker that starts slowly must not be killed.
        )

    def configure_logging(self) -> None:
        """Set up logging and signals. This is the first thing that uvicorn calls in every process."""
        configure_logging(*self._logging)
        logging.getLogger("uvicorn.access").propagate = False  # Uvicorn then prepares no access lines.
        # Uvicorn raises the signal again after its shutdown. A normal exit then still flushes the log.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: sys.exit(0))
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The config watcher handles it later.
        if parent := multiprocessing.parent_process():
            threading.Thread(target=_exit_with_parent, args=[parent], daemon=True).start()


class _Supervisor(Multiprocess):
    """Supervises the workers. They reload by themselves, so it reads the config only for new workers."""

    def __init__(
        self, config: Config, path: Path | None, listener: socket.socket, workers: int, metrics_folder: Path
    ) -> None:
        super().__init__(_UvicornConfig(config, path, workers), [listener])
        self._metrics_folder = metrics_folder
        self._pids: set[int | None] = set()
        self._path = path
        self._detector = ChangeDetector(path, config) if path else None
        self._running = config

    def handle_hup(self) -> None:
        for process in self.processes:
            if process.pid and process.is_ready():
                os.kill(process.pid, signal.SIGHUP)

    def keep_subprocess_alive(self) -> None:
        self._maintain_metrics()
        if self._detector and self._detector.poll():
            self._running = self._reloaded(self._detector.path)
            self.config.app = partial(_create_app, self._running, self._path)
        for process in self.processes:
            # Close our copy of the pipe, or the health check of a dead worker would wait for its whole
            # timeout.
            process.child_conn.close()
        if not self.should_exit.is_set():
            super().keep_subprocess_alive()
            if self.should_exit.is_set() and any(process.is_ready() for process in self.processes):
                self._retry_failed_starts()

    def terminate_all(self) -> None:
        for listener in self.sockets:
            listener.close()  # Otherwise new clients would queue on a socket that nobody accepts from.
        super().terminate_all()

    def _maintain_metrics(self) -> None:
        """Take dead workers out of the gauge, and restore the folder if a cleaner of old files removed it."""
        previous, self._pids = self._pids, {process.pid for process in self.processes}
        with suppress(OSError):
            self._metrics_folder.mkdir(mode=0o700, exist_ok=True)
            for pid in previous - self._pids:
                mark_process_dead(pid, self._metrics_folder)  # type: ignore[no-untyped-call]

    def _retry_failed_starts(self) -> None:
        """Restart workers that failed to start. Uvicorn would instead stop the healthy workers too."""
        self.should_exit.clear()
        for index, process in enumerate(self.processes):
            if process.exitcode == STARTUP_FAILURE:
                self.processes[index] = Process(self.config, self.sockets)
                self.processes[index].start()

    def _reloaded(self, path: Path) -> Config:
        """Return the config for new workers, which must admit nobody whom the running ones refuse."""
        running = self._running
        try:
            config = load_config(path, os.environ).following(running)
        except ConfigError:  # The workers report the error.
            revoked = revoked_keys(running, path, os.environ)
            return running.with_load_info(replace(running.load_info, revoked=revoked))
        # The running workers keep their store.
        return config.model_copy(update=running.model_dump(include={"store", "store_max_mb"}))


def _create_app(config: Config, path: Path | None) -> ASGIApp:
    from gateway.app import create_app  # The supervisor does not need this slow import.

    app = create_app(config, os.environ, path)
    gc.freeze()  # Modules and config are never freed, so the collector can skip them.
    gc.set_threshold(200_000)  # Requests free what they make, so frequent collections would find nothing.
    return app


def _exit_with_parent(parent: BaseProcess) -> None:
    """Stop this worker when the supervisor dies, so that it does not keep holding the port."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def listen(config: Config, teams: Teams, host: str, port: int) -> socket.socket:
    """Open the listening socket. Raises ConfigError, with the fix, if that is unsafe or impossible."""
    try:
        found = socket.getaddrinfo(host.strip(" []"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ConfigError(f"--host {host!r} is not an address of this machine") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    bound = ipaddress.ip_address(address[0])
    if not bound.is_loopback and teams.open:
        raise ConfigError(
            f"With no team keys the gateway serves loopback only, not {host}. Run "
            "`seekgate keys make --team NAME`, or set SEEKGATE_API_KEY if you have no config file."
        )
    own_names = {str(bound)}
    if bound.is_loopback or bound.is_unspecified:
        own_names |= {"localhost", "127.0.0.1"}
    _refuse_own_address(config, own_names, port)
    try:
        return socket.create_server(
            address,
            family=family,
            backlog=_BACKLOG,
            dualstack_ipv6=bound.version == 6 and bound.is_unspecified,
        )
    except OSError as error:
        raise ConfigError(_bind_error_message(error, host, port)) from None


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def allow_many_connections() -> None:
    """Raise the limit on open files. It is usually 1,024, and each stream takes two sockets."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _bind_error_message(error: OSError, host: str, port: int) -> str:
    if error.errno == errno.EADDRINUSE:
        return f"Port {port} is in use: stop what holds it, or choose another --port"
    cause = os.strerror(error.errno or 0)
    return f"Cannot listen on {host}:{port} ({cause}): choose another --host or --port"


def _refuse_own_address(config: Config, hosts: set[str], port: int) -> None:
    """Refuse a model that points at the gateway, as happens when OPENAI_BASE_URL was set for its clients."""
    for name, model in config.models.items():
        addresses = map(urlsplit, model.addresses)
        if any(each.port == port and normal_host(each.hostname or "") in hosts for each in addresses):
            raise ConfigError(
                f"Model {name} points at the gateway itself, so requests would never end. "
                "Point its base_url (or OPENAI_BASE_URL) at the model server, or choose another --port."
            )
