"""The same turns over a socket, over G.711 and over WebRTC, taken in rotation on one server."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial

from benchmarks.caller import Exchange, calling
from benchmarks.clips import Clip, chosen_clips, clips_parser, error_rate
from benchmarks.report import Report, percentile
from benchmarks.serving import serving
from benchmarks.voice import INSTRUCTIONS, latencies
from tests.harness.realtime_client import RealtimeClient, over_socket, over_webrtc

DIALS: dict[str, Callable[[str], AbstractAsyncContextManager[RealtimeClient]]] = {
    "WebSocket": over_socket,
    "G.711": partial(over_socket, encoding="pcmu"),
    "WebRTC": over_webrtc,
}
MARGIN_MS = 100
ENOUGH_S = 0.5  # of each reply, which comes no faster than it plays


async def in_rotation(url: str, clips: Sequence[Clip]) -> dict[str, list[Exchange]]:
    exchanges: dict[str, list[Exchange]] = {name: [] for name in DIALS}
    async with calling(url, INSTRUCTIONS, clips[0].language, over_webrtc) as caller:
        await caller.say(clips[0], ENOUGH_S)  # to warm the server up
    for index, clip in enumerate(clips):
        # The chat model's cache remembers the last prompt, so each transport takes turns to lead.
        names = list(DIALS)
        for name in names[index % len(names) :] + names[: index % len(names)]:
            async with calling(url, INSTRUCTIONS, clip.language, DIALS[name]) as caller:
                exchanges[name].append(await caller.say(clip, ENOUGH_S))
    return exchanges


def main() -> None:
    clips, report = chosen_clips(clips_parser(__doc__).parse_args()), Report()
    with serving() as server:
        exchanges = asyncio.run(in_rotation(server.realtime_url, clips))
    limit_ms = percentile(latencies(exchanges["WebSocket"]), 50) + MARGIN_MS
    said = [(clip.text, clip.language) for clip in clips]
    for name, turns in exchanges.items():
        answered, heard = latencies(turns), [" ".join(t.transcripts.values()) for t in turns]
        at_most = None if name == "WebSocket" else limit_ms
        report.figure(f"{name}: p50, ms", percentile(answered, 50), at_most=at_most)
        report.figure(f"{name}: p95, ms", percentile(answered, 95))
        if name != "WebSocket":
            pairs = zip(turns, exchanges["WebSocket"], strict=True)
            extra = [both[0] - both[1] for pair in pairs if len(both := latencies(pair)) == 2]
            report.figure(f"{name}: median delay added to a clip, ms", percentile(extra, 50))
        report.figure(f"{name}: word errors, %", error_rate(said, heard))
        report.figure(f"{name}: turns cut off", sum(turn.cut_off for turn in turns))
        report.figure(
            f"{name}: turns missed, of {len(turns)}", len(turns) - len(answered), at_most=0
        )
    report.exit()


if __name__ == "__main__":
    main()
