"""Batches the sentences that wait for a translation model at the same time.

A batch starts as soon as there are cores for it, so no sentence waits for others to arrive.
"""

import asyncio
import bisect
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Protocol

from quickturn.models.onnx.session import Interruption
from quickturn.models.translator import (
    GREEDY,
    Pair,
    SearchOptions,
    SourceSentence,
    TranslatorOutput,
)
from quickturn.runtime.context import Trace, current_context, traced
from quickturn.runtime.errors import LimitError
from quickturn.runtime.scheduler import Scheduler, Steps, Urgency
from quickturn.runtime.tasks import PerLoop

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor

# Firefox breaks sentences at this length too. Longer ones lose clauses.
FITTING_TOKENS = 128
MAX_TOKENS = 512
ROW_BYTES = 200  # longer sentences count as several rows, which bounds a batch's memory


class BatchModel(Protocol):
    """A translation model that takes a batch of sentences as one scheduler job."""

    words: "SentencePieceProcessor"  # the source vocabulary
    batch_rows: int  # the largest batch that pays off
    fallback: str | None  # why it runs on a slower engine, if it does
    continues: bool  # as `Translator.continues`
    keeps_sentences: bool  # as `SubwordTranslator.keeps_sentences`

    def check_pair(self, pair: Pair) -> None:
        """Raise `InputError` for a pair that the model lacks."""

    def translate(
        self,
        sources: Sequence[tuple[Pair, SourceSentence]],
        search: SearchOptions,
        stop: Interruption,
    ) -> Steps[list[TranslatorOutput]]:
        """Translate one batch."""


@dataclass(eq=False)
class _QueuedSentence:
    pair: Pair
    source: SourceSentence
    size: int  # in bytes
    output: asyncio.Future[TranslatorOutput]
    trace: Trace | None
    is_taken: bool = False  # into a batch


_SIZE = attrgetter("size")


class SentenceBatcher:
    """Queues sentences for one model, apart for each owner, urgency and search."""

    def __init__(self, model: BatchModel, scheduler: Scheduler) -> None:
        self.model = model
        self.scheduler = scheduler
        self._queues: PerLoop[dict[tuple[str, Urgency, SearchOptions], _Queue]] = PerLoop(dict)

    async def translate(
        self, pair: Pair, sources: Sequence[SourceSentence], urgency: Urgency, search: SearchOptions
    ) -> list[TranslatorOutput]:
        """Queue the sentences and wait for their translations. Cancelling withdraws them."""
        context = current_context()
        queues = self._queues.get()
        key = (context.owner, urgency, search)
        if key not in queues:
            queues[key] = _Queue(self, urgency, search, on_end=lambda: queues.pop(key))
        queue = queues[key]
        loop = asyncio.get_running_loop()
        outputs = [loop.create_future() for _ in sources]
        for source, output in zip(sources, outputs, strict=True):
            size = len(source.text.encode())
            queue.add(_QueuedSentence(pair, source, size, output, context.trace))
        queue.start_soon()
        try:
            with traced("queue"):
                return [await output for output in outputs]
        except BaseException:
            for output in outputs:
                if not output.cancel() and not output.cancelled():
                    output.exception()  # or asyncio would log it as never retrieved
            queue.drop_unwanted()
            raise


class _Queue:
    """The queue of one owner, urgency and search. It runs its batches, and then ends.

    Owners do not share batches, because a shared one would wait behind all of one owner's other
    work.
    """

    def __init__(
        self,
        batcher: SentenceBatcher,
        urgency: Urgency,
        search: SearchOptions,
        on_end: Callable[[], object],
    ) -> None:
        self._batcher = batcher
        self._urgency = urgency
        self._search = search
        self._on_end = on_end
        self._by_age: deque[_QueuedSentence] = deque()
        self._by_size: list[_QueuedSentence] = []
        self._batches: dict[asyncio.Task[list[TranslatorOutput]], list[_QueuedSentence]] = {}
        self._starting: asyncio.Handle | None = None

    def add(self, sentence: _QueuedSentence) -> None:
        self._by_age.append(sentence)
        bisect.insort(self._by_size, sentence, key=_SIZE)

    def start_soon(self) -> None:
        """Start batches once the other callers in this pass of the loop have added theirs."""
        self._starting = self._starting or asyncio.get_running_loop().call_soon(self._start)

    def drop_unwanted(self) -> None:
        """Cancel each running batch that nobody waits for any sentence of."""
        for job, batch in self._batches.items():
            if all(sentence.output.done() for sentence in batch):
                job.cancel()

    def _start(self) -> None:
        if self._starting:
            self._starting.cancel()
            self._starting = None
        while self._by_age and len(self._batches) < self._batcher.scheduler.lanes.abreast:
            oldest = self._by_age.popleft()
            if not (oldest.is_taken or oldest.output.done()):
                self._run(self._take_around(oldest))
        if not self._batches:
            self._on_end()

    def _run(self, batch: list[_QueuedSentence]) -> None:
        stop = Interruption()
        sources = [(sentence.pair, sentence.source) for sentence in batch]
        steps = self._batcher.model.translate(sources, self._search, stop)
        traces = {sentence.trace for sentence in batch if sentence.trace}
        scheduler = self._batcher.scheduler
        job = asyncio.create_task(
            scheduler.run(steps, self._urgency, interrupt=stop.request, traces=traces)
        )
        self._batches[job] = batch
        job.add_done_callback(self._finish)

    def _finish(self, job: asyncio.Task[list[TranslatorOutput]]) -> None:
        for index, sentence in enumerate(self._batches.pop(job)):
            if job.cancelled() or sentence.output.done():
                sentence.output.cancel()
            elif error := job.exception():
                sentence.output.set_exception(error)
            else:
                sentence.output.set_result(job.result()[index])
        self._start()

    def _take_around(self, oldest: _QueuedSentence) -> list[_QueuedSentence]:
        """Take the oldest sentence and those nearest in size, but none so long as to delay it."""
        waiting = self._by_size
        room = self._batcher.model.batch_rows
        longest = 2 * oldest.size + ROW_BYTES // 4
        # The batch is waiting[low:high], which grows outwards from the oldest.
        low = waiting.index(oldest, bisect.bisect_left(waiting, oldest.size, key=_SIZE))
        high = low
        batch: list[_QueuedSentence] = []
        while room > 0:
            take_longer = high < len(waiting) and waiting[high].size <= longest
            if take_longer and batch and low > 0:
                take_longer = waiting[high].size - oldest.size < oldest.size - waiting[low - 1].size
            if take_longer:
                sentence = waiting[high]
                high += 1
            elif low > 0:
                low -= 1
                sentence = waiting[low]
            else:
                break
            if not sentence.output.done():
                sentence.is_taken = True
                batch.append(sentence)
                room -= (1 + sentence.size // ROW_BYTES) * self._search.width
        del waiting[low:high]
        return batch


@dataclass(frozen=True)
class BatchedTranslator:
    """The `Translator` for one pair of a batched model, which may serve several pairs."""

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

    @property
    def keeps_sentences(self) -> bool:
        return self.batcher.model.keeps_sentences

    def vocabulary(self) -> dict[str, float]:
        words = self.batcher.model.words
        tokens = list(range(len(words)))
        pieces = zip(words.id_to_piece(tokens), words.get_score(tokens), strict=True)
        return {piece[1:]: 1e6 * math.exp(score) for piece, score in pieces if piece[0] == "▁"}

    async def translate(
        self, sources: Sequence[SourceSentence], urgency: Urgency, search: SearchOptions = GREEDY
    ) -> list[TranslatorOutput]:
        if not all(self._within(source.text, MAX_TOKENS) for source in sources):
            raise LimitError(f"A sentence is longer than the model's {MAX_TOKENS} tokens.")
        return await self.batcher.translate(self.pair, sources, urgency, search)

    def _within(self, text: str, tokens: int) -> bool:
        # A text has no more tokens than bytes, so a short one need not be tokenised.
        return len(text.encode()) < tokens or len(self.batcher.model.words.encode(text)) <= tokens
