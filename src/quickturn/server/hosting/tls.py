"""A certificate and its key, checked so that a mistake is named before anything loads."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path | None = None  # or it is in the certificate's file

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        certificate, key = settings.tls_certificate, settings.tls_key
        if not certificate:
            if key:
                raise InputError("tls_key is set without tls_certificate. Set both.")
            return None
        (tls := cls(certificate, key)).context()
        return tls

    def context(self) -> ssl.SSLContext:
        """TLS 1.2 or later, with Python's own choice of ciphers."""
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
        raise InputError(f"Cannot read {path}: {str(error.strerror).lower()}.") from None
