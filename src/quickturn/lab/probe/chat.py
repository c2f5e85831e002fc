"""Times a streamed chat completion."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from quickturn.lab.probe.attempt import Attempt, Failure, expecting, message_of
from quickturn.lab.probe.endpoints import HttpEndpoint
from quickturn.lab.probe.http import Connection
from quickturn.runtime.http import event_data

MAX_TOKENS = 64
_PROMPT = "{} Write a long and polite letter to the supplier about it."
_THOUGHTS = ("reasoning_content", "reasoning")


@dataclass
class _Reply:
    arrivals_ms: list[float] = field(default_factory=list)  # of the chunks that held something
    usage: dict[str, Any] = field(default_factory=dict)
    finished: bool = False
    thought_aloud: bool = False

    def add(self, chunk: dict[str, Any], arrival_ms: float) -> None:
        if chunk.get("error") or chunk.get("object") == "error":
            raise Failure("broken_stream", f"The stream ended in an error: {message_of(chunk)}")
        self.usage = chunk.get("usage") or self.usage
        for choice in (chunk.get("choices") or ())[:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            self.thought_aloud |= (thinks := any(map(delta.get, _THOUGHTS)))
            if thinks or any(map(delta.get, ("content", "refusal", "tool_calls"))):
                self.arrivals_ms.append(arrival_ms)
            if (reason := choice.get("finish_reason")) in ("error", "abort"):
                raise Failure("broken_stream", f"The stream's finish_reason is '{reason}'.")
            self.finished |= bool(reason)

    @property
    def tokens(self) -> int:
        """Thinking that is not shown is over by the first token, so it is left out."""
        hidden = (self.usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
        counted = (self.usage.get("completion_tokens") or 0) - (0 if self.thought_aloud else hidden)
        return int(counted) if counted > 0 else len(self.arrivals_ms)


class Chat(HttpEndpoint):
    _cap_field = "max_tokens"
    _asks_usage = True

    async def prepare(self, attempt: Attempt) -> None:
        if self.model is None:
            path = self.target.url.path.removesuffix("/chat/completions") + "/models"
            try:
                async with self.http.request(
                    attempt, self.target.url.copy_with(path=path)
                ) as reply:
                    with expecting("a list of models"):
                        self.model = str((await reply.json())["data"][0]["id"])
            except Failure as failure:
                if failure.name not in ("not_found", "bad_reply"):
                    raise
                advice = f"{path} lists no model. Check the URL, or pass --model."
                raise Failure(failure.name, f"{advice} {failure}") from None

    async def measure(self, attempt: Attempt) -> None:
        while True:
            dialect = self._cap_field, self._asks_usage
            try:
                return await self._ask(attempt)
            except Failure as failure:
                if failure.name == "refused":  # servers disagree on these two fields
                    self._asks_usage &= "stream_options" not in str(failure)
                    if "max_completion_tokens" in str(failure):
                        self._cap_field = "max_completion_tokens"
                if failure.name != "refused" or dialect == (self._cap_field, self._asks_usage):
                    raise
                attempt.restart()

    async def _ask(self, attempt: Attempt) -> None:
        work, reply = self.workload, _Reply()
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
                streamed = await _read(response, reply, attempt)
                total_ms, tokens = attempt.elapsed_ms(), reply.tokens
        if not reply.finished:
            count = len(reply.arrivals_ms)
            raise Failure("broken_stream", f"The stream stopped unfinished after {count} chunks.")
        if not reply.arrivals_ms:
            raise Failure("empty_reply", "The reply holds no text.")
        first_ms, gaps_ms = reply.arrivals_ms[0], np.diff(reply.arrivals_ms)
        attempt.ms |= {"ttft_ms": first_ms, "total_ms": total_ms}
        attempt.counts |= {"tokens": tokens, "stalls": int((gaps_ms > work.stall_ms).sum())}
        if streamed and tokens > 1:
            attempt.ms["tpot_ms"] = (total_ms - first_ms) / (tokens - 1)
        if len(gaps_ms):
            attempt.ms |= {"jitter_ms": float(gaps_ms.std()), "longest_gap_ms": float(max(gaps_ms))}


async def _read(response: Connection, reply: _Reply, attempt: Attempt) -> bool:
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
