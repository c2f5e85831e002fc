"""The listening socket and its TLS certificate.

Both are checked before the models load, so that a port in use or a bad file is reported at once.
"""

import errno
import ipaddress
import os
import socket
import ssl
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.runtime.settings import Settings
from quickturn.runtime.store.keys import has_keys
from quickturn.server.limits import OPEN_FILES, READ_STALL_SECONDS

# On Windows a socket stays tied to the I/O completion port of the first event loop that used it,
# and any other loop gets WinError 87.
SOCKET_OUTLIVES_WORKER = sys.platform != "win32"


def listen(settings: Settings) -> socket.socket:
    """Open the port. An address that other machines can reach needs an API key."""
    host = settings.host.strip("[]")
    port = settings.port
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"Cannot listen on {host!r}: there is no such host.") from None
    # IPv4 first: some clients try only 127.0.0.1 for `localhost`.
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not ipaddress.ip_address(address[0]).is_loopback and not has_keys(settings):
        raise InputError(
            f"Other machines can reach {host}, so it needs a key. "
            "Run `quickturn keys create NAME`, set QUICKTURN_API_KEYS, or use --share."
        )
    if settings.public_url and not has_keys(settings):
        raise InputError(
            "public_url says that other machines can reach this server, so it needs a key. "
            "Make one with `quickturn keys create`, or set QUICKTURN_API_KEYS."
        )
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Choose another with --port.") from None
        cause = os.strerror(error.errno or 0).lower()  # its own text repeats the address
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}.") from None
    # Connections inherit this. Without it a small audio frame can wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":  # or closing would wait for ever on a peer that reads nothing
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, READ_STALL_SECONDS * 1000)
    _allow_connections()
    return listener


class Port:
    """The listening socket that a supervisor hands to one worker after another."""

    def __init__(self, settings: Settings) -> None:
        self.listener = listen(settings)
        number = self.listener.getsockname()[1]
        self._settings = settings.model_copy(update={"port": number})

    def prepare_for_restart(self) -> None:
        """Make it fit for the next worker, once the last one has ended."""
        if not SOCKET_OUTLIVES_WORKER:
            self.listener.close()
            self.listener = listen(self._settings)

    def close(self) -> None:
        self.listener.close()


def local_url(listener: socket.socket, scheme: str = "http") -> str:
    """Return an address at which this machine's own browser reaches the server."""
    host, port, *_ = listener.getsockname()
    return url_of(host, port, scheme)


def url_of(host: str, port: int, scheme: str) -> str:
    """Return an address at which this machine reaches a server that listens on a host."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _allow_connections() -> None:
    """Raise the limit on open files. Each connection is one, and the store needs some too."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
        if 0 < soft < most:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


@dataclass(frozen=True)
class Tls:
    """The files of a certificate and its private key."""

    certificate: Path
    key: Path | None = None  # or it is in the certificate's file

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        """Return the files that the settings name, once they have been checked."""
        certificate = settings.tls_certificate
        key = settings.tls_key
        if not certificate:
            if key:
                raise InputError("tls_key is set without tls_certificate. Set both.")
            return None
        tls = cls(certificate, key)
        tls.context()
        return tls

    def context(self) -> ssl.SSLContext:
        """Load the files for TLS 1.2 or later, with Python's own choice of ciphers."""
        key = self.key or self.certificate
        if b"CERTIFICATE-----" not in _read(self.certificate):
            raise InputError(f"{self.certificate} holds no certificate in PEM form.")
        if b"PRIVATE KEY-----" not in _read(key):
            raise InputError(f"{key} holds no private key in PEM form. Name its file in tls_key.")

        def ask_password() -> NoReturn:  # OpenSSL would wait for it at the terminal
            raise InputError(f"{key} needs a password. Remove it with `openssl pkey`.")

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["h2", "http/1.1"])
        try:
            context.load_cert_chain(self.certificate, key, ask_password)
        except ssl.SSLError as error:
            cause = (error.reason or "one of them is damaged").lower().replace("_", " ")
            if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                cause = "the key does not belong to the file's first certificate"
            raise InputError(f"Cannot use {self.certificate} with {key}: {cause}.") from None
        return context


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {describe_os_error(error)}.") from None
