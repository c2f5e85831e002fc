"""What the translation benchmarks share: their sample, their server and their stopwatch."""

import os
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import httpx

from benchmarks.serving import serving
from quickturn.models.comparison import ComparisonSample, read_sample

T = TypeVar("T")
Translate = Callable[[Sequence[str]], list[str]]

SAMPLE_HELP = "a sentence a line, and after a tab its translation if known"
LONE_SENTENCES = 100


def sample_file(name: str) -> ComparisonSample:
    return read_sample(Path(name).read_text(encoding="utf-8"))


def add_sample_and_model(parser: ArgumentParser) -> None:
    parser.add_argument("sample", type=sample_file, help=SAMPLE_HELP)
    parser.add_argument("model", help="a model from English, or a folder of model files")
    parser.add_argument("--to", default="pt")


def spread(sentences: Sequence[str], count: int = LONE_SENTENCES) -> list[str]:
    return list(sentences[:: max(len(sentences) // count, 1)][:count])


def timed(work: Callable[..., T], *arguments: object) -> tuple[T, float]:
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


@contextmanager
def over_http(model: str, source: str, target: str) -> Iterator[Translate]:
    """The LibreTranslate API of a server that caches nothing."""
    os.environ["QUICKTURN_PHRASE_CACHE"] = "off"
    flags = "--only", "translate", "--translator", model, "--languages", f"{source},{target}"
    with serving(*flags) as server, httpx.Client(base_url=server.url, timeout=600) as client:

        def translate(texts: Sequence[str]) -> list[str]:
            reply = client.post("/translate", json={"q": texts, "source": source, "target": target})
            return list(reply.raise_for_status().json()["translatedText"])

        yield translate
