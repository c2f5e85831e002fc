import asyncio
import base64
import re
import threading

import numpy as np
import pysubs2
import pytest
from playwright.sync_api import expect

from quickturn.audio.files import read_audio
from quickturn.interpreting.interpreter import Interpreter
from quickturn.lab.probe.proxy import Proxy
from tests.harness.browser import put_on_microphone
from tests.server.page.using import Frames, button, downloaded, until
from tests.support import SHARED_DATA, needs_shared

SENTENCE = "The house is near the beach."
HEARD, TRANSLATED = re.compile("house|beach"), re.compile("casa|praia")
LATE_MICROPHONE = """const { promise, resolve } = Promise.withResolvers();
const { getUserMedia } = MediaDevices.prototype;
window.allowMicrophone = resolve;
MediaDevices.prototype.getUserMedia = function (wanted) {
  return promise.then(() => getUserMedia.call(this, wanted));
};"""
WATCH_TAIL = """new MutationObserver(() => {
  const tail = document.querySelector(".tentative:not(:empty)");
  if (tail) window.tailColours = [tail, tail.parentNode].map((n) => getComputedStyle(n).color);
}).observe(document, { subtree: true, childList: true });"""


@pytest.fixture
def open_booth(open_page):
    def open_booth(url, spoken="en", target="pt"):
        page = open_page(f"{url}/#interpret", WATCH_TAIL)
        page.get_by_label("Spoken language").select_option(spoken)
        page.get_by_label("Translate into").select_option(target)
        return page

    return open_booth


@pytest.mark.slow
def test_speech_is_captioned_in_two_languages_and_saved_as_subtitles(
    open_booth, shop, speak, serious_findings
):
    speak(SENTENCE, before_s=1)
    frames = Frames(page := open_booth(shop))
    button(page, "Start").click()
    expect(page.locator(".heard .lines")).to_contain_text(HEARD)
    expect(page.locator(".translated .lines")).to_contain_text(TRANSLATED)
    button(page, "Stop").click()
    expect(button(page, "Start")).to_be_visible()
    # A slow machine may skip every guess, and then there was no tail to dim.
    guessed = any(event.get("text") for event in frames.received if "tentative" in event["type"])
    assert len(set(page.evaluate("window.tailColours ?? []"))) == 2 * guessed
    assert serious_findings(page) == []

    name, data = downloaded(page, button(page, "Export SRT"))
    cues = pysubs2.SSAFile.from_string(data.decode(), "srt")
    original, translation = ([c.plaintext.split("\n")[row] for c in cues] for row in (0, -1))
    assert name.endswith(".srt")
    assert HEARD.search(" ".join(original)) and TRANSLATED.search(" ".join(translation))
    assert 0 < cues[0].start < cues[-1].end


@pytest.mark.slow
def test_a_shared_tab_is_captioned(open_booth, shop, speak, microphone_file):
    speak(SENTENCE)
    page = open_booth(shop, target="")
    with page.expect_popup() as popup:
        page.evaluate("open().document.title = 'Meeting'")
    button(page, "Shared tab").click()
    button(page, "Start").click()
    expect(page.locator(".interpret .state")).to_have_text("Listening")
    until(page, lambda: page.evaluate("gauges.sent.length"))
    play = """async (base64) => {
      const context = new AudioContext(), source = context.createBufferSource();
      const bytes = Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));
      source.buffer = await context.decodeAudioData(bytes.buffer);
      source.connect(context.destination);
      source.start();
    }"""
    popup.value.evaluate(play, base64.b64encode(microphone_file.read_bytes()).decode())
    expect(page.locator(".heard .lines")).to_contain_text(HEARD)
    expect(page.locator(".translated")).to_be_hidden()


@pytest.mark.slow
def test_what_is_said_during_a_break_is_captioned_afterwards(open_booth, shop, speak, monkeypatch):
    held, real = threading.Event(), Interpreter.open

    async def open_late(*arguments):
        while held.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return await real(*arguments)

    speak(SENTENCE, before_s=0.2)
    monkeypatch.setattr(Interpreter, "open", open_late)
    with Proxy(shop) as proxy:
        page = open_booth(proxy.url)
        page.evaluate(f"() => {{ {LATE_MICROPHONE} }}")
        button(page, "Save data").click()
        button(page, "Start").click()
        expect(page.locator(".interpret .state")).to_have_text("Listening")
        held.set()
        proxy.cut()
        expect(page.locator(".interpret .state")).to_have_text("Reconnecting…")
        page.evaluate("allowMicrophone()")
        page.wait_for_timeout(2000)
        held.clear()
        expect(page.locator(".translated .lines")).to_contain_text(TRANSLATED)


@needs_shared
@pytest.mark.slow
def test_the_translation_is_spoken_if_asked(open_booth, shop, microphone_file):
    portuguese = read_audio(SHARED_DATA / "speech-x-en" / "fleurs-pt-007.flac")
    put_on_microphone(microphone_file, np.concatenate([*portuguese]))
    page = open_booth(shop, "pt", "en")
    button(page, "Speak").click()
    button(page, "Start").click()
    until(page, lambda: any(chunk["onsetMs"] >= 0 for chunk in page.evaluate("gauges.played")))
    expect(page.locator(".translated .committed").first).not_to_be_empty()
