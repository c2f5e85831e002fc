"""A caller's latency while documents and long lists are translated, and the rate that they keep."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from benchmarks import contracts
from benchmarks.calls import ENOUGH_S
from benchmarks.clips import chosen_clips, clips_parser
from benchmarks.report import Report
from benchmarks.sentences import add_sample_and_model
from benchmarks.serving import VOICE_AGENT, serving
from benchmarks.voice import measure

PAGES, SENTENCES, ALONE_S = 20, 250, 15.0


class Chore:
    """One request, sent again as soon as it is answered."""

    def __init__(self, name: str, send: Callable[[], httpx.Response]) -> None:
        self.name, self._send = name, send
        self._runs_s: list[tuple[float, float]] = []

    def once(self) -> None:
        started_s = time.perf_counter()
        self._send().raise_for_status()
        self._runs_s.append((started_s, time.perf_counter()))

    def per_minute(self, start_s: float, end_s: float) -> float:
        """A run that lies partly outside counts in proportion."""
        done = sum(max(min(b, end_s) - max(a, start_s), 0) / (b - a) for a, b in self._runs_s)
        return 60 * done / (end_s - start_s)


@contextmanager
def repeating(chores: Sequence[Chore]) -> Iterator[None]:
    enough = threading.Event()

    def repeat(chore: Chore) -> None:
        while not enough.is_set():
            chore.once()

    with ThreadPoolExecutor() as threads:
        outcomes = threads.map(repeat, chores)
        try:
            yield
        finally:
            enough.set()
        list(outcomes)


def main() -> None:
    parser = clips_parser(__doc__)
    add_sample_and_model(parser)
    args, report = parser.parse_args(), Report()
    clips, pair = chosen_clips(args), {"source": "en", "target": args.to}
    files = {
        "file": ("a.docx", contracts.word_file(contracts.paragraphs(args.sample.sources, PAGES)))
    }
    texts = pair | {"q": args.sample.sources[-SENTENCES:]}

    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"QUICKTURN_HOME": home, "QUICKTURN_PHRASE_CACHE": "off"}
        with (
            serving(*VOICE_AGENT, "--translator", args.model) as server,
            httpx.Client(base_url=server.url, timeout=600) as client,
        ):
            chores = [
                Chore("Documents", lambda: client.post("/translate_file", files=files, data=pair)),
                Chore("Lists", lambda: client.post("/translate", json=texts)),
            ]
            for chore in chores:
                chore.once()
            idle = measure(server.realtime_url, clips, ENOUGH_S)
            with repeating(chores):
                started_s = time.perf_counter()
                time.sleep(ALONE_S)
                joined_s = time.perf_counter()
                beside = measure(server.realtime_url, clips, ENOUGH_S)
                ended_s = time.perf_counter()

    limits = {"p50, ms": 1.25 * idle["p50, ms"], "turns missed": 0}
    for name, value in idle.items():
        report.figure(f"Idle: {name}", value)
        report.figure(f"Beside bulk work: {name}", beside[name], at_most=limits.get(name))
    for chore in chores:
        report.figure(f"{chore.name} a minute, alone", own := chore.per_minute(started_s, joined_s))
        share = 100 * chore.per_minute(joined_s, ended_s) / own
        report.figure(f"{chore.name} beside the caller, % of that", share, at_least=20)
    report.exit()


if __name__ == "__main__":
    main()
