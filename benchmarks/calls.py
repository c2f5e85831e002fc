"""Many calls at once, each one conversation with a turn every 15 s, at seeded random phases."""

import asyncio
import os
import random
from collections.abc import Sequence
from contextlib import AsyncExitStack
from itertools import chain

from benchmarks.caller import Caller, Exchange, calling
from benchmarks.clips import Clip, chosen_clips, clips_parser
from benchmarks.report import Report
from benchmarks.serving import serving
from benchmarks.voice import INSTRUCTIONS, figures
from quickturn.lab.probe.voice import GAPLESS_S

PERIOD_S = 15.0
ENOUGH_S = GAPLESS_S + 0.5  # of a reply, to time it
TARGET_CALLS, TARGET_P95_MS = 4, 1500


async def converse(caller: Caller, clips: Sequence[Clip], phase_s: float) -> list[Exchange]:
    await asyncio.sleep(phase_s)
    exchanges = [await caller.say(clip, for_s=PERIOD_S) for clip in clips[:-1]]
    return [*exchanges, await caller.say(clips[-1], ENOUGH_S)]


async def at_once(
    url: str, clips: Sequence[Clip], calls: int, turns: int, seed: int
) -> list[tuple[Clip, Exchange]]:
    chance = random.Random(seed)
    order = chance.sample(clips, len(clips))
    said = [order[index % len(order)] for index in range(calls * turns)]
    async with AsyncExitStack() as stack:
        callers = [
            await stack.enter_async_context(calling(url, INSTRUCTIONS, clip.language))
            for clip in said[::turns]
        ]
        conversations = [
            converse(caller, said[n * turns :][:turns], chance.uniform(0, PERIOD_S))
            for n, caller in enumerate(callers)
        ]
        exchanges = await asyncio.gather(*conversations)
    return list(zip(said, (exchange for call in exchanges for exchange in call), strict=True))


async def warm(url: str, clip: Clip) -> None:
    async with calling(url, INSTRUCTIONS, clip.language) as caller:
        await caller.say(clip, ENOUGH_S)


def main() -> None:
    parser = clips_parser(__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[TARGET_CALLS])
    parser.add_argument("--turns", type=int, default=3, help="in each call")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="a round for each")
    parser.add_argument("--peer", help="the Realtime URL of a peer, to measure in our place")
    args, report = parser.parse_args(), Report()
    clips = chosen_clips(args)

    def measure(url: str) -> None:
        asyncio.run(warm(url, clips[0]))
        for calls in args.calls:
            judged = calls <= TARGET_CALLS and not args.peer
            limits = {"p95, ms": TARGET_P95_MS, "turns missed": 0} if judged else {}
            rounds = [asyncio.run(at_once(url, clips, calls, args.turns, n)) for n in args.seeds]
            said, exchanges = zip(*chain(*rounds), strict=True)
            for name, value in figures(said, exchanges).items():
                label = f"{calls} calls, {len(said)} turns: {name}"
                report.figure(label, value, at_most=limits.get(name))

    if args.peer:
        measure(args.peer)
    else:
        os.environ["QUICKTURN_MAX_CALLS"] = str(2 * max(args.calls))  # to see what lies beyond
        with serving() as server:
            measure(server.realtime_url)
    report.exit()


if __name__ == "__main__":
    main()
