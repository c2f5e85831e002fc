"""Subtitles a recording: transcribes all of it, and then translates its sentences."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Literal, TypeAlias

from quickturn.audio.samples import RecentAudio, Samples
from quickturn.interpreting.directions import Directions
from quickturn.interpreting.segmenter import SourceSegment
from quickturn.interpreting.subtitles import Subtitles
from quickturn.runtime.errors import QuickturnError
from quickturn.runtime.scheduler import Urgency
from quickturn.stt.recordings import TranscriptionProgress, transcribe
from quickturn.stt.transcriber import TranscriptSegment
from quickturn.translation.messages import Options

# Called with the stage, and the seconds of audio that it has done.
OnStage: TypeAlias = Callable[[Literal["transcribing", "translating"], float], object]

BATCH_SENTENCES = 64
TAPE_S = 60
TRAIL_S = 0.3  # of audio after a sentence, for its last sound
MINOR_SHARE = 0.2  # of the sentences; a rarer language may be left untranslated

_log = logging.getLogger("quickturn")


async def subtitle(
    read: Callable[[], Iterator[Samples]], directions: Directions, on_progress: OnStage
) -> Subtitles:
    """Transcribe and translate a recording, which `read` opens from its start.

    It is read a second time only if some of it needs direct speech translation.
    """

    def report(progress: TranscriptionProgress) -> None:
        on_progress("transcribing", progress.done_s)

    transcript = await transcribe(read(), directions.models, directions.recognition, report)
    sentences = transcript.segments
    await _load_translators(sentences, directions)
    translations: list[str] = []
    recording = _ForwardReader(read())
    for language, group in groupby(sentences, lambda sentence: sentence.language):
        run = list(group)
        if await directions.uses_text_model(language):
            for start in range(0, len(run), BATCH_SENTENCES):
                batch = run[start : start + BATCH_SENTENCES]
                translations += await _translate_text(batch, directions)
                on_progress("translating", batch[-1].end_s)
        else:
            for sentence in run:
                translations.append(await _translate_speech(sentence, recording, directions))
                on_progress("translating", sentence.end_s)
    return Subtitles(sentences, translations, transcript.duration_s)


async def _load_translators(sentences: Sequence[TranscriptSegment], directions: Directions) -> None:
    """Load a translator for each language, and raise only if a major one has none.

    A song or a mistaken language in an hour of speech is no reason to fail it all.
    """
    for language, count in Counter(sentence.language for sentence in sentences).most_common():
        try:
            await directions.translator(language)
        except QuickturnError as error:
            if count > MINOR_SHARE * len(sentences):
                raise
            _log.warning("Left untranslated: %d of %d sentences. %s", count, len(sentences), error)


class _ForwardReader:
    """Gives stretches of a recording in order, and decodes only as far as it is asked to."""

    def __init__(self, blocks: Iterator[Samples]) -> None:
        self._blocks = blocks
        self._tape = RecentAudio(TAPE_S)

    def around(self, start_s: float, end_s: float) -> list[Samples]:
        while self._tape.end_s < end_s:
            block = next(self._blocks, None)
            if block is None:
                break
            self._tape.add(block)
        return self._tape.around(start_s, end_s)


async def _translate_text(
    sentences: Sequence[TranscriptSegment], directions: Directions
) -> list[str]:
    source = sentences[0].language
    target = str(directions.options.target_of(source))
    glossary = await directions.glossary(source, target)
    owner = directions.options.owner
    options = Options(target, source, glossary=glossary, owner=owner, cache=False)
    texts = [sentence.text for sentence in sentences]
    return [result.text for result in await directions.translation.translate(texts, options)]


async def _translate_speech(
    sentence: TranscriptSegment, recording: _ForwardReader, directions: Directions
) -> str:
    translator = await directions.translator(sentence.language)
    if not translator:
        return ""
    segment = SourceSegment(
        sentence.text, "", sentence.language, sentence.start_s, sentence.end_s, final=True
    )
    audio = await asyncio.to_thread(recording.around, sentence.start_s, sentence.end_s + TRAIL_S)
    return await translator.finish(segment, audio, Urgency.BULK)
