"""Translates the sentences of a short message together, so that each has the others as context.

Alone, "Seu código é 4471." is "Its code is 4471.", and after a greeting it is "Your code".
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from quickturn.models.translator import SubwordTranslator
from quickturn.text.languages import is_spaced
from quickturn.text.sentences import ends_with_mark
from quickturn.translation.messages import SentenceTranslation, Verdict
from quickturn.translation.protection import labels
from quickturn.translation.routes import Route
from quickturn.translation.segmentation import SourceText, TextSentence, find_sentences

# Models drop sentences from anything longer.
MAX_CHARACTERS = 160
MAX_SENTENCES = 3

ByModels = Callable[[str], Awaitable[SentenceTranslation]]


@dataclass(frozen=True)
class ShortMessage:
    """The two or three sentences of a plain message of one line."""

    sentences: Sequence[str]
    route: Route
    by_models: ByModels

    async def translate(self, sentence: str) -> SentenceTranslation | None:
        """Return a sentence's share of the whole's translation.

        Returns None unless that passed every check and has as many sentences as the message.
        """
        gap = " " if is_spaced(self.route.source) else ""
        whole = await self.by_models(gap.join(self.sentences))
        places = list(filter(None, find_sentences(whole.text, self.route.target)))
        shares = [whole.text[place.start : place.stop] for place in places]
        is_all_shared = "".join("".join(shares).split()) == "".join(whole.text.split())
        if whole.verdicts or len(shares) != len(self.sentences) or not is_all_shared:
            return None
        share = shares[self.sentences.index(sentence)]
        if labels.opening_of(sentence, share):  # it may be a recital, which shows only alone
            alone = await self.by_models(sentence)
            if Verdict("repaired", "words", sentence) in alone.verdicts:
                return alone
        return replace(whole, text=share, drafts=())


def read_short_message(text: SourceText, route: Route, by_models: ByModels) -> ShortMessage | None:
    """Return the text as a short message, if it is one and the route's models can take it whole."""
    if len(text.text) > MAX_CHARACTERS or "\n" in text.text.strip() or text.options.alternatives:
        return None
    if not any(mark in text.text.rstrip()[:-1] for mark in ".!?。！？") or not route.models:
        return None
    if not all(
        isinstance(each, SubwordTranslator) and each.keeps_sentences for each in route.models
    ):
        return None
    pieces = text.pieces(route.source, route.target)
    found = list(
        islice((each for each in pieces if isinstance(each, TextSentence)), MAX_SENTENCES + 1)
    )
    if not 1 < len(found) <= MAX_SENTENCES or any(each.markup for each in found):
        return None
    if not all(ends_with_mark(each.text) for each in found[:-1]):  # the cells of a row
        return None
    return ShortMessage([each.text for each in found], route, by_models)
