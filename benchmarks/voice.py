"""From the end of speech to the reply's first sound, each clip in a call of its own."""

import asyncio
import math
from collections.abc import Sequence

from benchmarks.caller import Exchange, calling
from benchmarks.clips import Clip, chosen_clips, clips_parser, error_rate
from benchmarks.report import Report, percentile
from benchmarks.serving import serving
from quickturn.runtime.settings import Settings

INSTRUCTIONS: str = Settings.model_fields["instructions"].default
CUT_OFF_SHARE = 0.06


async def first_turns(
    url: str, clips: Sequence[Clip], instructions: str, enough_s: float = math.inf
) -> list[Exchange]:
    exchanges = []
    for clip in [clips[0], *clips]:  # one more call, to warm the server up
        async with calling(url, instructions, clip.language) as caller:
            exchanges.append(await caller.say(clip, enough_s))
        await asyncio.sleep(0.5)
    return exchanges[1:]


def latencies(exchanges: Sequence[Exchange]) -> list[float]:
    return [ms for exchange in exchanges if (ms := exchange.latency_ms) is not None]


def measure(url: str, clips: Sequence[Clip], enough_s: float = math.inf) -> dict[str, float]:
    return figures(clips, asyncio.run(first_turns(url, clips, INSTRUCTIONS, enough_s)))


def figures(clips: Sequence[Clip], exchanges: Sequence[Exchange]) -> dict[str, float]:
    answered = latencies(exchanges)
    heard = [" ".join(exchange.transcripts.values()) for exchange in exchanges]
    return {
        "p50, ms": percentile(answered, 50),
        "p95, ms": percentile(answered, 95),
        "word errors, %": error_rate([(clip.text, clip.language) for clip in clips], heard),
        "turns cut off": sum(exchange.cut_off for exchange in exchanges),
        "turns missed": len(clips) - len(answered),
    }


def main() -> None:
    parser = clips_parser(__doc__)
    parser.add_argument("--peer", help="the Realtime URL of a peer that runs the same models")
    args = parser.parse_args()
    clips, report = chosen_clips(args), Report()
    limits = {"turns cut off": round(CUT_OFF_SHARE * len(clips), 1), "turns missed": 0}
    if args.peer:
        for name, value in (peer := measure(args.peer, clips)).items():
            report.figure(f"Peer: {name}", value)
        limits["p50, ms"], limits["p95, ms"] = peer["p50, ms"] / 4, peer["p95, ms"] / 3
        limits["word errors, %"] = peer["word errors, %"] + 1
    with serving() as server:
        for name, value in measure(server.realtime_url, clips).items():
            report.figure(f"quickturn: {name}", value, at_most=limits.get(name))
    report.exit()


if __name__ == "__main__":
    main()
