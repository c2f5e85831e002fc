"""Outbound HTTP."""

from collections.abc import AsyncIterator
from ipaddress import ip_address
from urllib.parse import urlsplit


def host_of(url: str) -> str:
    """With its port, and without a password."""
    return urlsplit(url).netloc.rpartition("@")[2]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


async def event_data(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Its data lines. Split as text, one would also break at a U+2028 inside it."""
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and (data := line[5:].strip()):
                    yield bytes(data)
