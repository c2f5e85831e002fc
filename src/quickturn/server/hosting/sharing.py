"""`serve --share`: a key, a self-signed certificate and the addresses that let nearby phones in.

The certificate is there because browsers open a microphone only over HTTPS.
"""

import io
import ipaddress
import re
import secrets
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

import psutil
import segno
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from pydantic import SecretStr

from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.runtime.files import replacing
from quickturn.runtime.http import is_loopback
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import SHARE_FOLDER, SHARE_KEY_FILE
from quickturn.runtime.store.keys import key_digest, read_keys

_LIFETIME = timedelta(days=365)
_RENEWAL = timedelta(days=30)
_CLOCK_SKEW = timedelta(days=1)


@dataclass(frozen=True)
class Certificate:
    """A self-signed certificate on disk."""

    path: Path  # the private key and the certificate in one file, so that they always match
    fingerprint: str  # SHA-256, as a browser shows it

    @classmethod
    def kept(cls, folder: Path, hosts: Sequence[str]) -> Self:
        """Return the folder's certificate if it is sound and names these hosts, or make one."""
        path = folder / "certificate.pem"
        names = list(dict.fromkeys(map(_general_name, [*hosts, "localhost", "127.0.0.1"])))
        certificate = _load_certificate(path, names) or _make_certificate(path, names)
        return cls(path, certificate.fingerprint(hashes.SHA256()).hex(":").upper())


def _general_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    try:
        return x509.DNSName(host.encode("idna").decode())
    except UnicodeError:
        raise InputError(f"Cannot listen on {host!r}: there is no such host.") from None


def _load_certificate(path: Path, names: list[x509.GeneralName]) -> x509.Certificate | None:
    """Return the stored certificate, unless it is damaged, about to expire or short of a name."""
    with suppress(FileNotFoundError, ValueError, ssl.SSLError, x509.ExtensionNotFound):
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, password="")
        named = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        lasting = certificate.not_valid_after_utc > datetime.now(UTC) + _RENEWAL
        if lasting and set(names) <= set(named):
            return certificate
    return None


def _make_certificate(path: Path, names: list[x509.GeneralName]) -> x509.Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "quickturn")])
    certificate = (
        x509.CertificateBuilder(
            subject,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - _CLOCK_SKEW,
            now + _LIFETIME,
        )
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        # Whoever trusts it trusts this server alone: it cannot sign for any other.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    form = serialization.PrivateFormat.PKCS8
    with replacing(path, 0o600) as file:
        file.write(key.private_bytes(pem, form, serialization.NoEncryption()))
        file.write(certificate.public_bytes(pem))
    return certificate


EVERY_INTERFACE = "0.0.0.0"
_KEY = re.compile(r"[\w-]{20,200}", re.ASCII)  # it travels in a link and in a subprotocol
# Containers, virtual machines and tunnels, which a phone on the Wi-Fi does not reach.
_VIRTUAL = re.compile(r"docker|br-|veth|virbr|vmnet|vbox|u?tun|tap|wg|tailscale|bridge", re.I)


@dataclass(frozen=True)
class Share:
    """What a server needs to be reached from other devices on its network."""

    settings: Settings  # the given ones, with the host and the key
    key: str
    hosts: list[str]  # the likeliest first
    certificate: Certificate

    @classmethod
    def open(cls, settings: Settings, host: str | None) -> Self:
        """Find the addresses, and load or make the key and the certificate.

        Both are kept between runs: a key opens a workspace, and a phone trusts one
        certificate.
        """
        host = host or (EVERY_INTERFACE if is_loopback(settings.host) else settings.host)
        bare = host.strip("[]")
        hosts = nearby_addresses(ipv6=bare == "::") if bare in (EVERY_INTERFACE, "::") else [bare]
        if not hosts:
            raise InputError("This machine is on no network. Join one, or leave out --share.")
        folder = settings.home / SHARE_FOLDER
        try:
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            key_file = settings.home / SHARE_KEY_FILE
            key = _load_key(key_file)
            if _is_revoked(key, settings):
                key_file.unlink()
                key = _load_key(key_file)
            certificate = Certificate.kept(folder, hosts)
        except OSError as error:
            raise InputError(f"Cannot use {folder}: {describe_os_error(error)}.") from None
        keys = (*settings.api_keys, SecretStr(key))
        shared = settings.model_copy(update={"host": host, "api_keys": keys})
        return cls(shared, key, hosts, certificate)

    def links(self, port: int) -> list[str]:
        """Return a link for each host. The key is in the fragment, which a browser never sends."""
        hosts = (f"[{host}]" if ":" in host else host for host in self.hosts)
        return [f"https://{host}:{port}/#key={self.key}" for host in hosts]


def nearby_addresses(*, ipv6: bool = False) -> list[str]:
    """Return this machine's addresses, those of real interfaces and private networks first."""
    family = socket.AF_INET6 if ipv6 else socket.AF_INET
    states = psutil.net_if_stats()
    found = []
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family == family and (name not in states or states[name].isup):
                address = ipaddress.ip_address(entry.address)
                if not (address.is_loopback or address.is_link_local):
                    rank = bool(_VIRTUAL.match(name)), not address.is_private
                    found.append((rank, str(address)))
    return [address for _, address in sorted(found, key=lambda entry: entry[0])]


def qr_code(link: str) -> str:
    """Draw a link as a QR code in half blocks, for light text on a dark terminal."""
    drawn = io.StringIO()
    segno.make(link, micro=False).terminal(drawn, compact=True)
    return drawn.getvalue()


def _is_revoked(key: str, settings: Settings) -> bool:
    keys = read_keys(settings.model_copy(update={"api_keys": (SecretStr(key),)}))
    return keys.owner_of(key_digest(key.encode())) is None


def _load_key(path: Path) -> str:
    if not path.exists():
        with replacing(path, 0o600) as file:
            file.write(secrets.token_urlsafe(18).encode())
    key = path.read_text("utf-8-sig", errors="replace").strip()
    if not _KEY.fullmatch(key):
        raise InputError(
            f"{path} must hold 20 to 200 letters, digits, - or _. Delete it to get a new key."
        )
    return key
