"""Translates one sentence, and tries safer ways until the result passes every check.

1. The sentence as it is, with stand-ins for links, ids, emoji and terms.
2. Other stand-ins, for numbers and signs too, in a sentence with a capital and a full stop.
3. Its clauses, each from step 1.
4. The words between the protected spans, which are then copied and so cannot be lost.
5. Its halves, and in the end a copy of the words that the model cannot translate.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from quickturn.models.translation.translator import AlignmentLink, TranslatorOutput
from quickturn.runtime.errors import UpstreamError
from quickturn.text.languages import base_code
from quickturn.translation.edits import Edit, apply
from quickturn.translation.pacing import together
from quickturn.translation.protection import cuts
from quickturn.translation.protection.lengths import has_looped, is_cut_short, is_terse, runs_on
from quickturn.translation.protection.masks import Masked
from quickturn.translation.protection.spans import Span, blanked, within
from quickturn.translation.rendering import Rendering, alternatives_of, respaced
from quickturn.translation.routes import Drafts, Route

Ask = Callable[[str, Drafts], Awaitable[tuple[TranslatorOutput, Drafts]]]

MAX_MASKS = 8
MAX_HALVINGS = 2  # smaller pieces would be translated word by word
ALWAYS_FITS = 24  # characters
# Characters without punctuation. Past the first, a text is speech or a list, which models abridge.
RUN_ON, RUN_ON_PIECE = 320, 130
HALVED_FROM = 60  # characters; a shorter clause that comes out short is likelier terse than cut

_LETTER = re.compile(r"[^\W\d_]")
_STOPS = ".。!！?？"


class Ladder:
    def __init__(self, route: Route, ask: Ask, *, strict: bool = False) -> None:
        """A `strict` one gives up after step 2, for a remote that a local model can replace."""
        self._route, self._ask, self._strict = route, ask, strict
        self._pair = route.source, route.target

    async def render(
        self,
        text: str,
        spans: Sequence[Span],
        drafts: Drafts = (),
        *,
        halvings: int = 0,
        fragment: bool = False,
    ) -> Rendering:
        if not _LETTER.search(blanked(text, spans)):
            return _copy(text, spans)
        masked = Masked(text, spans, self._pair)
        stretches = cuts.at_repeats(text, spans)
        if not stretches and not self._fits(masked, fragment):
            stretches = cuts.to_fit(text, spans)
        if stretches:
            return await self._in_parts(text, spans, stretches, halvings)

        # As a sentence, "no" is "Nein" and not "nicht", and "good" does not loop.
        terse = is_terse(masked.text, self._route.source)
        asked = _as_sentence(masked.text) if terse else masked.text
        best = await self._attempt(masked, asked, drafts, fragment)
        if best is None:
            masked = Masked(text, spans, self._pair, everything=True)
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

        stretches = cuts.at_clause(text, spans) or ([] if best else cuts.around_spans(text, spans))
        if not stretches and halvings < MAX_HALVINGS and (not best or len(text) >= HALVED_FROM):
            stretches, halvings = cuts.in_half(text, spans), halvings + 1
        if stretches:
            return replace(await self._in_parts(text, spans, stretches, halvings), repaired=True)
        return best or replace(_copy(text, spans), repaired=True)

    def _fits(self, masked: Masked, fragment: bool) -> bool:
        text, longest = masked.text, RUN_ON_PIECE if fragment else RUN_ON
        if len(masked) > MAX_MASKS or runs_on(text, self._route.source, longest):
            return False
        return len(text) <= ALWAYS_FITS or self._route.fits(text)

    @staticmethod
    def _compared(text: str, spans: Sequence[Span], rendering: Rendering) -> tuple[str, str]:
        """Both sides without the spans, where a long link would hide a lost clause."""
        output = rendering.text
        for span in spans:
            output = output.replace(span.text, "#", 1)
        return apply(text, [Edit(span.start, span.end, "#") for span in spans]), output

    async def _attempt(
        self, masked: Masked, text: str, drafts: Drafts, fragment: bool
    ) -> Rendering | None:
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
        return Rendering(best[0], self._route.id, False, tuple(others), tuple(best[1]), drafts)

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
        self, text: str, spans: Sequence[Span], stretches: Sequence[range], halvings: int
    ) -> Rendering:
        keys = [(text[s.start : s.stop], tuple(within(spans, s))) for s in stretches]
        distinct = list(dict.fromkeys(keys))
        done = await together(
            self.render(*key, halvings=halvings, fragment=True) for key in distinct
        )
        renderings = dict(zip(distinct, done, strict=True))
        parts, links, position, length = list[Rendering](), list[AlignmentLink](), 0, 0
        for stretch, key in zip(stretches, keys, strict=True):
            gap, part = text[position : stretch.start], renderings[key]
            if parts and (gap or _LETTER.match(part.text) or part.text[:1].isdigit() or key[1]):
                spaced = respaced(gap, *self._pair)
                # Two copied spans must not run together.
                gap = spaced or gap * (parts[-1].text[-1:] + part.text[:1]).isascii()
            length += len(gap)
            links += [
                AlignmentLink(_shifted(link.source, stretch.start), _shifted(link.target, length))
                for link in part.links
            ]
            parts += Rendering(gap), part
            position, length = stretch.stop, length + len(part.text)
        parts.append(Rendering(text[position:]))
        joined, repaired = "".join(part.text for part in parts), any(p.repaired for p in parts)
        linked = all(part.links for part in done)
        return Rendering(
            joined, self._route.id, repaired, alternatives_of(parts), tuple(links) * linked
        )


def _copy(text: str, spans: Sequence[Span]) -> Rendering:
    copied = apply(text, [Edit(span.start, span.end, span.text) for span in spans])
    return Rendering(copied, links=(AlignmentLink(range(len(text)), range(len(copied))),))


def _as_sentence(text: str) -> str:
    stop = "" if not text[-1].isalnum() else "。" if text[-1] > "\u2e80" else "."
    return text[0].upper()[0] + text[1:] + stop


def _shifted(stretch: range, by: int) -> range:
    return range(stretch.start + by, stretch.stop + by)
