"""The language of a whole document, by a vote of samples from all over it.

Its opening is a poor guide: a cover page, an address or a quotation is often in another language.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from quickturn.text.languages import base_code
from quickturn.translation.service import REFUSED_FROM, TranslationService

MAX_SAMPLES = 32
SAMPLE_CHARACTERS = 200
SHORTEST_SAMPLE = 60  # shorter lines, such as a table's cells, are judged together
# With this share of the vote a language is really there, and is not a wrong guess at some names.
PRESENT_FROM = 0.08


class Source(NamedTuple):
    language: str
    is_mixed: bool = False  # some of the text is in the target language already


async def detect_source(service: TranslationService, text: str, target: str) -> Source:
    """`text` has a paragraph a line. Of a bilingual text, the other language is the source."""
    votes, samples = defaultdict[str, float](float), list(_samples(text))
    for sample in samples:
        for guess in await service.detect(sample):
            votes[guess.language] += guess.confidence / len(samples)
    ranked, pairs = sorted(votes, key=votes.__getitem__, reverse=True), service.pairs()
    present = [language for language in ranked if votes[language] >= PRESENT_FROM]
    usable = [language for language in present if (language, target) in pairs]
    if not ranked:
        return Source(target)
    if usable and (ranked[0] == target or votes[ranked[0]] < REFUSED_FROM):
        ranked = usable
    return Source(ranked[0], base_code(ranked[0]) != base_code(target) and target in present)


async def is_in(service: TranslationService, text: str, language: str) -> bool:
    [best, *_] = await service.detect(text[:SAMPLE_CHARACTERS])
    return best.language == language and best.confidence >= REFUSED_FROM


def _samples(text: str) -> Iterator[str]:
    """Each begins and ends with a line where it can, so that it holds one language."""
    count = min(-(-len(text) // SHORTEST_SAMPLE), MAX_SAMPLES) if text.strip() else 0
    for number in range(count):
        at = len(text) * number // count
        start = text.rfind("\n", max(at - SAMPLE_CHARACTERS, 0), at) + 1
        start = start if start or at < SAMPLE_CHARACTERS else at
        end = text.find("\n", start + SHORTEST_SAMPLE // 2, start + SAMPLE_CHARACTERS)
        yield text[start : end if end > 0 else start + SAMPLE_CHARACTERS]
