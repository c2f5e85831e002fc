import datetime
import http.server
import socket
import ssl
import threading
from contextlib import contextmanager

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from quickturn.lab.probe import client
from quickturn.lab.probe.client import find_targets
from quickturn.runtime.errors import InputError


@pytest.mark.parametrize(
    ("given", "kind", "name"),
    [
        ("http://a.test/v1/", "chat", "http://a.test/v1/chat/completions"),
        ("http://a.test:81", "chat", "http://a.test:81/v1/chat/completions"),
        ("wss://a.test/v1?key=1", "realtime", "wss://a.test/v1/realtime"),
        ("http://a.test/v1/realtime", "realtime", "ws://a.test/v1/realtime"),
        ("http://a.test/v2", "deepl", "http://a.test/v2/translate"),
        ("http://a.test/lt/translate", "libretranslate", "http://a.test/lt/translate"),
    ],
)
def test_a_url_tells_its_api(given, kind, name):
    [target] = find_targets([given])
    assert (target.kind, target.name) == (kind, name)


def test_a_key_goes_only_where_it_was_meant_to(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "theirs")
    monkeypatch.setenv("QUICKTURN_API_KEYS", "ours,spare")
    urls = ["https://api.openai.com/v1", "https://notopenai.com/v1", "http://localhost/v1"]
    assert [target.key for target in find_targets(urls)] == ["theirs", None, "ours"]
    monkeypatch.setenv("QUICKTURN_PROBE_API_KEY", "one")
    with pytest.raises(InputError, match="--key-env"):
        find_targets(urls)
    named = find_targets(urls[:2], key_variables=["OPENAI_API_KEY", "none"])
    assert [target.key for target in named] == ["theirs", None]


class Translator(http.server.BaseHTTPRequestHandler):
    """It closes each connection without saying that it will, and is its own HTTPS proxy."""

    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with self.server.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            Translator(tunnel, self.client_address, self.server)
        self.close_connection = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 23\r\n\r\n{"translatedText": "a"}')
        self.close_connection = True


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    hosts = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.DNSName("far.test")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(hosts, False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    (path := tmp_path / "test.pem").write_bytes(signed.public_bytes(pem) + private)
    client._tls_context.cache_clear()
    yield path
    client._tls_context.cache_clear()


@contextmanager
def translator(certificate, *, secure):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Translator) as server:
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(certificate)
        server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if secure:
            server.socket = server.tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def test_tls_is_checked_and_timed_through_a_profile(probed, certificate, clip, monkeypatch):
    with translator(certificate, secure=True) as port:
        assert probed(f"https://localhost:{port}/translate")[1]["failures"] == {"tls": 2}
        assert probed(f"wss://localhost:{port}/v1", "--clip", clip)[1]["failures"] == {"tls": 2}
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        client._tls_context.cache_clear()
        saw = probed(f"https://localhost:{port}/translate", "--network", "4G")[1]
    assert saw["completed"] == saw["dns_ms"]["count"] == 2
    assert min(saw["connect_ms"]["min"], saw["tls_ms"]["min"]) >= 40
    assert saw["total_ms"]["min"] >= 120


def test_https_goes_through_the_users_proxy(probed, certificate, monkeypatch):
    with translator(certificate, secure=False) as port:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", "other.test")
        assert probed("https://far.test/translate")[1]["completed"] == 2
