"""Sentences that wait at the same time share batches, and none ever waits for company."""

import asyncio
import bisect
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Protocol

from sentencepiece import SentencePieceProcessor

from quickturn.models.onnx.session import Interruption
from quickturn.models.translator import (
    GREEDY,
    Pair,
    SearchOptions,
    SourceSentence,
    TranslatorOutput,
)
from quickturn.runtime.callers import current_owner
from quickturn.runtime.errors import LimitError
from quickturn.runtime.scheduler import Scheduler, Steps, Urgency
from quickturn.runtime.spans import Trace, current_trace, traced

# Firefox breaks sentences at this length too. Longer ones lose clauses.
FITTING_TOKENS = 128
MAX_TOKENS = 512
ROW_BYTES = 200  # longer sentences count as several rows, which bounds a batch's memory


class BatchModel(Protocol):
    words: SentencePieceProcessor
    batch_rows: int
    fallback: str | None
    continues: bool

    def check_pair(self, pair: Pair) -> None: ...

    def translate(
        self,
        sources: Sequence[tuple[Pair, SourceSentence]],
        search: SearchOptions,
        stop: Interruption,
    ) -> Steps[list[TranslatorOutput]]: ...


@dataclass(eq=False)
class _Sentence:
    pair: Pair
    source: SourceSentence
    size: int
    output: asyncio.Future[TranslatorOutput]
    trace: Trace | None = field(default_factory=current_trace.get)


_SIZE = attrgetter("size")


class SentenceBatcher:
    def __init__(self, model: BatchModel, scheduler: Scheduler) -> None:
        self.model, self.scheduler = model, scheduler
        self._lanes: dict[tuple[asyncio.AbstractEventLoop, str, Urgency, SearchOptions], _Lane] = {}

    async def translate(
        self, pair: Pair, sources: Sequence[SourceSentence], urgency: Urgency, search: SearchOptions
    ) -> list[TranslatorOutput]:
        loop = asyncio.get_running_loop()
        if (key := (loop, current_owner.get(), urgency, search)) not in self._lanes:
            self._lanes[key] = _Lane(self, urgency, search, lambda: self._lanes.pop(key))
        lane = self._lanes[key]
        outputs = [loop.create_future() for _ in sources]
        for source, output in zip(sources, outputs, strict=True):
            lane.add(_Sentence(pair, source, len(source.text.encode()), output))
        try:
            with traced("queue"):
                return [await output for output in outputs]
        except BaseException:
            for output in outputs:
                if not output.cancel() and not output.cancelled():
                    output.exception()  # or asyncio would log it as never retrieved
            lane.drop_if_unwanted()
            raise


class _Lane:
    """The sentences of one owner, urgency and search. It runs their batches in turn, then ends.

    A batch that owners shared would wait behind all the other work of one of them.
    """

    def __init__(
        self,
        batcher: SentenceBatcher,
        urgency: Urgency,
        search: SearchOptions,
        on_end: Callable[[], object],
    ) -> None:
        self._batcher, self._urgency, self._search, self._on_end = batcher, urgency, search, on_end
        self._by_age: deque[_Sentence] = deque()
        self._by_size: list[_Sentence] = []
        self._batch: list[_Sentence] = []
        self._job: asyncio.Task[list[TranslatorOutput]] | None = None
        asyncio.get_running_loop().call_soon(self._start)

    def add(self, sentence: _Sentence) -> None:
        self._by_age.append(sentence)
        bisect.insort(self._by_size, sentence, key=_SIZE)

    def drop_if_unwanted(self) -> None:
        if self._job and all(sentence.output.done() for sentence in self._batch):
            self._job.cancel()

    def _start(self) -> None:
        while self._by_age and self._by_age[0].output.done():
            self._by_age.popleft()
        if not self._by_age:
            self._on_end()
            return
        self._batch, stop = self._take_around(self._by_age[0]), Interruption()
        sources = [(sentence.pair, sentence.source) for sentence in self._batch]
        steps = self._batcher.model.translate(sources, self._search, stop)
        traces = {sentence.trace for sentence in self._batch if sentence.trace}
        scheduler = self._batcher.scheduler
        job = scheduler.run(steps, self._urgency, interrupt=stop.request, traces=traces)
        self._job = asyncio.create_task(job)
        self._job.add_done_callback(self._finish)

    def _finish(self, job: asyncio.Task[list[TranslatorOutput]]) -> None:
        for index, sentence in enumerate(self._batch):
            if job.cancelled() or sentence.output.done():
                sentence.output.cancel()
            elif error := job.exception():
                sentence.output.set_exception(error)
            else:
                sentence.output.set_result(job.result()[index])
        self._start()

    def _take_around(self, oldest: _Sentence) -> list[_Sentence]:
        """It and those nearest in size, but none so long as to keep it waiting."""
        waiting, room = self._by_size, self._batcher.model.batch_rows
        low = high = waiting.index(oldest, bisect.bisect_left(waiting, oldest.size, key=_SIZE))
        longest, batch = 2 * oldest.size + ROW_BYTES // 4, list[_Sentence]()
        while room > 0:
            above = high < len(waiting) and waiting[high].size <= longest
            if above and (not low or not batch or _nearer(waiting[high], waiting[low - 1], oldest)):
                sentence, high = waiting[high], high + 1
            elif low:
                sentence, low = waiting[low - 1], low - 1
            else:
                break
            if not sentence.output.done():
                batch.append(sentence)
                room -= (1 + sentence.size // ROW_BYTES) * self._search.width
        del waiting[low:high]
        return batch


def _nearer(longer: _Sentence, shorter: _Sentence, to: _Sentence) -> bool:
    return longer.size - to.size < to.size - shorter.size


@dataclass(frozen=True)
class BatchedTranslator:
    """One pair of a model that may serve several."""

    id: str
    pair: Pair
    batcher: SentenceBatcher

    @property
    def continues(self) -> bool:
        return self.batcher.model.continues

    def fits(self, text: str) -> bool:
        return self._within(text, FITTING_TOKENS)

    def knows(self, character: str) -> bool:
        words = self.batcher.model.words
        tokens = words.encode(character)
        # Bytes can spell anything, but the model has seen too few to copy them reliably.
        return not any(words.is_unknown(token) or words.is_byte(token) for token in tokens)

    async def translate(
        self, sources: Sequence[SourceSentence], urgency: Urgency, search: SearchOptions = GREEDY
    ) -> list[TranslatorOutput]:
        if not all(self._within(source.text, MAX_TOKENS) for source in sources):
            raise LimitError(f"A sentence is longer than the model's {MAX_TOKENS} tokens.")
        return await self.batcher.translate(self.pair, sources, urgency, search)

    def _within(self, text: str, tokens: int) -> bool:
        return len(text.encode()) < tokens or len(self.batcher.model.words.encode(text)) <= tokens
