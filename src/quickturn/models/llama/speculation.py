"""Speculative decoding by prompt lookup: a reply that repeats earlier text is guessed to go on so.

Checking several guessed tokens in one pass costs more than writing one, by a factor that depends on
the model and the processor. So both that and how often guesses hold are measured as it runs.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import median

MATCHES = (16, 8, 4, 2)  # how many of the last tokens are looked for, the longest first
GUESSES = (3, 7, 11)  # with the token before them, whole tiles of llama.cpp's kernels
MIN_GAIN = 1.15
DECAY = 0.98  # how much of a hit rate's evidence each new token leaves
# A pass that was timed on a busy machine is given another chance after this many tokens.
RETIME_TOKENS = 1000


class AcceptanceRates:
    """How often guesses hold, and what checking them costs, for one model on this machine."""

    def __init__(self) -> None:
        self._hits = dict.fromkeys(MATCHES, 1.0)
        self._tries = dict.fromkeys(MATCHES, 2.0)
        self._plain_s: deque[float] = deque(maxlen=9)
        # By the length of a guess: its recent passes' times, as multiples of a plain pass.
        self._costs = defaultdict[int, deque[float]](lambda: deque(maxlen=5))
        self._passes_since_guess = 0

    def scored(self, match: int, hit: bool) -> None:
        """Record whether the token after a match of this length was the guessed one."""
        self._hits[match] *= DECAY
        if hit:
            self._hits[match] += 1
        self._tries[match] = DECAY * self._tries[match] + 1

    def timed(self, guessed: int, seconds: float) -> None:
        """Record the time of a pass that checked this many guessed tokens, which may be none."""
        self._passes_since_guess = 0 if guessed else self._passes_since_guess + 1
        if guessed:
            self._costs[guessed].append(seconds / median(self._plain_s))
        else:
            self._plain_s.append(max(seconds, 1e-6))
        if self._passes_since_guess == RETIME_TOKENS:
            self._costs.clear()

    def best_length(self, match: int, room: int) -> int:
        """Return how many tokens to guess after a match this long, or 0 if it would not pay."""
        if not self._plain_s:
            return 0
        best = 0
        best_gain = MIN_GAIN
        chance = 1.0  # that every token so far is right
        expected_tokens = 1.0
        for length in range(1, min(room, GUESSES[-1]) + 1):
            matched = next(m for m in MATCHES if m < match + length)
            chance *= self._hits[matched] / self._tries[matched]
            expected_tokens += chance
            if length in GUESSES:
                gain = expected_tokens / self._cost(length)
                if gain > best_gain:
                    best = length
                    best_gain = gain
        return best

    def _cost(self, length: int) -> float:
        """Return a pass's cost. Until it is timed, assume a little less than known CPUs take."""
        return median(self._costs[length] or [1.5 + length / 4])


class PromptLookup:
    """Guesses one reply's next tokens from where its last few appeared before."""

    def __init__(self, prompt: Sequence[int], rates: AcceptanceRates) -> None:
        self._rates = rates
        self._text = "".join(map(chr, prompt))  # a token a character, for str's fast search
        self._find()

    def guess(self, room: int) -> list[int]:
        """Return up to `room` tokens that are worth checking."""
        if not self._match:
            return []
        length = self._rates.best_length(self._match, min(room, len(self._text) - self._next))
        return [ord(character) for character in self._text[self._next : self._next + length]]

    def add(self, token: int) -> None:
        """Append the reply's next token, and record whether a guess of it would have held."""
        if self._match:
            self._rates.scored(self._match, self._text[self._next] == chr(token))
        self._text += chr(token)
        self._find()

    def _find(self) -> None:
        """Find the longest earlier match of the text's end, and the token that followed it."""
        self._match = 0
        self._next = 0
        for match in MATCHES:
            start = self._text.rfind(self._text[-match:], 0, -1)
            if start >= 0:
                self._match = match
                self._next = start + match
                return
