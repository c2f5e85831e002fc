"""Which replicas a request may go to, and how many replicas there should be. It does no I/O."""

import hashlib
import math
import random
from collections.abc import Iterable, Mapping
from typing import TypedDict

from quickturn.runtime.replicas import replica_in

TARGET_LOAD = 0.6  # the rest is for what arrives while another replica warms
_LOAD_STEPS = 4  # a report is up to a second old, so a finer difference means nothing
_STICKY_HEADERS = (b"x-session-id", b"idempotency-key")


class Stats(TypedDict, total=False):
    load: float  # about 1 when the cores are always busy, or calls fill them
    is_full: bool  # it would refuse something new


def candidates(
    url: str, headers: Mapping[bytes, bytes], replicas: Mapping[str, Stats]
) -> list[str]:
    """One or two. Of two, Ray takes the one with fewer requests open."""
    if (holder := replica_in(url)) and holder in replicas:
        return [holder]
    if sticky := next(filter(None, map(headers.get, _STICKY_HEADERS)), None):
        # The highest hash wins, so a replica that comes or goes moves only its own share.
        return [max(replicas, key=lambda name: hashlib.sha256(name.encode() + sticky).digest())]
    ranks = {
        name: (stats.get("is_full", False), int(stats.get("load", 0) * _LOAD_STEPS))
        for name, stats in replicas.items()
    }
    best = min(ranks.values())
    lightest = [name for name, rank in ranks.items() if rank == best]
    return random.sample(lightest, min(len(lightest), 2))


def replicas_for(loads: Iterable[float]) -> int:
    return max(math.ceil(sum(loads) / TARGET_LOAD), 1)
