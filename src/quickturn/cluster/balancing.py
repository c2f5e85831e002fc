"""Which replicas a request may go to, and how many replicas there should be. It does no I/O."""

import hashlib
import math
import random
from collections.abc import Iterable, Mapping
from typing import TypedDict

from quickturn.runtime.replicas import replica_in

TARGET_LOAD = 0.6  # the rest is for what arrives while another replica warms
# Loads this close count as equal. A report is up to a second old, so a whole burst of requests
# would follow a finer difference to one replica.
_LOAD_SLACK = 0.25


class ReplicaLoad(TypedDict, total=False):
    """What a replica reports of itself to the router."""

    load: float  # the share of its capacity that is taken
    is_full: bool  # it would refuse something new


def candidates(
    url: str, headers: Mapping[bytes, bytes], replicas: Mapping[str, ReplicaLoad]
) -> list[str]:
    """Choose one or two replicas for a request. Of two, Ray takes the one with fewer open."""
    holder = replica_in(url)
    if holder and holder in replicas:
        return [holder]
    if sticky := headers.get(b"x-session-id") or headers.get(b"idempotency-key"):
        # The highest hash wins, so a replica that comes or goes moves only its own share.
        return [max(replicas, key=lambda name: hashlib.sha256(name.encode() + sticky).digest())]
    roomy = {name: stats for name, stats in replicas.items() if not stats.get("is_full")}
    loads = {name: stats.get("load", 0) for name, stats in (roomy or replicas).items()}
    least = min(loads.values())
    lightest = [name for name, load in loads.items() if load <= least + _LOAD_SLACK]
    return random.sample(lightest, min(len(lightest), 2))


def replicas_for(loads: Iterable[float]) -> int:
    """Return how many replicas would carry these loads at `TARGET_LOAD` each."""
    return max(math.ceil(sum(loads) / TARGET_LOAD), 1)
