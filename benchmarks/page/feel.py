"""How the page feels: its weight, its feedback, the pace of its words and how still it stands."""

import argparse
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Browser, Page, expect

from benchmarks.page.feedback import tour
from benchmarks.report import Report, percentile
from benchmarks.serving import ASR, LLM, VOICE, serving
from quickturn.audio.files import read_audio
from quickturn.lab.probe.proxy import Proxy
from tests.harness.browser import chromium, gauged, put_on_microphone
from tests.harness.bursty_server import bursty

SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 700}}
MESSAGES = (  # shorter than their correction, as long, and longer
    "We are sorry for the delay.",
    "We are very sorry for the delay, and your order left our warehouse today.",
    "We are sorry. Order #A-10293 left our warehouse today, and we will refund $15.00 to you.",
)


def first_load(browser: Browser, url: str, report: Report) -> None:
    page, sizes = gauged(browser), list[float]()
    devtools = page.context.new_cdp_session(page)
    devtools.send("Network.enable")
    devtools.on("Network.loadingFinished", lambda done: sizes.append(done["encodedDataLength"]))
    with Proxy(url, "4g") as proxy:
        page.goto(proxy.url)
        page.get_by_label("Type a message").wait_for()
        usable_ms = page.evaluate("performance.now()")
        report.figure("First load on 4G, until it can be used, ms", usable_ms)
        page.evaluate("navigator.serviceWorker.ready")  # it starts once every view has come
        page.close()
    report.figure("First load, with headers, kB", sum(sizes) / 1000, at_most=150)


def feedback(browser: Browser, url: str, rounds: int, report: Report) -> None:
    times_ms = defaultdict(list)
    for _ in range(rounds):
        (page := gauged(browser)).goto(url)
        for action, ms in tour(page):
            times_ms[action].append(ms)
        page.close()
    every_ms = [ms for each in times_ms.values() for ms in each]
    report.figure(f"Feedback, p50 of {len(every_ms)} actions, ms", percentile(every_ms, 50))
    for action in sorted(times_ms, key=lambda action: max(times_ms[action]))[-5:]:
        report.figure(f"Feedback, slowest of '{action}', ms", max(times_ms[action]), at_most=50)


def pace(browser: Browser, url: str, report: Report) -> None:
    (page := gauged(browser)).goto(url)
    page.get_by_role("button", name="Read aloud").click()
    page.evaluate("gauges.watchWords()")
    _ask(page, "Where is my parcel?")
    arrivals_ms, gaps_ms = (
        np.diff(page.evaluate(f"gauges.{n}")).tolist() for n in ("deltas", "words")
    )
    page.close()
    report.figure("Gaps between tokens as they arrive, p95, ms", percentile(arrivals_ms, 95))
    report.figure("Gaps between displayed words, p50, ms", median_ms := percentile(gaps_ms, 50))
    report.figure("The same, p95, ms", percentile(gaps_ms, 95), at_most=2 * median_ms)


def stillness(browser: Browser, url: str, report: Report) -> None:
    scenes: dict[str, Callable[[Page], None]] = {
        "talk": _chat,
        "translate": _correct,
        "interpret": _caption,
    }
    for screen, viewport in SCREENS.items():
        for view, scene in scenes.items():
            (page := gauged(browser, viewport=viewport)).goto(f"{url}/#{view}")
            scene(page)
            shifted = page.evaluate("gauges.shifted")
            report.figure(
                f"Layout shift, {view} on a {screen}, thousandths", 1000 * shifted, at_most=50
            )
            page.close()


def _send(page: Page, box: str, text: str) -> None:
    page.evaluate("gauges.pauseUntilEnter()")
    page.get_by_label(box).fill(text)
    page.keyboard.press("Enter")


def _ask(page: Page, question: str) -> None:
    _send(page, "Type a message", question)
    page.locator(".assistant:last-child[aria-busy=false]").wait_for()


def _chat(page: Page) -> None:
    page.get_by_role("button", name="Read aloud").click()
    _ask(page, "What ways are there?")
    _ask(page, "Where is my parcel?")


def _correct(page: Page) -> None:
    for count in range(1, 4):
        _send(page, "Write your reply", MESSAGES[count - 1])
        expect(page.locator(".message[aria-busy=false]")).to_have_count(count)
    expect(page.locator(".corrected").first).to_be_attached()


def _caption(page: Page) -> None:
    page.get_by_role("button", name="Start").click()
    page.locator(".translated p[aria-busy=false]").first.wait_for()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("translator", help="a folder with Firefox's English and Portuguese models")
    parser.add_argument("speech", type=Path, help="a recording of a Portuguese sentence")
    parser.add_argument("--rounds", type=int, default=2, help="tours of the controls")
    args, report = parser.parse_args(), Report()
    expect.set_options(timeout=30_000)
    models = "--asr", ASR, "--voice", VOICE, "--translator", args.translator, "--no-fillers"
    with TemporaryDirectory() as folder, bursty() as remote:
        os.environ["QUICKTURN_HOME"] = folder
        put_on_microphone(
            file := Path(folder, "mic.wav"), np.concatenate([*read_audio(args.speech)])
        )
        with chromium(file) as browser:
            with serving(*models, "--llm", LLM) as server:
                first_load(browser, server.url, report)
                feedback(browser, server.url, args.rounds, report)
            with serving(*models, "--llm", remote, "--remote", remote) as server:
                pace(browser, server.url, report)
                stillness(browser, server.url, report)
    report.exit()


if __name__ == "__main__":
    main()
