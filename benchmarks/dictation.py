"""Names, digits and e-mail addresses that were asked for, dictated with pauses of up to 1.2 s."""

import argparse
import asyncio
import random
import time
from dataclasses import dataclass, replace

import numpy as np
from text_to_num import alpha2digit

from benchmarks.interruptions import RATE, ROOM_NOISE, sounding
from benchmarks.report import Report, percentile
from benchmarks.serving import ASR, LLM, VOICE
from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE, resample, silence
from quickturn.conversation import events
from quickturn.conversation.events import Item

PACKET = LISTENING_RATE // 50
CALLS_AT_ONCE = 2
VOICES = ("en_US-john-medium", "en_US-ljspeech-medium")
NAMES = "Kroms Nguyen Okafor Lindqvist Patel Weiss Duarte Yilmaz Chen Moreau Ivanov Haddad Bjork"
DIGITS = "zero one two three four five six seven eight nine"
SPELLING = ("Please spell your name.", "How is your surname spelled?")
NUMBERS = {  # and how many digits are said at a time
    "What is your PIN?": (1, 1, 1, 1),
    "What's your ZIP code?": (1, 1, 1, 1, 1),
    "Please read me the six-digit code.": (2, 2, 2),
    "What is your phone number?": (3, 3, 4),
    "Could I have your order number?": (1, 2, 1, 3),
}


@dataclass(frozen=True)
class Case:
    prompt: str
    parts: list[str]
    characters: int  # the fewest letters and digits that a transcript of every part has
    has_known_length: bool = False


@dataclass(frozen=True)
class Result:
    case: Case
    turns: list[str]
    wait_ms: float

    @property
    def loses_a_part(self) -> bool:
        text = alpha2digit(" ".join(self.turns), "en", threshold=0)
        return sum(map(str.isalnum, text)) < self.case.characters


def make_case(number: int, chance: random.Random) -> Case:
    name = chance.choice(NAMES.split())
    if number % 5 < 2:
        return Case(chance.choice(SPELLING), [f"{letter}." for letter in name.upper()], len(name))
    if number % 5 < 4:
        prompt, sizes = chance.choice(list(NUMBERS.items()))
        parts = [" ".join(chance.choices(DIGITS.split(), k=size)) + "." for size in sizes]
        return Case(prompt, parts, sum(sizes), has_known_length="order" not in prompt)
    host = chance.choice(("example", "outlook", "university"))
    parts = [f"{name},", f"at {host},", "dot com."]
    # Names are too often misheard to count their letters, so a dropped one shows only in print.
    return Case("What is your e-mail address?", parts, len(f"at{host}com"))


async def dictate(engine: Engine, case: Case, chance: random.Random) -> Result:
    voice, pieces = chance.choice(VOICES), []
    for part in case.parts:
        stream = engine.aspeak(part, voice=voice, sample_rate=LISTENING_RATE)
        said = np.concatenate([chunk async for chunk in stream])
        sound = resample(sounding(said), RATE, LISTENING_RATE)
        pieces += [silence(int(chance.uniform(0.3, 1.2) * LISTENING_RATE)), sound]
    speech = np.concatenate(pieces)
    audio = np.pad(speech, (0, 3 * LISTENING_RATE))
    audio += np.random.default_rng(0).normal(0, ROOM_NOISE, len(audio)).astype(np.float32)

    turns: list[str] = []
    ended_s: list[float] = []
    async with engine.conversation() as conversation:

        async def record() -> None:
            async for event in conversation.events():
                if isinstance(event, events.TurnCommitted):
                    turns.append(event.item.text)
                    ended_s.append(time.monotonic())

        await conversation.configure(
            replace(conversation.listening, language="en"), conversation.replying
        )
        conversation.add(Item("prompt", "assistant", case.prompt))
        recording = asyncio.create_task(record())
        started_s = time.monotonic()
        for start in range(0, len(audio), PACKET):
            await asyncio.sleep(started_s + (start + PACKET) / LISTENING_RATE - time.monotonic())
            await conversation.hear(audio[start : start + PACKET])
    await recording
    speech_end_s = started_s + len(speech) / LISTENING_RATE
    return Result(case, turns, (max(ended_s, default=np.nan) - speech_end_s) * 1000)


async def run(engine: Engine, count: int, seed: int) -> list[Result]:
    lines = asyncio.Semaphore(CALLS_AT_ONCE)

    async def take(number: int) -> Result:
        chance = random.Random(f"{seed} {number}")
        async with lines:
            result = await dictate(engine, make_case(number, chance), chance)
        print(
            " ".join(result.case.parts), "->", result.turns, f"{result.wait_ms:.0f} ms", flush=True
        )
        return result

    return await asyncio.gather(*map(take, range(count)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with Engine(asr=ASR, llm=LLM, voice=VOICE, fillers=False) as engine:
        for voice in VOICES:
            engine.models.store.path(voice)
        engine.warm()
        results = asyncio.run(run(engine, args.count, args.seed))
    report = Report()
    whole = sum(len(result.turns) == 1 for result in results)
    report.figure("One turn, with no early reply, %", 100 * whole / len(results), at_least=95)
    report.figure("Transcripts that lack a part", sum(r.loses_a_part for r in results), at_most=0)
    waits_ms = [result.wait_ms for result in results if result.case.has_known_length]
    report.figure("Wait after a code of known length, p50, ms", percentile(waits_ms, 50))
    report.exit()


if __name__ == "__main__":
    main()
