"""Whisper: up to 30 seconds of speech in, words out, guarded against loops and invented text."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import TypeVar

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.models.onnx.session import Tensor
from quickturn.models.recogniser import (
    NO_HINTS,
    Hints,
    Hypothesis,
    Recogniser,
    TimedWord,
    in_time_of,
    letters_of,
    paired,
    spread,
    text_of,
    words_of,
)
from quickturn.models.search import DecodeRow, log_softmax
from quickturn.models.whisper.network import (
    POSITION_SAMPLES,
    UNSEEN,
    WINDOW_SAMPLES,
    CpuNetwork,
    EncodedClip,
    TokenAligner,
    WhisperNetwork,
    WhisperVocabulary,
)
from quickturn.runtime.scheduler import Steps

T = TypeVar("T")

# Seconds of computed padding: while speech may go on, after a doubtful attempt, and after a loop.
LIVE_TAIL_S = 0.4
DOUBTFUL_TAIL_S = 2.5
LOOPED_TAIL_S = 30.0
DOUBTFUL_LOG_PROBABILITY = -0.9
# Whisper's authors drop a window this likely to be silent and decoded with so little confidence.
NO_SPEECH_PROBABILITY = 0.6
LOW_LOG_PROBABILITY = -1.0
# Noise also draws short stock phrases such as "Thank you." For those, the product of the two
# doubts was 0.5 or more. Real speech that Whisper mishears can reach that too.
STOCK_TOKENS = 12
STOCK_DOUBT = 0.45
# Turbo never says that a clip is silent, but on noise it can only guess at the first word.
GUESSED_PROBABILITY = 0.6
# Byte-level scripts such as Tamil come close to this; English takes about five.
MAX_TOKENS_PER_SECOND = 30
# People repeat themselves too. On the full window, repetition is a loop only once it has outrun
# the fastest speech: four words a second, each with a comma.
REPEATED_TOKENS_PER_SECOND = 8
# Among a hundred languages a word or two is easily mistaken, and speakers seldom change theirs.
SAME_LANGUAGE_LOG_ODDS = 3.0
# A short first word at a clip's very start was dropped one time in four, and never after a lead of
# silence. A start is abrupt if it reaches this share of the clip's peak.
LEAD_SAMPLES = 4800
ABRUPT_SAMPLES = 1600
ABRUPT_LEVEL = 0.1
# What a prompt may change: the texts with and without it share this much of the shorter one's
# letters, and a respelling is at most this many times as long or as short.
KEPT_LETTERS = 0.5
RESPELLED_FACTOR = 2


@dataclass(frozen=True)
class _Clip:
    """An encoded clip and its language, ready to decode."""

    samples: int  # with the lead
    lead: int  # samples of silence that were put before it
    tail_s: float
    encoded: EncodedClip
    language: str
    language_probability: float

    def only(self, start_s: float, end_s: float) -> EncodedClip:
        """Return its encoding with all of the audio but this span hidden from the decoder."""
        edges = np.array([start_s, end_s]) * LISTENING_RATE + self.lead
        start, end = (edges // POSITION_SAMPLES).astype(int)
        bias = self.encoded.bias.copy()
        own = bias[self.encoded.stored :]
        own[:start] = UNSEEN
        own[end : self.samples // POSITION_SAMPLES] = UNSEEN
        return replace(self.encoded, bias=bias)


@dataclass(frozen=True)
class _Attempt:
    """One decoding of a clip, with the signs that Whisper made it up."""

    clip: _Clip
    hypothesis: Hypothesis
    no_speech: float  # Whisper's own probability that the clip is silent
    is_guessed: bool  # what stands in for that, where the model has lost it

    @property
    def merit(self) -> tuple[bool, float]:
        return not self.hypothesis.looped, self.hypothesis.log_probability

    @property
    def is_noise(self) -> bool:
        heard = self.hypothesis
        doubt = self.no_speech * -heard.log_probability
        return len(heard.tokens) <= STOCK_TOKENS and (doubt > STOCK_DOUBT or self.is_guessed)

    @property
    def is_empty(self) -> bool:
        wordless = not any(map(str.isalnum, self.hypothesis.text))
        return wordless or (self.hypothesis.looped and self.no_speech > NO_SPEECH_PROBABILITY)

    @property
    def is_invented(self) -> bool:
        unsure = self.hypothesis.log_probability < LOW_LOG_PROBABILITY
        seems_silent = self.no_speech > NO_SPEECH_PROBABILITY or self.is_guessed
        return self.is_empty or self.is_noise or (unsure and seems_silent)


class Whisper(Recogniser):
    """A `Recogniser` that encodes little padding at first, and more if the result is doubtful."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._folder = folder
        self._threads = threads
        self._single_threaded: Whisper | None = None
        config = json.loads((folder / "config.json").read_bytes())
        self._aligner = TokenAligner(folder, threads)
        self._vocabulary = WhisperVocabulary(folder)
        self._network = self._load_network()
        positions = np.load(folder / "positions.npy")
        self._most_tokens = len(positions)
        self.fingerprint = hashlib.sha256(positions.tobytes()).hexdigest()[:16]
        self.languages = tuple(self._vocabulary.languages) or ("en",)
        # The turbo and distilled models, with their short decoders, were not taught to translate
        # or to tell silence.
        self._is_whole = config["decoder_layers"] == config["encoder_layers"]
        self.translates = self._is_whole and len(self.languages) > 1

    def on_one_thread(self) -> "Whisper | None":
        if self._threads == 1:  # storing itself would make a cycle, and delay its unloading
            return self
        self._single_threaded = self._single_threaded or Whisper(self._folder, threads=1)
        return self._single_threaded

    def recognise(self, samples: Samples, hints: Hints = NO_HINTS) -> Steps[Hypothesis]:
        [heard] = yield from self.recognise_all([samples], hints)
        return heard

    def recognise_all(self, clips: Sequence[Samples], hints: Hints) -> Steps[list[Hypothesis]]:
        heard = []
        compares = bool(hints.prompt) and hints.spelling_only and not hints.settled
        plain = replace(hints, prompt="") if compares else hints
        is_finished = hints.final and not (hints.growing or hints.summarised)
        tail_s = self._network.padding.tail_s if is_finished else LIVE_TAIL_S
        attempts = yield from self._attempt_all(clips, tail_s, plain)
        for samples, best in zip(clips, attempts, strict=True):
            if hints.final and best.hypothesis.doubtful and not best.is_noise:
                best = yield from self._second_attempt(samples, best, plain)
            wordless = best.is_empty if hints.voiced else (best.is_invented and not hints.settled)
            if wordless:
                heard.append(Hypothesis("", best.hypothesis.language))
            elif compares:
                heard.append((yield from self._respell(best, hints)))
            else:
                heard.append(best.hypothesis)
        if hints.growing and hints.final:
            self._network.rest()
        return heard

    def language_probabilities(
        self, heard: Hypothesis, spans_s: Sequence[tuple[float, float]], hints: Hints
    ) -> Steps[list[float]]:
        clip = heard.state
        assert isinstance(clip, _Clip)
        languages = hints.languages or self.languages
        probabilities = []
        for start_s, end_s in spans_s:
            yield
            decoder = self._network.decoder([clip.only(start_s, end_s)], [])
            scores = log_softmax((yield from decoder.language_scores(languages)))
            probabilities.append(math.exp(scores[languages.index(heard.language)]))
        return probabilities

    def _load_network(self) -> WhisperNetwork:
        return CpuNetwork(self._folder, self._vocabulary, self._threads)

    def _run_all(self, jobs: Sequence[Steps[T]]) -> Steps[list[T]]:
        """Run jobs one after another, as the CPU gains nothing from a batch of encodings."""
        results = []
        for job in jobs:
            results.append((yield from job))
        return results

    def _respell(self, plain: _Attempt, hints: Hints) -> Steps[Hypothesis]:
        """Decode a clip again with its prompt, and take from that only how words are written.

        Whisper takes a prompt for what was said just before. So it skips speech that begins the
        same way, and on noise it writes the prompt out.
        """
        heard = plain.hypothesis
        [prompted] = yield from self._decode([plain.clip], replace(hints, draft=heard))
        if not hints.timed:  # a turn, whose plain tokens are the best guess for its next pass
            text = _with_hot_words(heard.text, prompted.hypothesis.text, hints.prompt)
            return replace(heard, text=text)
        words = _respelled(heard.words, prompted.hypothesis.words)
        tokens = tuple(token for word in words for token in word.tokens)
        return replace(heard, text=" ".join(text_of(words).split()), tokens=tokens, words=words)

    def _second_attempt(self, samples: Samples, first: _Attempt, hints: Hints) -> Steps[_Attempt]:
        """Decode a doubtful clip again with more padding, and return the better attempt."""
        if first.hypothesis.looped:
            tail_s = LOOPED_TAIL_S
            draft = None
        else:
            tail_s = DOUBTFUL_TAIL_S
            draft = replace(first.hypothesis, state=None)
        [second] = yield from self._attempt_all([samples], tail_s, replace(hints, draft=draft))
        return max(first, second, key=lambda attempt: attempt.merit)

    def _attempt_all(
        self, audio: Sequence[Samples], tail_s: float, hints: Hints
    ) -> Steps[list[_Attempt]]:
        """Encode each clip, and then decode those of each language as one batch."""
        clips = yield from self._run_all([self._encode(each, tail_s, hints) for each in audio])
        attempts: dict[int, _Attempt] = {}
        for language in {clip.language for clip in clips}:
            batch = {n: clip for n, clip in enumerate(clips) if clip.language == language}
            decoded = yield from self._decode(list(batch.values()), hints)
            attempts |= dict(zip(batch, decoded, strict=True))
        return [attempts[n] for n in range(len(clips))]

    def _encode(self, samples: Samples, tail_s: float, hints: Hints) -> Steps[_Clip]:
        state = hints.draft.state if hints.draft and hints.growing else None
        earlier = state if isinstance(state, EncodedClip) else None
        lead = _lead_samples(samples, hints)
        samples = np.concatenate([silence(lead), samples])
        encoded = yield from self._network.encode(samples, tail_s, earlier, growing=hints.growing)
        detected = yield from self._detect_language(encoded, hints)
        return _Clip(len(samples), lead, tail_s, encoded, *detected)

    def _detect_language(self, encoded: EncodedClip, hints: Hints) -> Steps[tuple[str, float]]:
        languages = hints.languages or self.languages
        if len(languages) == 1:
            return languages[0], 1.0
        scores = yield from self._network.decoder([encoded], []).language_scores(languages)
        if hints.likely_language in languages and not hints.languages:
            scores[languages.index(hints.likely_language)] += SAME_LANGUAGE_LOG_ODDS
        return languages[int(scores.argmax())], math.exp(log_softmax(scores).max())

    def _decode(self, clips: Sequence[_Clip], hints: Hints) -> Steps[list[_Attempt]]:
        """Decode clips of one language together, going on from any settled words."""
        language = clips[0].language
        settled = [token for word in hints.settled for token in word.tokens]
        task = self._vocabulary.prefix(language, hints)
        room = self._most_tokens - len(task) - len(settled) - 1
        draft = hints.draft if len(clips) == 1 else None
        guess = draft.tokens[len(settled) :] if draft and draft.language == language else ()
        settled_s = hints.settled[-1].start_s if hints.settled and hints.growing else 0
        spare_tokens = 4 if settled_s else 16
        rows = []
        for slot, clip in enumerate(clips):
            unsettled_s = max((clip.samples - clip.lead) / LISTENING_RATE - settled_s, 0)
            limit = min(spare_tokens + int(unsettled_s * MAX_TOKENS_PER_SECOND), room)
            row = DecodeRow(self._vocabulary.end, limit, list(guess), slot, log_probabilities=[])
            if clip.tail_s == LOOPED_TAIL_S:
                row.may_repeat = int(unsettled_s * REPEATED_TOKENS_PER_SECOND)
            rows.append(row)
        encoded = [clip.encoded for clip in clips]
        decoder = self._network.decoder(encoded, task + settled)
        yield from decoder.decode(rows)

        attempts = []
        for clip, row, no_speech in zip(clips, rows, decoder.no_speech, strict=True):
            tokens = (*settled, *row.tokens)
            length = len(task) + len(tokens)
            words: tuple[TimedWord, ...] = ()
            if hints.timed and tokens:
                queries = decoder.queries[row.slot][len(task) - 1 : length]
                words = self._timed_words(clip, hints.settled, row, np.stack(queries, axis=1))
            summary = None
            if hints.summarised and len(clips) == 1:
                ending = clip.encoded.ending(clip.samples)
                summary = np.concatenate([decoder.last_values(length), ending])
            settled_scores = [math.log(word.probability) for word in hints.settled]
            mean_score = float(np.mean((row.log_probabilities or []) + settled_scores))
            state = clip if hints.examined else None
            hypothesis = Hypothesis(
                text=" ".join(text_of(words).split()) if words else self._vocabulary.text(tokens),
                language=language,
                tokens=tokens,
                words=words,
                language_probability=clip.language_probability,
                log_probability=mean_score,
                state=clip.encoded if hints.growing else state,
                doubtful=row.looped or mean_score < DOUBTFUL_LOG_PROBABILITY,
                looped=row.looped,
                summary=summary,
            )
            is_guessed = self._is_guessed(decoder.first_logits[row.slot])
            attempts.append(_Attempt(clip, hypothesis, no_speech, is_guessed))
        return attempts

    def _is_guessed(self, first_logits: Tensor) -> bool:
        if self._is_whole:
            return False
        return self._vocabulary.word_probability(first_logits) < GUESSED_PROBABILITY

    def _timed_words(
        self, clip: _Clip, settled: Sequence[TimedWord], row: DecodeRow, queries: Tensor
    ) -> tuple[TimedWord, ...]:
        """Time the settled words again, and group the new tokens into timed words."""
        # The end token is aligned too: the last word stops where it starts.
        times = self._aligner.starts_s(queries, clip.encoded, clip.samples)
        times.append(clip.samples / LISTENING_RATE)  # for a row that was cut off at its limit
        times = [max(time - clip.lead / LISTENING_RATE, 0) for time in times]
        known = []
        for word in settled:
            known.append(replace(word, start_s=times[0], end_s=times[len(word.tokens)]))
            del times[: len(word.tokens)]
        scores = row.log_probabilities or []
        pieces = []
        for text, span in self._vocabulary.pieces(row.tokens):
            probability = math.exp(min(scores[span]))
            tokens = tuple(row.tokens[span])
            pieces.append(TimedWord(text, times[span.start], times[span.stop], probability, tokens))
        return (*known, *words_of(pieces))


def _respelled(plain: Sequence[TimedWord], prompted: Sequence[TimedWord]) -> tuple[TimedWord, ...]:
    """Return the `plain` words at their own times, spelled and punctuated like the `prompted`.

    They keep their own probabilities, by which a phrase that noise drew is told.
    """
    if not _sound_alike(plain, prompted):
        return tuple(plain)
    words = []
    for heard, spelled in paired(plain, prompted):
        if _is_as_long(heard, spelled):
            probability = heard[0].probability
            words += [replace(word, probability=probability) for word in in_time_of(heard, spelled)]
        else:
            words += heard
    return tuple(words)


def _with_hot_words(plain: str, prompted: str, prompt: str) -> str:
    """Return the `plain` text, changed only where the `prompted` has a word of the prompt's.

    Its punctuation stays, because the end of a turn is judged by that too.
    """
    hot_words = {letters_of([word]) for word in spread(prompt, 0, 0)} - {""}
    readings = spread(plain, 0, 0), spread(prompted, 0, 0)
    if not _sound_alike(*readings):
        return plain
    words = []
    for heard, spelled in paired(*readings):
        is_hot = any(letters_of([word]) in hot_words for word in spelled)
        if is_hot and _is_as_long(heard, spelled):
            words += spelled[: _spoken_length(spelled)] + heard[_spoken_length(heard) :]
        else:
            words += heard
    return " ".join(text_of(words).split())


def _sound_alike(plain: Sequence[TimedWord], prompted: Sequence[TimedWord]) -> bool:
    texts = letters_of(plain), letters_of(prompted)
    shared = SequenceMatcher(None, *texts, autojunk=False).get_matching_blocks()
    return sum(block.size for block in shared) >= KEPT_LETTERS * min(map(len, texts))


def _is_as_long(plain: Sequence[TimedWord], prompted: Sequence[TimedWord]) -> bool:
    shorter, longer = sorted([len(letters_of(plain)), len(letters_of(prompted))])
    return 0 < longer <= RESPELLED_FACTOR * shorter


def _spoken_length(words: Sequence[TimedWord]) -> int:
    """Return how many items come before the closing marks."""
    return max(index + 1 for index, word in enumerate(words) if not word.is_punctuation)


def _lead_samples(samples: Samples, hints: Hints) -> int:
    """Return how much silence to put first. An untimed clip gets it only if it starts abruptly."""
    if len(samples) + LEAD_SAMPLES > WINDOW_SAMPLES:
        return 0
    level = np.abs(samples)
    abrupt = level[:ABRUPT_SAMPLES].max(initial=0) > ABRUPT_LEVEL * level.max(initial=0)
    return LEAD_SAMPLES if abrupt or hints.timed else 0
