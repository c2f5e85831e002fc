"""Transcripts."""

import asyncio
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from quickturn.audio.samples import Samples
from quickturn.models.onnx.session import Tensor
from quickturn.models.recogniser import (
    Hints,
    Hypothesis,
    Recogniser,
    TimedWord,
    joined,
    language_code,
    spread,
    text_of,
)
from quickturn.runtime.scheduler import Priority, Scheduler
from quickturn.stt.speech_frames import FRAME_S, MARGIN_FRAMES, SpeechFrames
from quickturn.text import scripts
from quickturn.text.languages import (
    HAN_RANGE,
    SIMPLIFIED,
    TRADITIONAL,
    base_code,
    canonical,
    is_spaced,
)
from quickturn.text.sentences import ends_sentence

_HAN = re.compile(f"[{HAN_RANGE}]")
_WIDE_MARKS = "，。？！：；、"
_WIDEN = str.maketrans(",.?!:;﹐﹑﹔﹖﹗", "，。？！：；，、；？！")
_ELLIPSIS = re.compile(r"\.{2,}")
_CLAUSE_PAUSE_S = 0.25
_ASKING = ("吗", "嗎")
_CONTEXT_CHARACTERS = 8  # 发 is 髮 after 头, and 發 after 出
NO_WORD = TimedWord("", 0, 0)


def chinese_script(tags: Iterable[str]) -> str:
    return next((canonical(tag) for tag in tags if base_code(tag) in ("zh", "zt")), SIMPLIFIED)


async def load_script_converters(language: str) -> None:
    """Call it before `write_words`, whose first use would otherwise hold up the event loop."""
    if language == "zh":
        for script in (SIMPLIFIED, TRADITIONAL):
            await asyncio.to_thread(scripts.load_chinese_converter, script)


def write_words(
    words: Sequence[TimedWord], language: str, script: str, after: TimedWord = NO_WORD
) -> list[TimedWord]:
    """`after` is the end of the text that they follow. Other languages are left as they are."""
    if language != "zh":
        return list(words)
    punctuated, before = _punctuated(words, after), after.text[-_CONTEXT_CHARACTERS:]
    # Whisper mixes the scripts, and converting straight to Simplified spoils words such as 显著.
    text = scripts.to_chinese_script(before + text_of(punctuated), TRADITIONAL)
    text = text if script == TRADITIONAL else scripts.to_chinese_script(text, SIMPLIFIED)
    ends = list(accumulate((len(word.text) for word in punctuated), initial=len(before)))
    if len(text) != ends[-1]:
        return [
            replace(word, text=scripts.to_chinese_script(word.text, script)) for word in punctuated
        ]
    return [replace(word, text=text[ends[n] : ends[n + 1]]) for n, word in enumerate(punctuated)]


def closing_mark(text: str, language: str) -> str:
    """What a finished sentence still lacks. Whisper leaves it out only in Chinese."""
    if language != "zh" or not text[-1:].isalnum():
        return ""
    return "？" if text.endswith(_ASKING) else "。"


def _punctuated(words: Sequence[TimedWord], last: TimedWord) -> list[TimedWord]:
    """Whisper learnt Chinese from subtitles, which part their clauses with a space or nothing.

    A punctuated prompt does make it write commas, but cost 0.8 points of character errors.
    """
    punctuated = []
    for word in words:
        text, edge = word.text, last.text[-1:]
        between_han = _HAN.match(edge) and _HAN.match(text.lstrip())
        if word.is_punctuation:
            text = _ELLIPSIS.sub("……", text.strip()).translate(_WIDEN)
            text = "" if edge in _WIDE_MARKS and text in _WIDE_MARKS else text
        elif between_han and (text[0] == " " or word.start_s - last.end_s >= _CLAUSE_PAUSE_S):
            punctuated.append(TimedWord("，", last.end_s, last.end_s))
            text = text.lstrip()
        elif edge in _WIDE_MARKS:
            text = text.lstrip()
        if text:
            punctuated.append(last := replace(word, text=text))
    return punctuated


REWORDED = 1  # words that the same speech may lose by being heard again, as in "all right"
SENTENCE_PAUSE_S = 1.5
LONG_SENTENCE_S, LONGEST_SENTENCE_S = 20.0, 30.0  # it ends at any pause; at any word
_SENTENCE_END = re.compile(r"""([.?!…。？！؟।]+)['"”’»)）」』]*$""")
_WORD = re.compile(rf"[\d\u3040-\u30ff{HAN_RANGE}]|[A-Z](?![a-z])|[^\W\d{HAN_RANGE}]+")


@dataclass(frozen=True)
class TranscriptSegment:
    start_s: float
    end_s: float
    text: str
    language: str = ""
    words: tuple[TimedWord, ...] = ()  # each with the punctuation after it

    @property
    def log_probability(self) -> float:
        """The mean over its words, each as doubtful as its most doubtful token."""
        return sum(math.log(word.probability) for word in self.words) / max(len(self.words), 1)


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str
    duration_s: float
    segments: tuple[TranscriptSegment, ...]
    log_probability: float = 0.0  # of a turn: the mean over the tokens of its last window


@dataclass(frozen=True)
class TurnEnding:
    """A turn as it is heard some way into a pause."""

    transcript: Transcript
    doubtful: bool
    summary: Tensor | None  # of the recogniser's state, if it found words


def attach_punctuation(words: Sequence[TimedWord]) -> list[TimedWord]:
    """Each word with the marks that follow it. An opening mark goes with the next word."""
    runs: list[list[TimedWord]] = []
    for word in words:
        opened = runs and all(mark.is_punctuation for mark in runs[-1])
        if not runs or not (opened or word.is_punctuation):
            runs.append([])
        runs[-1].append(word)
    return [joined(run) for run in runs]


def split_into_sentences(words: Sequence[TimedWord], language: str) -> list[TranscriptSegment]:
    """Sentences, as the punctuation and the longer pauses divide them."""
    sentences: list[list[TimedWord]] = []
    for word in attach_punctuation(words):
        if not sentences or _ends_before(word, sentences[-1]):
            sentences.append([])
        sentences[-1].append(word)
    for sentence in sentences:
        last = sentence[-1]
        sentence[-1] = replace(last, text=last.text + closing_mark(last.text, language))
    return [
        TranscriptSegment(
            each[0].start_s, each[-1].end_s, text_of(each).strip(), language, tuple(each)
        )
        for each in sentences
    ]


def _ends_before(word: TimedWord, sentence: Sequence[TimedWord]) -> bool:
    last, length_s = sentence[-1], word.end_s - sentence[0].start_s
    pause_s = word.start_s - last.end_s
    if pause_s >= SENTENCE_PAUSE_S or length_s > (
        LONG_SENTENCE_S if pause_s > 0.1 else LONGEST_SENTENCE_S
    ):
        return True
    if not (mark := _SENTENCE_END.search(last.text)) or word.text.lstrip()[:1].islower():
        return False
    return mark[1] != "." or ends_sentence(last.text[: mark.start()].strip(), f"{word.text} ")


def _count_words(text: str) -> int:
    """Each digit, spelled letter and Chinese character counts as one."""
    return len(_WORD.findall(text))


def _count_words_in(segments: Sequence[TranscriptSegment]) -> int:
    return sum(_count_words(segment.text) for segment in segments)


@dataclass
class Transcriber:
    """Audio that keeps growing. Only the open window at its end is ever recognised again."""

    recogniser: Recogniser
    scheduler: Scheduler
    languages: Sequence[str]  # tags, such as en or zh-TW
    window_frames: int
    prompt: str = ""
    _audio: SpeechFrames = field(default_factory=SpeechFrames)
    _closed: tuple[TranscriptSegment, ...] = ()
    _draft: Hypothesis | None = None
    _at_last_pause: tuple[int, int] = (0, 0)  # the open window's stretches of speech, and its words

    @property
    def frames(self) -> int:
        return self._audio.end

    @property
    def open_frames(self) -> int:
        return len(self._audio)

    @property
    def holds_speech(self) -> bool:
        return bool(self._closed) or len(self._audio.speech(self.frames)) > 0

    def add(self, frame: Samples, probability: float) -> None:
        self._audio.add(frame, probability)

    def copy(self) -> "Transcriber":
        return replace(self, _audio=self._audio.copy())

    def last_samples(self, frames: int, end: int) -> Samples:
        """Up to this many frames before `end`, from the open window."""
        start = max(end - frames, self._audio.start)
        return self._audio.samples(range(start, max(end, start + 1)))

    def is_voiced_since(self, frame: int) -> bool:
        return self._audio.is_voiced(range(frame, self.frames))

    async def transcript(self, urgency: Priority, *, final: bool = True) -> Transcript:
        """Everything added so far. One call at a time; cancelling one loses nothing."""
        frames = self.frames
        await self._close_windows(urgency)
        segments = await self._recognise(self.frames, urgency, final)
        return self._joined(segments, frames, final)

    async def ending(self, urgency: Priority, end: int) -> TurnEnding:
        """Hear the turn once, with all of its last pause up to the frame `end`."""
        await self._close_windows(urgency)
        if not (clip := self._audio.spoken(end)):
            return TurnEnding(self._joined((), end, final=True), doubtful=True, summary=None)
        clip = range(clip.start, end)
        hints = replace(self._hints(clip, final=True), final=False, summarised=True)
        heard = await self._hear(clip, hints, urgency)
        transcript = self._joined(await self._segments(heard, clip), end, final=True)
        lacks_words = _count_words(heard.text) < max(self._fewest_words(clip), 1)
        return TurnEnding(transcript, heard.doubtful or lacks_words, heard.summary)

    async def _close_windows(self, urgency: Priority) -> None:
        while len(self._audio) > self.window_frames:
            cut = self._audio.window_end(self.window_frames)
            segments = await self._recognise(cut, urgency, final=True)
            self._closed += segments
            self._at_last_pause = (0, 0)
            self._audio.drop_before(cut)
            if segments and self._draft:
                self._draft = replace(self._draft, tokens=())

    def _joined(self, last: tuple[TranscriptSegment, ...], frames: int, final: bool) -> Transcript:
        segments = self._closed + last
        language = self._draft.language if self._draft else (*self._codes(), "en")[0]
        text = (" " if is_spaced(language) else "").join(segment.text for segment in segments)
        text += closing_mark(text, language) if final else ""
        confidence = self._draft.log_probability if self._draft else 0.0
        return Transcript(text, language, frames * FRAME_S, segments, confidence)

    def _codes(self) -> list[str]:
        if self._closed:  # a short last window says too little about the language to be asked again
            return [self._closed[0].language]
        return [language_code(tag, self.recogniser) for tag in self.languages]

    async def _recognise(
        self, end: int, urgency: Priority, final: bool
    ) -> tuple[TranscriptSegment, ...]:
        if not (clip := self._audio.spoken(end)):
            return ()
        if not final:
            heard = await self._hear(clip, self._hints(clip, final=False), urgency)
            return await self._segments(heard, clip)
        segments = await self._recognise_whole(clip, urgency, self._fewest_words(clip))
        self._at_last_pause = (len(self._audio.stretches(clip)), _count_words_in(segments))
        return segments

    def _fewest_words(self, clip: range) -> int:
        """Each stretch of speech has a word, and one that is new adds to those heard before."""
        stretches = len(self._audio.stretches(clip))
        stretches_before, words_before = self._at_last_pause
        if stretches > stretches_before:
            return max(stretches, words_before + 1)
        return max(stretches, words_before - REWORDED)

    async def _recognise_whole(
        self, clip: range, urgency: Priority, fewest_words: int = 0
    ) -> tuple[TranscriptSegment, ...]:
        """Whisper can skip what is said between long pauses. Then each half is heard alone."""
        heard = await self._hear(clip, self._hints(clip, final=True), urgency)
        stretches = self._audio.stretches(clip)
        if len(stretches) < 2 or _count_words(heard.text) >= max(fewest_words, len(stretches)):
            return await self._segments(heard, clip)
        half = len(stretches) // 2
        before, after = stretches[half - 1].stop, stretches[half].start
        middle = (before + after) // 2
        first = range(clip.start, min(before + MARGIN_FRAMES, middle))
        second = range(max(after - MARGIN_FRAMES, middle), clip.stop)
        halves = await self._recognise_whole(first, urgency)
        halves += await self._recognise_whole(second, urgency)
        if _count_words_in(halves) > _count_words(heard.text):
            return halves
        return await self._segments(heard, clip)

    def _hints(self, clip: range, final: bool) -> Hints:
        codes = self._codes()
        timed = final and "zh" in codes  # its commas come from the pauses
        voiced = final and self._audio.is_voiced(clip)
        return Hints(codes, self.prompt, draft=self._draft, final=final, voiced=voiced, timed=timed)

    async def _hear(self, clip: range, hints: Hints, urgency: Priority) -> Hypothesis:
        steps = self.recogniser.recognise(self._audio.samples(clip), hints)
        return await self.scheduler.run(steps, urgency)

    async def _segments(self, heard: Hypothesis, clip: range) -> tuple[TranscriptSegment, ...]:
        if not heard.text:
            return ()
        self._draft = heard
        await load_script_converters(heard.language)
        script = chinese_script(self.languages)
        words = self._audio.placed(heard.words, clip) or spread(heard.text, 0, 0)
        text = text_of(write_words(words, heard.language, script)).strip()
        return (TranscriptSegment(clip.start * FRAME_S, clip.stop * FRAME_S, text, heard.language),)
