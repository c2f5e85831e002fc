"""Periods of time, from times as people type them: `2h`, `yesterday`, `2026-03-01T09:00Z`."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Self

from quickturn.runtime.errors import InputError

_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AGO = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_UNITS_S)})(?: ago)?")
_DAYS_BACK = {"today": 0, "yesterday": 1}


@dataclass(frozen=True)
class Period:
    """A range of Unix time, without its end. The default is all time."""

    since_s: float = -math.inf
    until_s: float = math.inf

    @classmethod
    def parse(cls, since: str | None, until: str | None, now_s: float) -> Self:
        """Read a period from its two ends. One that is left out stays open."""
        since_s = parse_moment(since, now_s) if since else -math.inf
        until_s = parse_moment(until, now_s) if until else math.inf
        if since_s >= until_s:
            raise InputError(f"'{since}' is not earlier than '{until}'.")
        return cls(since_s, until_s)


def parse_moment(text: str, now_s: float) -> float:
    """Read a typed time as Unix time. Without a zone, it is in this machine's."""
    words = text.strip().lower()
    today = datetime.fromtimestamp(now_s).date()
    if words == "now":
        return now_s
    if ago := _AGO.fullmatch(words):
        return now_s - float(ago[1]) * _UNITS_S[ago[2]]
    if words in _DAYS_BACK:
        return datetime.combine(today - timedelta(_DAYS_BACK[words]), time()).timestamp()
    if clock := re.fullmatch(r"(\d\d?)(:.+)", words):
        words = f"{today}T{clock[1]:0>2}{clock[2]}"
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(words.upper()).timestamp()
    raise InputError(
        f"{text[:80]!r} is not a time such as 30m, 24h, 7d, yesterday, 14:30 or 2026-03-01T09:00."
    )
