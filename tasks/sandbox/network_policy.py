"""Which hosts a sandbox can reach."""

import asyncio
import ipaddress
import socket
from collections.abc import Iterable

import psutil

from workflows.sandbox_settings import is_loopback, split_host

_NAT64_NETWORK = ipaddress.ip_network("64:ff9b::/96")


def list_loopback_ports(patterns: Iterable[str]) -> dict[int, str]:
    """The name of each listed loopback service, by its port."""
    return {port: name for name, port in map(split_host, patterns) if port and is_loopback(name)}


def is_public_address(text: str) -> bool:
    """An address of this host's own interfaces is not public: it reaches the services that listen on all of them."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64_NETWORK else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    own_addresses = (entry.address for entries in psutil.net_if_addrs().values() for entry in entries)
    return address.is_global and not address.is_multicast and str(address) not in own_addresses


def is_private_name(name: str) -> bool:
    """Whether that is known without DNS. A query for a name that nobody has allowed could itself carry data out."""
    try:
        addresses = socket.getaddrinfo(name, None, flags=socket.AI_NUMERICHOST)
    except OSError, UnicodeError:
        return "." not in name or name.endswith(".localhost")
    return not is_public_address(str(addresses[0][4][0]))


async def resolve_name(name: str) -> list[str]:
    """Empty if `name` does not resolve."""
    try:
        entries = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in entries))
