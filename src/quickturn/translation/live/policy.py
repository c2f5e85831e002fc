"""How much of a draft translation to commit. No I/O and no clock."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from quickturn.text.sentences import CLAUSE_MARKS, is_punctuation, shared_length
from quickturn.translation.live.words import split_words

# Drafts of nearly the same source agree whether they are right or not.
AGREE_OVER_WORDS = 2
MIN_PHRASE_WORDS = 3
_LITTLE_WORD_LETTERS = 3  # articles and prepositions, in most languages that have them
_LONGER_LITTLE_WORDS = frozenset(
    "that this with from their your into about eine einen einem einer eines dass durch über "
    "dans pour avec cette para como".split()
)


@dataclass(frozen=True)
class Draft:
    """What a model would write after the committed words, given the source so far."""

    words: Sequence[str]  # a closing mark stands alone, as the last
    safe: int  # those after these hold a number or a term that may still change

    @property
    def spoken(self) -> int:
        """How many words, without that mark."""
        return len(self.words) - (bool(self.words) and is_punctuation(self.words[-1]))


class Policy:
    """For one sentence. Local agreement, or with `wait_k` a fixed distance behind the source."""

    def __init__(self, wait_k: int | None = None) -> None:
        self._wait_k = wait_k
        self._committed = ""
        self._earlier = deque[tuple[int, str]](maxlen=16)

    def commit(self, draft: Draft, settled_words: int, heard_words: int) -> int:
        """How many of its words. `heard_words` of the source count the tentative ones too."""
        done = len(split_words(self._committed))
        if self._wait_k is None:
            # The last word is where the model rounded off a sentence that is not over.
            most = min(self._agreed(draft, heard_words), draft.spoken - 1)
        else:
            most, settled_words = draft.spoken - 1, settled_words - self._wait_k + 1
        supported = (done + draft.spoken) * settled_words // max(heard_words, 1) - done
        count = _phrase(draft.words[: max(min(most, supported, draft.safe), 0)])
        self._committed += "".join(draft.words[:count])
        return count

    def commit_in_pause(self, draft: Draft) -> int:
        """Every word, as the sentence may be over; not the closing mark, as it may not be."""
        count = draft.spoken if draft.safe >= draft.spoken else _phrase(draft.words[: draft.safe])
        self._committed += "".join(draft.words[:count])
        return count

    def _agreed(self, draft: Draft, heard_words: int) -> int:
        """With every draft since the last whose source was clearly shorter."""
        text = self._committed + "".join(draft.words)
        shared = len(text)
        for heard, earlier in self._earlier:
            shared = min(shared, shared_length(text, earlier))
            if heard <= heard_words - AGREE_OVER_WORDS:
                break
        else:
            shared = 0
        self._earlier.appendleft((heard_words, text))
        shared -= len(self._committed)
        return sum(end <= shared for end in accumulate(map(len, draft.words)))


def _phrase(words: Sequence[str]) -> int:
    """The longest start that reads well alone."""
    for count in range(len(words), 0, -1):
        last = words[count - 1].strip()
        ends_clause = last[-1] in CLAUSE_MARKS and count + len(last) > 2  # not a comma alone
        if ends_clause or (count >= MIN_PHRASE_WORDS and not _leads_on(last)):
            return count
    return 0


def _leads_on(word: str) -> bool:
    little = word.islower() and len(word) <= _LITTLE_WORD_LETTERS
    return little or word in _LONGER_LITTLE_WORDS or word[-1].isdigit() or not word[-1].isalpha()
