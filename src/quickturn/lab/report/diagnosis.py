"""Where a wait went, and what to change."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from quickturn.lab.report.sources import Column, RequestColumns, Series
from quickturn.lab.report.wording import duration, percent, size
from quickturn.lab.statistics import Estimate, Summary, difference, proportion, summarise
from quickturn.runtime.spans import STAGES
from quickturn.runtime.telemetry.record import Api, Outcome, ServedBy

PARTS: tuple[str, ...] = (*STAGES, "server")  # the last is for one that gives no stages
WATERFALLS = 6

_FEWEST = 5  # requests in a breakdown, so that one cold start cannot decide it
_FIRST_FLIGHT_BYTES = 14_600  # TCP sends this much without waiting for an acknowledgement
_LONG_MS = 1000


@dataclass(frozen=True)
class Breakdown:
    count: int
    wait_ms: float  # their median
    parts_ms: dict[str, float]  # these add up to it

    @property
    def largest(self) -> str:
        return max(self.parts_ms, key=self.parts_ms.__getitem__)


@dataclass(frozen=True)
class Waterfall:
    trace_id: str
    time_s: float
    outcome: str
    wait_ms: float
    parts_ms: dict[str, float]


def ranked(requests: RequestColumns) -> RequestColumns:
    """Quickest first. One that got no answer counts if it had waited longer than is usual."""
    answers_ms, waits_ms = requests.waits_ms, requests["wait_ms"]
    usual_ms = answers_ms[len(answers_ms) // 2] if len(answers_ms) else _LONG_MS
    gave_up = (waits_ms > usual_ms) & ~requests.ended(Outcome.REFUSED)
    places = np.flatnonzero((requests.answered | gave_up) & (waits_ms > 0))
    return requests.pick(places[np.argsort(waits_ms[places])])


def typical(ranking: RequestColumns) -> RequestColumns:
    """The middle tenth."""
    start = max(len(ranking) - _tenth(ranking), 0) // 2
    return ranking.pick(slice(start, start + _tenth(ranking)))


def slow(ranking: RequestColumns) -> RequestColumns:
    """The slowest twentieth, which is where p95 lies."""
    return ranking.pick(slice(-max(len(ranking) // 20, _FEWEST), None))


def break_down(requests: RequestColumns) -> Breakdown:
    """Every request has the same weight, however long it took."""
    parts_ms, wait_ms = _parts_ms(requests), requests.median("wait_ms")
    shares = (parts_ms / parts_ms.sum(axis=0)).mean(axis=1, dtype=np.float64)
    return Breakdown(len(requests), wait_ms, _named(shares * wait_ms))


def waterfalls(ranking: RequestColumns) -> list[Waterfall]:
    slowest = ranking.pick(slice(-1, -WATERFALLS - 1, -1))
    return [
        Waterfall(
            f"{slowest['trace_high'][index]:016x}{slowest['trace_low'][index]:016x}",
            float(slowest["time_s"][index]),
            Outcome(slowest["outcome"][index]).name.lower(),
            float(slowest["wait_ms"][index]),
            _named(parts_ms),
        )
        for index, parts_ms in enumerate(_parts_ms(slowest).T)
    ]


def _tenth(ranking: RequestColumns) -> int:
    return max(len(ranking) // 10, _FEWEST)


def _parts_ms(requests: RequestColumns) -> Column:
    """A row for each part."""
    parts = {stage: requests[f"{stage}_ms"] for stage in STAGES}
    # A body that small is late because the line is, and no smaller one would help.
    small = (requests["bytes_in"] > 0) & (requests["bytes_in"] <= _FIRST_FLIGHT_BYTES)
    parts["network"] = parts["network"] + parts["upload"] * small
    parts["upload"] = parts["upload"] * ~small
    stages_ms = np.stack([*parts.values()])
    rest_ms = requests["wait_ms"] - stages_ms.sum(axis=0)
    return np.vstack([stages_ms, np.where(rest_ms > requests["wait_ms"] / 1000, rest_ms, 0)])


def _named(parts_ms: Column) -> dict[str, float]:
    return {part: ms for part, ms in zip(PARTS, parts_ms.tolist(), strict=True) if ms > 0}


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
        "Add cores (set `threads` if there are over 8), move the chat model to another machine "
        "with `--llm URL`, or give each ability its own server with `--only`."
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


def remedy(part: str, api: Api) -> str:
    return _BY_API.get((part, api), _BY_PART[part])


_CAUSES = {
    **dict.fromkeys(("inference", "recognition", "turn_check", "model", "speech"), "model"),
    **dict.fromkeys(("preprocess", "postprocess", "lip_sync"), "processing"),
    "lookup": "tool",
}
_LARGE_BYTES = 1_000_000
_LONG_PROMPT_TOKENS = 500
_LOSSY = 0.01


@dataclass(frozen=True)
class Bottleneck:
    cause: str  # network, upload, queue, model, tool, turn_wait, processing, client or server
    part: str
    ms: float
    share: float
    evidence: list[str]
    remedies: list[str]  # the likeliest to help comes first


def find_bottleneck(api: Api, requests: RequestColumns, breakdown: Breakdown) -> Bottleneck:
    part = breakdown.largest
    cause, ms = _CAUSES.get(part, part), breakdown.parts_ms[part]
    clues = list(_clues(api, part, ms, requests))
    changes = [remedy for _, remedy in clues if remedy]
    if changes not in ([REMOTE_MODEL], [ROUTED]):
        changes.append(remedy(part, api))
    if part == "preprocess" and requests.median("bytes_in") >= _LARGE_BYTES:
        cause = "upload"  # it came quickly, and the time went into unpacking it
    return Bottleneck(cause, part, ms, ms / breakdown.wait_ms, [fact for fact, _ in clues], changes)


def _clues(
    api: Api, part: str, ms: float, requests: RequestColumns
) -> Iterator[tuple[str, str | None]]:
    """Facts, each with the change that it calls for. A figure is the median of these requests."""
    usual = requests.median
    if (sent := usual("bytes_in")) >= _LARGE_BYTES and part != "upload":
        if part in ("network", "preprocess", "inference"):  # a proxy may have buffered it
            yield f"Their uploads are large: {size(sent)}.", remedy("upload", api)
    elif part == "upload" and sent:
        yield f"They send {size(sent)}, at {sent * 8 / ms / 1000:.3g} Mbit/s.", None
    if part == "network":
        if usual("rtt_ms") >= 1:
            yield f"A round trip takes {duration(usual('rtt_ms'))}.", None
        if usual("loss") >= _LOSSY:
            yield f"{percent(usual('loss'))} of their packets are lost.", None
    if part == "queue" and usual("requests") > 1:
        yield f"{usual('requests'):.0f} requests were under way at once.", None
    if part == "queue" or _CAUSES.get(part) == "model":
        yield from _model_clues(api, part, ms, requests)


def _model_clues(
    api: Api, part: str, ms: float, requests: RequestColumns
) -> Iterator[tuple[str, str | None]]:
    usual = requests.median
    chatting = part == "model" or (part == "inference" and api is Api.CHAT)
    if part in ("model", "inference") and usual("served") == ServedBy.REMOTE:
        yield "A remote server answered them.", ROUTED
    elif chatting and usual("busy_ms") < ms / 10:
        yield "The model runs on another server.", REMOTE_MODEL
    elif (others := usual("machine_use") - usual("core_use")) > 0.3 and usual("machine_use") > 0.9:
        yield f"Other programs took {percent(others)} of the cores.", CROWDED_MACHINE
    if chatting and usual("tokens_in") >= _LONG_PROMPT_TOKENS:
        yield f"Their prompts have {usual('tokens_in'):,.0f} tokens.", LONG_PROMPT
    at_once = usual("perceived_ms") > 0.98 * usual("total_ms")
    if chatting and api is Api.CHAT and at_once and usual("tokens_out") >= 8:
        yield "Their replies arrive whole.", UNSTREAMED


_NOTICEABLE = 0.05  # with enough requests, any smaller change would be clear too
_FEWEST_TO_COMPARE = {
    50: 5,
    95: 20,
}  # on each side; with fewer, the bootstrap's interval is too narrow


@dataclass(frozen=True)
class WaitChange:
    """The first five fields describe the earlier requests."""

    label: str
    count: int
    failed: Estimate  # a share
    wait: Summary | None
    typical: Breakdown | None
    differences_ms: dict[str, Estimate]  # after minus before, by the percentile's name
    clear: list[str]  # the percentiles, and "failed", whose change is real and matters
    part: str | None  # the one that moved most, if the wait clearly did
    part_ms: float


def compare(before: Series, after: Series, now: tuple[Breakdown, Breakdown] | None) -> WaitChange:
    """`now` is the breakdown of the typical and of the slow requests in `after`."""
    then_ms, now_ms = before.requests.waits_ms, after.requests.waits_ms
    differences = {
        f"p{rank}": difference(then_ms, now_ms, rank)
        for rank, fewest in _FEWEST_TO_COMPARE.items()
        if min(len(then_ms), len(now_ms)) >= fewest
    }
    wait = summarise(then_ms)
    clear = [
        name
        for name, moved in differences.items()
        if moved.excludes_zero and abs(moved.value) >= _NOTICEABLE * getattr(wait, name)
    ]
    ranking, part, part_ms = ranked(before.requests), None, 0.0
    then = [break_down(choose(ranking)) for choose in (typical, slow) if len(ranking)]
    for name, earlier, later in zip(differences, then, now or (), strict=False):
        if name in clear and not part:
            part, part_ms = _largest_move(earlier, later, differences[name].value > 0)
    failed, failing = (
        proportion(sum(side.failures.values()), len(side.requests)) for side in (before, after)
    )
    if failed.low > failing.high or failed.high < failing.low:
        clear.append("failed")
    count, usual = len(before.requests), then[0] if then else None
    return WaitChange(before.label, count, failed, wait, usual, differences, clear, part, part_ms)


def _largest_move(earlier: Breakdown, later: Breakdown, slower: bool) -> tuple[str | None, float]:
    if ("server" in earlier.parts_ms) != ("server" in later.parts_ms):
        return None, 0.0  # only one side has stages
    moves = {
        part: later.parts_ms.get(part, 0) - earlier.parts_ms.get(part, 0)
        for part in earlier.parts_ms | later.parts_ms
    }
    part = (max if slower else min)(moves, key=moves.__getitem__)
    return part, moves[part]
