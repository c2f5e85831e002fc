"""The four interfaces to the same models, and what a feature must say to be timed through them."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, get_args

import httpx
from websockets.sync.client import ClientConnection, connect

from benchmarks.serving import ASR, LLM, VOICE, Server, serving
from benchmarks.sweep.author import Author
from quickturn import Engine

Given = TypeVar("Given")
Answer = TypeVar("Answer")
Interface = Literal["python", "cli", "http", "socket"]
INTERFACES: tuple[Interface, ...] = get_args(Interface)
PATIENCE_S = 300


@dataclass(frozen=True)
class Feature(Generic[Given, Answer]):
    name: str
    small: int
    unit: str
    make: Callable[["Bench", Author, int], Given]
    is_real: Callable[["Bench", Given, Answer], bool]
    ways: Mapping[Interface, Callable[["Bench", Given], Answer]]


class Socket:
    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection

    def send(self, **message: object) -> None:
        self._connection.send(json.dumps(message))

    def receive(self) -> Any:
        if (message := json.loads(self._connection.recv(PATIENCE_S))).get("error"):
            raise RuntimeError(message["error"])
        return message

    def until(self, kind: str) -> list[Any]:
        events = [self.receive()]
        while events[-1]["type"] != kind:
            events.append(self.receive())
        return events


class Bench(ExitStack):
    """Each interface has a home of its own, and starts when it is first used."""

    def __init__(self, translator: str, to: str) -> None:
        super().__init__()
        self.to = to
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.run = self.enter_context(asyncio.Runner()).run
        models = {"ASR": ASR, "LLM": LLM, "VOICE": VOICE, "TRANSLATOR": translator}
        chosen = models | {"TEMPERATURE": "0", "FILLERS": "false", "HOME": self.folder / "server"}
        os.environ |= {f"QUICKTURN_{name}": str(value) for name, value in chosen.items()}

    @cached_property
    def engine(self) -> Engine:
        return self.enter_context(Engine(home=self.folder / "python"))

    def command(self, *arguments: str | Path, stdin: str = "") -> str:
        done = subprocess.run(
            [sys.executable, "-m", "quickturn", *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            env=os.environ | {"QUICKTURN_HOME": str(self.folder / "cli")},
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout

    @cached_property
    def http(self) -> httpx.Client:
        hooks = {"response": [httpx.Response.raise_for_status]}
        client = httpx.Client(base_url=self._server.url, timeout=PATIENCE_S, event_hooks=hooks)
        return self.enter_context(client)

    def upload(self, route: str, path: Path, **fields: str) -> httpx.Response:
        return self.http.post(route, files={"file": (path.name, path.read_bytes())}, data=fields)

    @contextmanager
    def socket(self, route: str) -> Iterator[Socket]:
        url = self._server.url.replace("http", "ws", 1) + route
        with connect(url, max_size=None, max_queue=None) as connection:
            yield Socket(connection)

    @cached_property
    def _server(self) -> Server:
        return self.enter_context(serving("--only", "translate"))  # the rest loads on first use
