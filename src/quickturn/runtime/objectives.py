"""Service objectives, such as "p95 first token under 500 ms".

Alerts, canaries, `quickturn report` and `quickturn probe` all judge by `Objective.evaluate`.
"""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from quickturn.runtime.context import STAGES
from quickturn.runtime.record import Api, Outcome, Record

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


FAILED_PERCENT = 100.0  # what a failed request contributes to an objective about errors

_WORK_APIS: tuple[Api, ...] = tuple(api for api in Api if api is not Api.OTHER)
_APIS_BY_NAME = {api.name.lower(): api for api in Api}
# Each measure's column, and the APIs that it covers if the objective names none.
_MEASURES = {
    "first token": ("wait_ms", (Api.CHAT, Api.TYPED)),
    "first sound": ("wait_ms", (Api.VOICE,)),
    **{name.replace("_", " "): (f"{name}_ms", _WORK_APIS) for name in ("wait", "total", *STAGES)},
}
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_API = rf"(?:(?P<api>{'|'.join(_APIS_BY_NAME)}) )?"
_UNDER = rf" ?(?:under|below|<) ?(?P<limit>{_NUMBER}) ?"
_TIME = re.compile(
    rf"p(?P<rank>\d\d?(?:\.\d{{1,3}})?) {_API}(?P<measure>{'|'.join(_MEASURES)}){_UNDER}(m?s)"
)
_ERRORS = re.compile(rf"{_API}errors{_UNDER}%")


@dataclass(frozen=True)
class ObjectiveOutcome:
    """How a set of requests did against an objective."""

    count: int
    value: float | None  # the percentile, or the percentage that failed; None without requests
    missed: bool


@dataclass(frozen=True)
class Objective:
    """A limit on a percentile of some time, or on the share of requests that fail."""

    text: str
    apis: tuple[Api, ...]
    column: str | None  # of a record; None for the share of requests that failed
    rank: float  # the percentile
    limit: float  # in milliseconds, or in percent

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an objective as people say it, or raise a `ValueError` that gives examples."""
        words = " ".join(re.sub("[-_]", " ", text.lower()).split())
        found = _TIME.fullmatch(words) or _ERRORS.fullmatch(words)
        if not found:
            raise ValueError(
                f"{text[:80]!r} is not like 'p95 first token under 500 ms', 'p50 first sound under "
                "0.6 s', 'p99 translation wait under 200 ms' or 'errors under 1%'"
            )
        named_apis = (_APIS_BY_NAME[found["api"]],) if found["api"] else ()
        limit = float(found["limit"])
        if found.re is _ERRORS:
            return cls(text.strip(), named_apis or _WORK_APIS, None, 0, limit)
        column, usual_apis = _MEASURES[found["measure"]]
        limit_ms = limit if words.endswith("ms") else limit * 1000
        return cls(text.strip(), named_apis or usual_apis, column, float(found["rank"]), limit_ms)

    @property
    def allowed_percent(self) -> float:
        """The percentage of requests that may be over the limit, or may fail."""
        return 100 - self.rank if self.column else self.limit

    def covers(self, record: Record) -> bool:
        """Whether the objective is about this request. Refused requests never count."""
        return record.api in self.apis and record.outcome is not Outcome.REFUSED

    def sample(self, record: Record) -> float | None:
        """Return what a request contributes to `evaluate`, or None if it does not count."""
        if not self.covers(record):
            return None
        if not self.column:
            return FAILED_PERCENT if record.outcome is Outcome.FAILED else 0.0
        ms: float = getattr(record, self.column)
        # One that was never answered took at least this long, which counts only if it is too long.
        return ms if record.answered or ms > self.limit else None

    def evaluate(self, samples: "ArrayLike") -> ObjectiveOutcome:
        """Judge requests by their samples: times, or for errors `FAILED_PERCENT` and 0.

        A percentile is the nearest rank, so it is always one request's own time. It is within the
        limit exactly when no more than `allowed_percent` of the requests are over it.
        """
        import numpy as np  # the settings import this module, and `--help` imports them

        values = np.asarray(samples)
        count = len(values)
        if not count:
            return ObjectiveOutcome(0, None, missed=False)
        if self.column:
            index = max(math.ceil(count * self.rank / 100) - 1, 0)
            value = float(np.partition(values, index)[index])
        else:
            value = float(values.mean())
        return ObjectiveOutcome(count, value, missed=value > self.limit)
