"""Probes of endpoints that answer with text."""

import json
import random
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
    expecting,
    message_of,
)
from quickturn.runtime.http import event_data

# Built-in texts differ from request to request, so that no cache answers in the model's place.
_THINGS = ("lamps", "boots", "cables", "kettles", "chairs", "helmets", "blankets", "watches")
_COLOURS = ("red", "blue", "green", "black", "white", "grey", "yellow", "brown")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_PLACES = ("warehouse", "office", "harbour", "airport", "shop", "factory", "hotel", "station")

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

    def text(self, index: int, built_in: str = "{}") -> str:
        if self.texts:
            return self.texts[index % len(self.texts)]
        colour, things, day, place = map(random.choice, (_COLOURS, _THINGS, _DAYS, _PLACES))
        goods = f"{random.randrange(2, 100)} {colour} {things}"
        return built_in.format(f"The {goods} that we ordered on {day} are still at the {place}.")

    def fields(self, **fields: Any) -> dict[str, Any]:
        return {
            name: value for name, value in (fields | {**self.extra}).items() if value is not None
        }


class EndpointProbe:
    """It is made in a thread, so it may read files."""

    def __init__(self, dialer: Dialer, workload: Workload) -> None:
        self.dialer, self.target, self.workload = dialer, dialer.target, workload
        self.model = dialer.target.model

    def patience_s(self, attempt: ProbeAttempt) -> float:
        return self.workload.timeout_s

    async def prepare(self, attempt: ProbeAttempt) -> None:
        """Untimed. Until it has succeeded, it is tried again before each request."""

    async def measure(self, attempt: ProbeAttempt) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


class HttpProbe(EndpointProbe):
    def __init__(self, dialer: Dialer, workload: Workload) -> None:
        super().__init__(dialer, workload)
        self.http = ProbeHttpClient(dialer, reuse=workload.reuse_connections)

    def close(self) -> None:
        self.http.close()

    async def _time_text(
        self, attempt: ProbeAttempt, path: tuple[str | int, ...], **body: object
    ) -> None:
        """`path` leads to the text in the reply's JSON."""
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
    async def measure(self, attempt: ProbeAttempt) -> None:
        work = self.workload
        body = work.fields(
            q=work.text(attempt.index),
            source=work.source or ("auto" if work.texts else "en"),
            target=work.target,
            api_key=self.target.key,
        )
        await self._time_text(attempt, ("translatedText",), json=body)


class DeepLProbe(HttpProbe):
    async def measure(self, attempt: ProbeAttempt) -> None:
        work = self.workload
        source = (work.source or ("auto" if work.texts else "en")).partition("-")[0].upper()
        body = work.fields(
            text=[work.text(attempt.index)],
            source_lang=None if source == "AUTO" else source,
            target_lang=work.target.upper(),
        )
        await self._time_text(attempt, ("translations", 0, "text"), json=body)


class TranscriptionProbe(HttpProbe):
    def __init__(self, dialer: Dialer, workload: Workload) -> None:
        super().__init__(dialer, workload)
        self.model = self.model or "whisper-1"
        self._uploads = [(clip, clip.data()) for clip in workload.clips]

    async def measure(self, attempt: ProbeAttempt) -> None:
        clip, data = self._uploads[attempt.index % len(self._uploads)]
        language = self.workload.source or clip.language or None
        if self.target.url.path.endswith("/translations"):
            language = None
        fields = self.workload.fields(model=self.model, language=language)
        await self._time_text(attempt, ("text",), data=fields, files={"file": (clip.name, data)})


MAX_TOKENS = 64
_PROMPT = "{} Write a long and polite letter to the supplier about it."
_THOUGHTS = ("reasoning_content", "reasoning")


@dataclass
class _StreamedChat:
    arrivals_ms: list[float] = field(default_factory=list)  # of the chunks that held something
    usage: dict[str, Any] = field(default_factory=dict)
    finished: bool = False
    thought_aloud: bool = False

    def add(self, chunk: dict[str, Any], arrival_ms: float) -> None:
        if chunk.get("error") or chunk.get("object") == "error":
            raise ProbeFailure(
                "broken_stream", f"The stream ended in an error: {message_of(chunk)}"
            )
        self.usage = chunk.get("usage") or self.usage
        for choice in (chunk.get("choices") or ())[:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            self.thought_aloud |= (thinks := any(map(delta.get, _THOUGHTS)))
            if thinks or any(map(delta.get, ("content", "refusal", "tool_calls"))):
                self.arrivals_ms.append(arrival_ms)
            if (reason := choice.get("finish_reason")) in ("error", "abort"):
                raise ProbeFailure("broken_stream", f"The stream's finish_reason is '{reason}'.")
            self.finished |= bool(reason)

    @property
    def tokens(self) -> int:
        """Thinking that is not shown is over by the first token, so it is left out."""
        hidden = (self.usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
        counted = (self.usage.get("completion_tokens") or 0) - (0 if self.thought_aloud else hidden)
        return int(counted) if counted > 0 else len(self.arrivals_ms)


class ChatProbe(HttpProbe):
    _cap_field = "max_tokens"
    _asks_usage = True

    async def prepare(self, attempt: ProbeAttempt) -> None:
        if self.model is None:
            path = self.target.url.path.removesuffix("/chat/completions") + "/models"
            try:
                async with self.http.request(
                    attempt, self.target.url.copy_with(path=path)
                ) as reply:
                    with expecting("a list of models"):
                        self.model = str((await reply.json())["data"][0]["id"])
            except ProbeFailure as failure:
                if failure.name not in ("not_found", "bad_reply"):
                    raise
                advice = f"{path} lists no model. Check the URL, or pass --model."
                raise ProbeFailure(failure.name, f"{advice} {failure}") from None

    async def measure(self, attempt: ProbeAttempt) -> None:
        while True:
            dialect = self._cap_field, self._asks_usage
            try:
                return await self._ask(attempt)
            except ProbeFailure as failure:
                if failure.name == "refused":  # servers disagree on these two fields
                    self._asks_usage &= "stream_options" not in str(failure)
                    if "max_completion_tokens" in str(failure):
                        self._cap_field = "max_completion_tokens"
                if failure.name != "refused" or dialect == (self._cap_field, self._asks_usage):
                    raise
                attempt.restart()

    async def _ask(self, attempt: ProbeAttempt) -> None:
        work, reply = self.workload, _StreamedChat()
        system = [{"role": "system", "content": work.instructions}] if work.instructions else []
        body = work.fields(
            model=self.model,
            messages=[*system, {"role": "user", "content": work.text(attempt.index, _PROMPT)}],
            stream=True,
            stream_options={"include_usage": True} if self._asks_usage else None,
            **{self._cap_field: work.max_tokens or MAX_TOKENS},
        )
        async with self.http.request(attempt, json=body) as response:
            with expecting("an OpenAI-style chat completion"):
                streamed = await _read_chat(response, reply, attempt)
                total_ms, tokens = attempt.elapsed_ms(), reply.tokens
        if not reply.finished:
            count = len(reply.arrivals_ms)
            raise ProbeFailure(
                "broken_stream", f"The stream stopped unfinished after {count} chunks."
            )
        if not reply.arrivals_ms:
            raise ProbeFailure("empty_reply", "The reply holds no text.")
        first_ms, gaps_ms = reply.arrivals_ms[0], np.diff(reply.arrivals_ms)
        attempt.ms |= {"ttft_ms": first_ms, "total_ms": total_ms}
        attempt.counts |= {"tokens": tokens, "stalls": int((gaps_ms > work.stall_ms).sum())}
        if streamed and tokens > 1:
            attempt.ms["tpot_ms"] = (total_ms - first_ms) / (tokens - 1)
        if len(gaps_ms):
            attempt.ms |= {"jitter_ms": float(gaps_ms.std()), "longest_gap_ms": float(max(gaps_ms))}


async def _read_chat(response: HttpConnection, reply: _StreamedChat, attempt: ProbeAttempt) -> bool:
    """Whether it was a stream. Some servers ignore the request for one."""
    if response.media_type == "application/json":
        reply.add(await response.json(), attempt.elapsed_ms())
        reply.finished = True
        return False
    if response.media_type == "text/html":
        raise ValueError
    async for data in event_data(response.chunks()):
        if data == b"[DONE]":
            reply.finished = True
            break
        reply.add(json.loads(data), attempt.elapsed_ms())
    return True
