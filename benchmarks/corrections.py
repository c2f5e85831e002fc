"""Spoken turns that change course midway, and every tool result that the chat model is given."""

import argparse
import asyncio
import random
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import permutations, product
from typing import Any

import numpy as np

from benchmarks.help_line import DATA, Voice, help_line
from benchmarks.report import Report
from benchmarks.serving import ASR, VOICE
from quickturn import Assistant, Engine
from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.conversation import events
from quickturn.conversation.options import Listening
from quickturn.models.chat import Message, Sampling
from quickturn.runtime.scheduler import Urgency

TURNS = 200
LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"  # what it answers is not measured
BLOCK = LISTENING_RATE * 64 // 100
SUBJECTS = {
    "my checking balance": "checking",
    "my savings balance": "savings",
    "my last order": "order",
    "my last payment": "payment",
    "the north branch hours": "north",
    "the south branch hours": "south",
}
CHANGES = ["no, {}.", "sorry, I mean {}.", "no wait, {}.", "actually, {}.", "scratch that, {}."]
OTHER_COURSES = [
    ("my checking balance", "no, savings.", "savings"),
    ("my savings balance", "I mean checking.", "checking"),
    ("the north branch hours", "sorry, south.", "south"),
    ("the south branch hours", "no, the north branch.", "north"),
    *(
        (subject, end, None)
        for subject, end in product(SUBJECTS, ["never mind.", "no, tell me a joke."])
    ),
]
PAUSES_S = [0.05, 0.4]  # the longer one has a reply drafted for the first request


def watch(chat: Any, method: str, prompts: list[set[str]]) -> None:
    original: Callable[..., object] = getattr(chat, method)

    def watched(messages: Sequence[Message], *rest: object, **named: object) -> object:
        prompts.append({k for k, data in DATA.items() if any(data in m.content for m in messages)})
        return original(messages, *rest, **named)

    setattr(chat, method, watched)


async def one_turn(engine: Engine, line: Assistant, parts: list[Samples]) -> tuple[str, int]:
    """The transcript and the wasted lookups. After each block, the models get time to catch up."""
    async with engine.conversation(line) as conversation:
        replying = replace(conversation.replying, spoken=False, sampling=Sampling(max_tokens=1))
        await conversation.configure(Listening(silence_ms=700), replying)
        for part in parts:
            for start in range(0, len(part), BLOCK):
                await conversation.hear(part[start : start + BLOCK])
                for _ in range(2):
                    await asyncio.sleep(0.005)
                    await engine.models.scheduler.call(lambda: None, Urgency.BULK)
        heard, wasted = "", 0
        async for event in conversation.events():
            if isinstance(event, events.TurnCommitted):
                heard = event.item.text
            elif isinstance(event, events.PrefetchCounted):
                wasted += event.turn.wasted
            elif isinstance(event, events.ReplyEnded):
                break
    return heard, wasted


async def measure(first: int, count: int, drafts_with_data: bool) -> Counter[str]:
    courses: list[tuple[str, str, str | None]] = [
        (old, change.format(new), SUBJECTS[new])
        for (old, new), change in product(permutations(SUBJECTS, 2), CHANGES)
    ]
    turns = list(product(OTHER_COURSES, PAUSES_S))
    turns += random.Random(0).sample(list(product(courses, PAUSES_S)), TURNS - len(turns))
    counts: Counter[str] = Counter()
    prompts: dict[str, list[set[str]]] = {"reply": [], "read_ahead": []}
    with Engine(asr=ASR, llm=LLM, voice=VOICE, temperature=0, fillers=False) as engine:
        for method, given in prompts.items():
            watch(await engine.models.chat(), method, given)
        voice, line = (
            Voice(engine),
            help_line("Answer briefly.", 0, drafts_with_data=drafts_with_data),
        )
        for (old, change, expected), pause_s in turns[first : first + count]:
            for given in prompts.values():
                given.clear()
            opening = np.pad(voice.say(f"Tell me {old},"), (3200, int(pause_s * LISTENING_RATE)))
            ending = np.concatenate([voice.say(change), silence(LISTENING_RATE)])
            heard, wasted = await one_turn(engine, line, [opening, ending])
            seen = set[str]().union(*prompts["reply"], *prompts["read_ahead"])
            used = set[str]().union(*prompts["reply"][-1:])  # by the reply that was released
            wrong, missed = bool(seen - {expected}), bool(expected and expected not in used)
            counts.update(turns=1, wrong=wrong, missed=missed, dropped=bool(wasted))
            counts.update(misled=bool(used - {expected}))
            if wrong or missed:
                print(f"Said '{old}, {change}', heard {heard!r}, and the model got {seen}.")
            if counts["turns"] % 10 == 0:
                print(dict(counts), file=sys.stderr)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=TURNS)
    parser.add_argument("--drafts-with-data", action="store_true")
    args, report = parser.parse_args(), Report()
    counts = asyncio.run(measure(args.first, args.count, args.drafts_with_data))
    report.figure("Turns", counts["turns"])
    report.figure("Turns with a prefetched result to drop", counts["dropped"])
    report.figure("Turns in which wrong data reached the model", counts["wrong"], at_most=0)
    report.figure("Turns answered from wrong data", counts["misled"], at_most=0)
    report.figure("Turns answered without the right data", counts["missed"])
    report.exit()


if __name__ == "__main__":
    main()
