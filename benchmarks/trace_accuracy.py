"""The server's parts of each wait, added up, against the client's own clock.

The client sends no reports, as a report makes the two equal by charging the rest to the network.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from http.client import HTTPConnection

import httpx

from benchmarks.caller import BEFORE_S, calling
from benchmarks.clips import Clip, chosen_clips, clips_parser
from benchmarks.report import Report, percentile
from benchmarks.serving import VOICE_AGENT, serving
from benchmarks.voice import INSTRUCTIONS
from tests.harness.realtime_client import Event, RealtimeClient, over_socket

TARGET_PERCENT = 5
Pair = tuple[float, float]  # the server's and the client's milliseconds


def requests(clip: Clip) -> dict[str, httpx.Request]:
    chat = {"messages": [{"role": "user", "content": clip.text}], "max_tokens": 8, "stream": True}
    order = {"q": clip.text, "source": "en", "target": "de", "cache": False}
    upload = {"file": (clip.path.name, clip.path.read_bytes())}
    return {
        "Chat, first token": httpx.Request("POST", "/v1/chat/completions", json=chat),
        "Speech, first audio": httpx.Request("POST", "/v1/audio/speech", json={"input": clip.text}),
        "Transcription": httpx.Request("POST", "/v1/audio/transcriptions", files=upload),
        "Translation": httpx.Request("POST", "/translate", json=order),
    }


def over_http(url: str, asked: Sequence[httpx.Request]) -> Iterator[Pair]:
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        for request in asked:
            body, headers = request.read(), dict(request.headers)
            started = time.perf_counter()
            connection.request("POST", request.url.path, body, headers)
            (response := connection.getresponse()).read(1)
            waited_ms = (time.perf_counter() - started) * 1000
            if response.read() and response.status != 200:
                raise SystemExit(f"{request.url} answered {response.status}.")
            parts = dict(p.split(";dur=") for p in response.headers["server-timing"].split(", "))
            yield sum(float(ms) for name, ms in parts.items() if name != "total"), waited_ms
            time.sleep(0.05)


async def spoken(url: str, clip: Clip) -> tuple[Pair, Pair] | None:
    """From where the server says that the speech ended, and from where the manifest does."""
    seen: dict[str, Event] = {}

    @asynccontextmanager
    async def tapped(url: str) -> AsyncIterator[RealtimeClient]:
        async def receive() -> Event:
            event = await untapped()
            seen[event["type"]] = event
            return event

        async with over_socket(url) as link:
            untapped, vars(link)["receive"] = link.receive, receive
            yield link

    async with calling(url, INSTRUCTIONS, clip.language, tapped) as caller:
        exchange = await caller.say(clip, enough_s=0.3)
    if exchange.cut_off or not (exchange.audio and clip.speech_end_s):
        return None
    parts_ms = sum(seen["quickturn.turn.timing"]["stages_ms"].values())
    labelled_ms = (exchange.audio[0][0] - exchange.speech_end) * 1000
    stated_ms = seen["input_audio_buffer.speech_stopped"]["audio_end_ms"]
    later_ms = stated_ms - (BEFORE_S + clip.speech_end_s) * 1000
    return (parts_ms, labelled_ms - later_ms), (parts_ms, labelled_ms)


def show(report: Report, name: str, pairs: Sequence[Pair]) -> None:
    errors = [100 * abs(server - client) / client for server, client in pairs]
    report.figure(f"{name}: the server's p50, ms", percentile([s for s, _ in pairs], 50))
    report.figure(f"{name}: the client's p50, ms", percentile([c for _, c in pairs], 50))
    report.figure(f"{name}: p50 error, %", percentile(errors, 50), at_most=TARGET_PERCENT)
    report.figure(f"{name}: worst of {len(errors)}, %", max(errors))


def main() -> None:
    clips, report = chosen_clips(clips_parser(__doc__).parse_args()), Report()
    with serving(*VOICE_AGENT, "--translator", "google-t5/t5-small") as server:
        asked = [requests(clip) for clip in [clips[-1], *clips]]  # the first loads the model
        for name in asked[0]:
            show(report, name, list(over_http(server.url, [each[name] for each in asked]))[1:])
        turns = [turn for clip in clips if (turn := asyncio.run(spoken(server.realtime_url, clip)))]
    show(report, "Voice, detected end", [detected for detected, _ in turns])
    show(report, "Voice, labelled end", [labelled for _, labelled in turns])
    report.exit()


if __name__ == "__main__":
    main()
