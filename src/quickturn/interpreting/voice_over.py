"""Speaks translated phrases."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

import numpy as np

from quickturn.interpreting.events import Phrase, Spoken
from quickturn.models.registry import ModelRegistry
from quickturn.stt.captions import Caption
from quickturn.text.languages import base_code, is_spaced
from quickturn.text.sentences import folded_words, is_punctuation
from quickturn.tts.synthesiser import Synthesiser

if TYPE_CHECKING:
    from quickturn.models.voice import Voice


# was: Drops our own words from the captions, where some of their echo gets past the echo remover.
#
# Between two languages, one sentence heard back would be translated to and fro for ever.


LATEST_ECHO_S = 1.0  # the network, the player's buffer and the room
MATCHED_SHARE = 0.6
COMPARED_TOKENS = 8


@dataclass
class Said:
    tokens: list[str]
    language: str
    start_s: float
    end_s: float


class OwnVoiceFilter:
    def __init__(self) -> None:
        self._said = deque[Said](maxlen=32)
        self._recent: list[str] = []  # of the utterance that is being heard

    def begin(self, text: str, language: str, start_s: float) -> Said:
        """The caller moves `end_s` on as the audio goes out."""
        self._said.append(said := Said(folded_words(text), base_code(language), start_s, start_s))
        return said

    def remove(self, caption: Caption) -> Caption:
        start_s = caption.committed[0].start_s if caption.committed else caption.heard_s - 1
        committed = folded_words(caption.text)
        heard = (self._recent + committed + folded_words(caption.tentative))[-COMPARED_TOKENS:]
        self._recent = [] if caption.utterance_ended else self._recent + committed
        del self._recent[:-COMPARED_TOKENS]
        ours = [said for said in self._said if said.language == caption.language]
        if not any(said.start_s - 0.5 <= start_s <= said.end_s + LATEST_ECHO_S for said in ours):
            return caption
        lately = [token for said in ours if said.end_s > start_s - 8 for token in said.tokens]
        blocks = SequenceMatcher(None, heard, lately, autojunk=False).get_matching_blocks()
        if not heard or sum(block.size for block in blocks) < MATCHED_SHARE * len(heard):
            return caption
        return replace(caption, committed=(), tentative="")


BEHIND_S, SPEEDS = (1.0, 5.0), (1.0, 1.3)
# Someone who talks faster than that for minutes on end is still translated, but in text alone.
GIVE_UP_S = 15.0
# The longer a take, the better it sounds, so phrases gather until this little is left to play.
LOW_WATER_S = 0.4


def speed_at(behind_s: float) -> float:
    return float(np.interp(behind_s, BEHIND_S, SPEEDS))


class VoiceOver:
    def __init__(self, models: ModelRegistry, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self.own_voice = OwnVoiceFilter()
        self._models = models
        self._voices: dict[str, Voice | None] = {}
        self._takes = deque[Phrase]()
        self._changed = asyncio.Event()
        self._finished = self._held = False
        self._in_sentence = self._skipping = False
        self._now_s = 0.0
        # When all that was said will have been played: as it is, and as it would be if the
        # input came in real time. A file sent at once is then spoken as its live speech would be.
        self._played_s = self._due_s = 0.0

    async def voice(self, language: str) -> "Voice | None":
        if language not in self._voices:
            self._voices[language] = await self._models.voice_for(language)
        return self._voices[language]

    def say(self, phrase: Phrase) -> None:
        if self._takes and not (last := self._takes[-1]).sentence_ended:
            self._takes[-1] = replace(phrase, text=last.text + phrase.text, language=last.language)
        elif phrase.text or phrase.sentence_ended:
            self._takes.append(phrase)
        self._changed.set()

    def advance(self, now_s: float) -> None:
        self._now_s = now_s
        if self._takes:
            self._changed.set()

    def hold(self, held: bool) -> None:
        """While held it starts nothing new, unless the input has finished."""
        self._held = held
        self._changed.set()

    def finish(self) -> None:
        self._finished = True
        self._changed.set()

    async def audio(self) -> AsyncIterator[Spoken]:
        while self._takes or not self._finished:
            if self._takes and (self._finished or self._is_due(self._takes[0])):
                async for spoken in self._speak(self._takes.popleft()):
                    yield spoken
            else:
                self._changed.clear()
                await self._changed.wait()

    def _is_due(self, take: Phrase) -> bool:
        running_out = self._played_s - self._now_s < LOW_WATER_S
        return not self._held and (take.sentence_ended or running_out)

    async def _speak(self, take: Phrase) -> AsyncIterator[Spoken]:
        behind_s, text = max(self._due_s - take.heard_s, 0), take.text.strip()
        if not self._in_sentence:
            self._skipping = behind_s > GIVE_UP_S
        self._in_sentence = not take.sentence_ended
        if self._skipping or is_punctuation(text):
            return
        if not (voice := await self.voice(take.language)):
            return
        if self._in_sentence and text[-1].isalnum():  # or it would sound like the end
            text += "," if is_spaced(take.language) else "，"
        speaker = Synthesiser(voice, self._models.scheduler, speed_at(behind_s), self.sample_rate)
        speaker.write(text)
        speaker.finish()
        self._due_s = take.heard_s + behind_s
        said = self.own_voice.begin(text, take.language, max(self._played_s, self._now_s))
        async with aclosing(speaker.audio()) as chunks:
            async for samples in chunks:
                duration_s = len(samples) / self.sample_rate
                said.end_s = self._played_s = max(self._played_s, self._now_s) + duration_s
                self._due_s += duration_s
                yield Spoken(samples, take.language)
