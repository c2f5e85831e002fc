"""A `quickturn serve` process with the models that the published figures name."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

import httpx
import psutil

ASR, LLM, VOICE = (
    "openai/whisper-base",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "en_US-ljspeech-medium",
)
VOICE_AGENT = ("--asr", ASR, "--llm", LLM, "--voice", VOICE, "--temperature", "0", "--no-fillers")


@dataclass(frozen=True)
class Server:
    url: str
    supervisor: psutil.Process  # signals go to this one
    start_s: float  # from launch until /health answered 200

    @cached_property
    def process(self) -> psutil.Process:
        """The worker, which holds the models. Where there is no fork it has small siblings."""
        return max(self.supervisor.children(recursive=True), key=lambda p: p.memory_info().rss)

    @property
    def realtime_url(self) -> str:
        return f"{self.url.replace('http', 'ws', 1)}/v1/realtime"


@contextmanager
def serving(*flags: str, command: str = "serve") -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    start = [sys.executable, "-m", "quickturn", command, "--port", str(port)]
    with httpx.Client(base_url=(url := f"http://127.0.0.1:{port}")) as client:
        launched = time.perf_counter()
        with subprocess.Popen([*start, *(flags or VOICE_AGENT)], stdout=sys.stderr) as process:
            try:
                while process.poll() is None and not _healthy(client):
                    time.sleep(0.05)
                if process.returncode is not None:
                    raise SystemExit("The server did not start.")
                yield Server(url, psutil.Process(process.pid), time.perf_counter() - launched)
            finally:
                process.terminate()


def _healthy(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False
