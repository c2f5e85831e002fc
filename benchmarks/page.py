"""The web app in Chromium: its weight, its feedback, the pace of its words and its layout shift."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import Browser, Locator, Page, expect

from benchmarks.corpora import recordings
from benchmarks.processes import ASR, LLM, OCR, VOICE, firefox_models, pull_model, serve
from benchmarks.run import Run, Unavailable, percentile
from quickturn.lab.probe.proxy import Proxy
from tests.harness.browser import CHROMIUM, chromium, gauged, put_on_microphone
from tests.harness.bursty_server import bursty

SETTLE_MS = 250
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 700}}
MESSAGES = (  # shorter than their correction, as long, and longer
    "We are sorry for the delay.",
    "We are very sorry for the delay, and your order left our warehouse today.",
    "We are sorry. Order #A-10293 left our warehouse today, and we will refund $15.00 to you.",
)
# The later of the first frame with a change, and the browser's own time to the next paint.
FEEDBACK_SCRIPT = """async (settleMs) => {
  const { at, ms } = await next;
  await new Promise((resolve) => setTimeout(resolve, settleMs));
  const paints = gauges.paints.filter((paint) => Math.abs(paint.at - at) < 1);
  return Math.max(ms, ...paints.map(({ duration }) => duration));
}"""


def web_app(run: Run) -> None:
    """Measure the page with the local chat model, and then with one that streams in bursts."""
    if not CHROMIUM:
        raise Unavailable("Chromium is not installed")
    pull_model(OCR)
    portuguese = next(clip for clip in recordings(run, "speech-x-en") if clip.language == "pt")
    settings: dict[str, Any] = {
        "asr": ASR,
        "voice": VOICE,
        "translator": firefox_models(run),
        "fillers": False,
    }
    expect.set_options(timeout=30_000)
    with TemporaryDirectory() as folder, bursty() as remote_url:
        microphone = Path(folder, "microphone.wav")
        put_on_microphone(microphone, portuguese.samples())
        with chromium(microphone) as browser:
            with serve(llm=LLM, **settings) as server:
                _measure_first_load(run, browser, server.url)
                _measure_feedback(run, browser, server.url)
            with serve(llm=remote_url, remote=remote_url, **settings) as server:
                _measure_pace(run, browser, server.url)
                _measure_layout_shift(run, browser, server.url)


def _measure_first_load(run: Run, browser: Browser, url: str) -> None:
    page = gauged(browser)
    sizes: list[float] = []
    devtools = page.context.new_cdp_session(page)
    devtools.send("Network.enable")
    devtools.on("Network.loadingFinished", lambda done: sizes.append(done["encodedDataLength"]))
    with Proxy(url, "4g") as proxy:
        page.goto(proxy.url)
        page.get_by_label("Type a message").wait_for()
        run.figure("First load on 4G, until it can be used, ms", page.evaluate("performance.now()"))
        page.evaluate("navigator.serviceWorker.ready")  # it starts once every view has come
        page.close()
    run.figure("First load, with headers, kB", sum(sizes) / 1000, at_most=150)


def _measure_feedback(run: Run, browser: Browser, url: str) -> None:
    times_ms = defaultdict(list)
    for _ in range(run.size(2, 1)):
        page = gauged(browser)
        page.goto(url)
        for action, ms in _tour(page):
            times_ms[action].append(ms)
        page.close()
    all_ms = [ms for of_action in times_ms.values() for ms in of_action]
    run.figure(f"Feedback: p50 of {len(all_ms)} actions, ms", percentile(all_ms, 50))
    for action in sorted(times_ms, key=lambda action: max(times_ms[action]))[-5:]:
        run.figure(f"Feedback: slowest of '{action}', ms", max(times_ms[action]), at_most=50)


def _tour(page: Page) -> Iterator[tuple[str, float]]:
    """Use the controls of all four views, and yield each action with its feedback time."""

    def control(name: str, role: Any) -> Locator:
        return page.get_by_role(role, name=name, exact=True).last

    def click(*names: str, role: str = "button") -> Iterator[tuple[str, float]]:
        for name in names:
            yield f"{page.title().split()[0]}: {name}", _feedback_ms(page, control(name, role))

    def press(name: str, text: str, key: str) -> tuple[str, float]:
        control(name, "textbox").fill(text)
        return f"{name}: {key}", _feedback_ms(page, control(name, "textbox"), key)

    yield press("Type a message", "Where is my parcel?", "Enter")
    yield from click("Stop", "Edit", "Send", "Read aloud", "New chat", "Microphone", "Microphone")

    yield from click("Translate", role="link")
    yield press("Write your reply", "Your parcel left toda", "y")
    yield press("Write your reply", "Your parcel left today.", "Enter")
    expect(page.locator(".message[aria-busy=false]")).to_be_visible()
    yield from click("Copy", "Correct the translation", "Save to memory", "Swap languages")
    yield from click("Swap languages", "Glossary and memory", "Memory", "Recent", "Close")
    page.locator(".mine input[type=file]").set_input_files(
        {"name": "label.jpg", "mimeType": "image/jpeg", "buffer": _phone_photo()}
    )
    yield from click("Translate into Portuguese", "New conversation", "Undo")
    expect(page.locator(".picture[aria-busy=false]")).to_be_visible()

    yield from click("Interpret", role="link")
    yield from click("Both ways", "Start", "Stop")
    yield from click("Latency", role="link")
    yield from click("5 min")
    yield "Latency: a request", _feedback_ms(page, page.locator(".trace summary").first)


def _feedback_ms(page: Page, control: Locator, key: str = "") -> float:
    """Click a control or press a key in it, and time the frame that shows the change."""
    control.hover()
    page.wait_for_timeout(SETTLE_MS)
    watch = "(type) => { window.next = gauges.feedback(type); }"
    if key:
        page.evaluate(watch, "keydown")
        control.press(key)
    else:
        page.evaluate(watch, "click")
        control.click()
    return float(page.evaluate(FEEDBACK_SCRIPT, SETTLE_MS))


def _phone_photo() -> bytes:
    image = Image.new("RGB", (4000, 3000), "white")
    ImageDraw.Draw(image).text((400, 1200), "Keep this side up", "black", font_size=300)
    file = io.BytesIO()
    image.save(file, "JPEG")
    return file.getvalue()


def _measure_pace(run: Run, browser: Browser, url: str) -> None:
    page = gauged(browser)
    page.goto(url)
    page.get_by_role("button", name="Read aloud").click()
    page.evaluate("gauges.watchWords()")
    _ask(page, "Where is my parcel?")
    arrivals_ms = np.diff(page.evaluate("gauges.deltas")).tolist()
    gaps_ms = np.diff(page.evaluate("gauges.words")).tolist()
    page.close()
    run.percentiles("Gaps between tokens as they arrive", arrivals_ms)
    run.percentiles("Gaps between displayed words", gaps_ms, p95=2 * percentile(gaps_ms, 50))


def _measure_layout_shift(run: Run, browser: Browser, url: str) -> None:
    scenes: dict[str, Callable[[Page], None]] = {
        "talk": _chat,
        "translate": _translate_with_corrections,
        "interpret": _caption,
    }
    for screen in run.sample(list(SCREENS), 1):
        for view, scene in scenes.items():
            page = gauged(browser, viewport=SCREENS[screen])
            page.goto(f"{url}/#{view}")
            scene(page)
            shift = 1000 * page.evaluate("gauges.shifted")
            run.figure(f"Layout shift, {view} on a {screen}, thousandths", shift, at_most=50)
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


def _translate_with_corrections(page: Page) -> None:
    for count, message in enumerate(MESSAGES, 1):
        _send(page, "Write your reply", message)
        expect(page.locator(".message[aria-busy=false]")).to_have_count(count)
    expect(page.locator(".corrected").first).to_be_attached()


def _caption(page: Page) -> None:
    page.get_by_role("button", name="Start").click()
    page.locator(".translated p[aria-busy=false]").first.wait_for()
