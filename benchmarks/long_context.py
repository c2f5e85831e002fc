"""The same clips as a first turn, as a tenth turn, and under a 1,000-token system prompt."""

import asyncio
from collections.abc import Sequence

import httpx

from benchmarks.caller import Exchange, calling
from benchmarks.clips import Clip, clips_parser, read_manifest
from benchmarks.report import Report, percentile
from benchmarks.serving import serving
from benchmarks.voice import INSTRUCTIONS, first_turns, latencies

EARLIER_TURNS = 9
PROMPT_TOKENS = 1000
ALLOWANCE = 1.15


async def tenth_turns(url: str, earlier: Sequence[Clip], clips: Sequence[Clip]) -> list[Exchange]:
    """Nine real turns, played out in full. Each tenth turn is then deleted for the next."""
    exchanges = []
    async with calling(url, INSTRUCTIONS, clips[0].language) as caller:
        for clip in earlier:
            await asyncio.sleep((await caller.say(clip)).reply_s)
        for clip in clips:
            exchanges.append(await caller.say(clip))
            await caller.take_back(exchanges[-1])
            await asyncio.sleep(0.5)
    return exchanges


def long_instructions(url: str) -> str:
    """Grown until the server counts enough tokens, which also has it read them once."""
    text, branch = INSTRUCTIONS, 0
    while True:
        branch += 1
        text += f"\nBranch {branch} is on Market Street and is open on weekdays until five o'clock."
        body = {
            "model": "local",
            "messages": [{"role": "system", "content": text}],
            "max_tokens": 1,
        }
        reply = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60)
        if reply.raise_for_status().json()["usage"]["prompt_tokens"] >= PROMPT_TOKENS:
            return text


def main() -> None:
    args = clips_parser(__doc__).parse_args()
    everything, report = read_manifest(args.manifest), Report()
    clips = everything[:: args.every]
    earlier = [everything[n * len(everything) // EARLIER_TURNS - 1] for n in range(EARLIER_TURNS)]
    with serving() as server:
        url = server.realtime_url
        first = percentile(latencies(asyncio.run(first_turns(url, clips, INSTRUCTIONS))), 50)
        report.figure("First turn: p50, ms", first)
        tenth = latencies(asyncio.run(tenth_turns(url, earlier, clips)))
        report.figure("Tenth turn: p50, ms", percentile(tenth, 50), at_most=first * ALLOWANCE)
        long = latencies(asyncio.run(first_turns(url, clips, long_instructions(server.url))))
        report.figure("Long prompt: p50, ms", percentile(long, 50), at_most=first * ALLOWANCE)
    report.exit()


if __name__ == "__main__":
    main()
