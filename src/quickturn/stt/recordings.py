"""Transcribes a recording of any length into timed sentences, in windows that are cut at pauses."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import chain, cycle, groupby, islice

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.models.onnx.session import Interruption, run_data_parallel
from quickturn.models.recogniser import Hints, Hypothesis, Recogniser, spread, text_of
from quickturn.models.registry import ModelRegistry
from quickturn.models.silero import FRAME_SAMPLES, Silero
from quickturn.runtime.context import count
from quickturn.runtime.scheduler import Urgency
from quickturn.stt.coverage import (
    GAP_FRAMES,
    Passage,
    SpeechClip,
    cuts_between_languages,
    is_recited,
    spoken,
)
from quickturn.stt.options import RecognitionOptions
from quickturn.stt.speech_frames import CUT_PAUSE_FRAMES, FRAME_S, SpeechFrames
from quickturn.stt.transcriber import (
    NO_WORD,
    Transcript,
    TranscriptSegment,
    chinese_script,
    load_script_converters,
    split_into_sentences,
    write_words,
)

WHOLE_FRAMES = round(24 / FRAME_S)  # a recording up to this length is recognised whole
# A longer one is cut into windows of 5 to 12 s: attention makes them a fifth cheaper than ones of
# 12 to 23 s, for no more word errors.
MIN_WINDOW_FRAMES = round(5 / FRAME_S)
MAX_WINDOW_FRAMES = round(12 / FRAME_S)
# Sentences end and speakers change in the longest pauses, which Whisper takes for the end.
LONG_PAUSE_FRAMES = 41
CUT_PAUSES = (CUT_PAUSE_FRAMES, LONG_PAUSE_FRAMES)
WINDOWS_PER_CORE = 8  # each holds 25 MB of whisper-base's keys and values
# The voice detector misses faint speech, so a faint sound is scored again at this peak.
USUAL_PEAK = 0.5
FAINT_PEAKS = (1e-4, 0.125)
ROUNDS = 6  # the most times that any speech is recognised, in ever smaller parts
STEP_S = 0.6  # the cores wait for each other after every step


@dataclass(frozen=True)
class TranscriptionProgress:
    """How much of a recording is done, and the text since the last report."""

    done_s: float
    text: str  # with the space before it


async def transcribe(
    blocks: Iterator[Samples],
    models: ModelRegistry,
    options: RecognitionOptions,
    on_progress: Callable[[TranscriptionProgress], None] | None = None,
) -> Transcript:
    """Transcribe a recording, given as blocks of samples at 16 kHz that are read in a thread."""
    recogniser = await models.recording_recogniser(
        *options.languages, to_english=options.to_english
    )
    hints = options.hints(recogniser)
    hints = replace(hints, timed=True, examined=len(hints.languages or recogniser.languages) > 1)
    script = chinese_script([options.script, *options.languages, *models.settings.languages])
    reader = _WindowReader(blocks, await models.voice_activity())
    words_by_language = Counter[str]()
    segments: list[TranscriptSegment] = []
    text = ""
    async with aclosing(reader.batches(WINDOWS_PER_CORE * models.threads)) as batches:
        async for batch, done_s in batches:
            passages = await _recognise_windows(batch, recogniser, hints, models)
            new_text = ""
            for spoken_language, run in groupby(passages, lambda passage: passage.language):
                words = [word for passage in run for word in passage.words]
                words_by_language[spoken_language] += len(words)
                language = "en" if hints.to_english else spoken_language
                await load_script_converters(language)
                after = segments[-1].words[-1] if segments else NO_WORD
                written = write_words(words, language, script, after)
                for sentence in split_into_sentences(written, language):
                    segments.append(sentence)
                    new_text += text_of(sentence.words)
            if words_by_language:
                [(commonest, _)] = words_by_language.most_common(1)
                hints = replace(hints, likely_language=commonest)
            if not text:
                new_text = new_text.lstrip()
            text += new_text
            if on_progress:
                on_progress(TranscriptionProgress(done_s, new_text))
    language = hints.likely_language or next(iter(hints.languages), "en")
    count("audio_in_s", reader.read_s)
    return Transcript(text, language, reader.read_s, tuple(segments))


class _WindowReader:
    """Reads a recording ahead of its recognition, and cuts it into windows."""

    def __init__(self, blocks: Iterator[Samples], silero: Silero) -> None:
        self._blocks = blocks
        self._silero = silero
        self._detector = silero.stream_of_anyone()
        self._samples = 0

    @property
    def read_s(self) -> float:
        return self._samples / LISTENING_RATE

    async def batches(self, size: int) -> AsyncGenerator[tuple[list[SpeechFrames], float]]:
        """Yield batches of windows, each with the time at which it ends.

        The first has only one window, which gives the language and soon something to show.
        """
        windows = map(self._with_faint_speech, self._windows())

        def read(size: int) -> asyncio.Task[list[SpeechFrames]]:
            return asyncio.create_task(asyncio.to_thread(lambda: list(islice(windows, size))))

        reading = read(1)
        try:
            while batch := await reading:
                done_s = min(batch[-1].end * FRAME_S, self.read_s)
                reading = read(size)  # while this batch is recognised
                yield batch, done_s
        finally:
            reading.cancel()

    def _windows(self) -> Iterator[SpeechFrames]:
        audio = SpeechFrames()
        cut_after_frames = WHOLE_FRAMES
        for block in self._blocks:
            self._samples += len(block)
            self._detect(block, audio)
            while len(audio) > cut_after_frames:
                earliest = audio.start + MIN_WINDOW_FRAMES
                latest = audio.start + MAX_WINDOW_FRAMES
                yield audio.take_before(audio.quietest(earliest, latest, CUT_PAUSES))
                cut_after_frames = MAX_WINDOW_FRAMES + LONG_PAUSE_FRAMES
        self._detect(silence(-self._samples % FRAME_SAMPLES), audio)
        yield audio

    def _with_faint_speech(self, window: SpeechFrames) -> SpeechFrames:
        faintest, loudest = FAINT_PEAKS
        for clip in window.unexplained_sounds():
            samples = window.samples(clip)
            peak = np.abs(samples).max()
            if faintest < peak < loudest:
                scored = self._silero.stream_of_anyone().push(samples * (USUAL_PEAK / peak))
                window.rescore(clip, [probability for _, probability in scored])
        return window

    def _detect(self, samples: Samples, audio: SpeechFrames) -> None:
        for frame, probability in self._detector.push(samples):
            audio.add(frame, probability)


@dataclass(frozen=True)
class _Hearing:
    """What was heard in a clip, and the parts to hear again if that is in doubt."""

    clip: SpeechClip
    passage: Passage
    parts: Sequence[SpeechClip] = ()
    looped: bool = False
    repeats: bool = False

    def mended_by(self, passages: Sequence[Passage]) -> list[Passage]:
        """Return its passages, given those of its parts."""
        own = self.passage
        if not passages:
            return [own] if own.words else []
        words = [word for passage in passages for word in passage.words]
        is_miscounted = self.repeats and len(spoken(words)) != len(spoken(own.words))
        if self.looped or is_miscounted or not own.words:
            return list(passages)
        if all(passage.language == own.language for passage in passages):
            return [Passage(own.language, self.clip.filled(own.words, words))]
        missed_first = sum(map(len, self.clip.uncovered(own.words)))
        missed_again = sum(map(len, self.clip.uncovered(words)))
        return list(passages) if missed_again < missed_first + GAP_FRAMES else [own]


@dataclass(frozen=True)
class _Listener:
    """Recognises clips, and then in parts any whose words do not account for their speech."""

    recogniser: Recogniser
    models: ModelRegistry
    hints: Hints
    urgency: Urgency

    async def passages(
        self, clips: Sequence[SpeechClip], rounds: int = ROUNDS
    ) -> list[list[Passage]]:
        """Return the passages of each clip."""
        hearings = await self._hear_all(clips)
        parts = [part for hearing in hearings for part in hearing.parts] if rounds > 1 else []
        heard_apart = iter(await self.passages(parts, rounds - 1) if parts else [])
        passages = []
        for hearing in hearings:
            apart = chain.from_iterable(islice(heard_apart, len(hearing.parts)))
            passages.append(hearing.mended_by(list(apart)))
        return passages

    async def _hear_all(self, clips: Sequence[SpeechClip]) -> list[_Hearing]:
        """Recognise each clip once, in a batch for each likely language."""
        hearings = {}
        for language in dict.fromkeys(clip.likely_language for clip in clips):
            hints = replace(self.hints, likely_language=language)
            batch = [index for index, clip in enumerate(clips) if clip.likely_language == language]
            batch.sort(key=lambda index: len(clips[index].frames))
            samples = [clips[index].samples() for index in batch]
            results = await _recognise_on_every_core(
                samples, self.recogniser, hints, self.models, self.urgency
            )
            for index in batch:
                hearings[index] = await self._examine(clips[index], results.pop(0), hints)
        return [hearings[index] for index in range(len(clips))]

    async def _examine(self, clip: SpeechClip, heard: Hypothesis, hints: Hints) -> _Hearing:
        """Time a clip's words, and look for speech that they skip, miscount or mistake."""
        audio = clip.audio
        if not heard.text and audio.is_voiced(clip.frames):  # alone, as a batch shares its hints
            sure = replace(hints, voiced=True)
            scheduler = self.models.scheduler
            heard = await self.recogniser.hear(clip.samples(), sure, scheduler, self.urgency)
        if is_recited(heard.words) and not audio.is_voiced(clip.frames):
            heard = Hypothesis("", heard.language)
        timed = heard.words or spread(heard.text, 0, len(clip.frames) * FRAME_S)
        passage = Passage(heard.language, audio.align(timed, clip.frames))
        if not heard.text:  # it is taken for noise, unless some of it is clearly speech
            cuts = clip.cuts_around(clip.speech) if audio.stretches(clip.frames) else []
            return _Hearing(clip, passage, clip.parts(cuts, clip.likely_language))
        if heard.looped:
            parts = clip.parts(clip.cuts_in_loop(), heard.language)
            return _Hearing(clip, passage, parts, looped=True)
        in_repetition = clip.cuts_in_repetition(passage.words)
        cuts = in_repetition + await self._cuts_between_languages(clip, heard)
        translated = hints.to_english and heard.language != "en"
        gaps = clip.gaps(passage.words, translated=translated) if heard.words else []
        for gap in gaps:
            cuts += clip.cuts_around(gap)
        parts = clip.parts(cuts, heard.language)
        return _Hearing(clip, passage, parts, repeats=bool(in_repetition))

    async def _cuts_between_languages(self, clip: SpeechClip, heard: Hypothesis) -> list[int]:
        phrases = clip.phrases()
        if len(phrases) < 2 or not self.hints.examined:
            return []
        edges_s = [(each.start * FRAME_S, each.stop * FRAME_S) for each in phrases]
        clip_s = clip.frames.start * FRAME_S
        spans_s = [(start_s - clip_s, end_s - clip_s) for start_s, end_s in edges_s]
        steps = self.recogniser.language_probabilities(heard, spans_s, self.hints)
        return cuts_between_languages(phrases, await self.models.scheduler.run(steps, self.urgency))


async def _recognise_windows(
    windows: Sequence[SpeechFrames], recogniser: Recogniser, hints: Hints, models: ModelRegistry
) -> list[Passage]:
    """Recognise all of the speech in some windows."""
    urgency = Urgency.BULK if windows[-1].start else Urgency.REQUEST
    clips = [
        SpeechClip(audio, audio.speech_clip(audio.end), hints.likely_language) for audio in windows
    ]
    listener = _Listener(recogniser, models, hints, urgency)
    return list(chain.from_iterable(await listener.passages([c for c in clips if c.frames])))


async def _recognise_on_every_core(
    clips: Sequence[Samples],
    recogniser: Recogniser,
    hints: Hints,
    models: ModelRegistry,
    urgency: Urgency,
) -> list[Hypothesis]:
    """Give each core a share of the clips, if there are enough of them. They go short to long."""
    cores = models.threads
    one_thread = None
    if len(clips) >= 2 * cores:
        one_thread = await asyncio.to_thread(recogniser.on_one_thread)
    if not one_thread:
        return await recogniser.hear_all(clips, hints, models.scheduler, urgency)
    # Dealing them out to and fro, from the longest, evens the shares.
    to_and_fro = cycle([*range(cores), *reversed(range(cores))])
    core_of_clip = list(islice(to_and_fro, len(clips)))[::-1]
    shares: list[list[Samples]] = [[] for _ in range(cores)]
    for clip, core in zip(clips, core_of_clip, strict=True):
        shares[core].append(clip)
    jobs = [one_thread.recognise_all(share, hints) for share in shares]
    interruption = Interruption()
    steps = run_data_parallel([lambda _, job=job: job for job in jobs], interruption, step_s=STEP_S)
    results = await models.scheduler.run(steps, urgency, interrupt=interruption.request)
    return [results[core].pop(0) for core in core_of_clip]
