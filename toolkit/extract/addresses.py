"""Which addresses and names belong to the public internet."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

# From IANA's special-purpose registries. `is_global` is not used: its answers differ between Python
# releases, and it passes multicast and NAT64.
_NOT_PUBLIC = tuple(
    map(
        ip_network,
        (
            "0.0.0.0/8",
            "10.0.0.0/8",
            "100.64.0.0/10",
            "127.0.0.0/8",
            "172.16.0.0/12",
            "192.0.0.0/24",
            "192.0.2.0/24",
            "192.88.99.0/24",
            "192.168.0.0/16",
            "198.18.0.0/15",
            "198.51.100.0/24",
            "203.0.113.0/24",
            "224.0.0.0/3",
            "2001::/23",
            "2001:db8::/32",
            "3fff::/20",
        ),
    )
)
# Link-local addresses, and the others where clouds hand a machine its credentials.
_METADATA = tuple(
    map(
        ip_network,
        (
            "169.254.0.0/16",
            "100.100.100.200/32",
            "168.63.129.16/32",
            "fe80::/10",
            "fd00:ec2::/32",
            "fd20:ce::254/128",
        ),
    )
)
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_PRIVATE_SUFFIXES = (
    ".localhost",
    ".local",
    ".localdomain",
    ".internal",
    ".intranet",
    ".lan",
    ".corp",
    ".arpa",
)


def is_public(address: str) -> bool:
    reached = _reached(address)
    if reached.version == 6 and reached not in _GLOBAL_UNICAST:
        return False
    return not any(reached in network for network in (*_NOT_PUBLIC, *_METADATA))


def is_metadata(address: str) -> bool:
    reached = _reached(address)
    return any(reached in network for network in _METADATA)


def is_private_name(name: str) -> bool:
    """Whether the name can only mean something inside a network, whether or not it resolves here."""
    return "." not in name or name.endswith(_PRIVATE_SUFFIXES)


def _reached(address: str) -> IPv4Address | IPv6Address:
    """An IPv6 address that wraps an IPv4 one leads to the IPv4 one."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv4Address):
        return parsed
    if parsed in _NAT64:
        return IPv4Address(parsed.packed[-4:])
    return parsed.ipv4_mapped or parsed.sixtofour or parsed
