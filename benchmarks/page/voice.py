"""From the end of speech at the page's microphone to its loudspeaker, beside a bare socket."""

import asyncio
import base64
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from playwright.sync_api import Page

from benchmarks.caller import BEFORE_S, GIVE_UP_S, calling
from benchmarks.clips import Clip, chosen_clips, clips_parser
from benchmarks.page.chromium import chromium, gauged, put_on_microphone
from benchmarks.report import Report, percentile
from benchmarks.serving import serving
from benchmarks.voice import INSTRUCTIONS
from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, resample

RATE, FRAME_MS = 24_000, 20
ENOUGH_S = 1.0  # of the reply; a gap within it counts as waiting


async def over_socket(url: str, clips: Sequence[Clip]) -> list[float | None]:
    waits_ms = []
    for clip in clips:
        async with calling(url, INSTRUCTIONS, clip.language) as caller:
            exchange = await caller.say(clip, ENOUGH_S)
        waits_ms.append(exchange.latency_ms)
    return waits_ms


def in_page(url: str, clips: Sequence[Clip]) -> list[float | None]:
    waits_ms = []
    with TemporaryDirectory() as folder, chromium(file := Path(folder, "mic.wav")) as browser:
        page = gauged(browser)
        for clip in clips:
            put_on_microphone(file, clip.samples(), BEFORE_S)
            page.goto(url)
            page.get_by_role("button", name="Microphone").click()
            waits_ms.append(_wait_ms(page, clip))
    return waits_ms


def _wait_ms(page: Page, clip: Clip) -> float | None:
    end_s = clip.speech_end_s or len(clip.samples()) / LISTENING_RATE
    listen = """async ([speechMs, enoughMs, giveUpMs]) => {
      const replyMs = () => gauges.played.reduce((sum, chunk) =>
        sum + chunk.lengthMs * (chunk.arrivedAt > gauges.sent[0].at + speechMs), 0);
      const giveUpAt = performance.now() + speechMs + giveUpMs;
      while (replyMs() < enoughMs && performance.now() < giveUpAt)
        await new Promise((resolve) => setTimeout(resolve, 250));
      return JSON.stringify(gauges);
    }"""
    times_ms = [(BEFORE_S + end_s) * 1000, ENOUGH_S * 1000, GIVE_UP_S * 1000]
    gauges = json.loads(page.evaluate(listen, times_ms))
    spoken_at = _spoken_at(gauges["sent"], clip, end_s) - gauges["microphoneMs"]
    chunks = [chunk for chunk in gauges["played"] if chunk["arrivedAt"] > spoken_at]
    due_ms = np.cumsum([0, *(chunk["lengthMs"] for chunk in chunks)])
    onsets_ms = [
        due + c["onsetMs"] for due, c in zip(due_ms, chunks, strict=False) if c["onsetMs"] >= 0
    ]
    if not onsets_ms:
        return None
    starts = [
        c["startMs"] - due for due, c in zip(due_ms, chunks, strict=False) if due < ENOUGH_S * 1000
    ]
    return float(chunks[0]["heardAt"] + max(starts) - starts[0] + onsets_ms[0] - spoken_at)


def _spoken_at(sent: list[dict[str, Any]], clip: Clip, end_s: float) -> float:
    """Finds the clip in what the page sent, and so when the page had its last spoken sample."""
    data = b"".join(base64.b64decode(json.loads(frame["text"])["audio"]) for frame in sent)
    heard, said = wire.decode(data, "pcm16"), resample(clip.samples(), LISTENING_RATE, RATE)
    size = len(heard) + len(said)
    likeness = np.fft.irfft(np.fft.rfft(heard, size) * np.fft.rfft(said, size).conj(), size)
    end_ms = (int(np.argmax(np.abs(likeness[: len(heard)]))) / RATE + end_s) * 1000
    # A frame may be sent late, but never before its end, so the promptest nearby sets the clock.
    last = int(end_ms // FRAME_MS)
    nearby = range(max(last - 5, 0), min(last + 5, len(sent)))
    return float(min(sent[index]["at"] - (index + 1) * FRAME_MS for index in nearby) + end_ms)


def main() -> None:
    clips, report = chosen_clips(clips_parser(__doc__).parse_args()), Report()
    clips.insert(0, min(clips, key=lambda clip: len(clip.samples())))  # to warm each server up
    # Two servers, or the second run would find the first one's prompts in the cache.
    with serving() as server:
        socket_ms = asyncio.run(over_socket(server.realtime_url, clips))[1:]
    with serving() as server:
        page_ms = in_page(server.url, clips)[1:]
    for clip, *waits_ms in zip(clips[1:], socket_ms, page_ms, strict=True):
        print(clip.path.name, *(ms and round(ms) for ms in waits_ms), file=sys.stderr)
    pairs = [(a, b) for a, b in zip(socket_ms, page_ms, strict=True) if a and b]
    report.figure("Clips that both answered", len(pairs), at_least=len(socket_ms))
    report.figure("Socket: p50, ms", bare_ms := percentile([a for a, _ in pairs], 50))
    report.figure("Page: p50, ms", percentile([b for _, b in pairs], 50), at_most=bare_ms + 80)
    report.figure(
        "Page less socket, clip by clip: p50, ms",
        percentile([b - a for a, b in pairs], 50),
        at_most=80,
    )
    report.exit()


if __name__ == "__main__":
    main()
