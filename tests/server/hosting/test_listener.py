from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.server.hosting.listener import Tls
from quickturn.server.hosting.sharing import Certificate

OPENING = b"-----BEGIN CERTIFICATE"


@pytest.fixture(autouse=True)
def files(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    for name in "other", "own":
        Path(name).mkdir()
        key, _, rest = Certificate.kept(Path(name), []).path.read_bytes().partition(OPENING)
        Path(f"{name}.key").write_bytes(key)
    Path("own.crt").write_bytes(OPENING + rest)
    Path("cut.crt").write_bytes(OPENING + rest[:200])
    Path("locked.key").write_bytes(
        serialization.load_pem_private_key(key, None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"password"),
        )
    )


def test_the_key_is_in_its_own_file_or_the_certificate_s() -> None:
    assert Tls.of(Settings()) is None
    assert Tls.of(Settings.load(tls_certificate="own.crt", tls_key="own.key"))
    assert Tls.of(Settings.load(tls_certificate="own/certificate.pem"))


@pytest.mark.parametrize(
    ("certificate", "key", "cause"),
    [
        (None, "own.key", "without tls_certificate"),
        ("own.crt", None, "own.crt holds no private key"),
        ("own.key", "own.crt", "own.key holds no certificate"),
        ("missing.crt", "own.key", "Cannot read .*missing.crt"),
        ("own.crt", "own", "Cannot read .*own:"),
        ("own.crt", "other.key", "does not belong"),
        ("own.crt", "locked.key", "needs a password"),
        ("cut.crt", "own.key", "Cannot use .*cut.crt"),
    ],
)
def test_a_mistake_is_named(certificate: str | None, key: str | None, cause: str) -> None:
    with pytest.raises(InputError, match=cause):
        Tls.of(Settings.load(tls_certificate=certificate, tls_key=key))
