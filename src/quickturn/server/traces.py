"""What a client saw, joined to the server's record of the same trace."""

import time
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from quickturn.runtime.spans import random_id
from quickturn.runtime.telemetry.monitor import Monitor
from quickturn.runtime.telemetry.record import Api, Outcome, Record, user_number
from quickturn.server.requests import Schema
from quickturn.server.tracing import current_visit


def _known_api(name: str) -> str:
    if name.upper() not in Api.__members__:
        raise ValueError(f"it is one of {', '.join(Api.__members__).lower()}")
    return name.upper()


_Milliseconds = Annotated[float, Field(ge=0, le=86_400_000)]


class ClientReport(Schema):
    trace_id: str = Field(pattern="^[0-9a-fA-F]{32}$")
    first_token_ms: _Milliseconds | None = None
    first_sound_ms: _Milliseconds | None = None
    total_ms: _Milliseconds | None = None
    client_ms: _Milliseconds | None = None
    outcome: Literal["completed", "cancelled", "failed"] | None = None
    retries: int = Field(default=0, ge=0, le=1000)
    handoff: bool = False
    user: str = Field(default="", max_length=512)
    api: Annotated[str, AfterValidator(_known_api)] = "OTHER"

    def join(self, monitor: Monitor, owner: str) -> bool:
        """Whether the trace was known. A request that never came gets a record of its own."""
        trace_id = int(self.trace_id, 16)
        known = monitor.find(trace_id, owner)
        if not (known or self.outcome in ("cancelled", "failed")):
            return False
        record = known or Record(
            time.time() - (self.total_ms or 0) / 1000,
            *divmod(trace_id, 1 << 64),
            random_id(64),
            api=Api[self.api],
            ended=True,
        )
        self._fill(record)
        monitor.remember(record, owner)
        monitor.revise(record)
        return known is not None

    def _fill(self, record: Record) -> None:
        # The text of a spoken reply runs ahead of the sound, which is what the server timed.
        spoken = record.audio_out_s and not record.status
        first_ms = self.first_sound_ms
        if first_ms is None and not spoken:
            first_ms = self.first_token_ms
        times = {"client_first_ms": first_ms, "client_total_ms": self.total_ms}
        for name, ms in (times | {"client_ms": self.client_ms}).items():
            if ms is not None:
                setattr(record, name, ms)
        if self.outcome and record.outcome in (Outcome.COMPLETED, Outcome.CANCELLED):
            record.outcome = Outcome[self.outcome.upper()]
        record.user = user_number(self.user) if self.user else record.user
        record.retries = max(record.retries, self.retries)
        record.handoff |= self.handoff
        record.reported = True


class ReportEvent(ClientReport):
    """On a Realtime connection, which is all that a client secret opens."""

    type: Literal["quickturn.report"]

    def apply(self) -> None:
        visit = current_visit.get()
        self.join(visit.monitor, visit.owner or "")
