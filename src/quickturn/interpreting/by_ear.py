"""A sentence into English by the recogniser itself, with no text in between."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.interpreting.sayings import Saying
from quickturn.models.recognition.recogniser import Hints, Hypothesis, Recogniser
from quickturn.models.recognition.words import TimedWord
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.stt.transcriber import attach_punctuation
from quickturn.text.sentences import folded_words, is_punctuation
from quickturn.translation.live.policy import Draft

# A draft hears the whole sentence again, on the cores that the captions need too.
DRAFT_EVERY_S = 1.2
LONGEST_SAMPLES = 29 * LISTENING_RATE


class ByEar:
    def __init__(self, recogniser: Recogniser, scheduler: Scheduler, hints: Hints) -> None:
        self._recogniser, self._scheduler = recogniser, scheduler
        self._hints = replace(hints, timed=True)
        self._committed: list[TimedWord] = []
        self._drafted: Sequence[TimedWord] = ()
        self._drafted_s = 0.0
        self._saying: Saying | None = None  # that of the last draft
        self._pause: Saying | None = None  # the one in which words were last committed, if any

    async def draft(self, saying: Saying, audio: Sequence[Samples]) -> Draft | None:
        length_s = saying.end_s - saying.start_s
        if length_s < self._drafted_s + DRAFT_EVERY_S and not saying.paused:
            return None
        self._drafted_s, self._saying = length_s, saying
        words = await self._hear(saying, audio, saying.urgency)
        return Draft(words, len(words))

    def commit(self, words: int) -> None:
        if words and self._saying:
            self._pause = self._saying if self._saying.paused else None
        self._committed += self._drafted[:words]
        self._drafted = self._drafted[words:]

    async def finish(self, saying: Saying, audio: Sequence[Samples], urgency: Urgency) -> str:
        if is_punctuation(saying.settled):
            return ""
        pause, said = self._pause, folded_words(saying.settled)
        if pause and said == folded_words(pause.settled):
            return "".join(word.text for word in self._drafted)  # the mark that was held back
        rest = "".join(await self._hear(saying, audio, urgency))
        if not (pause and is_punctuation(rest) and len(said) > len(folded_words(pause.settled))):
            return rest
        # Held to what reads as a whole sentence, Whisper can ignore what follows it.
        after = _joined(audio)[round((pause.end_s - saying.start_s) * LISTENING_RATE) :]
        self._committed, self._drafted = [], ()
        return f"{rest} {''.join(await self._hear(saying, [after], urgency))}".rstrip()

    async def _hear(self, saying: Saying, audio: Sequence[Samples], urgency: Urgency) -> list[str]:
        known = tuple(self._committed)
        guess = tuple(token for word in (*known, *self._drafted) for token in word.tokens)
        draft = Hypothesis("", self._hints.languages[0], guess)
        hints = replace(self._hints, settled=known, draft=draft, final=saying.final)
        samples = _joined(audio)[-LONGEST_SAMPLES:]
        heard = await self._scheduler.run(self._recogniser.recognise(samples, hints), urgency)
        new = heard.words[len(known) :]
        # The closing mark stands alone, so that a pause can commit the words without it.
        spoken = max((n for n, word in enumerate(new, 1) if not word.is_punctuation), default=0)
        self._drafted = [*attach_punctuation(new[:spoken]), *attach_punctuation(new[spoken:])]
        words = [word.text for word in self._drafted]
        return words if known else [word.lstrip() for word in words[:1]] + words[1:]


def _joined(audio: Sequence[Samples]) -> Samples:
    return np.concatenate([silence(0), *audio])
