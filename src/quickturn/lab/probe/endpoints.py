"""What a probe asks for, and the probes of endpoints that answer with text."""

import json
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from quickturn.lab.clips import Clip
from quickturn.lab.probe.client import (
    Dialer,
    HttpConnection,
    ProbeAttempt,
    ProbeFailure,
    ProbeHttpClient,
    ProbeTarget,
    expecting,
    message_of,
)
from quickturn.models.remote.connection import as_form
from quickturn.models.remote.listing import (
    ANY_MODEL,
    RemoteJob,
    language_fields,
    ranked,
    read_cards,
)
from quickturn.runtime.http import event_data

MAX_TOKENS = 64
_ENDPOINT = re.compile(r"/(chat/completions|audio/\w+|realtime)$")
_CHAT_PROMPT = "{} Write a long and polite letter to the supplier about it."
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_CONTENT_FIELDS = ("content", "refusal", "tool_calls")

# Built-in texts differ from request to request, so that no cache answers in the model's place.
_THINGS = ("lamps", "boots", "cables", "kettles", "chairs", "helmets", "blankets", "watches")
_COLOURS = ("red", "blue", "green", "black", "white", "grey", "yellow", "brown")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_PLACES = ("warehouse", "office", "harbour", "airport", "shop", "factory", "hotel", "station")

# These are spoken when a probe needs audio and has been given none.
QUESTIONS = (
    "What time do you open on Saturday?",
    "How long does delivery usually take?",
    "Can I change the address on my order?",
    "What is the tallest mountain in the world?",
    "How do I reset my password?",
    "Why is the sky blue?",
    "Do you have this jacket in a larger size?",
    "What should I cook for dinner tonight?",
    "How much does it cost to send a parcel abroad?",
    "Where is the nearest train station?",
)


@dataclass(frozen=True)
class Workload:
    """What each request asks for. Texts and clips are used in turn."""

    texts: Sequence[str] = ()
    clips: Sequence[Clip] = ()
    instructions: str | None = None
    max_tokens: int | None = None
    source: str | None = None
    target: str = "de"
    extra: Mapping[str, Any] = field(default_factory=dict)  # laid over each request's fields
    stall_ms: float = 250
    timeout_s: float = 30
    reuse_connections: bool = True

    @property
    def text_language(self) -> str:
        """The language to translate from. The built-in texts are English."""
        return self.source or ("auto" if self.texts else "en")

    def text(self, index: int, built_in: str = "{}") -> str:
        """Return the user's text for this request, or else a random sentence in `built_in`."""
        if self.texts:
            return self.texts[index % len(self.texts)]
        goods = f"{random.randrange(2, 100)} {random.choice(_COLOURS)} {random.choice(_THINGS)}"
        day = random.choice(_DAYS)
        place = random.choice(_PLACES)
        return built_in.format(f"The {goods} that we ordered on {day} are still at the {place}.")

    def fields(self, **fields: Any) -> dict[str, Any]:
        """Return a request's fields with `extra` laid over them, and without any that are None."""
        merged = fields | dict(self.extra)
        return {name: value for name, value in merged.items() if value is not None}


class EndpointProbe:
    """Measures requests to one kind of endpoint. It is made in a thread, so it may read files."""

    def __init__(self, dialer: Dialer, workload: Workload) -> None:
        self.dialer = dialer
        self.target = dialer.target
        self.workload = workload
        self.model = dialer.target.model

    def timeout_s(self, attempt: ProbeAttempt) -> float:
        """Return how long the whole of this attempt may take."""
        return self.workload.timeout_s

    async def prepare(self, attempt: ProbeAttempt) -> None:
        """Do any untimed set-up. If that fails before the run, it is tried before each request."""

    async def measure(self, attempt: ProbeAttempt) -> None:
        """Make one request and note its times in `attempt`, or raise `ProbeFailure`."""
        raise NotImplementedError

    def close(self) -> None:
        """Close any idle connections."""


async def listed_model(
    http: ProbeHttpClient, target: ProbeTarget, attempt: ProbeAttempt, job: RemoteJob
) -> str:
    """Return the likeliest model for a job that a target's server lists."""
    path = _ENDPOINT.sub("", target.url.path) + "/models"
    try:
        async with http.request(attempt, target.url.copy_with(path=path)) as reply:
            with expecting("a list of models"):
                return ranked(read_cards(await reply.json()), job)[0]
    except ProbeFailure as failure:
        if failure.name not in ("not_found", "bad_reply"):
            raise
        advice = f"{path} lists no model. Check the URL, or pass --model."
        raise ProbeFailure(failure.name, f"{advice} {failure}") from None


class HttpProbe(EndpointProbe):
    """A probe that sends HTTP requests."""

    def __init__(self, dialer: Dialer, workload: Workload) -> None:
        super().__init__(dialer, workload)
        self.http = ProbeHttpClient(dialer, reuse=workload.reuse_connections)

    def close(self) -> None:
        self.http.close()

    async def _choose_speech_model(self, attempt: ProbeAttempt, job: RemoteJob) -> None:
        """Take the server's likeliest model, unless one was named. Many such servers list none."""
        try:
            self.model = self.model or await listed_model(self.http, self.target, attempt, job)
        except ProbeFailure as failure:
            if failure.name not in ("not_found", "bad_reply", "refused"):
                raise
            self.model = ANY_MODEL

    async def _time_text_reply(
        self, attempt: ProbeAttempt, path: tuple[str | int, ...], **body: object
    ) -> None:
        """Time a request whose JSON reply must hold some text at `path`."""
        async with self.http.request(attempt, None, **body) as reply:
            data = await reply.read()
            attempt.ms["total_ms"] = attempt.elapsed_ms()
        with expecting(f"JSON with '{path[-1]}'"):
            text = json.loads(data)
            for step in path:
                text = text[step]
            if not text.strip():
                raise ProbeFailure("empty_reply", "The reply holds no text.")


class LibreTranslateProbe(HttpProbe):
    """Times LibreTranslate's `/translate`."""

    async def measure(self, attempt: ProbeAttempt) -> None:
        workload = self.workload
        body = workload.fields(
            q=workload.text(attempt.index),
            source=workload.text_language,
            target=workload.target,
            api_key=self.target.key,
        )
        await self._time_text_reply(attempt, ("translatedText",), json=body)


class DeepLProbe(HttpProbe):
    """Times DeepL's `/v2/translate`."""

    async def measure(self, attempt: ProbeAttempt) -> None:
        workload = self.workload
        source = workload.text_language.partition("-")[0].upper()  # DeepL's sources have no region
        body = workload.fields(
            text=[workload.text(attempt.index)],
            source_lang=None if source == "AUTO" else source,
            target_lang=workload.target.upper(),
        )
        await self._time_text_reply(attempt, ("translations", 0, "text"), json=body)


class TranscriptionProbe(HttpProbe):
    """Times the upload of a clip to OpenAI's `/audio/transcriptions` or `/audio/translations`."""

    def __init__(self, dialer: Dialer, workload: Workload) -> None:
        super().__init__(dialer, workload)
        self._uploads = [(clip, clip.data()) for clip in workload.clips]

    async def prepare(self, attempt: ProbeAttempt) -> None:
        await self._choose_speech_model(attempt, "transcription")

    async def measure(self, attempt: ProbeAttempt) -> None:
        clip, data = self._uploads[attempt.index % len(self._uploads)]
        language = self.workload.source or clip.language or None
        if self.target.url.path.endswith("/translations"):
            language = None
        hint = language_fields(self.model or "", [language] if language else [])
        fields = as_form(self.workload.fields(model=self.model, **hint))
        files = {"file": (clip.name, data)}
        await self._time_text_reply(attempt, ("text",), data=fields, files=files)


@dataclass
class _StreamedChat:
    """A chat completion as its chunks arrive."""

    arrivals_ms: list[float] = field(default_factory=list)  # of the chunks that held something
    usage: dict[str, Any] = field(default_factory=dict)
    finished: bool = False
    showed_reasoning: bool = False

    def add(self, chunk: dict[str, Any], arrival_ms: float) -> None:
        if chunk.get("error") or chunk.get("object") == "error":
            cause = message_of(chunk)
            raise ProbeFailure("broken_stream", f"The stream ended in an error: {cause}")
        self.usage = chunk.get("usage") or self.usage
        if not chunk.get("choices"):
            return
        choice = chunk["choices"][0]
        delta = choice.get("delta") or choice.get("message") or {}
        has_reasoning = any(delta.get(name) for name in _REASONING_FIELDS)
        if has_reasoning:
            self.showed_reasoning = True
        if has_reasoning or any(delta.get(name) for name in _CONTENT_FIELDS):
            self.arrivals_ms.append(arrival_ms)
        reason = choice.get("finish_reason")
        if reason in ("error", "abort"):
            raise ProbeFailure("broken_stream", f"The stream's finish_reason is '{reason}'.")
        if reason:
            self.finished = True

    @property
    def tokens(self) -> int:
        """The tokens that were streamed, by the server's count or else by the chunks."""
        counted = self.usage.get("completion_tokens") or 0
        if not self.showed_reasoning:  # hidden reasoning is over by the first token
            details = self.usage.get("completion_tokens_details") or {}
            counted -= details.get("reasoning_tokens") or 0
        return int(counted) if counted > 0 else len(self.arrivals_ms)


class ChatProbe(HttpProbe):
    """Times a streamed chat completion: its first token, its pace and its gaps."""

    # Servers disagree on these two fields, so the probe follows what a refusal says.
    _max_tokens_field = "max_tokens"
    _asks_usage = True

    async def prepare(self, attempt: ProbeAttempt) -> None:
        self.model = self.model or await listed_model(self.http, self.target, attempt, "chat")

    async def measure(self, attempt: ProbeAttempt) -> None:
        while True:
            sent_with = (self._max_tokens_field, self._asks_usage)
            try:
                return await self._ask(attempt)
            except ProbeFailure as failure:
                if failure.name != "refused":
                    raise
                if "stream_options" in str(failure):
                    self._asks_usage = False
                if "max_completion_tokens" in str(failure):
                    self._max_tokens_field = "max_completion_tokens"
                if sent_with == (self._max_tokens_field, self._asks_usage):
                    raise
                attempt.restart()

    async def _ask(self, attempt: ProbeAttempt) -> None:
        reply = _StreamedChat()
        async with self.http.request(attempt, json=self._body(attempt)) as response:
            with expecting("an OpenAI-style chat completion"):
                was_streamed = await _read_chat(response, reply, attempt)
                total_ms = attempt.elapsed_ms()
                tokens = reply.tokens
        if not reply.finished:
            detail = f"The stream stopped unfinished after {len(reply.arrivals_ms)} chunks."
            raise ProbeFailure("broken_stream", detail)
        if not reply.arrivals_ms:
            raise ProbeFailure("empty_reply", "The reply holds no text.")
        first_ms = reply.arrivals_ms[0]
        gaps_ms = np.diff(reply.arrivals_ms)
        attempt.ms["ttft_ms"] = first_ms
        attempt.ms["total_ms"] = total_ms
        attempt.counts["tokens"] = tokens
        attempt.counts["stalls"] = int(np.count_nonzero(gaps_ms > self.workload.stall_ms))
        if was_streamed and tokens > 1:
            attempt.ms["tpot_ms"] = (total_ms - first_ms) / (tokens - 1)
        if len(gaps_ms):
            attempt.ms["jitter_ms"] = float(gaps_ms.std())
            attempt.ms["longest_gap_ms"] = float(gaps_ms.max())

    def _body(self, attempt: ProbeAttempt) -> dict[str, Any]:
        workload = self.workload
        messages = [{"role": "user", "content": workload.text(attempt.index, _CHAT_PROMPT)}]
        if workload.instructions:
            messages.insert(0, {"role": "system", "content": workload.instructions})
        return workload.fields(
            model=self.model,
            messages=messages,
            stream=True,
            stream_options={"include_usage": True} if self._asks_usage else None,
            **{self._max_tokens_field: workload.max_tokens or MAX_TOKENS},
        )


async def _read_chat(response: HttpConnection, reply: _StreamedChat, attempt: ProbeAttempt) -> bool:
    """Read a response into `reply`, and return whether it was a stream. Some servers send none."""
    if response.media_type == "application/json":
        reply.add(await response.json(), attempt.elapsed_ms())
        reply.finished = True
        return False
    if response.media_type == "text/html":
        raise ValueError("it is a web page")
    async for data in event_data(response.chunks()):
        if data == b"[DONE]":
            reply.finished = True
            break
        reply.add(json.loads(data), attempt.elapsed_ms())
    return True
