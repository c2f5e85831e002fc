"""A PostgreSQL server of the tests' own, on a loopback port."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

PASSWORD = "hunter2-of-the-tests"
# Debian and Ubuntu keep the server's programs off the PATH.
_INITDB = shutil.which("initdb") or max(
    Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
)


class Server:
    def __init__(self, folder: Path) -> None:
        self._folder, self._names = folder, itertools.count()
        self._user = "nobody" if os.getuid() == 0 else None  # it will not run as root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        how = "-U", "quickturn", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"
        self._run("initdb", "--pwfile", "password", *how)
        with (folder / "data" / "postgresql.conf").open("a") as file:
            file.write("fsync = off\n")  # a restart would take 10 s, and no test cuts the power

    def start(self) -> None:
        where = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        self._run("pg_ctl", "start", "--log", "log", "--options", where)

    def stop(self) -> None:
        """As a crash does, with no checkpoint."""
        self._run("pg_ctl", "stop", "--mode", "immediate")

    def url(self, name: str) -> str:
        return f"postgresql://quickturn:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self) -> str:
        import psycopg

        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'test{next(self._names)}')}")
        return self.url(name)

    def _run(self, program: str, *arguments: str) -> None:
        command = [Path(_INITDB).with_name(program), "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self._folder, user=self._user, stdout=subprocess.DEVNULL, check=True
        )


@contextmanager
def running() -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        (server := Server(Path(folder))).start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    if not (_INITDB and find_spec("psycopg") and hasattr(os, "getuid")):
        pytest.skip("It needs PostgreSQL's server and psycopg, on Linux or macOS.")
    with running() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database_url(request):
    """The setting, once for each kind of database."""
    return request.getfixturevalue("postgres").new_database() if request.param != "sqlite" else None
