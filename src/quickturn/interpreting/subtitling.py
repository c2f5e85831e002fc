"""Subtitles a recording: transcribes all of it, and then translates its sentences."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from typing import Literal, TypeAlias

from quickturn.audio.samples import RecentAudio, Samples
from quickturn.audio.timeline import PlayerClock
from quickturn.interpreting.cues import CueStyle
from quickturn.interpreting.directions import Directions
from quickturn.interpreting.segmenter import SourceSegment
from quickturn.interpreting.subtitles import Subtitles
from quickturn.models.translator import AlignmentLink
from quickturn.runtime.errors import QuickturnError
from quickturn.runtime.scheduler import Urgency
from quickturn.stt.channels import Recording
from quickturn.stt.recordings import TranscriptionProgress
from quickturn.stt.transcriber import TranscriptSegment
from quickturn.text.lines import display_width
from quickturn.translation.messages import Options

# Called with the stage, and the seconds of audio that it has done.
OnStage: TypeAlias = Callable[[Literal["transcribing", "translating"], float], object]

BATCH_SENTENCES = 64
TAPE_S = 60
TRAIL_S = 0.3  # of audio after a sentence, for its last sound
MINOR_SHARE = 0.2  # of the sentences; a rarer language may be left untranslated

_log = logging.getLogger("quickturn")


async def subtitle(
    recording: Recording, directions: Directions, on_progress: OnStage, *, align: bool = True
) -> Subtitles:
    """Transcribe and translate a recording.

    It is read again only if some of it needs direct speech translation.
    """

    def report(progress: TranscriptionProgress) -> None:
        on_progress("transcribing", progress.done_s)

    models = directions.models
    transcript, sound = await recording.transcribe(models, directions.recognition, report)
    sentences = transcript.segments
    await _load_translators(sentences, directions)
    translations = [""] * len(sentences)
    links: list[Sequence[AlignmentLink]] = [()] * len(sentences)
    by_ear: list[int] = []
    for language, run in groupby(range(len(sentences)), lambda number: sentences[number].language):
        if not await directions.uses_text_model(language):
            by_ear += run
            continue
        while numbers := list(islice(run, BATCH_SENTENCES)):
            batch = slice(numbers[0], numbers[-1] + 1)
            translations[batch] = await _translate_text(sentences[batch], directions)
            if align:
                links[batch] = await _align(sentences[batch], translations[batch], directions)
            on_progress("translating", sentences[numbers[-1]].end_s)
    for speaker, read in sound.speakers.items():  # one at a time, since they share the file
        reader = _ForwardReader(read(), sound.timeline)
        for number in by_ear:
            sentence = sentences[number]
            if sentence.speaker == speaker:
                translations[number] = await _translate_speech(sentence, reader, directions)
                on_progress("translating", sentence.end_s)
    style = CueStyle.of(models.settings)
    return Subtitles(sentences, translations, transcript.duration_s, style, links)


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

    def __init__(self, blocks: Iterator[Samples], timeline: PlayerClock) -> None:
        self._timeline = timeline
        self._blocks = blocks
        self._tape = RecentAudio(TAPE_S)

    def around(self, start_s: float, end_s: float) -> list[Samples]:
        start_s = self._timeline.heard_time(start_s)
        end_s = self._timeline.heard_time(end_s)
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


async def _align(
    sentences: Sequence[TranscriptSegment], translations: Sequence[str], directions: Directions
) -> list[Sequence[AlignmentLink]]:
    """Link the words of translations to the spoken ones. The model takes them as one batch."""
    line_length = directions.models.settings.subtitle_line_length

    async def links(sentence: TranscriptSegment, translation: str) -> Sequence[AlignmentLink]:
        if max(display_width(sentence.text), display_width(translation)) <= line_length:
            return ()  # it is not cut
        return await directions.align(sentence.language, sentence.text, translation)

    return await asyncio.gather(*map(links, sentences, translations))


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
