import socket
import ssl
from contextlib import ExitStack, suppress

import httpx
import pytest

from quickturn.server.hosting import connections
from quickturn.server.hosting.listener import Tls
from quickturn.server.hosting.sharing import Certificate
from tests.server.hosting.test_runner import Endless

ROOM = 8


def read_to_end(connection):
    """Read until the server closes a connection. It times out if the server does not."""
    with suppress(ConnectionError, ssl.SSLError):
        while connection.recv(4096):
            pass


@pytest.mark.parametrize("idler", ["silent", "half a head", "kept alive", "no handshake", "h2"])
def test_idle_connections_make_room_and_an_upload_keeps_its_own(idler, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "connection_room", lambda: ROOM)
    tls = Tls(Certificate.kept(tmp_path, []).path) if idler in ("no handshake", "h2") else None
    trust = ssl.create_default_context(cafile=tls and tls.certificate)
    with Endless().hosted(tls) as url, ExitStack() as stack:

        def connect(protocol=None):
            opened = stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
            if not (tls and protocol):
                return opened
            trust.set_alpn_protocols([protocol])
            return stack.enter_context(trust.wrap_socket(opened, server_hostname="127.0.0.1"))

        def idle():
            opened = connect("h2" if idler == "h2" else None)
            if idler == "half a head":
                opened.sendall(b"GET / HT")
            elif idler == "kept alive":
                opened.sendall(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n")
                assert opened.recv(4096)
            return opened

        port = httpx.URL(url).port
        upload = connect("http/1.1")
        upload.sendall(
            b"POST / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n"
        )
        assert b"100 Continue" in upload.recv(4096)
        idlers = [idle() for _ in range(2 * ROOM - 2)]
        assert httpx.get(url, verify=trust, timeout=30).json() == 0
        for oldest in idlers[: ROOM // 2]:
            read_to_end(oldest)
        upload.sendall(b"ab")
        assert upload.recv(4096).startswith(b"HTTP/1.1 200")
