"""Replies spoken as they are written, against whole sentences: both are recognised again."""

import argparse
import asyncio
from pathlib import Path

import numpy as np

from benchmarks.clips import MANIFEST_HELP, error_rate, read_manifest
from benchmarks.report import Report
from benchmarks.serving import ASR, LLM, VOICE
from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.conversation.events import Item, ReplyAudio, ReplyEnded
from quickturn.conversation.options import Replying
from quickturn.models.chat import Sampling


async def live_reply(engine: Engine, question: str) -> tuple[str, Samples]:
    options = Replying(
        engine.settings.instructions, Sampling(max_tokens=48), sample_rate=LISTENING_RATE
    )
    chunks = []
    async with engine.conversation() as conversation:
        conversation.add(Item("question", "user", question))
        await conversation.respond(options)
        async for event in conversation.events():
            if isinstance(event, ReplyAudio):
                chunks.append(event.samples)
            elif isinstance(event, ReplyEnded):
                return event.item.text, np.concatenate(chunks)
    raise AssertionError("The conversation ended before its reply.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help=f"{MANIFEST_HELP}; only the text is used")
    parser.add_argument(
        "--takes", type=int, default=2, help="each is a new reply to the same question"
    )
    args = parser.parse_args()
    said, live, whole, report = [], [], [], Report()
    with Engine(asr=ASR, llm=LLM, voice=VOICE) as engine:
        engine.warm()
        for clip in read_manifest(args.manifest) * args.takes:
            text, samples = asyncio.run(live_reply(engine, clip.text))
            said.append((text, "en"))
            live.append(engine.transcribe(samples, language="en").text)
            samples = engine.speak(text, sample_rate=LISTENING_RATE).samples
            whole.append(engine.transcribe(samples, language="en").text)
    report.figure("Whole sentences: word errors, %", whole_errors := error_rate(said, whole))
    report.figure("As written: word errors, %", error_rate(said, live), at_most=whole_errors)
    report.exit()


if __name__ == "__main__":
    main()
