"""Outbound HTTP: the factory of clients, the rule for proxies, and server-sent events.

A request uses the environment's proxy, unless it is for this machine. httpx is slow to import, so
it loads with the first client.
"""

from collections.abc import AsyncIterator
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    import httpx


def host_of(url: str) -> str:
    """Return a URL's host and port, without any password."""
    return urlsplit(url).netloc.rpartition("@")[2]


def is_loopback(host: str) -> bool:
    """Tell whether a host name or IP address means this machine."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_loopback_url(url: str) -> bool:
    """Tell whether a URL is on this machine, and so must not go through a proxy."""
    return is_loopback(urlsplit(url).hostname or "")


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for a URL, or None to connect directly."""
    from urllib.request import getproxies, proxy_bypass

    if is_loopback_url(url) or proxy_bypass(host_of(url)):
        return None
    proxies = getproxies()
    proxy = proxies.get(urlsplit(url).scheme) or proxies.get("all")
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy


def new_client(url: str, **options: Any) -> "httpx.Client":
    """Make a blocking client for requests that start at `url`. `options` are httpx's."""
    import httpx

    return httpx.Client(mounts=_direct_hosts(url), **options)


def new_async_client(url: str, **options: Any) -> "httpx.AsyncClient":
    """Make an asynchronous client for requests that start at `url`. `options` are httpx's."""
    import httpx

    return httpx.AsyncClient(mounts=_direct_hosts(url), **options)


def _direct_hosts(url: str) -> dict[str, None]:
    """Exempt only the loopback host, so that a redirect to another still uses the proxy."""
    return {f"all://{host_of(url)}": None} if is_loopback_url(url) else {}


async def event_data(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield the data lines of a stream of server-sent events.

    Lines are split as bytes, because text would also break at a U+2028 inside a line.
    """
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        if b"\n" not in chunk:
            continue
        *lines, pending = pending.split(b"\n")
        for line in lines:
            data = line.removeprefix(b"data:").strip()
            if line.startswith(b"data:") and data:
                yield bytes(data)
