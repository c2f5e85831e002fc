"""How benchmarks start things: an engine, a command, a server and a peer.

The models here are those that the published figures name.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import httpx
import psutil

from benchmarks.peers import REQUIREMENTS
from benchmarks.run import ROOT, Run, Unavailable
from quickturn import Engine
from quickturn.runtime.machine import default_threads
from quickturn.runtime.settings import Settings

ASR = "openai/whisper-base"
LLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
VOICE = "en_US-ljspeech-medium"
CALLER_VOICE = "en_US-john-medium"
T5 = "google-t5/t5-small"
OCR = "pp-ocrv6-small"
VOICE_AGENT: dict[str, Any] = {
    "asr": ASR,
    "llm": LLM,
    "voice": VOICE,
    "temperature": 0,
    "fillers": False,
}
QUICKTURN = (sys.executable, "-m", "quickturn")
START_TIMEOUT_S = 600

# Takes a request, and returns the peer's output and the milliseconds that it took in process.
Peer: TypeAlias = Callable[[Any], tuple[Any, float]]


@cache
def pull_model(name: str) -> str:
    """Download and build a model unless it is cached, and return its path."""
    done = subprocess.run([*QUICKTURN, "models", "path", name], capture_output=True, text=True)
    if done.returncode or not done.stdout:
        reason = done.stderr.strip().rpartition("\n")[2].rstrip(".")
        if "Traceback" in done.stderr:
            raise RuntimeError(done.stderr)
        raise Unavailable(f"the model {name} cannot be had ({reason})")
    return done.stdout.strip()


def firefox_models(run: Run) -> Path:
    """Find the folder of Firefox's tiny models: `--firefox`, or the copy that the tests fetch."""
    folder = run.firefox_folder or Settings.load().cache / "tests" / "firefox"
    if not folder.is_dir():
        raise Unavailable(f"{folder} is missing; --firefox names a folder of Firefox's models")
    return folder.resolve()


def translation_only(model: str | Path, target: str) -> dict[str, Any]:
    """Return the settings that translate from English with one model, and cache nothing."""
    return {
        "only": "translate",
        "translator": str(model),
        "languages": f"en,{target}",
        "phrase_cache": "off",
    }


def open_engine(**settings: Any) -> Engine:
    """Make an `Engine`, once the models that the settings name are cached."""
    _pull_models(settings)
    return Engine(**settings)


def command(*arguments: object, stdin: str = "", **settings: object) -> str:
    """Run a `quickturn` command to its end, and return what it printed."""
    done = subprocess.run(
        [*QUICKTURN, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | _variables(settings),
    )
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


@dataclass(frozen=True)
class RunningServer:
    """A server process on loopback that has answered its health check."""

    url: str
    http: httpx.Client
    supervisor: psutil.Process  # the process that was launched
    start_s: float  # from its launch until it was healthy

    @cached_property
    def worker(self) -> psutil.Process:
        """The process that holds the models. Where there is no fork it has small siblings."""
        children = self.supervisor.children(recursive=True)
        return max(children, key=lambda child: child.memory_info().rss)

    @property
    def realtime_url(self) -> str:
        return self.socket_url("/v1/realtime")

    def socket_url(self, path: str) -> str:
        return self.url.replace("http", "ws", 1) + path

    def memory_mb(self) -> float:
        """Return the worker's resident memory."""
        return float(self.worker.memory_info().rss / 1e6)

    def cpu_s(self) -> float:
        """Return the CPU time that its processes have used."""
        family = [self.supervisor, *self.supervisor.children(recursive=True)]
        return float(sum(sum(process.cpu_times()[:2]) for process in family))

    def post(self, path: str, **content: Any) -> httpx.Response:
        """Send a request that must succeed. `content` is httpx's `json`, `data` or `files`."""
        return self.http.post(path, **content).raise_for_status()

    def translate(self, texts: str | Sequence[str], target: str) -> Any:
        """Translate one English text, or a list, through the LibreTranslate API."""
        request = {"q": texts, "source": "en", "target": target}
        return self.post("/translate", json=request).json()["translatedText"]


def free_port() -> int:
    """Find a loopback port on which nothing listens."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def launch(
    arguments: Sequence[object],
    port: int,
    health_path: str = "/health",
    variables: Mapping[str, str] | None = None,
) -> Iterator[RunningServer]:
    """Run a program that serves HTTP on `port`, and yield once `health_path` answers."""
    url = f"http://127.0.0.1:{port}"
    environment = {**os.environ, **(variables or {})}
    with httpx.Client(base_url=url, timeout=600, trust_env=False) as http:
        launched_s = time.perf_counter()
        with subprocess.Popen(
            list(map(str, arguments)), stdout=sys.stderr, env=environment, cwd=ROOT
        ) as process:
            try:
                while not is_healthy(http, health_path):
                    timed_out = time.perf_counter() - launched_s > START_TIMEOUT_S
                    if process.poll() is not None or timed_out:
                        raise ChildProcessError(f"{' '.join(map(str, arguments))} did not start")
                    time.sleep(0.05)
                start_s = time.perf_counter() - launched_s
                yield RunningServer(url, http, psutil.Process(process.pid), start_s)
            finally:
                process.terminate()


def is_healthy(http: httpx.Client, path: str = "/health") -> bool:
    """Ask a server's health check once."""
    try:
        return http.get(path).is_success
    except httpx.TransportError:
        return False


@contextmanager
def serve(
    subcommand: str = "serve", program: Sequence[str] = QUICKTURN, /, **settings: object
) -> Iterator[RunningServer]:
    """Run `quickturn serve` with these settings, by default in an empty home of its own."""
    _pull_models(settings)
    port = free_port()
    with TemporaryDirectory() as home:
        variables = _variables({"home": home, "drain_s": 0, **settings})
        with launch([*program, subcommand, "--port", port], port, variables=variables) as server:
            yield server


def uv_run(run: Run, peer: str) -> list[str]:
    """Return the prefix that runs a command in a temporary environment with a peer installed."""
    if not run.may_install or not shutil.which("uv"):
        raise Unavailable(f"it needs --peer {peer}=..., or uv to install that peer")
    packages = [f"--with={requirement}" for requirement in REQUIREMENTS[peer]]
    return ["uv", "run", "--quiet", "--isolated", "--no-project", *packages]


@contextmanager
def run_peer(run: Run, name: str, **options: object) -> Iterator[Peer]:
    """Start one of the libraries in `benchmarks.peers`, in a process and environment of its own."""
    python = [run.peers[name]] if name in run.peers else [*uv_run(run, name), "python"]
    if not shutil.which(python[0]):
        raise Unavailable(f"there is no program {python[0]}")
    options["threads"] = Settings.load().threads or default_threads()
    arguments = [*python, "-m", "benchmarks.peers", name, json.dumps(options)]
    pipe = subprocess.PIPE
    with subprocess.Popen(arguments, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as process:
        assert process.stdout
        replies = process.stdout
        if not replies.readline():
            raise Unavailable(f"{name} could not be installed or loaded")

        def ask(request: object) -> tuple[Any, float]:
            print(json.dumps(request), file=process.stdin, flush=True)
            output, took_ms = json.loads(replies.readline())
            return output, took_ms

        yield ask


def _pull_models(settings: Mapping[str, object]) -> None:
    for job in "asr", "llm", "voice", "translator":
        name = str(settings.get(job, ""))
        if name and "://" not in name and not Path(name).exists():
            pull_model(name)


def _variables(settings: Mapping[str, object]) -> dict[str, str]:
    return {f"QUICKTURN_{name.upper()}": str(value) for name, value in settings.items()}
