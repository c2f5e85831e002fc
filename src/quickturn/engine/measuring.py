"""A record for a program's own request, which lets its user take part in experiments."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from quickturn.runtime.callers import Caller
from quickturn.runtime.errors import InputError
from quickturn.runtime.spans import Trace
from quickturn.runtime.telemetry.monitor import Monitor
from quickturn.runtime.telemetry.record import Api, Outcome, Record, user_number


class Measure:
    def __init__(self, api: Api, user: str, private: bool) -> None:
        self._trace, self._started_s = Trace(), time.monotonic()
        self.caller = Caller(user_number(user), private, measured=True, trace=self._trace)
        self._record = Record(time.time(), api=api, user=self.caller.user, owner="")
        self._record.trace_high, self._record.trace_low = divmod(self._trace.id, 1 << 64)
        self._record.span = self._trace.span_id

    def answered(self) -> None:
        """There is output. Only the first counts."""
        if not self._record.answered:
            self._record.perceived_ms = self._elapsed_ms()

    @contextmanager
    def under(self, monitor: Monitor) -> Iterator[None]:
        monitor.begin(record := self._record)
        try:
            yield
        except Exception as error:
            record.outcome = Outcome.REFUSED if isinstance(error, InputError) else Outcome.FAILED
            raise
        except BaseException:
            record.outcome = Outcome.CANCELLED
            raise
        finally:
            record.total_ms = self._elapsed_ms()
            waited_ms = record.perceived_ms if record.answered else record.total_ms
            record.server_ms = record.inference_ms = waited_ms
            record.take(self._trace)
            monitor.end(record)

    def _elapsed_ms(self) -> float:
        return (time.monotonic() - self._started_s) * 1000
