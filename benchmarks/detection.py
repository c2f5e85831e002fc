"""How often the language of a message is detected, alone and within its conversation.

python -m benchmarks.detection chat.tsv --translator google-t5/t5-small
"""

import argparse
import asyncio
import time
from pathlib import Path

from benchmarks.report import Report
from quickturn import Engine
from tests.harness.parallel_text import ParallelTurn, read_turns

SHORT_WORDS = 3


async def measure(engine: Engine, turns: list[ParallelTurn], report: Report) -> None:
    service = engine.translation
    started_s = time.perf_counter()
    await service.detect("the first call loads the model")
    report.figure("first call, ms", (time.perf_counter() - started_s) * 1000)
    messages = [(t.conversation, *side) for t in turns for side in t.texts.items()]
    for in_conversation in (False, True):
        right, short, started_s = [], [], time.perf_counter()
        for conversation, language, text in messages:
            # Each language is one speaker's side of the conversation.
            speaker = f"{conversation} {language}" if in_conversation else None
            [found, *_] = await service.detect(text, conversation=speaker)
            right.append(found.language.partition("-")[0] == language)
            if language != "zh" and len(text.split()) <= SHORT_WORDS:
                short.append(right[-1])
        how = "in conversation" if in_conversation else "alone"
        report.figure(f"right {how}, % of {len(right)}", 100 * sum(right) / len(right))
        if short:
            name = f"  the {len(short)} of {SHORT_WORDS} words or fewer"
            report.figure(name, 100 * sum(short) / len(short))
        report.figure("  µs a message", (time.perf_counter() - started_s) / len(right) * 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a TSV file (tests/harness/parallel_text.py)")
    parser.add_argument("--translator", required=True, help="its languages are likelier")
    parser.add_argument("--languages", help="the setting, such as en,de")
    arguments, report = parser.parse_args(), Report()
    with Engine(translator=arguments.translator, languages=arguments.languages) as engine:
        asyncio.run(measure(engine, read_turns(arguments.text), report))
    report.exit()


if __name__ == "__main__":
    main()
