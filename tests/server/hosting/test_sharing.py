import socket
import ssl
from datetime import timedelta
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
import pytest

from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.server.hosting import sharing
from quickturn.server.hosting.sharing import Share, qr_code


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path / "home", api_keys=["the-owners"])


@pytest.fixture
def network(monkeypatch):
    """Addresses by interface. Nothing listens on them."""
    addresses = {"lo": "127.0.0.1"}

    def listed():
        entry = SimpleNamespace
        return {name: [entry(family=socket.AF_INET, address=a)] for name, a in addresses.items()}

    monkeypatch.setattr(psutil, "net_if_addrs", listed)
    monkeypatch.setattr(psutil, "net_if_stats", dict)
    return addresses


def test_the_code_holds_the_link_that_a_phone_can_reach(settings, network, monkeypatch):
    # OpenCV fails to find some valid codes, so the key is not left to chance.
    monkeypatch.setattr(sharing.secrets, "token_urlsafe", lambda _: "kV3xQ9mZr7TbL2wYp5NcH8sD")
    with pytest.raises(InputError, match="on no network"):
        Share.open(settings, None)
    network |= {"docker0": "172.17.0.1", "usb0": "169.254.3.3", "wlan0": "192.168.1.20"}
    share = Share.open(settings, None)
    first, _docker = share.links(8000)
    assert first == f"https://192.168.1.20:8000/#key={share.key}"
    assert share.settings.host == "0.0.0.0"
    assert [key.get_secret_value() for key in share.settings.api_keys] == ["the-owners", share.key]

    rows = qr_code(first).splitlines()
    lit = [[mark in half for mark in row] for row in rows for half in ("█▀", "█▄")]
    picture = np.kron(np.array(lit, np.uint8) * 255, np.ones((6, 6), np.uint8))
    assert cv2.QRCodeDetectorAruco().detectAndDecode(picture)[0] == first


def test_the_key_lasts_and_the_certificate_does_while_it_is_sound(settings, monkeypatch):
    first = Share.open(settings, "192.168.1.20")
    assert Share.open(settings, "192.168.1.20") == first
    assert {path.stat().st_mode & 0o777 for path in first.certificate.path.parent.iterdir()} == {
        0o600
    }

    moved = Share.open(settings, "shop.local")
    moved.certificate.path.write_bytes(moved.certificate.path.read_bytes()[100:])
    mended = Share.open(settings, "shop.local")
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(mended.certificate.path)
    monkeypatch.setattr(sharing, "_RENEWAL", timedelta(days=366))
    shares = first, moved, mended, Share.open(settings, "shop.local")
    assert len({share.certificate.fingerprint for share in shares}) == 4
    assert len({share.key for share in shares}) == 1


def test_an_emptied_key_file_opens_nothing(settings):
    (Share.open(settings, "127.0.0.1").certificate.path.parent / "key").write_text("\n")
    with pytest.raises(InputError, match="Delete it"):
        Share.open(settings, "127.0.0.1")
