"""The voice agent's wait from the end of speech to its reply, and what it costs to run."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from benchmarks.caller import (
    INSTRUCTIONS,
    Exchange,
    Transport,
    dial,
    first_turns,
    latencies_ms,
    report_turns,
    word_errors,
)
from benchmarks.corpora import Recording, recordings, spoken_questions
from benchmarks.processes import VOICE_AGENT, RunningServer, is_healthy, serve
from benchmarks.run import Run, percentile, spread, timed
from tests.harness.realtime_client import over_socket, over_webrtc

CUT_OFF_SHARE = 0.06
PROMPT_TOKENS = 1000
LONG_CONTEXT_ALLOWANCE = 1.15
TRANSPORT_ALLOWANCE_MS = 100
TRANSPORTS: dict[str, Transport] = {
    "WebSocket": over_socket,
    "G.711": partial(over_socket, encoding="pcmu"),
    "WebRTC": over_webrtc,
}


def questions(run: Run) -> None:
    """Speak each recorded question in a new call, and every third to the peer as well."""
    clips = spoken_questions(run)
    with serve(**VOICE_AGENT) as server:
        ours = asyncio.run(first_turns(server.realtime_url, clips))
    report_turns(run, "quickturn", ours, cut_off=CUT_OFF_SHARE * len(clips), missed=0)

    theirs = asyncio.run(first_turns(run.peer("pipecat"), clips[::3]))
    report_turns(run, "Pipecat, every third", theirs)
    report_turns(
        run,
        "quickturn, every third",
        ours[::3],
        p50=percentile(latencies_ms(theirs), 50) / 4,
        p95=percentile(latencies_ms(theirs), 95) / 3,
        errors=word_errors(theirs) + 1,
    )


def callers(run: Run) -> None:
    """Time 300 turns of telephone callers to the first sound, and every seventh on the peer."""
    everyone = recordings(run, "caller-turns")
    clips = []
    for corpus in "minds14", "getgoing":
        in_corpus = [clip for clip in everyone if clip.path.parent.name == corpus]
        clips += spread(in_corpus, run.size(150, 1))
    with serve(**VOICE_AGENT) as server:
        ours = asyncio.run(first_turns(server.realtime_url, clips, enough_s=0.5, at_once=2))
    report_turns(run, "quickturn, two calls at once", ours, gapless=False)

    theirs = asyncio.run(first_turns(run.peer("pipecat"), clips[::7], enough_s=0.5))
    report_turns(run, "Pipecat, every seventh", theirs, gapless=False)


def long_context(run: Run) -> None:
    """Speak the same clips as a first turn, as a tenth, and under a long system prompt."""
    clips = spoken_questions(run, every=4)
    earlier = spread(spoken_questions(run), run.size(9, 1))
    with serve(**VOICE_AGENT) as server:
        url = server.realtime_url
        first_ms = _median_ms(asyncio.run(first_turns(url, clips)))
        run.figure("First turn: p50, ms", first_ms)
        limit_ms = first_ms * LONG_CONTEXT_ALLOWANCE
        tenth = asyncio.run(_later_turns(url, earlier, clips))
        run.figure("Tenth turn: p50, ms", _median_ms(tenth), at_most=limit_ms)

        prompt = _long_prompt(server, run.size(PROMPT_TOKENS, 60))
        prompted = asyncio.run(first_turns(url, clips, instructions=prompt))
        run.figure("Under the long prompt: p50, ms", _median_ms(prompted), at_most=limit_ms)
        _, reading_ms = timed(_prompt_tokens, server, f"Welcome. {prompt}")
        run.figure("Reading such a prompt for the first time, s", reading_ms / 1000)


def _median_ms(exchanges: Sequence[Exchange]) -> float:
    return percentile(latencies_ms(exchanges), 50)


async def _later_turns(
    url: str, earlier: Sequence[Recording], clips: Sequence[Recording]
) -> list[Exchange]:
    """Play the earlier turns out in full. Each clip then follows them, and is deleted again."""
    exchanges = []
    async with dial(url) as caller:
        for clip in earlier:
            exchange = await caller.say(clip)
            await asyncio.sleep(exchange.reply_s)
        for clip in clips:
            exchanges.append(await caller.say(clip))
            await caller.delete(exchanges[-1])
            await asyncio.sleep(0.5)
    return exchanges


def _long_prompt(server: RunningServer, tokens: int) -> str:
    """Grow a system prompt until the server counts enough tokens, which also has it read them."""
    text = INSTRUCTIONS
    branch = 0
    while _prompt_tokens(server, text) < tokens:
        branch += 1
        text += f"\nBranch {branch} is on Market Street and is open on weekdays until five o'clock."
    return text


def _prompt_tokens(server: RunningServer, prompt: str) -> int:
    request = {"messages": [{"role": "system", "content": prompt}], "max_tokens": 1}
    return int(server.post("/v1/chat/completions", json=request).json()["usage"]["prompt_tokens"])


def transports(run: Run) -> None:
    """Take the same turns over each transport, in rotation on one server."""
    with serve(**VOICE_AGENT) as server:
        exchanges = asyncio.run(_in_rotation(server.realtime_url, spoken_questions(run, every=5)))
    baseline = exchanges.pop("WebSocket")
    report_turns(run, "WebSocket", baseline, missed=0)
    for name, turns in exchanges.items():
        report_turns(run, name, turns, p50=_median_ms(baseline) + TRANSPORT_ALLOWANCE_MS, missed=0)
        added_ms = []
        for pair in zip(turns, baseline, strict=True):
            both_ms = latencies_ms(pair)
            if len(both_ms) == 2:
                added_ms.append(both_ms[0] - both_ms[1])
        run.figure("Median difference for the same clip, ms", percentile(added_ms, 50))


async def _in_rotation(url: str, clips: Sequence[Recording]) -> dict[str, list[Exchange]]:
    enough_s = 0.5  # of each reply, which comes no faster than it plays
    async with dial(url, transport=over_webrtc) as caller:
        await caller.say(clips[0], enough_s)  # to warm the server up
    names = list(TRANSPORTS)
    exchanges: dict[str, list[Exchange]] = {name: [] for name in names}
    for clip in clips:
        for name in names:
            async with dial(url, clip.language, transport=TRANSPORTS[name]) as caller:
                exchanges[name].append(await caller.say(clip, enough_s))
        # The chat model's cache remembers the last prompt, so the transports take turns to lead.
        names.append(names.pop(0))
    return exchanges


def footprint(run: Run) -> None:
    """Measure start-up with the models cached, peak memory in calls, idle CPU and a restart."""
    clips = spoken_questions(run, every=9)
    starts_s = []
    for _ in range(run.size(5, 1)):
        with serve(**VOICE_AGENT) as server:
            starts_s.append(server.start_s)
    run.figure("From launch to a healthy server: p50, s", percentile(starts_s, 50), at_most=5)

    with serve(**VOICE_AGENT) as server:
        run.figure("Peak resident memory, MB", asyncio.run(_peak_mb(server, clips)), at_most=1300)
        private_mb = server.supervisor.memory_full_info().uss / 1e6
        run.figure("The supervisor's private memory, MB", private_mb)
        server.supervisor.cpu_percent()  # starts its measurement
        idle = server.worker.cpu_percent(run.size(10, 1)) + server.supervisor.cpu_percent()
        run.figure("Idle CPU, % of one core", idle, at_most=2)
        _, restart_ms = timed(_crash_and_wait, server)
        run.figure("From a crash to a healthy server, s", restart_ms / 1000, at_most=5)


async def _peak_mb(server: RunningServer, clips: Sequence[Recording]) -> float:
    talking = asyncio.create_task(first_turns(server.realtime_url, clips))
    peak = 0
    while not talking.done():
        processes = [server.supervisor, *server.supervisor.children(recursive=True)]
        peak = max(peak, sum(process.memory_info().rss for process in processes))
        await asyncio.sleep(0.02)
    await talking
    return peak / 1e6


def _crash_and_wait(server: RunningServer) -> None:
    server.worker.kill()
    server.worker.wait()
    deadline_s = time.perf_counter() + 60
    while not is_healthy(server.http):
        if time.perf_counter() > deadline_s:
            raise TimeoutError("The server did not come back.")
        time.sleep(0.05)
