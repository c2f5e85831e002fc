"""`serve --share`: a key, a certificate and the addresses that let nearby phones in."""

import io
import ipaddress
import re
import secrets
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
import segno
from pydantic import SecretStr

from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.runtime.http import is_loopback
from quickturn.runtime.settings import Settings
from quickturn.server.hosting.certificate import Certificate

EVERY_INTERFACE = "0.0.0.0"
_KEY = re.compile(r"[\w-]{20,200}", re.ASCII)  # it travels in a link and in a subprotocol
# Containers, virtual machines and tunnels, which a phone on the Wi-Fi does not reach.
_VIRTUAL = re.compile(r"docker|br-|veth|virbr|vmnet|vbox|u?tun|tap|wg|tailscale|bridge", re.I)


@dataclass(frozen=True)
class Share:
    settings: Settings  # the given ones, with the host and the key
    key: str
    hosts: list[str]  # the likeliest first
    certificate: Certificate

    @classmethod
    def open(cls, settings: Settings, host: str | None) -> Self:
        """Both are kept: a key owns its memory entries, and a phone trusts one certificate."""
        host = host or (EVERY_INTERFACE if is_loopback(settings.host) else settings.host)
        bare = host.strip("[]")
        hosts = nearby_addresses(ipv6=bare == "::") if bare in (EVERY_INTERFACE, "::") else [bare]
        if not hosts:
            raise InputError("This machine is on no network. Join one, or leave out --share.")
        folder = settings.home / "share"
        try:
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            key, certificate = _key(folder / "key"), Certificate.kept(folder, hosts)
        except OSError as error:
            raise InputError(f"Cannot use {folder}: {str(error.strerror).lower()}.") from None
        keys = (*settings.api_keys, SecretStr(key))
        return cls(
            settings.model_copy(update={"host": host, "api_keys": keys}), key, hosts, certificate
        )

    def links(self, port: int) -> list[str]:
        """A browser never sends the fragment, so the key is in no request line or proxy's log."""
        hosts = (f"[{host}]" if ":" in host else host for host in self.hosts)
        return [f"https://{host}:{port}/#key={self.key}" for host in hosts]


def nearby_addresses(*, ipv6: bool = False) -> list[str]:
    family, states, found = socket.AF_INET6 if ipv6 else socket.AF_INET, psutil.net_if_stats(), []
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family == family and (name not in states or states[name].isup):
                address = ipaddress.ip_address(entry.address)
                if not (address.is_loopback or address.is_link_local):
                    found.append((bool(_VIRTUAL.match(name)), not address.is_private, str(address)))
    return [address for *_, address in sorted(found, key=lambda entry: entry[:2])]


def qr_code(link: str) -> str:
    """In half blocks, for light ink on a dark ground."""
    segno.make(link, micro=False).terminal(drawn := io.StringIO(), compact=True)
    return drawn.getvalue()


def _key(path: Path) -> str:
    if not path.exists():
        with replacing(path, 0o600) as file:
            file.write(secrets.token_urlsafe(18).encode())
    if not _KEY.fullmatch(key := path.read_text("utf-8-sig", errors="replace").strip()):
        raise InputError(
            f"{path} must hold 20 to 200 letters, digits, - or _. Delete it to get a new key."
        )
    return key
