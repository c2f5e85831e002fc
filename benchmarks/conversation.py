"""What a conversation costs: its late turns against its early ones, and requests to a remote."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from statistics import fmean, median
from typing import TypeAlias

from benchmarks.caller import first_turns, latencies_ms
from benchmarks.corpora import news, recordings
from benchmarks.processes import VOICE_AGENT, open_engine, serve
from benchmarks.run import Run, percentile, spread
from quickturn import Engine
from quickturn.conversation import events
from quickturn.conversation.conversation import Conversation
from quickturn.conversation.options import Listening
from quickturn.models.chat import Sampling
from tests.harness.chat_servers import chat_server

TYPED_WORDS = 110
REPLY_TOKENS = 24
SECOND_TURNS = 3  # each in a conversation of its own
LATE_TURNS = 20  # enough to hold a turn in which old ones are dropped
LATE_ALLOWANCE = 1.5

REMOTE_DELAY_S = 0.45
REQUESTS_A_TURN = 1.5
THRIFT_ALLOWANCE_MS = 50

TakeTurn: TypeAlias = Callable[[Conversation, int], Awaitable[None]]


def long_conversation(run: Run) -> None:
    """Time whole turns that follow each other with no pause, so nothing can be done in between."""
    words = " ".join(news(run)).split()
    questions = [clip.samples() for clip in recordings(run, "questions")]

    async def type_turn(conversation: Conversation, number: int) -> None:
        start = number * TYPED_WORDS
        text = " ".join(islice(cycle(words), start, start + TYPED_WORDS))
        conversation.add(events.Item(f"typed_{number}", "user", text))
        await conversation.respond(replace(conversation.replying, spoken=False))

    async def speak_turn(conversation: Conversation, number: int) -> None:
        await conversation.hear(questions[number % SECOND_TURNS * 7])
        await conversation.commit()
        await conversation.respond()

    with open_engine(**VOICE_AGENT) as engine:
        engine.warm()
        for name, take_turn in (("Typed", type_turn), ("Spoken", speak_turn)):
            seconds = [
                asyncio.run(_turn_times(engine, take_turn, range(first, first + 2)))[1]
                for first in range(1000, 1000 + 2 * SECOND_TURNS, 2)
            ]
            count = run.size(200, 4)
            late = asyncio.run(_turn_times(engine, take_turn, range(count)))[-LATE_TURNS:]
            run.heading(f"{name}, {count} turns")
            run.figure("Turn 2, ms", 1000 * fmean(seconds))
            run.figure(f"The last {len(late)} turns: median, ms", 1000 * median(late))
            run.figure(f"The last {len(late)} turns: longest, ms", 1000 * max(late))
            ratio = fmean(late) / fmean(seconds)
            run.figure("Their mean, as a multiple of turn 2", ratio, at_most=LATE_ALLOWANCE)


async def _turn_times(engine: Engine, take_turn: TakeTurn, numbers: Sequence[int]) -> list[float]:
    """Hold one conversation, and return the seconds until each turn's reply had all been made."""
    seconds = []
    async with engine.conversation() as conversation:
        replying = replace(conversation.replying, sampling=Sampling(max_tokens=REPLY_TOKENS))
        await conversation.configure(Listening(detect_turns=False), replying)
        for number in numbers:
            started_s = time.perf_counter()
            await take_turn(conversation, number)
            async for event in conversation.events():
                if isinstance(event, events.ReplyEnded):
                    if event.error:
                        raise event.error
                    break
            seconds.append(time.perf_counter() - started_s)
    return seconds


def remote_drafts(run: Run) -> None:
    """Speak callers' turns to a remote chat model that takes 450 ms, and count its requests."""
    clips = spread(recordings(run, "caller-turns"), run.size(150, 6))
    p50_ms: dict[str, float] = {}
    for drafts in ("always", "likely"):
        with chat_server() as remote:
            remote.delay_s = REMOTE_DELAY_S
            with serve(**VOICE_AGENT | {"llm": remote.url, "remote_drafts": drafts}) as server:
                remote.bodies.clear()
                exchanges = asyncio.run(first_turns(server.realtime_url, clips, enough_s=0.1))
        is_default = drafts == "likely"
        run.heading(f"remote_drafts = {drafts} ({len(clips)} turns)")
        requests = len(remote.bodies) / (len(clips) + 1)  # with the turn that warms up
        run.figure("Requests a turn", requests, at_most=REQUESTS_A_TURN if is_default else None)
        latencies = latencies_ms(exchanges, gapless=False)
        limit_ms = p50_ms["always"] + THRIFT_ALLOWANCE_MS if is_default else None
        run.percentiles("To the first sound", latencies, p50=limit_ms)
        p50_ms[drafts] = percentile(latencies, 50)
