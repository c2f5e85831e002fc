"""Files: a long document as a job, a message beside it, and reading and translating images."""

import html
import json
import time
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from playwright.sync_api import sync_playwright

from benchmarks.corpora import news_pages, read_docx, read_table, short_messages, write_docx
from benchmarks.processes import (
    OCR,
    RunningServer,
    firefox_models,
    open_engine,
    pull_model,
    run_peer,
    serve,
    translation_only,
)
from benchmarks.run import Run, Unavailable, ms_since, percentile, timed
from benchmarks.translation import message_latency_ms
from tests.harness.browser import CHROMIUM

ReadImages: TypeAlias = list[tuple[list[str], float]]  # each image's lines and milliseconds

PAIR = {"source": "en", "target": "pt"}
CHAT_MESSAGES = (
    "Hello, I ordered a blue jacket last week and it has not arrived yet.",
    "I am sorry to hear that. Could you send me your order number?",
    "Sure, it is A-10293. I need it before Friday because I am going on a trip.",
    "Thank you. The parcel left our warehouse on Monday and is now at the local depot.",
    "Can you deliver it to my office instead?",
    "Yes, we can change the address for free. The driver will call you tomorrow morning.",
    "Great, thanks for your help!",
)
CHAT_STYLE = """
body { margin: 0; font: 16px/1.35 Arial, sans-serif; background: #eef0f3; color: #15171a }
header { background: #1f5fd0; color: white; padding: 14px 16px }
h1 { margin: 0; font-size: 22px } small { font-size: 13px }
main { display: flex; flex-direction: column; gap: 12px; padding: 14px }
p { margin: 0; padding: 10px 14px; border-radius: 16px; max-width: 72%; background: white;
    align-self: start }
p:nth-of-type(even) { align-self: end; background: #d3f5c4 }
time { align-self: center; font-size: 12px; color: #666 }
nav { display: flex; gap: 12px; padding: 0 14px }
b { flex: 1; padding: 12px; text-align: center; border-radius: 8px; background: #e2531b;
    color: white }
"""


class JobTimes(NamedTuple):
    """The cost of one job."""

    total_s: float  # from the upload to the end of the download
    key_terms_s: float
    peak_mb: float


def long_document(run: Run) -> None:
    """Translate 100 pages as a job, against 10 pages and against the engine's bulk rate."""
    settings = translation_only(firefox_models(run), "pt")
    pages = run.size(10, 1)
    few = news_pages(run, pages)
    many = news_pages(run, 10 * pages)
    with open_engine(**settings) as engine:

        def as_plain_text_s() -> float:
            return timed(lambda: engine.translate(many, source="en", to="pt"))[1] / 1000

        engine.translate("Good morning.", source="en", to="pt")
        # Before and after, so that a drift in the machine's speed falls on both.
        before_s = as_plain_text_s()
        long = _job_on_new_server(settings, many)
        plain_s = (before_s + as_plain_text_s()) / 2
    short = _job_on_new_server(settings, few)

    for count, job in (pages, short), (10 * pages, long):
        run.figure(f"{count} pages: time, s", job.total_s)
        run.figure(f"{count} pages: until the key terms, s", job.key_terms_s)
        run.figure(f"{count} pages: the server's peak memory, MB", job.peak_mb)
    run.figure("Time, long over short", long.total_s / short.total_s, at_most=11)
    run.figure("Memory, long over short", long.peak_mb / short.peak_mb, at_most=2)
    run.figure("The long one as plain text, in process, s", plain_s)
    run.figure("The job's rate, % of that", 100 * plain_s / long.total_s, at_least=80)


def _job_on_new_server(settings: dict[str, Any], paragraphs: Sequence[str]) -> JobTimes:
    with serve(**settings) as server:
        _run_job(server, ["Good morning."])
        return _run_job(server, paragraphs)


def _run_job(server: RunningServer, paragraphs: Sequence[str]) -> JobTimes:
    files = {"file": ("a.docx", write_docx(paragraphs))}
    key_terms_s = 0.0
    peak_mb = 0.0
    started_s = time.perf_counter()
    job = server.post("/jobs", files=files, data=PAIR).json()
    while job["status"] in ("queued", "running"):
        job = server.http.get(f"/jobs/{job['id']}", params={"wait": 0.25}).json()
        peak_mb = max(peak_mb, server.memory_mb())
        if job["terms"] and not key_terms_s:
            key_terms_s = time.perf_counter() - started_s
    result = server.http.get(f"/jobs/{job['id']}/result").raise_for_status().content
    total_s = time.perf_counter() - started_s
    if len(read_docx(result)) != len(paragraphs):
        raise RuntimeError("The translation has another number of paragraphs.")
    return JobTimes(total_s, key_terms_s, peak_mb)


def beside_job(run: Run) -> None:
    """Time short messages while a long Word file is uploaded, translated and written."""
    messages = short_messages(run)[: run.size(60, 3)]
    files = {"file": ("a.docx", write_docx(news_pages(run, run.size(100, 3))))}
    with serve(**translation_only(firefox_models(run), "pt")) as server:
        server.translate(messages[0], "pt")
        alone_ms = [message_latency_ms(server, message, "pt") for message in messages]
        beside_ms = []
        with ThreadPoolExecutor() as threads:
            job = threads.submit(server.post, "/translate_file", files=files, data=PAIR)
            for message in cycle(messages):
                if job.done():
                    break
                beside_ms.append(message_latency_ms(server, message, "pt"))
        job.result()
    for name, latencies_ms in ("Alone", alone_ms), ("Beside the job", beside_ms):
        run.percentiles(name, latencies_ms)
        run.figure(f"{name}: slowest, ms", percentile(latencies_ms, 100))


def ocr(run: Run) -> None:
    """Read labelled images from their bytes, and have RapidOCR read them at its defaults."""
    manifest = run.path("images/manifest.tsv")
    rows = run.sample(read_table(manifest))
    files = [manifest.parent / row["file"] for row in rows]
    labels = [[line for line in row["text"].split(" | ") if line] for row in rows]
    run.figure("Labelled lines", sum(map(len, labels)))

    ours = _read_images(files)
    our_ms = [ms for _, ms in ours]
    our_lines = _lines_found(labels, ours)
    run.figure("quickturn: p50, ms", percentile(our_ms, 50))
    run.figure("quickturn: lines read exactly", len(our_lines))

    with run_peer(run, "rapidocr") as peer:
        peer(str(files[0]))
        theirs = [peer(str(file)) for file in files]
    their_ms = [ms for _, ms in theirs]
    their_lines = _lines_found(labels, theirs)
    run.figure("RapidOCR: p50, ms", percentile(their_ms, 50))
    run.figure("RapidOCR: lines read exactly", len(their_lines), at_most=len(our_lines))
    run.figure("Lines that only RapidOCR read", len(their_lines - our_lines))
    run.figure("Times faster at p50", percentile(their_ms, 50) / percentile(our_ms, 50), at_least=2)
    run.figure("Times faster over all images", sum(their_ms) / sum(our_ms))


def _read_images(files: Sequence[Path]) -> ReadImages:
    pull_model(OCR)
    with open_engine(only="translate") as engine:

        def read(file: Path) -> list[str]:
            paragraphs = engine.read_image(file.read_bytes())
            return [line.text for paragraph in paragraphs for line in paragraph.lines]

        read(files[0])
        return [timed(read, file) for file in files]


def _lines_found(labels: Sequence[Sequence[str]], results: ReadImages) -> set[tuple[int, int]]:
    """Return the image and the number of each line that was read, ignoring spaces and widths."""

    def plain(text: str) -> str:
        return "".join(unicodedata.normalize("NFKC", text).split())

    found = set()
    for image, (lines, (read, _)) in enumerate(zip(labels, results, strict=True)):
        text = plain("".join(read))
        found |= {(image, number) for number, line in enumerate(lines) if plain(line) in text}
    return found


def screenshot(run: Run) -> None:
    """Stream the translation of a phone's screenshot over HTTP."""
    pull_model(OCR)
    files = {"file": _chat_screenshot()}
    fields = {"target": "pt", "stream": "true"}
    translator = firefox_models(run)
    rounds = []
    with serve(only="translate", translator=translator, phrase_cache="off") as server:
        for _ in range(1 + run.size(20, 1)):
            started_s = time.perf_counter()
            path = "/v1/images/translations"
            with server.http.stream("POST", path, data=fields, files=files) as reply:
                lines = reply.raise_for_status().iter_lines()
                events = [(ms_since(started_s), line) for line in lines if line]
            rounds.append([arrival_ms for arrival_ms, _ in events])
    cold, *warm = rounds
    regions = json.loads(events[-1][1].removeprefix("data: "))["regions"]
    translated = {region["text"] for region in regions if region["translation"] != region["text"]}
    exact = len(translated & set(CHAT_MESSAGES))
    run.figure("Regions", len(regions))
    run.figure("Messages read exactly, and translated", exact, at_least=len(CHAT_MESSAGES))
    run.figure("The first region: p50, ms", percentile([ms[0] for ms in warm], 50), at_most=250)
    run.figure("The last region: p50, ms", percentile([ms[-2] for ms in warm], 50), at_most=700)
    run.figure("The drawn PNG: p50, ms", percentile([ms[-1] for ms in warm], 50), at_most=700)
    run.figure("The drawn PNG on the first request, ms", cold[-1])


def _chat_screenshot() -> bytes:
    """Take a PNG of a shop's chat, as a phone would show it."""
    if not CHROMIUM:
        raise Unavailable("Chromium is not installed")
    bubbles = "".join(f"<p>{html.escape(message)}</p>" for message in CHAT_MESSAGES)
    content = (
        f"<style>{CHAT_STYLE}</style><header><h1>Customer support</h1>"
        "<small>We usually answer within a few minutes</small></header>"
        f"<main><time>Today at 14:30</time>{bubbles}</main>"
        "<nav><b>Track order</b><b>Close chat</b></nav>"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 390, "height": 844}, device_scale_factor=3)
        page.set_content(content)
        return page.screenshot(full_page=True)
