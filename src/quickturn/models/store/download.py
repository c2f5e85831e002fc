"""HTTP downloads that resume, are verified, and give up quickly on a host that is out of reach."""

import gzip
import hashlib
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from quickturn.models.store.progress import progress
from quickturn.runtime.errors import ModelError
from quickturn.runtime.http import host_of, new_async_client

if TYPE_CHECKING:
    import httpx

CONNECT_TIMEOUT_S = 5.0
LISTING_TIMEOUT_S = 15.0
READ_TIMEOUT_S = 30.0
HOST_DOWN_S = 60.0  # so that a list of candidates on one dead host costs one timeout
STALLED_ATTEMPTS = 3
SHOWN_BYTES = 5_000_000  # a smaller download gets no progress bar


class DownloadError(ModelError):
    """A failed download. It says nothing about the model itself, so a later try may work."""

    is_passing = True

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class _ConnectionLost(DownloadError):
    """The connection broke after the response began, so the download can resume."""


@dataclass(frozen=True)
class Site:
    """A server of models, and the setting that points to a mirror of it."""

    url: str
    mirror_setting: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class RemoteFile:
    """A file to download, and how to verify it."""

    url: str
    digest: str  # SHA-256, or Git's SHA-1 for a small file on the hub
    size_bytes: int | None = None
    gzipped: bool = False  # the digest is then of its content; without one, gzip's CRC must do

    def matches(self, path: Path) -> bool:
        """Whether the file at `path` has the expected checksum."""
        if not path.is_file():
            return False
        git_header = b"blob %d\0" % path.stat().st_size
        start = hashlib.sha1(git_header) if len(self.digest) == 40 else hashlib.sha256()
        try:
            with gzip.open(path) if self.gzipped else path.open("rb") as file:
                digest = hashlib.file_digest(file, lambda: start).hexdigest()
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return False
        return digest == self.digest or (self.gzipped and not self.digest)


def offline() -> bool:
    """Whether HF_HUB_OFFLINE forbids all downloads."""
    return os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")


class Downloader:
    """Fetches listings and files, and remembers for a while which hosts are out of reach."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet
        self._down: dict[str, tuple[float, str]] = {}  # by host: until when, and why

    def read(self, site: Site, url: str) -> tuple[str, str]:
        """Return a listing's text, and its address after redirects."""
        with self._get(site, url, {}, LISTING_TIMEOUT_S) as (response, chunks):
            return b"".join(chunks).decode(errors="replace"), str(response.url)

    def save(self, site: Site, remote: RemoteFile, target: Path, label: str) -> Path:
        """Download a file to `target` and verify it, resuming any earlier part."""
        if remote.matches(target):
            return target
        part = target.with_name(f"{target.name}.part")
        resumed = part.exists()
        self._complete(site, remote, part, label)
        if remote.matches(part):
            return part.replace(target)
        part.unlink()
        if resumed:  # the kept bytes were damaged, or belong to an older revision
            return self.save(site, remote, target, label)
        raise DownloadError(f"{target.name} from {host_of(remote.url)} has the wrong checksum.")

    def _complete(self, site: Site, remote: RemoteFile, part: Path, label: str) -> None:
        """Keep appending to a partial file until it is whole or makes no more progress."""
        part.touch()
        furthest_bytes = part.stat().st_size
        stalls = 0
        while True:
            try:
                return self._append(site, remote, part, label)
            except _ConnectionLost:
                size_bytes = part.stat().st_size
                stalls = 0 if size_bytes > furthest_bytes else stalls + 1
                furthest_bytes = max(furthest_bytes, size_bytes)
                if stalls == STALLED_ATTEMPTS:
                    raise
            except DownloadError as error:
                if error.status == 416:  # nothing is left to send
                    return None
                raise

    def _append(self, site: Site, remote: RemoteFile, part: Path, label: str) -> None:
        # Ranges count the bytes on the wire, so those must not be compressed.
        headers = {"Accept-Encoding": "identity"}
        if kept_bytes := part.stat().st_size:
            headers["Range"] = f"bytes={kept_bytes}-"
        # A caching mirror may fetch the whole file before it sends the first byte.
        timeout_setting = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", "")
        timeout_s = int(timeout_setting) if timeout_setting.isdigit() else READ_TIMEOUT_S
        with (
            self._get(site, remote.url, headers, timeout_s) as (response, chunks),
            part.open("ab" if response.status_code == 206 else "wb") as file,
        ):
            remaining_bytes = int(response.headers.get("content-length", 0))
            total = remote.size_bytes or (file.tell() + remaining_bytes)
            bar = progress(f"Downloading {label}", total, quiet=self.quiet)
            with bar if total >= SHOWN_BYTES else nullcontext(lambda _: None) as show:
                for chunk in chunks:
                    file.write(chunk)
                    show(file.tell())

    @contextmanager
    def _get(
        self, site: Site, url: str, headers: dict[str, str], timeout_s: float
    ) -> Iterator[tuple["httpx.Response", Iterator[bytes]]]:
        """Yield a successful response and its chunks, or raise `DownloadError`."""
        if offline():
            raise DownloadError("it is not in the cache, and HF_HUB_OFFLINE is set.")
        host = host_of(url) or url
        until_s, reason = self._down.get(host, (0.0, ""))
        if time.monotonic() < until_s:
            raise DownloadError(reason)

        import httpx
        from anyio.from_thread import start_blocking_portal

        try:
            timeout = httpx.Timeout(timeout_s, connect=CONNECT_TIMEOUT_S)
            client = new_async_client(
                url, headers=site.headers, timeout=timeout, follow_redirects=True
            )
        except (ValueError, ImportError, OSError, httpx.InvalidURL) as error:
            raise DownloadError(f"the proxy or certificate settings are wrong: {error}") from None
        response = None
        try:
            # The async client races a host's addresses under one deadline. The blocking one would
            # wait out the timeout for each, and the hub has a dozen.
            with (
                start_blocking_portal() as portal,
                portal.wrap_async_context_manager(client),
                portal.wrap_async_context_manager(
                    client.stream("GET", url, headers=headers)
                ) as response,
            ):
                if response.is_success:
                    body = response.aiter_bytes()

                    async def next_chunk() -> bytes:
                        return await anext(body, b"")

                    yield response, iter(lambda: portal.call(next_chunk), b"")
                    return
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = "timed out" if isinstance(error, httpx.TimeoutException) else str(error)
            cause = cause.rstrip(".") or "connection reset"
            if response is not None:
                raise _ConnectionLost(f"the connection to {host} broke ({cause}).") from None
            reason = (
                f"{host} is out of reach ({cause}). Check the network, "
                f"or set {site.mirror_setting} to a mirror or HTTPS_PROXY to a proxy."
            )
            self._down[host] = time.monotonic() + HOST_DOWN_S, reason
            raise DownloadError(reason) from None
        status = response.status_code
        raise DownloadError(f"{host} answered {status} {response.reason_phrase}.", status)
