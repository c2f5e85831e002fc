"""Speaks the translated phrases, and keeps that voice's echo out of the captions.

Times are on the input's clock: seconds of the audio that has been heard.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import numpy as np

from quickturn.interpreting.events import Phrase, Spoken
from quickturn.models.registry import ModelRegistry
from quickturn.models.voice import Voice
from quickturn.stt.captions import Caption
from quickturn.text.languages import base_code, is_spaced
from quickturn.text.sentences import folded_words, is_punctuation
from quickturn.tts.synthesiser import Synthesiser

# The voice's speed rises from the first to the second as it falls this far behind.
BEHIND_S = (1.0, 5.0)
SPEEDS = (1.0, 1.3)
# Someone who talks faster than that for minutes on end is still translated, but in text alone.
GIVE_UP_S = 15.0
# The longer a take, the better it sounds, so phrases gather until this little is left to play.
LOW_WATER_S = 0.4

EARLIEST_ECHO_S = 0.5  # before a take's start, as the words' times are rough
LATEST_ECHO_S = 1.0  # after its end: the network, the player's buffer and the room
COMPARED_S = 8  # a caption is compared with the takes of these last seconds
COMPARED_WORDS = 8
MATCHED_SHARE = 0.6


class VoiceOver:
    """Speaks phrases in takes of one or more, faster the further it is behind the speaker."""

    def __init__(self, models: ModelRegistry, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self.own_voice = OwnVoiceFilter()
        self._models = models
        self._voices: dict[str, Voice | None] = {}
        self._takes = deque[Phrase]()
        self._changed = asyncio.Event()
        self._finished = False
        self._held = False
        self._in_sentence = False
        self._skipping_sentence = False
        self._now_s = 0.0
        self._played_s = 0.0  # when all that was said will have been played
        # The same if the input came in real time, so that a file that is sent at once is spoken
        # as its live speech would be.
        self._live_played_s = 0.0

    async def voice(self, language: str) -> Voice | None:
        """Load the voice for a language, if there is one."""
        if language not in self._voices:
            self._voices[language] = await self._models.voice_for(language)
        return self._voices[language]

    def say(self, phrase: Phrase) -> None:
        """Queue a phrase. It joins the last take, unless that ended its sentence."""
        last = self._takes[-1] if self._takes else None
        if last and not last.sentence_ended:
            self._takes[-1] = replace(phrase, text=last.text + phrase.text, language=last.language)
        elif phrase.text or phrase.sentence_ended:
            self._takes.append(phrase)
        self._changed.set()

    def advance(self, now_s: float) -> None:
        """Move the clock on to the end of the audio that has been heard."""
        self._now_s = now_s
        if self._takes:
            self._changed.set()

    def hold(self, held: bool) -> None:
        """Hold back new takes, or let them go. None is held once the input has finished."""
        self._held = held
        self._changed.set()

    def finish(self) -> None:
        """Say that no more phrases will come. `audio` ends after the last."""
        self._finished = True
        self._changed.set()

    async def audio(self) -> AsyncIterator[Spoken]:
        """Yield the audio of each take as it comes due."""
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
        text = take.text.strip()
        behind_s = max(self._live_played_s - take.heard_s, 0)
        if not self._in_sentence:
            self._skipping_sentence = behind_s > GIVE_UP_S
        self._in_sentence = not take.sentence_ended
        if self._skipping_sentence or is_punctuation(text):
            return
        voice = await self.voice(take.language)
        if not voice:
            return
        if self._in_sentence and text[-1].isalnum():  # or it would sound like the end
            text += "," if is_spaced(take.language) else "，"
        speed = float(np.interp(behind_s, BEHIND_S, SPEEDS))
        speaker = Synthesiser(voice, self._models.scheduler, speed, self.sample_rate)
        speaker.write(text)
        speaker.finish()
        self._live_played_s = take.heard_s + behind_s
        played = self.own_voice.begin(text, take.language, max(self._played_s, self._now_s))
        async with aclosing(speaker.audio()) as chunks:
            async for samples in chunks:
                duration_s = len(samples) / self.sample_rate
                self._played_s = max(self._played_s, self._now_s) + duration_s
                self._live_played_s += duration_s
                played.end_s = self._played_s
                yield Spoken(samples, take.language)


@dataclass
class PlayedTake:
    """Words that the voice-over has said, and when they were played."""

    words: list[str]
    language: str
    start_s: float
    end_s: float

    def could_echo_at(self, time_s: float) -> bool:
        return self.start_s - EARLIEST_ECHO_S <= time_s <= self.end_s + LATEST_ECHO_S


class OwnVoiceFilter:
    """Drops the voice-over's words from the captions, where their echo was not all cancelled.

    Between two languages, one sentence heard back would be translated to and fro for ever.
    """

    def __init__(self) -> None:
        self._played = deque[PlayedTake](maxlen=32)
        self._recent: list[str] = []  # the last committed words of the utterance being heard

    def begin(self, text: str, language: str, start_s: float) -> PlayedTake:
        """Note that a take starts to play. The caller moves `end_s` on as the audio goes out."""
        take = PlayedTake(folded_words(text), base_code(language), start_s, start_s)
        self._played.append(take)
        return take

    def remove(self, caption: Caption) -> Caption:
        """Return a caption as it is, or without its words if they are an echo."""
        committed = self._recent + folded_words(caption.text)
        heard = (committed + folded_words(caption.tentative))[-COMPARED_WORDS:]
        self._recent = [] if caption.utterance_ended else committed[-COMPARED_WORDS:]
        start_s = caption.committed[0].start_s if caption.committed else caption.heard_s - 1
        takes = [take for take in self._played if take.language == caption.language]
        if not heard or not any(take.could_echo_at(start_s) for take in takes):
            return caption
        recent_takes = [take for take in takes if take.end_s > start_s - COMPARED_S]
        said = [word for take in recent_takes for word in take.words]
        matches = SequenceMatcher(None, heard, said, autojunk=False).get_matching_blocks()
        if sum(match.size for match in matches) < MATCHED_SHARE * len(heard):
            return caption
        return replace(caption, committed=(), tentative="")
