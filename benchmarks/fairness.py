"""One workspace's short request and one-line job, beside another's flood and long jobs."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import cycle
from multiprocessing import get_context

from benchmarks.corpora import news, news_pages, short_messages, write_docx
from benchmarks.processes import RunningServer, firefox_models, serve, translation_only
from benchmarks.run import Run, percentile, timed
from benchmarks.translation import message_latency_ms

PAIR = {"source": "en", "target": "pt"}
QUIET = {"authorization": "Bearer quiet"}
BUSY = {"authorization": "Bearer busy"}
LONG_JOBS = 3
FLOOD_CLIENTS = 96  # more than the server takes at once
REFUSED_PAUSE_S = 0.1  # it ignores `Retry-After`
SETTLING_S = 4
MESSAGES_PER_JOB = 10


def beside_flood(run: Run) -> None:
    """Time messages and small jobs alone, and then while another key sends all that it can."""
    messages = short_messages(run)[: run.size(60, 3)]
    # Equal files would share their sentences' translations, and end early.
    documents = [write_docx(news_pages(run, run.size(200, 3) + n)) for n in range(LONG_JOBS)]
    settings = translation_only(firefox_models(run), "pt")
    with (
        serve(**settings, api_keys="quiet,busy") as server,
        # The flood's threads must not share an interpreter with the one that keeps the time.
        ProcessPoolExecutor(1, get_context("spawn")) as process,
    ):
        server.http.headers.update(QUIET)
        process.submit(_flood, server.url, news(run), 0).result()
        _one_line_job(server, messages[0])
        idle_ms, idle_jobs_s = _measure(server, messages, run.size(5, 0))

        for document in documents:
            server.post("/jobs", files={"file": ("a.docx", document)}, data=PAIR, headers=BUSY)
        measured_s = run.size(15, 1)
        flood = process.submit(_flood, server.url, news(run), SETTLING_S + measured_s + 1)
        time.sleep(SETTLING_S)
        busy_ms, busy_jobs_s = _measure(server, messages, measured_s)
        jobs = server.http.get("/jobs", headers=BUSY).json()["jobs"]
        statuses = flood.result()

    run.percentiles("A message alone", idle_ms)
    run.percentiles("A message beside the flood", busy_ms)
    for rank in 50, 95:
        ratio = percentile(busy_ms, rank) / percentile(idle_ms, rank)
        run.figure(f"Beside the flood over alone, p{rank}", ratio, at_most=3)
    run.figure("A one-line job alone, slowest, s", max(idle_jobs_s))
    run.figure("A one-line job beside the flood, slowest, s", max(busy_jobs_s), at_most=5)
    running = sum(job["status"] == "running" for job in jobs)
    run.figure("Long jobs still running at the end", running, at_least=LONG_JOBS)
    run.figure("The flood's requests, served", statuses[200])
    run.figure("The flood's requests, refused", statuses[429] + statuses[503])


def _measure(
    server: RunningServer, messages: Sequence[str], seconds: float
) -> tuple[list[float], list[float]]:
    """Return the milliseconds of messages, and the seconds of a job after every few of them."""
    until_s = time.monotonic() + seconds
    messages_ms: list[float] = []
    jobs_s: list[float] = []
    for message in cycle(messages):
        if len(messages_ms) % MESSAGES_PER_JOB == 0:
            jobs_s.append(timed(_one_line_job, server, message)[1] / 1000)
        messages_ms.append(message_latency_ms(server, message, "pt"))
        if time.monotonic() > until_s:
            break
    return messages_ms, jobs_s


def _one_line_job(server: RunningServer, line: str) -> None:
    job = server.post("/jobs", files={"file": ("a.txt", line.encode())}, data=PAIR).json()
    server.http.get(f"/jobs/{job['id']}/result", params={"wait": 60}).raise_for_status()


def _flood(url: str, sentences: Sequence[str], seconds: float) -> Counter[int]:
    """Send three sentences at a time from many clients, and count the answers by status."""
    until_s = time.monotonic() + seconds

    def send(client: int) -> Counter[int]:
        statuses = Counter[int]()
        own = cycle(sentences[client::FLOOD_CLIENTS])
        with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
            while time.monotonic() < until_s:
                text = " ".join(next(own) for _ in range(3))
                connection.request("POST", "/translate", json.dumps({"q": text} | PAIR), BUSY)
                with connection.getresponse() as response:
                    response.read()
                statuses[response.status] += 1
                if response.status != 200:
                    time.sleep(REFUSED_PAUSE_S)
        return statuses

    with ThreadPoolExecutor(FLOOD_CLIENTS) as threads:
        return sum(threads.map(send, range(FLOOD_CLIENTS)), Counter[int]())
