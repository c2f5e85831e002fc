"""Sentences in, translated phrases out. When it is busy it skips drafts, and never a sentence."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass

from quickturn.audio.samples import Samples
from quickturn.audio.tape import Tape
from quickturn.interpreting.directions import Directions, Drafter
from quickturn.interpreting.events import Failed, Phrase
from quickturn.interpreting.sayings import Saying, Sayings
from quickturn.runtime.errors import QuickturnError
from quickturn.stt.captions import Caption
from quickturn.text.languages import is_spaced
from quickturn.translation.live.policy import Draft, Policy
from quickturn.translation.live.words import split_words

MAX_WAITING = 8  # sentences; past this the captions wait too
TAPE_S = 120


@dataclass
class _Sentence:
    drafter: Drafter
    target: str
    policy: Policy
    started: bool = False


class Relay:
    def __init__(self, directions: Directions) -> None:
        self.directions = directions
        self.tape = Tape(TAPE_S)
        self._sayings = Sayings()
        self._waiting = deque[tuple[Saying, list[Samples]]]()
        self._added, self._room = asyncio.Event(), asyncio.Event()
        self._finished = False
        self._sentence: _Sentence | None = None
        self._drafting: asyncio.Task[Draft | None] | None = None
        self._last_target = ""

    async def add(self, caption: Caption) -> None:
        self._queue(self._sayings.add(caption, drafted=self.directions.drafts(caption.language)))
        while len(self._waiting) > MAX_WAITING:
            self._room.clear()
            await self._room.wait()

    def finish(self) -> None:
        self._finished = True
        self._queue(self._sayings.close())

    async def phrases(self) -> AsyncIterator[Phrase | Failed]:
        while self._waiting or not self._finished:
            if not self._waiting:
                await self._wait()
                continue
            saying, audio = self._waiting.popleft()
            self._room.set()
            try:
                if phrase := await self._translate(saying, audio):
                    yield phrase
            except QuickturnError as error:
                yield Failed(error)
            if saying.final:
                self._sentence = None

    def _queue(self, sayings: Iterable[Saying]) -> None:
        for saying in sayings:
            if self._waiting and not self._waiting[-1][0].final:
                self._waiting.pop()
            if self._drafting and (saying.final or saying.paused):
                self._drafting.cancel()
            self._waiting.append((saying, self.tape.around(saying.start_s, saying.end_s)))
        self._added.set()

    async def _wait(self) -> None:
        self._added.clear()
        try:
            async with asyncio.timeout(self._sayings.patience_s):
                await self._added.wait()
        except TimeoutError:
            self._queue(self._sayings.close())

    async def _translate(self, saying: Saying, audio: list[Samples]) -> Phrase | None:
        if not self._sentence:
            options = self.directions.options
            target = options.target_of(saying.language)
            drafter = await self.directions.drafter(saying.language)
            if not (drafter and target):
                return None
            self._sentence = _Sentence(drafter, target, Policy(options.wait_k))
        sentence = self._sentence
        if saying.final:
            rest = await sentence.drafter.finish(saying, audio, saying.urgency)
            return self._phrase(sentence, rest, "", saying)
        if self._waiting or not (draft := await self._draft(sentence.drafter, saying, audio)):
            return None
        if saying.paused:
            count = sentence.policy.commit_in_pause(draft)
        else:
            settled, heard = (len(split_words(saying.settled + t)) for t in ("", saying.tentative))
            count = sentence.policy.commit(draft, settled, heard)
        sentence.drafter.commit(count)
        text, tentative = "".join(draft.words[:count]), "".join(draft.words[count:])
        return self._phrase(sentence, text, tentative, saying)

    async def _draft(self, drafter: Drafter, saying: Saying, audio: list[Samples]) -> Draft | None:
        """It is dropped as soon as its sentence ends, or seems to."""
        self._drafting = task = asyncio.create_task(drafter.draft(saying, audio))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        with suppress(asyncio.CancelledError):
            return task.result()
        return None

    def _phrase(self, sentence: _Sentence, text: str, tentative: str, saying: Saying) -> Phrase:
        if not sentence.started:
            apart = is_spaced(sentence.target) or sentence.target != self._last_target
            gap = " " * bool(self._last_target and apart)
            if text:
                text, sentence.started, self._last_target = gap + text, True, sentence.target
            elif tentative:
                tentative = gap + tentative
        return Phrase(text, tentative, sentence.target, saying.final, saying.end_s, saying.words)
