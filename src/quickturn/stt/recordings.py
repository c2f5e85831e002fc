"""A recording of any length to timed sentences, in windows that are cut at pauses."""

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
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.spans import count
from quickturn.stt import transcriber
from quickturn.stt.options import RecognitionOptions
from quickturn.stt.speech_frames import FRAME_S, LONG_PAUSE_FRAMES, PAUSE_FRAMES, SpeechFrames
from quickturn.stt.transcriber import Transcript, TranscriptSegment, split_into_sentences

# A recording up to the first length is heard whole. A longer one is cut into windows of 5 to 12 s:
# attention makes them a fifth cheaper than ones of 12 to 23 s, for no more word errors.
WHOLE_FRAMES, SHORTEST_FRAMES, LONGEST_FRAMES = (round(s / FRAME_S) for s in (24, 5, 12))
# Sentences end and speakers change in the longest pauses, which Whisper takes for the end.
CUT_PAUSES = (PAUSE_FRAMES, LONG_PAUSE_FRAMES)
WINDOWS_PER_CORE = 8  # each holds 25 MB of whisper-base's keys and values
STEP_S = 0.6  # the cores wait for each other after every step


@dataclass(frozen=True)
class TranscriptionProgress:
    done_s: float
    text: str  # what is new, with the space before it


async def transcribe(
    blocks: Iterator[Samples],
    models: ModelRegistry,
    hearing: RecognitionOptions,
    on_progress: Callable[[TranscriptionProgress], None] | None = None,
) -> Transcript:
    recogniser = await models.recogniser(*hearing.languages, to_english=hearing.to_english)
    hints = replace(hearing.hints(recogniser), timed=True)
    script = transcriber.chinese_script(
        [hearing.script, *hearing.languages, *models.settings.languages]
    )
    windows = _Windows(blocks, (await models.voice_activity()).stream_of_anyone())
    spoken, segments, text = Counter[str](), list[TranscriptSegment](), ""
    async with aclosing(windows.batches(WINDOWS_PER_CORE * models.threads)) as batches:
        async for batch, done_s in batches:
            passages = await _recognise(batch, recogniser, hints, models)
            new = ""
            for language, run in groupby(passages, lambda passage: passage[0]):
                words = [word for _, passage in run for word in passage]
                spoken[language] += len(words)
                language = "en" if hints.to_english else language
                await transcriber.load_script_converters(language)
                after = segments[-1].words[-1] if segments else transcriber.NO_WORD
                sentences = split_into_sentences(
                    transcriber.write_words(words, language, script, after), language
                )
                segments += sentences
                new += "".join(text_of(sentence.words) for sentence in sentences)
            if spoken:
                hints = replace(hints, likely_language=spoken.most_common(1)[0][0])
            text += (new := new if text else new.lstrip())
            if on_progress:
                on_progress(TranscriptionProgress(done_s, new))
    language = hints.likely_language or (*hints.languages, "en")[0]
    count("audio_in_s", windows.samples / LISTENING_RATE)
    return Transcript(text, language, windows.samples / LISTENING_RATE, tuple(segments))


class _Windows:
    def __init__(self, blocks: Iterator[Samples], detector: SpeechDetector) -> None:
        self.samples = 0
        self._blocks, self._detector = blocks, detector

    async def batches(self, later_size: int) -> AsyncGenerator[tuple[list[SpeechFrames], float]]:
        """The first is of one window, which gives the language and soon something to show."""
        windows = self._read()

        def read(size: int) -> asyncio.Task[list[SpeechFrames]]:
            return asyncio.create_task(asyncio.to_thread(lambda: list(islice(windows, size))))

        reading = read(1)
        try:
            while batch := await reading:
                done_s = min(batch[-1].end * FRAME_S, self.samples / LISTENING_RATE)
                reading = read(later_size)  # while this batch is recognised
                yield batch, done_s
        finally:
            reading.cancel()

    def _read(self) -> Iterator[SpeechFrames]:
        audio, enough = SpeechFrames(), LONGEST_FRAMES + LONG_PAUSE_FRAMES
        for block in self._blocks:
            self.samples += len(block)
            for frame, probability in self._detector.push(block):
                audio.add(frame, probability)
            while len(audio) > (enough if (start := audio.start) else WHOLE_FRAMES):
                cut = audio.quietest(start + SHORTEST_FRAMES, start + LONGEST_FRAMES, CUT_PAUSES)
                yield audio.split(cut)
        for frame, probability in self._detector.push(silence(-self.samples % FRAME_SAMPLES)):
            audio.add(frame, probability)
        yield audio


async def _recognise(
    windows: Sequence[SpeechFrames], recogniser: Recogniser, hints: Hints, models: ModelRegistry
) -> list[tuple[str, tuple[TimedWord, ...]]]:
    """The language and the words of each stretch of speech, in order."""
    passages = {}
    urgency = Urgency.BULK if windows[-1].start else Urgency.REQUEST
    while clips := [(audio, clip) for audio in windows if (clip := audio.spoken(audio.end))]:
        clips.sort(key=lambda each: len(each[1]))
        samples = [audio.samples(clip) for audio, clip in clips]
        results, windows = await _on_every_core(samples, recogniser, hints, models, urgency), []
        for (audio, clip), heard in zip(clips, results, strict=True):
            if not heard.text and audio.is_voiced(clip):  # alone, as a batch shares its hints
                steps = recogniser.recognise(audio.samples(clip), replace(hints, voiced=True))
                heard = await models.scheduler.run(steps, urgency)
            if not heard.text:
                continue
            words = audio.placed(heard.words or spread(heard.text, 0, len(clip) * FRAME_S), clip)
            passages[clip.start] = (heard.language, words)
            timed = heard.words and not (hints.to_english and heard.language != "en")
            if timed and (skipped := audio.skipped_from(words[-1], clip.stop)) is not None:
                audio.drop_before(skipped)
                windows.append(audio)
    return [passages[start] for start in sorted(passages)]


async def _on_every_core(
    clips: Sequence[Samples],
    recogniser: Recogniser,
    hints: Hints,
    models: ModelRegistry,
    urgency: Urgency,
) -> list[Hypothesis]:
    """`clips` go from short to long, so dealing them out to and fro evens the shares."""
    cores = models.threads
    twin = await asyncio.to_thread(recogniser.on_one_thread) if len(clips) >= 2 * cores else None
    if not twin:
        return await models.scheduler.run(recogniser.recognise_all(clips, hints), urgency)
    owners = list(islice(cycle([*range(cores), *reversed(range(cores))]), len(clips)))[::-1]
    jobs = [
        twin.recognise_all(
            [c for c, owner in zip(clips, owners, strict=True) if owner == core], hints
        )
        for core in range(cores)
    ]
    steps = run_data_parallel(
        [lambda _, job=job: job for job in jobs], stop := Interruption(), step_s=STEP_S
    )
    shares = await models.scheduler.run(steps, urgency, interrupt=stop.request)
    return [shares[owner].pop(0) for owner in owners]
