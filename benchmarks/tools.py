"""Turns that need a tool: how soon a filler sounds, and what prefetch saves.

This file is also the assistant of the server that `fillers` starts.
"""

import asyncio
import gc
import time
from dataclasses import dataclass, field
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any, Literal

import numpy as np

from benchmarks.processes import (
    ASR,
    CALLER_VOICE,
    LLM,
    VOICE,
    VOICE_AGENT,
    open_engine,
    pull_model,
    serve,
)
from benchmarks.run import Run, ms_since, percentile
from benchmarks.turn_taking import speakerphone
from quickturn import Assistant, Engine, Say, lookup
from quickturn.audio.samples import LISTENING_RATE, Samples, resample
from quickturn.conversation import events
from quickturn.lab.probe.voice import AUDIBLE_LEVEL
from quickturn.models.piper import Piper
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import first_of
from tests.harness.realtime_client import AUDIO, PACKET_S, PCM_RATE, with_room_noise

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
SLOW_LOOKUP_S = 1.5
PARCEL_QUESTIONS = ("Where is my parcel?", "Has my parcel been sent?", "Please track my parcel.")

LOOKUP_S = 0.4
MIN_TAIL_S = 0.6  # from the end of a request to the end of its turn
LEAD_IN_S = 0.1
GIVE_UP_S = 5.0
HEAD_START_S = 0.7  # this much audio is sent at once, and the rest in real time
RESULTS = {
    "checking": "Checking balance: $1,240",
    "savings": "Savings balance: $8,300",
    "order": "Your last order ships on Tuesday.",
    "payment": "Last payment: $42 for groceries",
    "north": "The north branch closes at five.",
    "south": "The south branch closes at six.",
}
REQUESTS = {
    "What's my checking balance": "checking",
    "What's my savings balance": "savings",
    "How much is in checking": "checking",
    "Read my savings balance": "savings",
    "Where's my last order": "order",
    "Check my last order": "order",
    "What was my last payment": "payment",
    "Read my last payment": "payment",
    "When does the north branch close": "north",
    "When does the south branch close": "south",
}
TAILS = ["at the moment", "if you don't mind", "at present", "as of now", "for me please"]
ENDING_ON_THE_ARGUMENT = {
    "How much is in checking": "checking",
    "How much is in savings": "savings",
    "What's the balance of my checking": "checking",
    "What's the balance of my savings": "savings",
    "When does the branch close in the north": "north",
    "When does the branch close in the south": "south",
}
# Each mode's prompt opens with its own word, so that none gains from another's cached tokens.
PROMPT = "{} help line. Answer in one short sentence."
MODES: dict[str, dict[str, Any]] = {
    "on": {"prefetch": "support"},
    "late": {"prefetch": "support", "drafts_with_data": False},
    "off": {"prefetch": "off"},
}


@lookup("Where is my parcel?", "Track my delivery", "Has my parcel been shipped?")
def parcel() -> Say:
    """Find the caller's parcel."""
    time.sleep(SLOW_LOOKUP_S)
    return Say("Nearly there.")


assistant = Assistant(tools=[parcel], prefetch="off")


def fillers(run: Run) -> None:
    """Time the first sound after turns whose tool takes 1.5 s."""
    pull_model(EMBEDDER)
    with open_engine(voice=CALLER_VOICE) as engine:
        sounds = [engine.speak(text, sample_rate=PCM_RATE).samples for text in PARCEL_QUESTIONS]
    questions = list(islice(cycle(sounds), 1 + run.size(12, 1)))
    with serve(asr=ASR, llm=LLM, voice=VOICE, assistant=__file__) as server:
        first_ms, *waits_ms = asyncio.run(_first_sounds_ms(server.realtime_url, questions))
    run.figure("The tool's first call, when its time is not yet known, ms", first_ms)
    run.percentiles("First sound after the turn is over", waits_ms, p95=50)


async def _first_sounds_ms(url: str, questions: list[Samples]) -> list[float]:
    waits_ms = []
    async with speakerphone(url) as phone:
        for question in questions:
            phone.event_times.clear()
            phone.say(question)
            await phone.wait_for("response.done", 20)
            over_s = phone.event_times["input_audio_buffer.speech_stopped"][0]
            waits_ms.append((phone.event_times[AUDIO][0] - over_s) * 1000)
            await asyncio.sleep(0.3)
    return waits_ms


@dataclass
class LookupTurn:
    """What happened in one turn that needs a lookup."""

    expected: str
    wait_ms: float = GIVE_UP_S * 1000  # from the end of speech to the answer's first audio
    results: list[str] = field(default_factory=list)
    prefetched: bool = False
    wasted: int = 0


def prefetch(run: Run) -> None:
    """Time turns with a 400 ms lookup in each mode, and with the data already in the prompt."""
    pull_model(EMBEDDER)
    voice = Piper(Path(pull_model(CALLER_VOICE)), 1)
    voice.scales |= {"noise_scale": 0, "noise_w": 0}  # so that every tail is long enough
    said_early = [
        ([request, tail], key) for tail, (request, key) in product(TAILS, REQUESTS.items())
    ]
    said_last = [([request], key) for request, key in ENDING_ON_THE_ARGUMENT.items()]

    async def measure(engine: Engine) -> None:
        await engine.awarm()
        help_lines = {mode: _help_line(mode) for mode in MODES}
        for help_line in help_lines.values():
            await engine.toolbox(help_line)
        gc.freeze()
        for title, requests in ("Said early", said_early), ("Ending on the argument", said_last):
            turns: dict[str, list[LookupTurn]] = {mode: [] for mode in ("context", *MODES)}
            for parts, key in run.sample(requests, 1):
                speech = _synthesise(voice, parts)
                informed = Assistant(f"{PROMPT.format('context')} {RESULTS[key]}")
                for mode, help_line in {"context": informed, **help_lines}.items():
                    turns[mode].append(await _take_turn(engine, help_line, speech, RESULTS[key]))
                    # The least urgent step runs only once the models are idle.
                    await engine.models.scheduler.call(lambda: None, Urgency.BULK)
            run.heading(title)
            _report_prefetch(run, turns, has_targets=requests is said_early)

    with open_engine(**VOICE_AGENT) as engine:
        asyncio.run(measure(engine))


def _report_prefetch(run: Run, turns: dict[str, list[LookupTurn]], *, has_targets: bool) -> None:
    p50_ms = {}
    for mode, taken in turns.items():
        waits_ms = [turn.wait_ms for turn in taken]
        p50_ms[mode] = percentile(waits_ms, 50)
        run.percentiles(mode, waits_ms)
    for mode in "on", "late":
        over_ms = p50_ms[mode] - p50_ms["context"]
        saved_ms = p50_ms["off"] - p50_ms[mode]
        is_judged = has_targets and mode == "on"
        run.figure(f"{mode}: over context, ms", over_ms, at_most=50 if is_judged else None)
        run.figure(f"{mode}: saved, ms", saved_ms, at_least=300 if has_targets else None)
    right = sum(turn.results == [turn.expected] for turn in turns["on"])
    run.figure(f"Right lookups, of {len(turns['on'])}", right)
    run.figure("Hits", sum(turn.prefetched for turn in turns["on"]))
    run.figure("Wasted lookups", sum(turn.wasted for turn in turns["on"]))
    cut_off = sum(turn.wait_ms < 0 for taken in turns.values() for turn in taken)
    run.figure("Turns answered before their end", cut_off, at_most=0)


def _help_line(mode: str) -> Assistant:
    def slowly(key: str) -> str:
        time.sleep(LOOKUP_S)
        return RESULTS[key]

    @lookup("What is my balance?", "How much is in my account?")
    def balance(account: Literal["checking", "savings"]) -> str:
        return slowly(account)

    @lookup("Where is my last order?", "When will my order arrive?")
    def last_order() -> str:
        return slowly("order")

    @lookup("What was my last payment?", "My latest transaction")
    def last_payment() -> str:
        return slowly("payment")

    @lookup("When does the branch close?", "What are the opening hours?")
    def hours(branch: Literal["north", "south"]) -> str:
        return slowly(branch)

    return Assistant(
        PROMPT.format(mode), tools=[balance, last_order, last_payment, hours], **MODES[mode]
    )


def _synthesise(voice: Piper, parts: list[str]) -> Samples:
    """Say a request and any tail, with no silence around either."""
    mark = "?" if parts[0].startswith(("Wh", "How")) else "."
    sounds = []
    for text in [*parts[:-1], parts[-1] + mark]:
        plan = voice.plan(voice.phonemes(text), speed=1)
        sound = resample(voice.render(plan, 0, plan.frames), voice.sample_rate, LISTENING_RATE)
        sound *= np.float32(0.5 / np.abs(sound).max())
        audible = np.flatnonzero(np.abs(sound) > AUDIBLE_LEVEL / 2)
        sounds.append(sound[audible[0] : audible[-1]])
    if len(sounds[-1]) < MIN_TAIL_S * LISTENING_RATE:
        raise ValueError(f"'{parts[-1]}' lasts under {MIN_TAIL_S} s.")
    return np.concatenate(sounds)


async def _take_turn(
    engine: Engine, help_line: Assistant, speech: Samples, expected: str
) -> LookupTurn:
    turn = LookupTurn(expected)
    padding = int(LEAD_IN_S * LISTENING_RATE), int(GIVE_UP_S * LISTENING_RATE)
    sound = with_room_noise(np.pad(speech, padding))
    packet = int(PACKET_S * LISTENING_RATE)
    async with engine.conversation(help_line) as conversation:
        started_s = time.perf_counter() - HEAD_START_S
        speech_end_s = started_s + LEAD_IN_S + len(speech) / LISTENING_RATE

        async def speak() -> None:
            for end in range(packet, len(sound), packet):
                await asyncio.sleep(started_s + end / LISTENING_RATE - time.perf_counter())
                await conversation.hear(sound[end - packet : end])

        async def listen() -> None:
            answered = False
            async for event in conversation.events():
                match event:
                    case events.ToolFinished(output=output, prefetched=prefetched):
                        turn.results.append(output)
                        turn.prefetched = prefetched
                    case events.TurnTimed():
                        turn.wait_ms = ms_since(speech_end_s)
                        answered = True
                        conversation.cancel()
                    case events.PrefetchCounted(count):
                        turn.wasted += count.wasted
                    case events.ReplyEnded() if answered:
                        return

        await first_of(listen(), speak())
    return turn
