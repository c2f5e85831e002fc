"""Transcripts: how recognised words are written, and the `Transcriber` of a turn in progress.

Captions and recordings write their words with the same functions.
"""

import asyncio
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import regex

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
from quickturn.text.languages import SIMPLIFIED, TRADITIONAL, base_code, canonical, is_spaced
from quickturn.text.scripts import (
    HAN,
    HAN_CHARACTER,
    HAN_KANA,
    load_chinese_converter,
    to_chinese_script,
)
from quickturn.text.sentences import SENTENCE_MARKS, ends_sentence, split_final_marks

NO_WORD = TimedWord("", 0, 0)  # stands before the first word of a text
REWORDED = 1  # words that the same speech may lose by being heard again, as in "all right"
SENTENCE_PAUSE_S = 1.5
LONG_SENTENCE_S = 20.0  # a longer one ends at any pause
LONGEST_SENTENCE_S = 30.0  # a longer one ends at any word
# Each digit, spelled letter and Chinese character counts as a word, as it may be said alone.
_SPOKEN_WORD = regex.compile(rf"(?V1)[\d{HAN_KANA}]|[A-Z](?![a-z])|[\p{{L}}--{HAN}]+")

_WIDE_MARKS = "，。？！：；、"
_WIDEN = str.maketrans(",.?!:;﹐﹑﹔﹖﹗", "，。？！：；，、；？！")
_ELLIPSIS = re.compile(r"\.{2,}")
_CLAUSE_PAUSE_S = 0.25
_QUESTION_PARTICLES = ("吗", "嗎")
_CONTEXT_CHARACTERS = 8  # 发 is 髮 after 头, and 發 after 出


@dataclass(frozen=True)
class TranscriptSegment:
    """A timed part of a transcript: a sentence of a recording, or a window of a turn."""

    start_s: float
    end_s: float
    text: str
    language: str = ""
    words: tuple[TimedWord, ...] = ()  # each with the punctuation after it
    speaker: str | None = None  # known when speakers have a channel each

    @property
    def log_probability(self) -> float:
        """The mean over its words, each of which is as doubtful as its most doubtful token."""
        return sum(math.log(word.probability) for word in self.words) / max(len(self.words), 1)


@dataclass(frozen=True)
class Transcript:
    """What was said in a recording or a turn."""

    text: str
    language: str
    duration_s: float
    segments: tuple[TranscriptSegment, ...]
    log_probability: float = 0.0  # of a turn: the mean over the tokens of its last window


@dataclass(frozen=True)
class TurnEnding:
    """A turn as it is recognised some way into a pause, for the end-of-turn check."""

    transcript: Transcript
    doubtful: bool
    summary: Tensor | None  # of the recogniser's state, if it found words


@dataclass
class Transcriber:
    """Transcribes a turn again and again while its audio grows.

    A long turn is cut at pauses into windows. A closed window keeps its text, so only the open
    one at the end is ever recognised again.
    """

    recogniser: Recogniser
    scheduler: Scheduler
    languages: Sequence[str]  # tags, such as en or zh-TW
    window_frames: int
    prompt: str = ""  # it respells the transcripts that may be final
    _audio: SpeechFrames = field(default_factory=SpeechFrames)  # the open window
    _closed: tuple[TranscriptSegment, ...] = ()
    _draft: Hypothesis | None = None  # the last result, which the next pass verifies
    # What the open window held at its last pause.
    _stretches_at_pause: int = 0
    _words_at_pause: int = 0

    @property
    def frames(self) -> int:
        """How many frames have been added."""
        return self._audio.end

    @property
    def open_frames(self) -> int:
        """How many frames the open window holds."""
        return len(self._audio)

    @property
    def holds_speech(self) -> bool:
        return bool(self._closed) or len(self._audio.speech(self.frames)) > 0

    @property
    def summary(self) -> Tensor | None:
        """The recogniser's state after the last final transcript, if it gives that."""
        return self._draft.summary if self._draft else None

    def add(self, frame: Samples, probability: float) -> None:
        """Add a frame of audio, with the voice detector's probability that it is speech."""
        self._audio.add(frame, probability)

    def copy(self) -> "Transcriber":
        return replace(self, _audio=self._audio.copy())

    def last_samples(self, frames: int, end: int) -> Samples:
        """Return up to this many frames before `end`, from the open window."""
        start = max(end - frames, self._audio.start)
        return self._audio.samples(range(start, max(end, start + 1)))

    def is_voiced_since(self, frame: int) -> bool:
        """Whether the audio after a frame is clearly someone's voice."""
        return self._audio.is_voiced(range(frame, self.frames))

    async def transcript(self, urgency: Priority, *, final: bool = True) -> Transcript:
        """Transcribe all that has been added. One call at a time; cancelling one loses nothing."""
        frames = self.frames
        await self._close_windows(urgency)
        segments = await self._transcribe_window(self.frames, urgency, final)
        return self._transcript_with(segments, frames, final)

    async def ending(self, urgency: Priority, end: int, *, is_first: bool = False) -> TurnEnding:
        """Recognise the turn in one pass, with all of its last pause up to the frame `end`.

        If it `is_first` in this pause, and not doubtful, it takes the place of a final transcript.
        """
        await self._close_windows(urgency)
        speech = self._audio.speech_clip(end)
        if not speech:
            transcript = self._transcript_with((), end, final=True)
            return TurnEnding(transcript, doubtful=True, summary=None)
        clip = range(speech.start, end)
        hints = replace(self._hints(clip, final=True), final=False)
        heard = await self._recognise(clip, hints, urgency)
        segments = await self._accept(heard, clip)
        lacks_words = _count_words(heard.text) < max(self._fewest_words(clip), 1)
        doubtful = heard.doubtful or lacks_words
        if is_first and not doubtful:
            self._note_pause(clip, segments)
        return TurnEnding(self._transcript_with(segments, end, final=True), doubtful, heard.summary)

    async def _close_windows(self, urgency: Priority) -> None:
        while len(self._audio) > self.window_frames:
            cut = self._audio.window_end(self.window_frames)
            segments = await self._transcribe_window(cut, urgency, final=True)
            self._closed += segments
            self._stretches_at_pause = 0
            self._words_at_pause = 0
            self._audio.drop_before(cut)
            if segments and self._draft:
                self._draft = replace(self._draft, tokens=())

    def _transcript_with(
        self, open_segments: tuple[TranscriptSegment, ...], frames: int, final: bool
    ) -> Transcript:
        """Join the closed windows and the open one."""
        segments = self._closed + open_segments
        if self._draft:
            language = self._draft.language
            log_probability = self._draft.log_probability
        else:
            language = next(iter(self._language_codes()), "en")
            log_probability = 0.0
        separator = " " if is_spaced(language) else ""
        text = separator.join(segment.text for segment in segments)
        if final:
            text += closing_mark(text, language)
        return Transcript(text, language, frames * FRAME_S, segments, log_probability)

    def _language_codes(self) -> list[str]:
        if self._closed:  # a short last window says too little about the language to be asked again
            return [self._closed[0].language]
        return [language_code(tag, self.recogniser) for tag in self.languages]

    async def _transcribe_window(
        self, end: int, urgency: Priority, final: bool
    ) -> tuple[TranscriptSegment, ...]:
        clip = self._audio.speech_clip(end)
        if not clip:
            return ()
        if not final:
            heard = await self._recognise(clip, self._hints(clip, final=False), urgency)
            return await self._accept(heard, clip)
        segments = await self._transcribe_or_split(clip, urgency, self._fewest_words(clip))
        self._note_pause(clip, segments)
        return segments

    def _note_pause(self, clip: range, segments: Sequence[TranscriptSegment]) -> None:
        self._stretches_at_pause = len(self._audio.stretches(clip))
        self._words_at_pause = _count_words_in(segments)

    def _fewest_words(self, clip: range) -> int:
        """Return how many words a clip must hold.

        Each stretch of speech has one, and a new stretch adds to the words heard before.
        """
        stretches = len(self._audio.stretches(clip))
        if stretches > self._stretches_at_pause:
            return max(stretches, self._words_at_pause + 1)
        return max(stretches, self._words_at_pause - REWORDED)

    async def _transcribe_or_split(
        self, clip: range, urgency: Priority, fewest_words: int = 0
    ) -> tuple[TranscriptSegment, ...]:
        """Transcribe a clip, and then each half alone if it gave too few words.

        Whisper can skip what is said between long pauses.
        """
        heard = await self._recognise(clip, self._hints(clip, final=True), urgency)
        stretches = self._audio.stretches(clip)
        if len(stretches) < 2 or _count_words(heard.text) >= max(fewest_words, len(stretches)):
            return await self._accept(heard, clip)
        half = len(stretches) // 2
        pause_start = stretches[half - 1].stop
        pause_end = stretches[half].start
        middle = (pause_start + pause_end) // 2
        first = range(clip.start, min(pause_start + MARGIN_FRAMES, middle))
        second = range(max(pause_end - MARGIN_FRAMES, middle), clip.stop)
        halves = await self._transcribe_or_split(first, urgency)
        halves += await self._transcribe_or_split(second, urgency)
        if _count_words_in(halves) > _count_words(heard.text):
            return halves
        return await self._accept(heard, clip)

    def _hints(self, clip: range, final: bool) -> Hints:
        codes = self._language_codes()
        timed = final and "zh" in codes  # its commas come from the pauses
        voiced = final and self._audio.is_voiced(clip)
        hints = Hints(
            codes, draft=self._draft, final=final, voiced=voiced, timed=timed, summarised=final
        )
        if not final:
            return hints
        return replace(hints, prompt=self.prompt, spelling_only=True, paused=True)

    async def _recognise(self, clip: range, hints: Hints, urgency: Priority) -> Hypothesis:
        return await self.recogniser.hear(self._audio.samples(clip), hints, self.scheduler, urgency)

    async def _accept(self, heard: Hypothesis, clip: range) -> tuple[TranscriptSegment, ...]:
        """Keep a result as the next pass's draft, and return it as a segment if it has words."""
        if not heard.text:
            return ()
        self._draft = heard
        await load_script_converters(heard.language)
        words = self._audio.align(heard.words, clip) or spread(heard.text, 0, 0)
        written = write_words(words, heard.language, chinese_script(self.languages))
        text = text_of(written).strip()
        return (TranscriptSegment(clip.start * FRAME_S, clip.stop * FRAME_S, text, heard.language),)


def _count_words(text: str) -> int:
    return len(_SPOKEN_WORD.findall(text))


def _count_words_in(segments: Sequence[TranscriptSegment]) -> int:
    return sum(_count_words(segment.text) for segment in segments)


# Words into sentences


def attach_punctuation(words: Sequence[TimedWord]) -> list[TimedWord]:
    """Join each word to the marks that follow it. An opening mark goes with the next word."""
    runs: list[list[TimedWord]] = []
    for word in words:
        after_opening_mark = runs and all(mark.is_punctuation for mark in runs[-1])
        if not runs or not (after_opening_mark or word.is_punctuation):
            runs.append([])
        runs[-1].append(word)
    return [joined(run) for run in runs]


def split_into_sentences(words: Sequence[TimedWord], language: str) -> list[TranscriptSegment]:
    """Divide words into sentences, at their punctuation and at the longer pauses."""
    sentences: list[list[TimedWord]] = []
    for word in attach_punctuation(words):
        if not sentences or _ends_before(word, sentences[-1]):
            sentences.append([])
        sentences[-1].append(word)
    segments = []
    for *rest, last in sentences:
        closed = replace(last, text=last.text + closing_mark(last.text, language))
        segments.append(segment_of([*rest, closed], language))
    return segments


def segment_of(words: Sequence[TimedWord], language: str) -> TranscriptSegment:
    """Make one segment of some words."""
    text = text_of(words).strip()
    return TranscriptSegment(words[0].start_s, words[-1].end_s, text, language, tuple(words))


def _ends_before(word: TimedWord, sentence: Sequence[TimedWord]) -> bool:
    """Whether a sentence is over, given the word that comes next."""
    last = sentence[-1]
    pause_s = word.start_s - last.end_s
    longest_s = LONG_SENTENCE_S if pause_s > 0.1 else LONGEST_SENTENCE_S
    if pause_s >= SENTENCE_PAUSE_S or word.end_s - sentence[0].start_s > longest_s:
        return True
    before, marks = split_final_marks(last.text, SENTENCE_MARKS + "…")
    if not marks or word.text.lstrip()[:1].islower():
        return False
    return marks != "." or ends_sentence(before.strip(), f"{word.text} ")


# Chinese as a reader expects it: in one script, with its own punctuation


def chinese_script(tags: Iterable[str]) -> str:
    """Return the script of the first Chinese tag, or Simplified if there is none."""
    return next((canonical(tag) for tag in tags if base_code(tag) in ("zh", "zt")), SIMPLIFIED)


async def load_script_converters(language: str) -> None:
    """Load what `write_words` needs, whose first use would otherwise hold up the event loop."""
    if language == "zh":
        for script in (SIMPLIFIED, TRADITIONAL):
            await asyncio.to_thread(load_chinese_converter, script)


def write_words(
    words: Sequence[TimedWord], language: str, script: str, after: TimedWord = NO_WORD
) -> list[TimedWord]:
    """Punctuate Chinese words and convert them to one script. Other languages stay as they are.

    `after` is the end of the text that they follow.
    """
    if language != "zh":
        return list(words)
    punctuated = _punctuate_chinese(words, after)
    context = after.text[-_CONTEXT_CHARACTERS:]
    # Whisper mixes the scripts, and converting straight to Simplified spoils words such as 显著.
    text = to_chinese_script(context + text_of(punctuated), TRADITIONAL)
    if script != TRADITIONAL:
        text = to_chinese_script(text, SIMPLIFIED)
    edges = list(accumulate((len(word.text) for word in punctuated), initial=len(context)))
    if len(text) != edges[-1]:  # the conversion changed the length, so the edges are lost
        return [replace(word, text=to_chinese_script(word.text, script)) for word in punctuated]
    texts = [text[start:end] for start, end in pairwise(edges)]
    return [replace(word, text=new) for word, new in zip(punctuated, texts, strict=True)]


def closing_mark(text: str, language: str) -> str:
    """Return the mark that a finished sentence lacks. Whisper leaves it out only in Chinese."""
    if language != "zh" or not text[-1:].isalnum():
        return ""
    return "？" if text.endswith(_QUESTION_PARTICLES) else "。"


def _punctuate_chinese(words: Sequence[TimedWord], last: TimedWord) -> list[TimedWord]:
    """Widen the marks, and put a comma at each space or pause between two characters.

    Whisper learnt Chinese from subtitles, which part their clauses with a space or nothing.
    A punctuated prompt does make it write commas, but cost 0.8 points of character errors.
    """
    punctuated = []
    for word in words:
        text = word.text
        previous = last.text[-1:]
        between_han = HAN_CHARACTER.match(previous) and HAN_CHARACTER.match(text.lstrip())
        if word.is_punctuation:
            text = _ELLIPSIS.sub("……", text.strip()).translate(_WIDEN)
            if previous in _WIDE_MARKS and text in _WIDE_MARKS:
                text = ""
        elif between_han and (text[0] == " " or word.start_s - last.end_s >= _CLAUSE_PAUSE_S):
            punctuated.append(TimedWord("，", last.end_s, last.end_s))
            text = text.lstrip()
        elif previous in _WIDE_MARKS:
            text = text.lstrip()
        if text:
            last = replace(word, text=text)
            punctuated.append(last)
    return punctuated
