"""What a proxy's headers say of where a request came from."""

import re
from ipaddress import IPv6Address, ip_address

from starlette.datastructures import Headers

_ADDRESS_HEADERS = ("x-forwarded-for", "x-real-ip", "cf-connecting-ip", "true-client-ip")
_FORWARDED_FOR = re.compile(r"(?:^|[;,])\s*for=([^;,]*)", re.IGNORECASE)  # RFC 7239
_WITH_PORT = re.compile(r"\[([^\]]*)\](?::\w+)?|([^:]*):\w+")


def is_from_another_machine(headers: Headers) -> bool:
    """Whether a proxy names any client that is not on loopback. A hidden address counts as one."""
    clients = _FORWARDED_FOR.findall(",".join(headers.getlist("forwarded")))
    for name in _ADDRESS_HEADERS:
        clients += ",".join(headers.getlist(name)).split(",")
    return not all(_is_loopback(client.strip(' "')) for client in clients if client.strip())


def _is_loopback(client: str) -> bool:
    if with_port := _WITH_PORT.fullmatch(client):
        client = with_port[1] or with_port[2] or ""
    try:
        address = ip_address(client)
    except ValueError:
        return False
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return (mapped or address).is_loopback
