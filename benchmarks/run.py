"""What every benchmark is given: the command's options, and the table that it prints figures to."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

T = TypeVar("T")

ROOT = Path(__file__).parents[1]
PEERS = {
    "earlier": "COMMAND that runs another version of quickturn, with a cache of its own",
    "pipecat": "URL of a running Realtime server with the same models",
    "whisperlivekit": "URL of a running server's /asr socket, started with --pcm-input",
    "kokoro": "FILE onnx/model.onnx, from Kokoro's repository",
    "chat": "URL of a running OpenAI-compatible chat server",
    "faster-whisper": "PYTHON of an environment that has it; by default uv makes one",
    "ctranslate2": "PYTHON, likewise",
    "rapidocr": "PYTHON, likewise",
    "kokoro-onnx": "PYTHON, likewise",
    "epubcheck": "JAR of EPUBCheck",
    "formatjs": "FOLDER in which npm has installed @formatjs/icu-messageformat-parser",
    "shop-theme": "FOLDER of a checkout of Shopify's Dawn theme, for its locale files",
    "litellm": "COMMAND that is already installed; by default uv installs it",
}


class Unavailable(Exception):
    """A peer, model or corpus is missing. The message says which, and how to supply it."""


@dataclass
class Run:
    """The options and the results of one benchmark's run."""

    data: Path
    quick: bool = False
    firefox_folder: Path | None = None
    peers: dict[str, str] = field(default_factory=dict)
    may_install: bool = True
    database_url: str | None = None
    missed: bool = False
    skipped: bool = False

    def size(self, full: T, quick: T) -> T:
        """Choose between the published size of something and its size under `--quick`."""
        return quick if self.quick else full

    def sample(self, items: Sequence[T], quick: int = 2) -> list[T]:
        """Take all the items, or under `--quick` a few from across them."""
        return spread(items, quick) if self.quick else list(items)

    def path(self, name: str) -> Path:
        """Find a file in the data folder."""
        path = self.data / name
        if not path.exists():
            raise Unavailable(f"{path} is missing; --data names the corpora's folder")
        return path

    def peer(self, name: str) -> str:
        """Return the value of `--peer NAME=VALUE`."""
        if name not in self.peers:
            raise Unavailable(f"it needs --peer {name}={PEERS[name]}")
        return self.peers[name]

    @contextmanager
    def optional(self) -> Iterator[None]:
        """Skip the rest of a block, and say why, if something that it needs is missing."""
        try:
            yield
        except Unavailable as error:
            self._skip(str(error))
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] in ("quickturn", "benchmarks", "tests"):
                raise
            self._skip(f"{error.name} is not installed")

    def heading(self, text: str) -> None:
        """Start a group of figures."""
        print(text, flush=True)

    def figure(
        self,
        name: str,
        value: float,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        """Print a figure, and judge it if it has a target."""
        target = ""
        if at_most is not None:
            target = self._judge(f"at most {_rounded(at_most)}", value <= at_most)
        elif at_least is not None:
            target = self._judge(f"at least {_rounded(at_least)}", value >= at_least)
        print(f"  {name:<60}{_rounded(value):>9}{target}", flush=True)

    def percentiles(
        self,
        name: str,
        values_ms: Sequence[float],
        *,
        p50: float | None = None,
        p95: float | None = None,
    ) -> None:
        """Print the p50 and the p95 of some times. The keywords are their upper targets."""
        self.figure(f"{name}: p50, ms", percentile(values_ms, 50), at_most=p50)
        self.figure(f"{name}: p95, ms", percentile(values_ms, 95), at_most=p95)

    def _judge(self, target: str, met: bool) -> str:
        if self.quick:
            return f"  ({target})"
        self.missed |= not met
        return f"  {target}: {'met' if met else 'MISSED'}"

    def _skip(self, reason: str) -> None:
        self.skipped = True
        print(f"  Skipped: {reason}.", flush=True)


def percentile(values: Sequence[float], rank: int) -> float:
    """Return a percentile. With no values it is NaN, which misses any target."""
    return float(np.percentile(values, rank)) if len(values) else float("nan")


def percent(flags: Sequence[bool]) -> float:
    """Return the share of true values, in percent."""
    return 100 * sum(flags) / len(flags)


def spread(items: Sequence[T], count: int) -> list[T]:
    """Take up to `count` evenly spaced items."""
    return list(items[:: max(len(items) // count, 1)][:count])


def ms_since(started_s: float) -> float:
    """Return the milliseconds since a reading of `time.perf_counter`."""
    return (time.perf_counter() - started_s) * 1000


def timed(work: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Call a function, and return its result and the milliseconds that it took."""
    started_s = time.perf_counter()
    result = work(*arguments)
    return result, ms_since(started_s)


def _rounded(value: float) -> str:
    if abs(value) >= 100 or float(value).is_integer():
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"
