"""What each kind of request takes of the models' time, on this machine and with these models."""

from collections import Counter

from quickturn.runtime.telemetry.record import Api, Outcome, Record

MEMORY = 20  # requests
# Longer work runs in the background or takes turns, so it holds nobody up for its whole length.
LONGEST_S = 3.0
TURN_EVERY_S = 15.0


class Costs:
    def __init__(self) -> None:
        self._mean_s: dict[Api, float] = {}
        self._counts = Counter[Api]()

    def note(self, record: Record) -> None:
        """Every kind of call counts as `VOICE`, at its cost for the time between two turns."""
        api, busy_s = record.api, record.busy_ms / 1000
        if api in (Api.CAPTION, Api.INTERPRETING) and record.audio_in_s:
            api, busy_s = Api.VOICE, busy_s * TURN_EVERY_S / record.audio_in_s
        elif api is Api.TYPED:
            api = Api.VOICE
        busy_s, mean_s = min(busy_s, LONGEST_S), self._mean_s.get(api, 0)
        # Work that was cut short shows only that the whole would have cost more.
        if record.outcome is Outcome.COMPLETED or (api in self._mean_s and busy_s > mean_s):
            self._counts[api] = count = min(self._counts[api] + 1, MEMORY)
            self._mean_s[api] = mean_s + (busy_s - mean_s) / count

    def mean_s(self, api: Api, unmeasured_s: float) -> float:
        return self._mean_s.get(api, unmeasured_s)
