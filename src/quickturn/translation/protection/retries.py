"""Retries."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from quickturn.models.translator import AlignmentLink, TranslatorOutput
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.pacing import together
from quickturn.text.languages import base_code, is_spaced
from quickturn.translation.messages import SentenceTranslation, alternatives_of
from quickturn.translation.protection.masks import MaskedSentence
from quickturn.translation.protection.spans import Edit, ProtectedSpan, apply_edits, blanked, within
from quickturn.translation.routes import Drafts, Route
from quickturn.translation.segmentation import respaced

# Characters for each one of English, with a Han character counted as three.
_WORDINESS = {"de": 1.15, "es": 1.1, "fr": 1.15, "it": 1.1, "pt": 1.05, "ro": 1.1, "ko": 1.1}
_DENSE = re.compile("[\u3400-\u9fff\uac00-\ud7af]")
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+")
_CLAUSE_END = re.compile(r"[,;:.!?]\s+(?=\S)|[，；：。！？](?=.)")
_SENTENCE_END = re.compile(r"[^\W\d]{3}[.!?](?:\s+(?=\S)|(?=[A-Za-z]{2}))|[。！？](?=\w)")

# Shares of the length that the source leads one to expect.
SHORT_BELOW = 0.5
_SHORT_WITH_FEWER = {_CLAUSE_END: 0.7, _SENTENCE_END: 0.9}
JUDGED_FROM = 24  # "you are welcome" is rightly "bitte"
LONG_ABOVE, LONG_SLACK = 2.0, 24
TERSE_LONG_ABOVE = 2.5


def is_terse(text: str, language: str) -> bool:
    """One or two words, on which models fail most."""
    return is_spaced(language) and text.count(" ") < 2 and len(text) < JUDGED_FROM


def runs_on(text: str, language: str, limit: int) -> bool:
    """Whether some stretch without punctuation is longer than `limit` characters of English."""
    return _size(text, language) > limit and any(
        _size(clause, language) > limit for clause in _CLAUSE_END.split(text)
    )


def has_looped(source: str, output: str, pair: tuple[str, str]) -> bool:
    if _size(output, pair[1]) > LONG_ABOVE * _size(source, pair[0]) + LONG_SLACK:
        return True
    if is_terse(source, pair[0]) and is_spaced(pair[1]):  # "Bom, bom", or a sentence made up
        words, written = source.lower().split(), [w.strip(",.!?") for w in output.lower().split()]
        doubled = len(set(written)) < len(written) and len(
            set(_TOKEN.findall(source.lower()))
        ) >= len(words)
        invented = len(written) > len(words) + 2 and len(output) > TERSE_LONG_ABOVE * len(source)
        return doubled or invented or output.count("(") > source.count("(")
    tokens = _tokens(output, pair[1])
    repeats = _repeats(tokens)
    if repeats < max(2, len(tokens) / 4):
        return False
    return repeats > 2 * _repeats(_tokens(source, pair[0])) + 1


def is_cut_short(source: str, output: str, pair: tuple[str, str]) -> bool:
    expected = _size(source, pair[0])
    share = _size(output, pair[1]) / expected
    if expected < JUDGED_FROM:
        return False
    return share < SHORT_BELOW or any(
        share < below and len(end.findall(output)) < len(end.findall(source))
        for end, below in _SHORT_WITH_FEWER.items()
    )


def _size(text: str, language: str) -> float:
    dense = 0 if text.isascii() else len(_DENSE.findall(text))
    return (len(text) + 2 * dense) / _WORDINESS.get(base_code(language), 1)


def _tokens(text: str, language: str) -> list[str]:
    return text.lower().split() if is_spaced(language) else _TOKEN.findall(text.lower())


def _repeats(tokens: list[str]) -> int:
    """How many pairs of neighbouring words have come before."""
    return max(len(tokens) - 1, 0) - len(set(pairwise(tokens)))


# From the best place to cut to the worst. What a pattern matches is left out of both sides.
_CLAUSE_BREAKS = (
    re.compile(r"(?<=[.!?])\s+|(?<=[。！？])(?![。！？”」）])"),
    re.compile(r"[;:]\s+|[；：]|\s+[-–—]\s+"),
    re.compile(r",\s+|[，、]"),
)
_WORD_BREAKS = (
    re.compile(r"\s+(?=(?:and|but|because|so|which|when|und|aber|weil|et|mais|e|mas|y|pero)\s)"),
    re.compile(r"\s+|(?<=[\u3040-\u9fff])(?=[\u3040-\u9fff])"),
)
_ANYWHERE = re.compile(r"(?<=[^\0])|(?=[^\0])")
_REPEATED = re.compile(
    r"(?<![\w'’])([^\W\d_]{1,24}+)(?:[ ,]++\1(?![\w'’])){3,}"
    r"|([\u3040-\u9fff]{1,4}?)(?:[，、 ]?\2){4,}",
    re.IGNORECASE,
)
_CORE = re.compile(r"[^\s,，、](?:.*[^\s,，、])?", re.DOTALL)


def at_clause(text: str, spans: Sequence[ProtectedSpan]) -> list[range]:
    return _in_two(text, spans, _CLAUSE_BREAKS, margin=0)


def in_half(text: str, spans: Sequence[ProtectedSpan]) -> list[range]:
    """Near the middle, so that cutting again and again stays cheap."""
    return _in_two(text, spans, _CLAUSE_BREAKS + _WORD_BREAKS, margin=len(text) // 4)


def to_fit(text: str, spans: Sequence[ProtectedSpan]) -> list[range]:
    return in_half(text, spans) or _in_two(text, spans, (*_WORD_BREAKS, _ANYWHERE), margin=0)


def around_spans(text: str, spans: Sequence[ProtectedSpan]) -> list[range]:
    edges = [0, *(edge for span in spans for edge in span[:2]), len(text)]
    return _between(text, edges) if spans else []


def at_repeats(text: str, spans: Sequence[ProtectedSpan]) -> list[range]:
    """One word many times sends every model into a loop, so each is translated alone."""
    words = text.lower().replace(",", " ").split()
    if text.isascii() and not any(map(str.__eq__, words, words[1:])):
        return []
    run = _REPEATED.search(blanked(text, spans, "\0"))
    if not run:
        return []
    each = re.compile(re.escape(run[1] or run[2]), re.IGNORECASE).finditer(text, *run.span())
    return _between(text, [0, *(edge for word in each for edge in word.span()), len(text)])


def _between(text: str, edges: Sequence[int]) -> list[range]:
    cores = (_CORE.search(text, start, end) for start, end in pairwise(edges))
    return [range(*core.span()) for core in cores if core]


def _in_two(
    text: str, spans: Sequence[ProtectedSpan], breaks: Sequence[re.Pattern[str]], margin: int
) -> list[range]:
    solid = blanked(text, spans, "\0")
    for pattern in breaks:
        places = [m.span() for m in pattern.finditer(solid)]
        places = [(a, b) for a, b in places if margin < a and b < len(text) - margin]
        if places:
            start, end = min(places, key=lambda place: abs(2 * place[0] - len(text)))
            return [range(start), range(end, len(text))]
    return []


# was: Translates one sentence, and tries safer ways until the result passes every check.
#
# 1. The sentence as it is, with stand-ins for links, ids, emoji and terms.
# 2. Other stand-ins, for numbers and signs too, in a sentence with a capital and a full stop.
# 3. Its clauses, each from step 1.
# 4. The words between the protected spans, which are then copied and so cannot be lost.
# 5. Its halves, and in the end a copy of the words that the model cannot translate.


Ask = Callable[[str, Drafts], Awaitable[tuple[TranslatorOutput, Drafts]]]

MAX_MASKS = 8
MAX_HALVINGS = 2  # smaller pieces would be translated word by word
ALWAYS_FITS = 24  # characters
# Characters without punctuation. Past the first, a text is speech or a list, which models abridge.
RUN_ON, RUN_ON_PIECE = 320, 130
HALVED_FROM = 60  # characters; a shorter clause that comes out short is likelier terse than cut

_A_LETTER = re.compile(r"[^\W\d_]")
_STOPS = ".。!！?？"


class RetryingTranslator:
    def __init__(self, route: Route, ask: Ask, *, strict: bool = False) -> None:
        """A `strict` one gives up after step 2, for a remote that a local model can replace."""
        self._route, self._ask, self._strict = route, ask, strict
        self._pair = route.source, route.target

    async def render(
        self,
        text: str,
        spans: Sequence[ProtectedSpan],
        drafts: Drafts = (),
        *,
        halvings: int = 0,
        fragment: bool = False,
    ) -> SentenceTranslation:
        if not _A_LETTER.search(blanked(text, spans)):
            return _copy(text, spans)
        masked = MaskedSentence(text, spans, self._pair)
        stretches = at_repeats(text, spans)
        if not stretches and not self._fits(masked, fragment):
            stretches = to_fit(text, spans)
        if stretches:
            return await self._in_parts(text, spans, stretches, halvings)

        # As a sentence, "no" is "Nein" and not "nicht", and "good" does not loop.
        terse = is_terse(masked.text, self._route.source)
        asked = _as_sentence(masked.text) if terse else masked.text
        best = await self._attempt(masked, asked, drafts, fragment)
        if best is None:
            masked = MaskedSentence(text, spans, self._pair, everything=True)
            again = _as_sentence(masked.text)
            if terse and again == asked and again.endswith("."):
                again = again[:-1] + "!"
            if again != asked:
                best = await self._attempt(masked, again, (), fragment)
                best = best and replace(best, repaired=True)
        if best and not is_cut_short(*self._compared(text, spans, best), self._pair):
            return best
        if self._strict:
            raise UpstreamError("The remote's translation lost a part of the text.")

        stretches = at_clause(text, spans) or ([] if best else around_spans(text, spans))
        if not stretches and halvings < MAX_HALVINGS and (not best or len(text) >= HALVED_FROM):
            stretches, halvings = in_half(text, spans), halvings + 1
        if stretches:
            return replace(await self._in_parts(text, spans, stretches, halvings), repaired=True)
        return best or replace(_copy(text, spans), repaired=True)

    def _fits(self, masked: MaskedSentence, fragment: bool) -> bool:
        text, longest = masked.text, RUN_ON_PIECE if fragment else RUN_ON
        if len(masked) > MAX_MASKS or runs_on(text, self._route.source, longest):
            return False
        return len(text) <= ALWAYS_FITS or self._route.fits(text)

    @staticmethod
    def _compared(
        text: str, spans: Sequence[ProtectedSpan], rendering: SentenceTranslation
    ) -> tuple[str, str]:
        """Both sides without the spans, where a long link would hide a lost clause."""
        output = rendering.text
        for span in spans:
            output = output.replace(span.text, "#", 1)
        return apply_edits(text, [Edit(span.start, span.end, "#") for span in spans]), output

    async def _attempt(
        self, masked: MaskedSentence, text: str, drafts: Drafts, fragment: bool
    ) -> SentenceTranslation | None:
        output, drafts = await self._ask(text, drafts)

        def checked(
            written: str, links: Sequence[AlignmentLink] = ()
        ) -> tuple[str, list[AlignmentLink]] | None:
            if not written.strip() or has_looped(text, written, self._pair):
                return None
            if fragment or text != masked.text:
                written = self._like_source(written, masked.text, text)
            return masked.restore(written, links)

        best = None if output.runaway else checked(output.text, output.links)
        if best is None:
            return None
        others = dict.fromkeys(sound[0] for sound in map(checked, output.alternatives) if sound)
        others.pop(best[0], None)
        return SentenceTranslation(
            best[0], self._route.id, False, tuple(others), tuple(best[1]), drafts
        )

    def _like_source(self, written: str, source: str, asked: str) -> str:
        """Takes back the capital and the stop that a fragment got, from us or from the model."""
        if asked[-1] == "!" != source[-1]:
            written = written.lstrip("¡").replace("!", ".").replace("！", "。")
        if source[-1] not in _STOPS and not written.endswith(".."):
            written = written.rstrip(".。")
        keeps_capitals = base_code(self._route.target) == "de"
        if source[0].islower() and written[1:2].islower() and not keeps_capitals:
            written = written[0].lower()[0] + written[1:]
        return written

    async def _in_parts(
        self, text: str, spans: Sequence[ProtectedSpan], stretches: Sequence[range], halvings: int
    ) -> SentenceTranslation:
        keys = [(text[s.start : s.stop], tuple(within(spans, s))) for s in stretches]
        distinct = list(dict.fromkeys(keys))
        done = await together(
            self.render(*key, halvings=halvings, fragment=True) for key in distinct
        )
        renderings = dict(zip(distinct, done, strict=True))
        parts, links, position, length = list[SentenceTranslation](), list[AlignmentLink](), 0, 0
        for stretch, key in zip(stretches, keys, strict=True):
            gap, part = text[position : stretch.start], renderings[key]
            if parts and (gap or _A_LETTER.match(part.text) or part.text[:1].isdigit() or key[1]):
                spaced = respaced(gap, *self._pair)
                # Two copied spans must not run together.
                gap = spaced or gap * (parts[-1].text[-1:] + part.text[:1]).isascii()
            length += len(gap)
            links += [
                AlignmentLink(_shifted(link.source, stretch.start), _shifted(link.target, length))
                for link in part.links
            ]
            parts += SentenceTranslation(gap), part
            position, length = stretch.stop, length + len(part.text)
        parts.append(SentenceTranslation(text[position:]))
        joined, repaired = "".join(part.text for part in parts), any(p.repaired for p in parts)
        linked = all(part.links for part in done)
        return SentenceTranslation(
            joined, self._route.id, repaired, alternatives_of(parts), tuple(links) * linked
        )


def _copy(text: str, spans: Sequence[ProtectedSpan]) -> SentenceTranslation:
    copied = apply_edits(text, [Edit(span.start, span.end, span.text) for span in spans])
    return SentenceTranslation(copied, links=(AlignmentLink(range(len(text)), range(len(copied))),))


def _as_sentence(text: str) -> str:
    stop = "" if not text[-1].isalnum() else "。" if text[-1] > "\u2e80" else "."
    return text[0].upper()[0] + text[1:] + stop


def _shifted(stretch: range, by: int) -> range:
    return range(stretch.start + by, stretch.stop + by)
