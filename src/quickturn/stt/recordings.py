"""Transcribes a recording of any length into timed sentences, in windows that are cut at pauses."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import cycle, groupby, islice

from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.models.onnx.session import Interruption, run_data_parallel
from quickturn.models.recogniser import Hints, Hypothesis, Recogniser, TimedWord, spread, text_of
from quickturn.models.registry import ModelRegistry
from quickturn.models.silero import FRAME_SAMPLES, SpeechDetector
from quickturn.runtime.context import count
from quickturn.runtime.scheduler import Urgency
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
STEP_S = 0.6  # the cores wait for each other after every step


@dataclass(frozen=True)
class TranscriptionProgress:
    """How much of a recording is done, and the text since the last report."""

    done_s: float
    text: str  # with the space before it


@dataclass(frozen=True)
class _Passage:
    """The words of one stretch of speech."""

    language: str
    words: tuple[TimedWord, ...]


async def transcribe(
    blocks: Iterator[Samples],
    models: ModelRegistry,
    options: RecognitionOptions,
    on_progress: Callable[[TranscriptionProgress], None] | None = None,
) -> Transcript:
    """Transcribe a recording, given as blocks of samples at 16 kHz that are read in a thread."""
    recogniser = await models.recogniser(*options.languages, to_english=options.to_english)
    hints = replace(options.hints(recogniser), timed=True)
    script = chinese_script([options.script, *options.languages, *models.settings.languages])
    reader = _WindowReader(blocks, (await models.voice_activity()).stream_of_anyone())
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

    def __init__(self, blocks: Iterator[Samples], detector: SpeechDetector) -> None:
        self._blocks = blocks
        self._detector = detector
        self._samples = 0

    @property
    def read_s(self) -> float:
        return self._samples / LISTENING_RATE

    async def batches(self, size: int) -> AsyncGenerator[tuple[list[SpeechFrames], float]]:
        """Yield batches of windows, each with the time at which it ends.

        The first has only one window, which gives the language and soon something to show.
        """
        windows = self._windows()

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

    def _detect(self, samples: Samples, audio: SpeechFrames) -> None:
        for frame, probability in self._detector.push(samples):
            audio.add(frame, probability)


async def _recognise_windows(
    windows: Sequence[SpeechFrames], recogniser: Recogniser, hints: Hints, models: ModelRegistry
) -> list[_Passage]:
    """Recognise the windows' speech, and then again any that the recogniser stopped short of."""
    passages: dict[int, _Passage] = {}  # by their first frames
    urgency = Urgency.BULK if windows[-1].start else Urgency.REQUEST
    while clips := _speech_clips(windows):
        samples = [audio.samples(clip) for audio, clip in clips]
        results = await _recognise_on_every_core(samples, recogniser, hints, models, urgency)
        unfinished = []
        for (audio, clip), heard in zip(clips, results, strict=True):
            if not heard.text and audio.is_voiced(clip):  # alone, as a batch shares its hints
                steps = recogniser.recognise(audio.samples(clip), replace(hints, voiced=True))
                heard = await models.scheduler.run(steps, urgency)
            if not heard.text:
                continue
            words = audio.align(heard.words or spread(heard.text, 0, len(clip) * FRAME_S), clip)
            passages[clip.start] = _Passage(heard.language, words)
            is_translated = hints.to_english and heard.language != "en"
            if heard.words and not is_translated:  # else their times say nothing of the speech
                skipped = audio.skipped_from(words[-1], clip.stop)
                if skipped is not None:
                    audio.drop_before(skipped)
                    unfinished.append(audio)
        windows = unfinished
    return [passages[start] for start in sorted(passages)]


def _speech_clips(windows: Sequence[SpeechFrames]) -> list[tuple[SpeechFrames, range]]:
    """Pair each window that has speech with the clip of it, from the shortest to the longest."""
    clips = [(audio, audio.speech_clip(audio.end)) for audio in windows]
    with_speech = [(audio, clip) for audio, clip in clips if clip]
    return sorted(with_speech, key=lambda pair: len(pair[1]))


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
        return await models.scheduler.run(recogniser.recognise_all(clips, hints), urgency)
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
