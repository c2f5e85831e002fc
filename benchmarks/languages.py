"""Telling languages apart inside a message, and a remote's wrong answers from its translations."""

import asyncio
from itertools import permutations

from benchmarks.corpora import CHAT, NEWS
from benchmarks.processes import open_engine
from benchmarks.run import Run, percent
from quickturn.models.translator import TranslatorOutput
from quickturn.text.languages import canonical
from quickturn.translation.answers import find_fault
from quickturn.translation.detection import LanguageDetector
from quickturn.translation.messages import Options
from quickturn.translation.segmentation import find_sentences
from quickturn.translation.sources import SourceFinder
from tests.harness.parallel_text import read_turns

TURNS = 500


def sentences(run: Run) -> None:
    """Judge real sentences as parts of messages, and as a remote's answers, in each language."""
    with open_engine() as engine:  # the catalog's languages count as likelier, and none is loaded
        for corpus in CHAT, NEWS:
            # The thresholds were chosen on the other half.
            turns = run.sample(read_turns(run.path(corpus))[1::2][:TURNS], 10)
            run.heading(corpus)
            asyncio.run(_measure(run, engine.translation.detector, [t.texts for t in turns]))


async def _measure(run: Run, detector: LanguageDetector, turns: list[dict[str, str]]) -> None:
    finder = SourceFinder(detector, Options("en"), "en", lambda _: True)
    moved = []
    noticed = []
    refused: list[bool] = []
    echoes: list[bool] = []
    for texts in turns:
        for source, target in permutations(texts, 2):
            own = canonical(source)
            other = canonical(target)
            text = texts[source]
            for place in filter(None, find_sentences(text, source)):
                sentence = text[place.start : place.stop]
                moved.append(await finder.of_sentence(sentence, own) != own)
                noticed.append(await finder.of_sentence(sentence, other) != other)
            for answer, faults in (texts[target], refused), (text, echoes):
                fault = await find_fault(text, TranslatorOutput(answer), other, detector)
                faults.append(bool(fault))
    run.figure("Sentences wrongly taken out of their message's language, %", percent(moved))
    run.figure("Sentences noticed in a message in another language, %", percent(noticed))
    run.figure("People's translations refused as answers, %", percent(refused))
    run.figure("Echoes refused, %", percent(echoes))
