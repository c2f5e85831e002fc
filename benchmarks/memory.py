"""The translation memory at 100,000 entries, and a glossary of 50,000 terms."""

import csv
import json
import random
import string
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias
from urllib.parse import urlencode

from benchmarks.processes import T5, command, open_engine, serve
from benchmarks.run import Run, ms_since, percentile, timed
from quickturn.translation.memory import Entry
from quickturn.translation.memory.files import read_file, write_file

HttpRequest: TypeAlias = tuple[str, str, str | None]  # the method, the path and the body

ENTRIES = 100_000
TERMS = 50_000
SAMPLES = 2000
GOODS = ("jacket", "charger", "kettle", "lamp", "tent")
KEY = "benchmark"
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}


def in_process(run: Run) -> None:
    """Time imports, lookups and the matching of terms, on random words."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(5000)]

    def entries(count: int, length: int) -> list[Entry]:
        texts = (" ".join(chance.choices(words, k=length)) for _ in range(count))
        return [Entry("en", "de", text, text.upper()) for text in texts]

    phrases = entries(run.size(ENTRIES, 500), 15)
    texts = [entry.text for entry in chance.sample(phrases, run.size(SAMPLES, 50))]
    terms = entries(run.size(TERMS, 500), 2)

    def p95_ms(work: Callable[[str], object]) -> float:
        return percentile([timed(work, text)[1] for text in texts], 95)

    with TemporaryDirectory() as folder, open_engine() as engine:
        memory = engine.translation.memory
        for suffix in "csv", "tmx", "xlsx":
            path = Path(folder, f"memory.{suffix}")
            write_file(path, phrases)
            started_s = time.perf_counter()
            memory.remember_all(read_file(path).entries)
            run.figure(f"Import {len(phrases):,} entries, {suffix}, s", ms_since(started_s) / 1000)
        lookup_ms = p95_ms(lambda text: memory.lookup("en", "de", text, KEY))
        run.figure("Look one up: p95, ms", lookup_ms, at_most=0.2)

        memory.create_glossary("terms", terms, default=True)
        run.figure(f"Index {len(terms):,} terms, s", timed(memory.terms, "en", "de")[1] / 1000)
        match_ms = p95_ms(lambda text: memory.terms("en", "de").find(text))
        run.figure("Choose the glossaries and match 15 words: p95, ms", match_ms, at_most=0.2)


def over_http(run: Run) -> None:
    """Ask for remembered phrases, each for the first time, through each API."""
    entries = [
        (f"Your {item} from order {number} has left our warehouse.", f"<{item} {number}>")
        for number, item in product(range(run.size(ENTRIES, 500) // len(GOODS)), GOODS)
    ]
    ways: dict[str, Callable[[str], HttpRequest]] = {
        "POST /translate": _post,
        "POST /translate, source auto": lambda text: _post(text, "auto"),
        "POST /translate, a new connection": _post,
        "GET /translate": _get,
        "POST /v2/translate": _deepl,
    }
    count = run.size(SAMPLES, 20)
    with TemporaryDirectory() as home:
        sheet = Path(home, "entries.csv")
        write_sheet(sheet, entries)
        command("memory", "import", sheet, home=home)
        random.Random(0).shuffle(entries)
        with serve(
            only="translate", translator=T5, home=home, api_keys=KEY, phrase_cache="off"
        ) as server:
            for index, (name, make_request) in enumerate(ways.items()):
                unasked = entries[index * count : (index + 1) * count]
                reconnect = name.endswith("a new connection")
                times_ms = _request_times_ms(server.url, make_request, unasked, reconnect=reconnect)
                run.percentiles(name, times_ms, p95=3)


def write_sheet(path: Path, entries: Sequence[tuple[str, str]]) -> None:
    """Write English texts and their German translations as a CSV file that can be imported."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("en", "de"), *entries])


def _post(text: str, source: str = "en") -> HttpRequest:
    return "POST", "/translate", json.dumps({"q": text, "source": source, "target": "de"})


def _get(text: str) -> HttpRequest:
    return "GET", f"/translate?{urlencode({'q': text, 'source': 'en', 'target': 'de'})}", None


def _deepl(text: str) -> HttpRequest:
    body = {"text": [text], "source_lang": "EN", "target_lang": "DE"}
    return "POST", "/v2/translate", json.dumps(body)


def _request_times_ms(
    url: str,
    make_request: Callable[[str], HttpRequest],
    entries: Sequence[tuple[str, str]],
    *,
    reconnect: bool,
) -> list[float]:
    """Time each request with `http.client`, since httpx would take as long as the server does."""
    times_ms = []
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        for text, translation in entries:
            method, path, body = make_request(text)
            started_s = time.perf_counter()
            connection.request(method, path, body, HEADERS)
            reply = connection.getresponse().read()
            times_ms.append(ms_since(started_s))
            if translation.encode() not in reply:
                raise RuntimeError(f"This did not come from the memory: {reply!r}")
            if reconnect:
                connection.close()
    return times_ms
