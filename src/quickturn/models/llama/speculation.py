"""Speculative decoding by lookup: a reply that has begun to repeat earlier text likely goes on so.

Checking several guessed tokens in one pass costs more than writing one, by a factor that depends
on the model and the processor. So both that and how often guesses hold are measured as it runs.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import median

MATCHES = (16, 8, 4, 2)  # how many of the last tokens are looked for, the longest first
GUESSES = (3, 7, 11)  # with the token before them, whole tiles of llama.cpp's kernels
MIN_GAIN = 1.15
MEMORY = 0.98  # how much of a hit rate's evidence each new token leaves
# A pass that was timed on a busy machine is given another chance after this many tokens.
RETIME_TOKENS = 1000


class AcceptanceRates:
    """What guessing costs and wins with one model on this machine."""

    def __init__(self) -> None:
        self._hits, self._tries = dict.fromkeys(MATCHES, 1.0), dict.fromkeys(MATCHES, 2.0)
        self._plain_s: deque[float] = deque(maxlen=9)
        # By the length of a guess, in plain steps.
        self._costs = defaultdict[int, deque[float]](lambda: deque(maxlen=5))
        self._plain_run = 0

    def scored(self, match: int, hit: bool) -> None:
        self._hits[match] = MEMORY * self._hits[match] + hit
        self._tries[match] = MEMORY * self._tries[match] + 1

    def timed(self, guessed: int, seconds: float) -> None:
        self._plain_run = 0 if guessed else self._plain_run + 1
        if guessed:
            self._costs[guessed].append(seconds / median(self._plain_s))
        else:
            self._plain_s.append(max(seconds, 1e-6))
        if self._plain_run == RETIME_TOKENS:
            self._costs.clear()

    def best_length(self, match: int, room: int) -> int:
        """How many tokens to guess after a match of this length: 0 unless it would be faster."""
        best, best_gain, chance, expected = 0, MIN_GAIN, 1.0, 1.0
        for length in range(1, min(room, GUESSES[-1]) + 1 if self._plain_s else 0):
            matched = next(m for m in MATCHES if m < match + length)
            chance *= self._hits[matched] / self._tries[matched]
            expected += chance
            if length in GUESSES and (gain := expected / self._cost(length)) > best_gain:
                best, best_gain = length, gain
        return best

    def _cost(self, length: int) -> float:
        """Until it has been timed, a little under what the CPUs that we know take."""
        return median(self._costs[length] or [1.5 + length / 4])


class PromptLookup:
    """The guesses for one reply."""

    def __init__(self, prompt: Sequence[int], odds: AcceptanceRates) -> None:
        self.odds = odds
        self._text = "".join(map(chr, prompt))  # a token a character, for str's fast search
        self._find()

    def guess(self, room: int) -> list[int]:
        if not self._match:
            return []
        length = self.odds.best_length(self._match, min(room, len(self._text) - self._next))
        return [*map(ord, self._text[self._next : self._next + length])]

    def add(self, token: int) -> None:
        """Every token tells whether a guess would have held, so learning the odds is free."""
        if self._match:
            self.odds.scored(self._match, self._text[self._next] == chr(token))
        self._text += chr(token)
        self._find()

    def _find(self) -> None:
        self._match = self._next = 0
        for match in MATCHES:
            if (start := self._text.rfind(self._text[-match:], 0, -1)) >= 0:
                self._match, self._next = match, start + match
                return
