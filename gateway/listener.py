"""The listening socket, and the checks that come before anyone can connect."""

import errno
import ipaddress
import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from gateway.config.problems import ConfigError
from gateway.config.schema import Config
from policies.domains import normal_host

BACKLOG = 4096


def listen(config: Config, host: str, port: int) -> socket.socket:
    """Raises ConfigError, saying what to change, if the gateway may not or cannot serve there."""
    try:
        found = socket.getaddrinfo(host.strip(" []"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ConfigError(f"--host {host!r} is not an address of this machine") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    bound = ipaddress.ip_address(address[0])
    if not bound.is_loopback and not any(team.keys for team in config.teams.values()):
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
            backlog=BACKLOG,
            dualstack_ipv6=bound.version == 6 and bound.is_unspecified,
        )
    except OSError as error:
        raise ConfigError(_why_not(error, host, port)) from None


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def allow_many_connections() -> None:
    """A stream takes two sockets, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _why_not(error: OSError, host: str, port: int) -> str:
    if error.errno == errno.EADDRINUSE:
        return f"Port {port} is in use: stop what holds it, or choose another --port"
    cause = os.strerror(error.errno or 0)
    return f"Cannot listen on {host}:{port} ({cause}): choose another --host or --port"


def _refuse_own_address(config: Config, hosts: set[str], port: int) -> None:
    """A shell that points its clients at the gateway gives the gateway the same OPENAI_BASE_URL."""
    for name, model in config.models.items():
        parts = urlsplit(model.base_url or "")
        if parts.port == port and normal_host(parts.hostname or "") in hosts:
            raise ConfigError(
                f"Model {name} points at the gateway itself, so requests would never end. "
                "Point its base_url (or OPENAI_BASE_URL) at the model server, or choose another --port."
            )
