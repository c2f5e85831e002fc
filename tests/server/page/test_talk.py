import re

import httpx
import pytest
from playwright.sync_api import expect

from quickturn.engine import Engine
from quickturn.lab.probe.proxy import Proxy
from quickturn.server import limits
from quickturn.server.hosting.listener import Tls
from quickturn.server.hosting.sharing import Certificate
from tests.harness.bursty_server import PROSE, bursty
from tests.server.page.using import Frames, button, send, until
from tests.serving import running
from tests.support import MODELS

BOX, FINISHED = "Type a message", ".assistant[aria-busy=false]"
WATCH_MOUTH = """window.mouths = new Set();
new MutationObserver(([{ target }]) => mouths.add(target.dataset.viseme))
  .observe(document, { subtree: true, attributeFilter: ["data-viseme"] });"""
WATCH_REPLY = """window.shown = [];
new MutationObserver(() => {
  const words = document.querySelector(".assistant .words");
  const count = (tag) => words.querySelectorAll(tag).length;
  const now = words && [words.textContent, count("li"), count("tr")];
  if (now && now[0] !== shown.at(-1)?.[0]) shown.push(now);
}).observe(document, { subtree: true, childList: true });"""
# What a browser does to a tab in the background.
HIDE = """() => {
  Object.defineProperty(document, "hidden", { value: true });
  window.requestAnimationFrame = () => 0;
  const later = setTimeout;
  window.setTimeout = (action, ms = 0) => later(action, Math.max(ms, 1000));
  document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.fixture(scope="module")
def scripted():
    """A server whose replies are known, and come in bursts."""
    with bursty(0.1) as llm, Engine(**MODELS | {"llm": llm}) as engine, running(engine) as url:
        yield url


def in_writing(page):
    button(page, "Read aloud").click()
    return page


def test_a_spoken_question_is_answered_aloud_by_a_moving_face(
    open_page, server, speak, serious_findings
):
    speak("Tell me the capital of France.")
    frames = Frames(page := open_page(server, WATCH_MOUTH))
    button(page, "Microphone").press("Space")
    expect(page.locator(".user:not(.partial)").last).to_contain_text("France")
    expect(page.locator(FINISHED).last).to_contain_text(re.compile(r"\w+ \w+"))
    page.locator(".timing summary").last.click()
    expect(page.locator(".breakdown").last).to_contain_text("Heard on this device")
    assert any(chunk["onsetMs"] >= 0 for chunk in page.evaluate("gauges.played"))
    assert len(page.evaluate("[...mouths]")) > 2

    report = until(page, lambda: frames.of("quickturn.report"))[-1]
    assert report["first_sound_ms"] > report["client_ms"] >= 0
    until(page, lambda: httpx.get(f"{server}/traces/{report['trace_id']}").json()["reported"])
    assert serious_findings(page) == []


def test_over_tls_the_page_comes_by_http2_and_its_socket_still_works(open_page, engine, tmp_path):
    with running(engine, tls=Tls(Certificate.kept(tmp_path, []).path)) as url:
        page = in_writing(open_page(url, ignore_https_errors=True))
        assert page.evaluate("performance.getEntries()[0].nextHopProtocol") == "h2"
        frames = Frames(page)
        page.reload()
        send(page, BOX, "Say hello.")
        expect(page.locator(FINISHED).last).to_contain_text(re.compile(r"\w+"))
        assert frames.of("response.done")
        page.get_by_label(BOX).press_sequentially("And")
        until(page, lambda: len(frames.of("quickturn.typing")))
        assert "And".startswith(frames.of("quickturn.typing")[-1]["text"])


@pytest.mark.slow
def test_speech_cuts_a_reply_to_what_was_played_even_in_a_hidden_tab(open_page, scripted, speak):
    speak("Wait, I have another question.")
    frames = Frames(page := open_page(scripted))
    send(page, BOX, "Where is my parcel?")
    until(page, lambda: sum(c["lengthMs"] for c in page.evaluate("gauges.played")) > 1000)
    button(page, "Microphone").click()
    page.evaluate(HIDE)
    [cut, *_] = until(page, lambda: frames.of("conversation.item.retrieved"))
    heard = cut["item"]["content"][0]["transcript"]
    assert PROSE.startswith(heard) and len(heard) < len(PROSE)
    expect(page.locator(".assistant .words").first).to_have_text(heard)
    expect(page.locator(".assistant .foot").first).to_have_text("Interrupted")
    expect(page.locator(".assistant ~ .assistant").last).to_contain_text("parcel")


@pytest.mark.slow
def test_lists_and_tables_come_whole_and_markup_stays_text(open_page, scripted, serious_findings):
    page, message = in_writing(open_page(scripted, WATCH_REPLY)), "<img src=x><b>ways</b> &amp;"
    page.get_by_label(BOX).press_sequentially(f"{message}\n")
    expect(page.locator(".user p")).to_have_text(message)
    expect(page.locator(f"{FINISHED} pre")).to_have_text("track A-10293\ntrack --all")
    expect(page.locator(".log img, .user b")).to_have_count(0)
    shown = page.evaluate("shown")
    assert {rows for _, _, rows in shown} <= {0, 3}
    ends = {text.split()[-1] for text, items, rows in shown if items and not rows}
    assert ends <= {"days", "weeks", "month"}
    assert serious_findings(page) == []


def test_a_message_shows_before_the_server_answers_and_can_be_taken_back(open_page, scripted):
    with Proxy(scripted) as proxy:
        frames = Frames(page := in_writing(open_page(proxy.url)))
        proxy.change("offline")
        send(page, BOX, "Where is my parsel?")
        expect(page.locator(".assistant .skeleton")).to_be_visible()
        button(page, "Edit").click()
        expect(page.get_by_label(BOX)).to_have_value("Where is my parsel?")
        expect(page.locator(".line")).to_have_count(0)
        send(page, BOX, "Where is my parcel?")
        proxy.change("none")
        expect(page.locator(".assistant .words")).to_contain_text("Your parcel")
        page.keyboard.press("Escape")
        expect(page.locator(FINISHED)).to_be_visible()
    [created] = frames.of("conversation.item.create")
    assert created["item"]["content"][0]["text"] == "Where is my parcel?"


@pytest.mark.parametrize("kept_s", [60, pytest.param(0, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_reply_goes_on_after_a_change_of_network_without_repeats(
    open_page, scripted, monkeypatch, kept_s
):
    monkeypatch.setattr(limits, "RECONNECT_SECONDS", kept_s)
    with Proxy(scripted) as proxy:
        frames = Frames(page := open_page(proxy.url, WATCH_REPLY))
        send(page, BOX, "Where is my parcel?")  # spoken, so that it lasts
        until(page, lambda: sum(c["lengthMs"] for c in page.evaluate("gauges.played")) > 2000)
        proxy.change("offline")
        until(page, lambda: "quickturn_calls 0.0" in httpx.get(f"{scripted}/metrics").text)
        proxy.change("none")
        until(page, lambda: len(frames.of("response.create")) == 2)
        expect(page.locator(".assistant .words")).to_have_text(PROSE)
    lengths = [len(text) for text, _, _ in page.evaluate("shown")]
    assert lengths == sorted(lengths)
    first, *_, last = (event["session"]["id"] for event in frames.of("session.created"))
    assert (first == last) == bool(kept_s)
    assert len(frames.of("conversation.item.create")) == (1 if kept_s else 2)


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("", "Allow it in this site's settings"),
        ("NotFoundError", "Connect one"),
        ("NotReadableError", "Close any program"),
        ("insecure", "--share"),
    ],
)
def test_a_microphone_that_fails_says_what_to_do(open_page, scripted, fault, advice):
    scripts = {
        "": None,
        "insecure": "Object.defineProperty(window, 'isSecureContext', { value: false });"
        "delete Navigator.prototype.mediaDevices",
    }
    refusal = f"navigator.mediaDevices.getUserMedia = async () => {{ throw {{ name: '{fault}' }} }}"
    page = open_page(scripted, scripts.get(fault, refusal), permissions=[])
    button(page, "Microphone").click()
    expect(page.get_by_role("alert")).to_contain_text(advice)
    expect(page.get_by_role("button", name="Microphone", pressed=False)).to_be_visible()
