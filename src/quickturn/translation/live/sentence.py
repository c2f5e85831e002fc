"""One growing sentence through the text models, with its numbers, ids and terms protected.

Each draft starts with the committed words, and the last draft is verified instead of decoded again.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from quickturn.models.translation.translator import GREEDY, AlignmentLink, TranslatorOutput
from quickturn.runtime.scheduler import Urgency
from quickturn.text.languages import is_spaced
from quickturn.text.sentences import CLAUSE_MARKS
from quickturn.translation.live.policy import Draft
from quickturn.translation.live.words import rest_of, split_words
from quickturn.translation.memory import Terms
from quickturn.translation.protection.guards import Guards
from quickturn.translation.protection.ladder import MAX_MASKS, Ladder
from quickturn.translation.protection.lengths import has_looped, is_cut_short
from quickturn.translation.protection.masks import Masked
from quickturn.translation.protection.spans import Span
from quickturn.translation.routes import Drafts, Route


@dataclass(frozen=True)
class Direction:
    """What the sentences from one language into another have in common."""

    route: Route
    guards: Guards
    terms: Terms
    approved: Callable[[str], Awaitable[str | None]]  # the memory's translation of a sentence


class LiveSentence:
    def __init__(self, direction: Direction) -> None:
        self._direction, self._route = direction, direction.route
        self._pair = self._route.source, self._route.target
        self._drafts: Drafts = ()
        # The committed text, and then that with each word of the last draft: as the model wrote
        # it, with stand-ins, and as it is shown.
        self._stops = [("", "")]

    async def draft(self, settled: str, tentative: str, urgency: Urgency) -> Draft | None:
        """None if this one is not sound."""
        text = settled + tentative
        spans = self._direction.guards.find(text, self._direction.terms)
        if not await self._continue(text, spans, urgency):
            return None
        words = [after[len(before) :] for (_, before), (_, after) in pairwise(self._stops)]
        safe = len(words)
        if spans and spans[-1].end >= len(settled):  # every stand-in has digits too
            written = (after[len(before) :] for (before, _), (after, _) in pairwise(self._stops))
            safe = next((n for n, word in enumerate(written) if any(map(str.isdigit, word))), safe)
        return Draft(words, safe)

    def commit(self, words: int) -> None:
        """The first of the last draft."""
        del self._stops[:words]

    async def finish(self, text: str, urgency: Urgency) -> str:
        """The rest of the translation."""
        shown, direction = self._stops[0][1], self._direction
        spans = direction.guards.find(text, direction.terms)
        whole = await direction.approved(text)
        if whole is None and shown and await self._continue(text, spans, urgency):
            continued = self._stops[-1][1]
            if not is_cut_short(text, continued, self._pair):
                return continued[len(shown) :]

        async def ask(masked: str, drafts: Drafts) -> tuple[TranslatorOutput, Drafts]:
            return await self._route.translate(masked, urgency, GREEDY, drafts)

        whole = whole or (await Ladder(self._route, ask).render(text, spans, self._drafts)).text
        rest = rest_of(whole, shown, [span.text for span in spans if not span.exposed])
        return rest if is_spaced(self._route.target) else rest.lstrip()

    async def _continue(self, text: str, spans: Sequence[Span], urgency: Urgency) -> bool:
        (prefix, shown), masked = self._stops[0], Masked(text, spans, self._pair)
        if len(masked) > MAX_MASKS or not self._route.fits(masked.text):
            return False
        output, self._drafts = await self._route.translate(
            masked.text, urgency, GREEDY, self._drafts, prefix
        )
        if output.runaway or has_looped(masked.text, output.text, self._pair):
            return False
        rest = output.text[len(prefix) :]
        spoken = rest.rstrip(f"{CLAUSE_MARKS} ")
        lengths = filter(None, map(len, [*split_words(spoken), rest[len(spoken) :]]))
        ends = list(accumulate(lengths, initial=len(prefix)))[1:]
        restored = masked.restore(
            output.text, [AlignmentLink(range(0), range(end)) for end in ends]
        )
        if restored is None or not restored[0].startswith(shown):
            return False
        self._stops[1:] = [
            (self._drafts[-1][:end], restored[0][: link.target.stop])
            for end, link in zip(ends, restored[1], strict=True)
        ]
        return True
