"""A hub mirror and package index on loopback, with faults to order."""

import hashlib
import io
import json
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from quickturn.models.store.catalog import Wheel


class Request(NamedTuple):
    path: str
    range: str | None
    authorization: str | None


class Mirror(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages: dict[str, bytes] = {}
        self.redirects: dict[str, str] = {}
        self.requests: list[Request] = []
        self.ranges = True
        self.cut_after_bytes: int | None = None
        self.cut_now = threading.Event()  # clear it, and a cut connection hangs instead
        self.cut_now.set()

    def add_repo(
        self, repo: str, files: dict[str, bytes], folder: str = "", revision: str = "main"
    ) -> None:
        listing = []
        for name, content in files.items():
            path = f"{folder}/{name}".lstrip("/")
            oid = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
            lfs = None if name.endswith("json") else {"oid": hashlib.sha256(content).hexdigest()}
            listing += [
                {"type": "file", "path": path, "size": len(content), "oid": oid, "lfs": lfs}
            ]
            self.pages[f"/{repo}/resolve/{revision}/{path}"] = content
        self.pages[f"/api/models/{repo}/tree/{revision}{folder}"] = json.dumps(listing).encode()

    def add_folder(self, repo: str, folder: Path) -> None:
        self.add_repo(repo, {path.name: path.read_bytes() for path in folder.iterdir()})

    def add_wheel(self, member: str, content: bytes) -> Wheel:
        name, buffer = "some_vad-1.0-py3-none-any.whl", io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(member, content)
        self.pages[f"/files/{name}"] = buffer.getvalue()
        self.pages["/simple/some-vad/"] = f'<a href="../../files/{name}#sha256=0">x</a>'.encode()
        return Wheel(name, hashlib.sha256(buffer.getvalue()).hexdigest(), (member,))

    def downloads(self) -> list[Request]:
        return [request for request in self.requests if "/resolve/" in request.path]


class _Handler(BaseHTTPRequestHandler):
    server: Mirror

    def do_GET(self) -> None:
        mirror, path, wanted = self.server, unquote(urlsplit(self.path).path), self.headers["Range"]
        mirror.requests.append(Request(path, wanted, self.headers["Authorization"]))
        page = mirror.pages.get(path)
        start = int(wanted.removeprefix("bytes=")[:-1]) if wanted and mirror.ranges else 0
        if path in mirror.redirects:
            self.send_response(302)
            self.send_header("Location", mirror.redirects[path])
            self.end_headers()
        elif page is None or start >= len(page):
            self.send_error(404 if page is None else 416)
        else:
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(page) - start))
            self.end_headers()
            limit = mirror.cut_after_bytes if "/resolve/" in path else None
            with suppress(ConnectionError):
                self.wfile.write(page[start:][:limit])
            if limit is not None:
                mirror.cut_now.wait()

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serving() -> Iterator[Mirror]:
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.cut_now.set()
            server.shutdown()


@contextmanager
def isolated_mirror(monkeypatch: pytest.MonkeyPatch, home: Path) -> Iterator[Mirror]:
    """Point every source and cache of this process and its children at test copies."""
    with serving() as server:
        for name in ("HF_HUB_OFFLINE", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple")
        monkeypatch.setenv("HF_TOKEN", "test-token")
        monkeypatch.setenv("QUICKTURN_CACHE", str(home / "cache"))
        monkeypatch.setenv("HF_HUB_CACHE", str(home / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        yield server
