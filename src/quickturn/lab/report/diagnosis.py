"""Diagnoses a wait: what it is made of, which part is the bottleneck, and what to change.

A part is a stage of a trace, or `server` for time that no stage accounts for.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from quickturn.lab.report.sources import Column, RequestColumns, Series
from quickturn.lab.report.wording import duration, percent, size
from quickturn.lab.statistics import Estimate, Summary, difference, proportion, summarise
from quickturn.runtime.context import STAGES
from quickturn.runtime.record import Api, Outcome, ServedBy

PARTS: tuple[str, ...] = (*STAGES, "server")
WATERFALLS = 6

_FEWEST_IN_BREAKDOWN = 5  # requests, so that one cold start cannot decide it
_FIRST_FLIGHT_BYTES = 14_600  # TCP sends this much without waiting for an acknowledgement
_LONG_MS = 1000  # stands for the usual wait if no request was answered
_LARGE_BYTES = 1_000_000
_LONG_PROMPT_TOKENS = 500
_LOSSY = 0.01
_NOTICEABLE_CHANGE = 0.05  # with enough requests, any smaller change would be clear too
# By percentile, the answers that each side needs. With fewer, the interval is too narrow.
_FEWEST_TO_COMPARE = {50: 5, 95: 20}

# A part that is not listed is its own cause.
_CAUSES = {
    **dict.fromkeys(("inference", "recognition", "turn_check", "model", "speech"), "model"),
    **dict.fromkeys(("preprocess", "postprocess", "lip_sync"), "processing"),
    "lookup": "tool",
}

# The remedies. Backticks mark what is typed.
REMOTE_MODEL = "Ask that server for a smaller model with `--llm-model`, or use a nearer one."
ROUTED = "Use a nearer `--remote` or a smaller `remote_model`, or lower `remote_budget_ms`."
CROWDED_MACHINE = "Move those programs away, or set `threads` to the cores that they leave free."
LONG_PROMPT = (
    "Shorten `instructions`, lower `history_tokens`, and keep the start of the prompt the same "
    "from one request to the next, so that it is read only once."
)
UNSTREAMED = 'Ask for `"stream": true`, and show each token as it comes.'

_CHAT = (
    "Choose a smaller chat model with `--llm` (`quickturn models list` shows them), or run it on "
    "a faster machine with `--llm URL`."
)
_RECOGNITION = (
    "Choose a smaller recogniser, such as `--asr openai/whisper-tiny`, and name one language in "
    "`--languages`, which saves detecting it."
)
_SPEECH = "Choose a Piper voice with `--voice`: they are the quickest."
_TRANSLATION = (
    "Use a Firefox model as the `--translator` rather than a chat model, leave a request's "
    '`"beam"` at 1, and keep repeats over restarts with `phrase_cache = "disk"`.'
)
_CALL_NETWORK = (
    "Run the server nearer to its callers, and connect them over WebRTC (`/v1/realtime/calls`), "
    "which sends less and does not wait for lost packets."
)

_BY_PART = {
    "network": "Run the server nearer to its users, and have clients keep their connections open.",
    "upload": "Send less in each request, or compress the files in it.",
    "queue": (
        "Add cores, move the chat model to another machine with `--llm URL`, "
        "or give each ability its own server with `--only`."
    ),
    "preprocess": (
        "A model that loads on first use counts here: warm it at the start with `--languages` or "
        "`--only`. Otherwise, send shorter inputs."
    ),
    "inference": _TRANSLATION,
    "postprocess": "Ask for less in each request, or for a plainer format.",
    "turn_wait": (
        'Set the session\'s `"turn_detection"` to `{"type": "semantic_vad", "eagerness": "high"}`, '
        "which cuts this wait by 40% but cuts more callers off, or use push-to-talk."
    ),
    "recognition": _RECOGNITION,
    "turn_check": 'A fixed `"silence_duration_ms"` in `"turn_detection"` needs no model.',
    "lookup": (
        "Make the tool quicker or cache its results. If it changes nothing, mark it `@lookup` with "
        "examples and lower `prefetch`, so that it runs while the caller is still talking."
    ),
    "model": _CHAT,
    "speech": _SPEECH,
    "lip_sync": "Ask for mouth shapes only in sessions that show a face.",
    "client": "Show or play output as it arrives, and shorten the client's own buffer.",
    "server": (
        "This server gives no stages. Probe it with `--concurrency 1,4`: a wait that grows with "
        "the load is its queue, and one that stays is its model."
    ),
}
_BY_API = {
    ("network", Api.VOICE): _CALL_NETWORK,
    ("upload", Api.TRANSCRIPTION): (
        "Send mono Opus or MP3 rather than WAV or video, or stream the audio while it is spoken, "
        "to `/v1/realtime?intent=transcription`."
    ),
    ("upload", Api.IMAGE): "Scale photos down before sending them, and send JPEG rather than PNG.",
    ("upload", Api.DOCUMENT): "Shrink the pictures in the files, or send large files to `/jobs`.",
    ("inference", Api.CHAT): _CHAT,
    ("inference", Api.SPEECH): _SPEECH,
    ("inference", Api.TRANSCRIPTION): _RECOGNITION,
    ("inference", Api.CAPTION): _RECOGNITION,
    ("inference", Api.INTERPRETING): _RECOGNITION,
    ("inference", Api.IMAGE): "Crop images to their text, and name the source language.",
    ("inference", Api.DOCUMENT): "Send documents to `/jobs`, which answers at once.",
    ("postprocess", Api.SPEECH): 'Ask for `"response_format": "pcm"`, which needs no encoder.',
    ("turn_wait", Api.TYPED): "Warm the models at the start with `--only talk`.",
    ("turn_wait", Api.CAPTION): "Show the tentative words too, which come well before the pause.",
    ("turn_wait", Api.INTERPRETING): "Set `wait_k` to 2 or 3, which trades accuracy for speed.",
}


@dataclass(frozen=True)
class Breakdown:
    """What the waits of some requests were made of."""

    count: int
    wait_ms: float  # their median
    parts_ms: dict[str, float]  # these add up to it

    @property
    def largest(self) -> str:
        return max(self.parts_ms, key=self.parts_ms.__getitem__)


@dataclass(frozen=True)
class Bottleneck:
    """The largest part of a breakdown, with what the traces say about it and what to change."""

    cause: str  # network, upload, queue, model, tool, turn_wait, processing, client or server
    part: str
    ms: float
    share: float
    evidence: list[str]
    remedies: list[str]  # the likeliest to help comes first


@dataclass(frozen=True)
class Waterfall:
    """The parts of one request's wait."""

    trace_id: str
    time_s: float
    outcome: str
    wait_ms: float
    parts_ms: dict[str, float]


@dataclass(frozen=True)
class Diagnosis:
    """Where the time went in the typical requests of a series, and in its slow ones."""

    typical: Breakdown
    slow: Breakdown
    bottleneck: Bottleneck  # of the slow requests
    typical_bottleneck: Bottleneck
    slowest: list[Waterfall]


def diagnose(series: Series) -> Diagnosis | None:
    """Diagnose a series, or return None if none of its requests has a wait."""
    ranking = _rank_by_wait(series.requests)
    if not len(ranking):
        return None
    typical = _typical(ranking)
    slow = _slow(ranking)
    typical_breakdown = _break_down(typical)
    slow_breakdown = _break_down(slow)
    return Diagnosis(
        typical=typical_breakdown,
        slow=slow_breakdown,
        bottleneck=_find_bottleneck(series.api, slow, slow_breakdown),
        typical_bottleneck=_find_bottleneck(series.api, typical, typical_breakdown),
        slowest=_waterfalls(ranking),
    )


def _rank_by_wait(requests: RequestColumns) -> RequestColumns:
    """Sort requests, quickest first. An unanswered one counts if it waited longer than usual."""
    answers_ms = requests.waits_ms
    usual_ms = answers_ms[len(answers_ms) // 2] if len(answers_ms) else _LONG_MS
    waits_ms = requests["wait_ms"]
    gave_up = (waits_ms > usual_ms) & ~requests.ended(Outcome.REFUSED)
    indices = np.flatnonzero((requests.answered | gave_up) & (waits_ms > 0))
    return requests.pick(indices[np.argsort(waits_ms[indices])])


def _typical(ranking: RequestColumns) -> RequestColumns:
    """Return the middle tenth."""
    count = max(len(ranking) // 10, _FEWEST_IN_BREAKDOWN)
    start = max(len(ranking) - count, 0) // 2
    return ranking.pick(slice(start, start + count))


def _slow(ranking: RequestColumns) -> RequestColumns:
    """Return the slowest twentieth, which is where p95 lies."""
    count = max(len(ranking) // 20, _FEWEST_IN_BREAKDOWN)
    return ranking.pick(slice(-count, None))


def _break_down(requests: RequestColumns) -> Breakdown:
    """Split the median wait by each part's mean share, so that every request weighs the same."""
    parts_ms = _parts_ms(requests)
    shares = (parts_ms / parts_ms.sum(axis=0)).mean(axis=1, dtype=np.float64)
    wait_ms = requests.median("wait_ms")
    return Breakdown(len(requests), wait_ms, _by_name(shares * wait_ms))


def _waterfalls(ranking: RequestColumns) -> list[Waterfall]:
    slowest = ranking.pick(slice(-1, -WATERFALLS - 1, -1))
    return [
        Waterfall(
            trace_id=f"{slowest['trace_high'][index]:016x}{slowest['trace_low'][index]:016x}",
            time_s=float(slowest["time_s"][index]),
            outcome=Outcome(slowest["outcome"][index]).name.lower(),
            wait_ms=float(slowest["wait_ms"][index]),
            parts_ms=_by_name(parts_ms),
        )
        for index, parts_ms in enumerate(_parts_ms(slowest).T)
    ]


def _parts_ms(requests: RequestColumns) -> Column:
    """Return a row for each of `PARTS`, with a column for each request."""
    stages = {stage: requests[f"{stage}_ms"] for stage in STAGES}
    # A body that small is late because the network is, and no smaller one would help.
    is_small = (requests["bytes_in"] > 0) & (requests["bytes_in"] <= _FIRST_FLIGHT_BYTES)
    stages["network"] = stages["network"] + np.where(is_small, stages["upload"], 0)
    stages["upload"] = np.where(is_small, 0, stages["upload"])
    stages_ms = np.stack(list(stages.values()))
    rest_ms = requests["wait_ms"] - stages_ms.sum(axis=0)
    is_more_than_rounding = rest_ms > requests["wait_ms"] / 1000
    return np.vstack([stages_ms, np.where(is_more_than_rounding, rest_ms, 0)])


def _by_name(parts_ms: Column) -> dict[str, float]:
    return {part: ms for part, ms in zip(PARTS, parts_ms.tolist(), strict=True) if ms > 0}


def remedy(part: str, api: Api) -> str:
    """Return the usual advice for shortening this part of this API's wait."""
    return _BY_API.get((part, api), _BY_PART[part])


class _Clue(NamedTuple):
    """A fact about a bottleneck, and any change that it calls for."""

    fact: str
    remedy: str | None = None


def _find_bottleneck(api: Api, requests: RequestColumns, breakdown: Breakdown) -> Bottleneck:
    part = breakdown.largest
    ms = breakdown.parts_ms[part]
    cause = _CAUSES.get(part, part)
    if part == "preprocess" and requests.median("bytes_in") >= _LARGE_BYTES:
        cause = "upload"  # it came quickly, and the time went into unpacking it
    clues = list(_clues(api, part, ms, requests))
    remedies = [clue.remedy for clue in clues if clue.remedy]
    if remedies not in ([REMOTE_MODEL], [ROUTED]):  # the usual advice is about local models
        remedies.append(remedy(part, api))
    evidence = [clue.fact for clue in clues]
    return Bottleneck(cause, part, ms, ms / breakdown.wait_ms, evidence, remedies)


def _clues(api: Api, part: str, ms: float, requests: RequestColumns) -> Iterator[_Clue]:
    """Yield what these requests show about a part. Every figure is their median."""
    median = requests.median
    sent = median("bytes_in")
    # A proxy may have buffered an upload, which hides it in another part.
    if part in ("network", "preprocess", "inference") and sent >= _LARGE_BYTES:
        yield _Clue(f"Their uploads are large: {size(sent)}.", remedy("upload", api))
    if part == "upload" and sent:
        yield _Clue(f"They send {size(sent)}, at {sent * 8 / ms / 1000:.3g} Mbit/s.")
    if part == "network" and median("rtt_ms") >= 1:
        yield _Clue(f"A round trip takes {duration(median('rtt_ms'))}.")
    if part == "network" and median("loss") >= _LOSSY:
        yield _Clue(f"{percent(median('loss'))} of their packets are lost.")
    if part == "queue" and median("requests") > 1:
        yield _Clue(f"{median('requests'):.0f} requests were under way at once.")
    if part == "queue" or _CAUSES.get(part) == "model":
        yield from _model_clues(api, part, ms, requests)


def _model_clues(api: Api, part: str, ms: float, requests: RequestColumns) -> Iterator[_Clue]:
    median = requests.median
    is_chat_model = part == "model" or (part == "inference" and api is Api.CHAT)
    others_use = median("machine_use") - median("core_use")
    if part in ("model", "inference") and median("served") == ServedBy.REMOTE:
        yield _Clue("A remote server answered them.", ROUTED)
    elif is_chat_model and median("busy_ms") < ms / 10:
        yield _Clue("The model runs on another server.", REMOTE_MODEL)
    elif others_use > 0.3 and median("machine_use") > 0.9:
        yield _Clue(f"Other programs took {percent(others_use)} of the cores.", CROWDED_MACHINE)
    if is_chat_model and median("tokens_in") >= _LONG_PROMPT_TOKENS:
        yield _Clue(f"Their prompts have {median('tokens_in'):,.0f} tokens.", LONG_PROMPT)
    arrive_whole = median("perceived_ms") > 0.98 * median("total_ms")
    if is_chat_model and api is Api.CHAT and arrive_whole and median("tokens_out") >= 8:
        yield _Clue("Their replies arrive whole.", UNSTREAMED)


@dataclass(frozen=True)
class WaitChange:
    """How a series differs from an earlier one. The first five fields describe the earlier one."""

    label: str
    count: int
    failed: Estimate  # a share
    wait: Summary | None
    typical: Breakdown | None
    differences_ms: dict[str, Estimate]  # after minus before, by the percentile's name
    clear: list[str]  # the percentiles, and "failed", whose change is real and matters
    part: str | None  # the one that moved most, if the wait clearly did
    part_ms: float


def compare(before: Series, after: Series, diagnosis: Diagnosis | None) -> WaitChange:
    """Find whether the wait changed by more than chance, and where. `diagnosis` is of `after`."""
    before_ms = before.requests.waits_ms
    after_ms = after.requests.waits_ms
    wait = summarise(before_ms)
    differences_ms = {}
    clear = []
    for rank, fewest in _FEWEST_TO_COMPARE.items():
        if min(len(before_ms), len(after_ms)) < fewest:
            continue
        name = f"p{rank}"
        moved = difference(before_ms, after_ms, rank)
        differences_ms[name] = moved
        if moved.excludes_zero and abs(moved.value) >= _NOTICEABLE_CHANGE * getattr(wait, name):
            clear.append(name)

    earlier = diagnose(before)
    part = None
    part_ms = 0.0
    if earlier and diagnosis:
        if "p50" in clear:
            part, part_ms = _largest_move(earlier.typical, diagnosis.typical, differences_ms["p50"])
        if "p95" in clear and not part:
            part, part_ms = _largest_move(earlier.slow, diagnosis.slow, differences_ms["p95"])

    failed_before = _failed_share(before)
    failed_after = _failed_share(after)
    if failed_before.low > failed_after.high or failed_before.high < failed_after.low:
        clear.append("failed")
    return WaitChange(
        label=before.label,
        count=len(before.requests),
        failed=failed_before,
        wait=wait,
        typical=earlier.typical if earlier else None,
        differences_ms=differences_ms,
        clear=clear,
        part=part,
        part_ms=part_ms,
    )


def _failed_share(series: Series) -> Estimate:
    return proportion(sum(series.failures.values()), len(series.requests))


def _largest_move(
    earlier: Breakdown, later: Breakdown, wait_change: Estimate
) -> tuple[str | None, float]:
    """Return the part that moved furthest in the direction of the whole wait, and by how much."""
    if ("server" in earlier.parts_ms) != ("server" in later.parts_ms):
        return None, 0.0  # only one side has stages
    moves_ms = {
        part: later.parts_ms.get(part, 0) - earlier.parts_ms.get(part, 0)
        for part in earlier.parts_ms | later.parts_ms
    }
    furthest = max if wait_change.value > 0 else min
    part = furthest(moves_ms, key=moves_ms.__getitem__)
    return part, moves_ms[part]
