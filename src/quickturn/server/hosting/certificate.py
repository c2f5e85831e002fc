"""A self-signed certificate, because browsers open a microphone only over HTTPS."""

import ipaddress
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing

_LIFETIME, _RENEWAL = timedelta(days=365), timedelta(days=30)
_CLOCK_SKEW = timedelta(days=1)


@dataclass(frozen=True)
class Certificate:
    path: Path  # the private key and the certificate in one file, so that they always match
    fingerprint: str  # SHA-256, as a browser shows it

    @classmethod
    def kept(cls, folder: Path, hosts: Sequence[str]) -> Self:
        """The last one while it is sound and names these hosts, or else a new one."""
        path = folder / "certificate.pem"
        names = list(dict.fromkeys(map(_name, [*hosts, "localhost", "127.0.0.1"])))
        certificate = _read(path, names) or _make(path, names)
        return cls(path, certificate.fingerprint(hashes.SHA256()).hex(":").upper())


def _name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    try:
        return x509.DNSName(host.encode("idna").decode())
    except UnicodeError:
        raise InputError(f"Cannot listen on {host!r}: there is no such host.") from None


def _read(path: Path, names: list[x509.GeneralName]) -> x509.Certificate | None:
    with suppress(FileNotFoundError, ValueError, ssl.SSLError, x509.ExtensionNotFound):
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, password="")
        named = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        lasting = certificate.not_valid_after_utc > datetime.now(UTC) + _RENEWAL
        if lasting and set(names) <= set(named):
            return certificate
    return None


def _make(path: Path, names: list[x509.GeneralName]) -> x509.Certificate:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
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
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    with replacing(path, 0o600) as file:
        file.write(key.private_bytes(pem, form, serialization.NoEncryption()))
        file.write(certificate.public_bytes(pem))
    return certificate
