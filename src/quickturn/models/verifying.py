"""A quick recogniser whose words a larger one verifies, when that takes little enough time."""

import time
from dataclasses import replace

from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.models.recogniser import NO_HINTS, Hints, Hypothesis, Recogniser
from quickturn.runtime.scheduler import Priority, Scheduler, Steps

# A clip costs as much as this much more audio, for its padding and its pass through the decoder.
OVERHEAD_S = 1.5
LATE_FACTOR = 1.5
REST_S = 10.0  # after a verification that ran that late, as the cores are busy


class VerifiedRecogniser(Recogniser):
    """Hears with `quick`, and gives its words at a pause to `large` as a draft.

    A right draft takes one pass of the decoder, so the cost is little more than the encoder's.
    """

    def __init__(
        self, quick: Recogniser, large: Recogniser, *, second_costs_s: float, budget_s: float
    ) -> None:
        """`second_costs_s` is how long `large` takes on one second of speech."""
        self.languages = quick.languages
        self.translates = quick.translates
        self.fingerprint = quick.fingerprint
        self._quick = quick
        self._large = large
        self._budget_s = budget_s
        self._longest_s = budget_s / second_costs_s * (1 + OVERHEAD_S) - OVERHEAD_S
        self._rests_until_s = 0.0

    def recognise(self, samples: Samples, hints: Hints = NO_HINTS) -> Steps[Hypothesis]:
        return self._quick.recognise(samples, hints)

    async def hear(
        self, samples: Samples, hints: Hints, scheduler: Scheduler, urgency: Priority
    ) -> Hypothesis:
        heard = await self._quick.hear(samples, hints, scheduler, urgency)
        started_s = time.monotonic()
        fits = len(samples) / LISTENING_RATE <= self._longest_s and started_s > self._rests_until_s
        if not (fits and hints.paused and heard.text and heard.language in self._large.languages):
            return heard
        checking = replace(
            hints,
            languages=[heard.language],
            draft=replace(heard, state=None),
            final=False,  # there is no time for a second attempt
            growing=False,
            summarised=False,
        )
        verified = await self._large.hear(samples, checking, scheduler, urgency)
        if time.monotonic() - started_s > LATE_FACTOR * self._budget_s:
            self._rests_until_s = time.monotonic() + REST_S
        if verified.doubtful or not verified.text:
            return heard
        # The end of the turn is judged, and a growing clip resumed, from the quick one's state.
        return replace(
            verified,
            language_probability=heard.language_probability,
            state=heard.state,
            summary=heard.summary,
        )
