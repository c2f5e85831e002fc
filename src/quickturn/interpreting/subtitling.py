"""A recording's sentences with their translations, for subtitles in one language or two."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Literal, TypeAlias

from quickturn.audio.samples import RecentAudio, Samples
from quickturn.interpreting.directions import Directions, glossary_for
from quickturn.interpreting.segmenter import SourceSegment
from quickturn.interpreting.subtitles import Subtitles
from quickturn.runtime.errors import QuickturnError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.store import in_store_thread
from quickturn.stt.recordings import TranscriptionProgress, transcribe
from quickturn.stt.transcriber import TranscriptSegment
from quickturn.translation.messages import Options

Stage: TypeAlias = Literal["transcribing", "translating"]
OnStage: TypeAlias = Callable[[Stage, float], object]  # with the seconds of audio done
BATCH_SENTENCES = 64
TRAIL_S = 0.3
MINOR_SHARE = 0.2

_log = logging.getLogger("quickturn")


async def subtitle(
    read: Callable[[], Iterator[Samples]], directions: Directions, on_progress: OnStage
) -> Subtitles:
    """The recording is read a second time only if some of it is translated by ear."""

    def report(progress: TranscriptionProgress) -> None:
        on_progress("transcribing", progress.done_s)

    transcript = await transcribe(read(), directions.models, directions.hearing, report)
    sentences = transcript.segments
    await _load_directions(sentences, directions)
    translations: list[str] = []
    reel = _Reel(read())
    for language, same in groupby(sentences, lambda sentence: sentence.language):
        run = list(same)
        for batch in (run[n : n + BATCH_SENTENCES] for n in range(0, len(run), BATCH_SENTENCES)):
            if await directions.by_text(language):
                translations += await _by_text(batch, directions)
                on_progress("translating", batch[-1].end_s)
                continue
            for sentence in batch:
                translations.append(await _by_ear(sentence, reel, directions))
                on_progress("translating", sentence.end_s)
    return Subtitles(sentences, translations, transcript.duration_s)


async def _load_directions(sentences: Sequence[TranscriptSegment], directions: Directions) -> None:
    """A song or a mistaken language in an hour of speech is no reason to fail it all."""
    for language, count in Counter(sentence.language for sentence in sentences).most_common():
        try:
            await directions.drafter(language)
        except QuickturnError as error:
            if count > MINOR_SHARE * len(sentences):
                raise
            _log.warning("Left untranslated: %d of %d sentences. %s", count, len(sentences), error)


class _Reel:
    """A recording that is played forward only as far as it is asked for."""

    def __init__(self, blocks: Iterator[Samples]) -> None:
        self._blocks, self._tape = blocks, RecentAudio(60)

    def around(self, start_s: float, end_s: float) -> list[Samples]:
        while self._tape.end_s < end_s and (block := next(self._blocks, None)) is not None:
            self._tape.add(block)
        return self._tape.around(start_s, end_s)


async def _by_text(sentences: Sequence[TranscriptSegment], directions: Directions) -> list[str]:
    options, service, source = directions.options, directions.translation, sentences[0].language
    target = str(options.target_of(source))
    glossary = await in_store_thread(glossary_for, service.memory, options, source, target)
    asked = Options(target, source, glossary=glossary, owner=options.owner, cache=False)
    return [done.text for done in await service.translate([s.text for s in sentences], asked)]


async def _by_ear(sentence: TranscriptSegment, reel: _Reel, directions: Directions) -> str:
    if not (drafter := await directions.drafter(sentence.language)):
        return ""
    saying = SourceSegment(
        sentence.text, "", sentence.language, sentence.start_s, sentence.end_s, True
    )
    audio = await asyncio.to_thread(reel.around, sentence.start_s, sentence.end_s + TRAIL_S)
    return await drafter.finish(saying, audio, Urgency.BULK)
