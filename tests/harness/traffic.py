"""Made-up traffic in a real trace store: five APIs, users who come back, and a queue under load."""

import time

import numpy as np

from quickturn.runtime.context import STAGES
from quickturn.runtime.record import Api, Outcome
from quickturn.runtime.telemetry.store import DAY_S, Rows, blank_rows

DAYS = 60
TURNS_IN_CALL = 5
REQUESTS_OF_USER = 20
# Each API's share of the requests, and the median of each of its stages in milliseconds.
_MIX = {
    Api.VOICE: (0.4, {"turn_wait": 130, "recognition": 60, "model": 170, "speech": 35}),
    Api.CHAT: (0.2, {"preprocess": 2, "inference": 90}),
    Api.TRANSLATION: (0.25, {"preprocess": 1, "inference": 14, "postprocess": 1}),
    Api.TRANSCRIPTION: (0.1, {"upload": 400, "preprocess": 12, "inference": 130}),
    Api.SPEECH: (0.05, {"preprocess": 3, "inference": 30}),
}


def traffic(count: int, seed: int = 0) -> Rows:
    """Make `count` rows for a trace store, spread over the last `DAYS` days."""
    random = np.random.default_rng(seed)
    rows = blank_rows(count)
    for name in ("trace_high", "trace_low", "span"):
        rows[name] = random.integers(1, 1 << 63, count)
    rows["api"] = random.choice(list(_MIX), count, p=[share for share, _ in _MIX.values()])
    ages_s = random.uniform(0, DAYS * DAY_S, count)
    rows["time_s"] = time.time() - np.sort(ages_s)[::-1]
    joined = np.arange(count) - random.exponential(count / 8, count)  # newer users are keener
    rows["user"] = np.abs(joined // REQUESTS_OF_USER) + 1
    for api, (_, medians_ms) in _MIX.items():
        chosen = rows["api"] == api
        for stage, ms in medians_ms.items():
            rows[f"{stage}_ms"][chosen] = ms * random.lognormal(0, 0.4, chosen.sum())
    spoken = rows["api"] == Api.VOICE
    calls = random.integers(1, 1 << 63, count // TURNS_IN_CALL + 1)
    rows["session"][spoken] = calls[np.arange(spoken.sum()) // TURNS_IN_CALL]
    rows["calls"] = rows["requests"] = 1 + random.poisson(2, count)
    rows["queue_ms"] = random.exponential(12, count) * (rows["calls"] - 1.0) ** 2
    rows["network_ms"] = rows["rtt_ms"] = 40 * random.lognormal(0, 0.6, count)
    rows["wait_ms"] = sum(rows[f"{stage}_ms"] for stage in STAGES)
    rows["server_ms"] = rows["perceived_ms"] = rows["wait_ms"] - rows["network_ms"]
    rows["total_ms"] = rows["server_ms"] + random.exponential(600, count)
    rows["busy_ms"] = rows["inference_ms"] + rows["model_ms"] * 3
    rows["bytes_in"] = 300 + rows["upload_ms"] * 600
    rows["tokens_out"][spoken] = 30
    impatience = np.minimum(rows["wait_ms"] / 10_000, 0.5)
    rows["outcome"][random.random(count) < impatience] = Outcome.CANCELLED
    rows["outcome"][random.random(count) < 0.002] = Outcome.FAILED
    rows["retries"] = random.random(count) < impatience / 2
    rows["handoff"] = spoken & (random.random(count) < impatience / 2)
    return rows
