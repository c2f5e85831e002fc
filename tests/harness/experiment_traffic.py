"""Simulated traffic for the two arms of an experiment."""

import math

import numpy as np

from quickturn.routing.experiments.assignment import Canary
from quickturn.runtime.record import Api, Outcome, Record
from quickturn.runtime.telemetry.store import Rows, blank_rows

OBJECTIVES = ("p95 first token under 500 ms", "errors under 1%")
# Both arms sit exactly on both objectives, which is the hardest case for false alarms.
SPREAD = 0.6
ERRORS = 0.01
MEDIAN_MS = 500 / math.exp(1.645 * SPREAD)
USER_SPREAD = 0.4  # of `SPREAD`, in a split: some users are always slower than others


def canary_run(
    random: np.random.Generator,
    requests: int,
    *,
    share: float,
    slowdown: float = 1,
    load: float = 1,
    from_request: int = 0,
) -> int:
    """Run a canary, and return the number of the request that rolled it back, or 0.

    `slowdown` slows the treatment from `from_request` on, and `load` slows both arms.
    """
    canary = Canary(OBJECTIVES)
    record = Record(api=Api.CHAT, perceived_ms=0)
    arms = random.random(requests) < share
    waits = load * random.lognormal(math.log(MEDIAN_MS), SPREAD, requests)
    waits[arms & (np.arange(requests) >= from_request)] *= slowdown
    failures = random.random(requests) < ERRORS
    drawn = zip(arms.tolist(), waits.tolist(), failures.tolist(), strict=True)
    for number, (arm, wait_ms, failed) in enumerate(drawn, 1):
        record.arm = int(arm)
        record.wait_ms = wait_ms
        record.outcome = Outcome.FAILED if failed else Outcome.COMPLETED
        if canary.judge(record):
            return number
    return 0


def split_rows(random: np.random.Generator, users: int, slowdown: float = 1) -> Rows:
    """Make the traces of a split, whose users differ in how much they ask, wait and retry."""
    who = random.permutation(np.repeat(np.arange(users), random.geometric(0.1, users)))
    rows = blank_rows(len(who))
    arms = random.integers(0, 2, users)
    own = random.normal(0, USER_SPREAD, users)[who]
    noise = random.normal(0, math.sqrt(SPREAD**2 - USER_SPREAD**2), len(who))
    rows["user"] = who + 1
    rows["arm"] = arms[who]
    rows["perceived_ms"] = rows["wait_ms"] = MEDIAN_MS * np.exp(own + noise) * slowdown ** arms[who]
    rows["retries"] = random.random(len(who)) < random.beta(0.5, 10, users)[who]
    rows["outcome"][random.random(len(who)) < random.beta(1, 10, users)[who]] = Outcome.CANCELLED
    rows["outcome"][random.random(len(who)) < ERRORS] = Outcome.FAILED
    return rows
