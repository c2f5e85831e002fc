"""One batch of sentences through a network: tokens in, a search, and text and links out."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain

import numpy as np

from quickturn.models.graphs.sessions import Interruption, Tensor
from quickturn.models.graphs.side_by_side import run_data_parallel
from quickturn.models.search.beam import search_beams
from quickturn.models.search.greedy import DecodeRow, decode_rows
from quickturn.models.translation.forcing import (
    ForcedRow,
    WordBoundaryDecoder,
    in_spaced_word,
    word_endings,
)
from quickturn.models.translation.network import EncodedBatch, Seq2SeqNetwork
from quickturn.models.translation.translator import (
    AlignmentLink,
    Pair,
    SearchOptions,
    SourceSentence,
    TranslatorOutput,
)
from quickturn.runtime.scheduler import Steps

# No real translation has this many tokens for each of its source's, plus a few.
LENGTH_FACTOR, LENGTH_MARGIN = 3, 8
COPIED_TOKENS = 3
MIN_PART = 4  # fewer sentences on a core would spend their time reading the weights


class Seq2SeqModel:
    fallback: str | None = None
    continues = True

    def __init__(self, network: Seq2SeqNetwork, threads: int = 1) -> None:
        self.network, self.words = network, network.source_words
        self._twin = network.on_one_thread() if threads > 1 else None
        self._cores = threads if self._twin else 1
        self.batch_rows = network.batch_rows * self._cores
        self._prefixes: dict[Pair, list[int]] = {}

    def check_pair(self, pair: Pair) -> None:
        self._prefix(pair)

    def translate(
        self,
        sources: Sequence[tuple[Pair, SourceSentence]],
        search: SearchOptions,
        stop: Interruption,
    ) -> Steps[list[TranslatorOutput]]:
        parts = min(self._cores, len(sources) // MIN_PART)
        if self._twin is None or parts < 2:
            return (yield from self._translate(self.network, sources, search, stop))
        # Dealt out in turn, so that the parts end together.
        order = sorted(range(len(sources)), key=lambda index: len(sources[index][1].text))
        shares = [order[part::parts] for part in range(parts)]
        jobs = [
            partial(self._translate, self._twin, [sources[index] for index in share], search)
            for share in shares
        ]
        done = yield from run_data_parallel(jobs, stop)
        outputs = dict(zip(chain(*shares), chain(*done), strict=True))
        return [outputs[index] for index in range(len(sources))]

    def _translate(
        self,
        network: Seq2SeqNetwork,
        sources: Sequence[tuple[Pair, SourceSentence]],
        search: SearchOptions,
        stop: Interruption,
    ) -> Steps[list[TranslatorOutput]]:
        outputs = [TranslatorOutput("")] * len(sources)
        read = [self.words.encode(source.text) for _, source in sources]
        ids = [
            [*self._prefix(pair), *tokens, self.words.eos_id()]
            for (pair, _), tokens in zip(sources, read, strict=True)
        ]
        order = sorted(filter(read.__getitem__, range(len(ids))), key=lambda i: len(ids[i]))
        if not order:
            return outputs
        batch = yield from network.read([ids[index] for index in order], stop)
        unread = [batch.copy(slot) for slot in range(len(order)) if search.align]
        rows = []
        for slot, index in enumerate(order):
            limit = LENGTH_FACTOR * len(read[index]) + LENGTH_MARGIN
            rows.append(self._row(sources[index][1], limit, slot, batch))
        if network.guesses_copies and len(rows) == 1 and not rows[0].draft:
            rows[0].copies = self._copies(read[order[0]])
        forcing = any(source.prefix for _, source in sources)
        if search.width > 1:
            assert not forcing, "a prefix needs a greedy search"
            ranked = yield from search_beams(batch, rows, search.width)
        else:
            for row in rows if search.score else ():
                row.log_probabilities = []
            yield from decode_rows(WordBoundaryDecoder(batch) if forcing else batch, rows)
            ranked = [[row] for row in rows]
        for slot, (index, (best, *others)) in enumerate(zip(order, ranked, strict=True)):
            text = self._text(best)
            if isinstance(best, ForcedRow):  # the vocabulary may spell the prefix another way
                spelled = self.network.target_words.decode(self._written(best.forced))
                text = sources[index][1].prefix + text[len(spelled) :]
            links: tuple[AlignmentLink, ...] = ()
            texts = dict.fromkeys([text, *(self._text(row) for row in others if not row.looped)])
            if search.align and text:
                links = yield from self._links(unread[slot], *sources[index], best)
            alternatives = tuple(texts)[1 : 1 + search.alternatives]
            scores = best.log_probabilities
            confidence = float(np.exp(np.mean(scores))) if scores else None
            outputs[index] = TranslatorOutput(text, alternatives, links, best.looped, confidence)
        return outputs

    def _row(self, source: SourceSentence, limit: int, slot: int, batch: EncodedBatch) -> DecodeRow:
        words, end, shortlist = self.network.target_words, self.network.end, batch.shortlist(slot)
        guess = words.encode(source.draft)[:limit] if source.draft else []
        if not source.prefix:
            return DecodeRow(end, limit, guess, slot, shortlist)
        forced = words.encode(source.prefix)
        if guess[: len(forced)] != forced:
            guess = forced.copy()
        barred = self._word_endings if in_spaced_word(source.prefix[-1]) else None
        limit += len(forced)
        return ForcedRow(end, limit, guess, slot, shortlist, forced=forced, barred=barred)

    @cached_property
    def _word_endings(self) -> Tensor:
        return word_endings(self.network.target_words)

    def _prefix(self, pair: Pair) -> list[int]:
        if pair not in self._prefixes:
            self._prefixes[pair] = self.network.prefix(pair)
        return self._prefixes[pair]

    def _copies(self, tokens: list[int]) -> dict[int, list[int]]:
        """Once a name or a number has begun, the rest of it is likely to be copied too."""
        copies: dict[int, list[int]] = {}
        rest: list[int] = []
        for token in reversed(tokens):
            piece = self.words.id_to_piece(token)
            word = piece.removeprefix("▁")
            named = word.isalnum() and not (word != piece and word.islower())
            if named and rest:
                copies[token] = rest
            rest = [token, *rest][:COPIED_TOKENS] if named else []
        return copies

    def _written(self, tokens: list[int]) -> list[int]:
        """Without the unknown token, and the spare ones that T5 has beyond its vocabulary."""
        words = self.network.target_words
        unknown, size = words.unk_id(), words.vocab_size()
        return [token for token in tokens if token != unknown and token < size]

    def _text(self, row: DecodeRow) -> str:
        return str(self.network.target_words.decode(self._written(row.tokens)))

    def _links(
        self, batch: EncodedBatch, pair: Pair, source: SourceSentence, row: DecodeRow
    ) -> Steps[tuple[AlignmentLink, ...]]:
        tokens = self._written(row.tokens)
        attention = yield from batch.attention(tokens)
        read = self.words.encode(source.text, out_type="offset_mapping")
        written = self.network.target_words.decode(tokens, out_type="offset_mapping")
        origins = [_visible(source.text, *span) for span in read["offsets"]]
        text, spans = written["text"], [_visible(written["text"], *s) for s in written["offsets"]]
        # A word's pieces vote together: an ending on its own looks at the next word's source.
        firsts = [n for n, span in enumerate(spans) if not (n and _inside_word(text, span.start))]
        ends = [*firsts[1:], len(spans)]
        targets = [
            range(spans[a].start, spans[b - 1].stop) for a, b in zip(firsts, ends, strict=True)
        ]
        weights = np.add.reduceat(attention, firsts)[:, len(self._prefix(pair)) :][
            :, : len(origins)
        ]
        best = np.where([bool(origin) for origin in origins], weights, -1).argmax(axis=1)
        links = map(AlignmentLink, (origins[index] for index in best), targets)
        return tuple(link for link in links if link.source and link.target)


def _visible(text: str, start: int, end: int) -> range:
    """A token's characters without the space that it starts with."""
    return range(end - len(text[start:end].lstrip()), end)


def _inside_word(text: str, place: int) -> bool:
    """Only in scripts with case, which all put spaces between words."""
    around = text[place - 1 : place + 1]
    return len(around) == 2 and all(letter.lower() != letter.upper() for letter in around)
