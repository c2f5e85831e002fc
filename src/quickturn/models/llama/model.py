"""Chat with a GGUF model."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from quickturn.models.chat import NO_TOOLS, Finish, Message, Sampling, Tools
from quickturn.models.llama.kv_cache import TILE_TOKENS, CacheSlot, PrefixCache, TokenSequence
from quickturn.models.llama.library import SEQUENCES, Llama, Sampler
from quickturn.models.llama.speculation import AcceptanceRates, PromptLookup
from quickturn.models.llama.template import ChatTemplate, ReplyDecoder, call_grammar, parse_calls
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.scheduler import Priority, Scheduler, Steps, Urgency, urgency_now
from quickturn.runtime.settings import Speculation

# Equally urgent replies take turns of this many tokens, since a switch copies a cache.
BURST_TOKENS = 8
# Each row pays attention to every sequence's tokens, which at this many cancels the gain.
MAX_BATCHED_TOKENS = 1536


@dataclass(eq=False)
class ReplySequence(TokenSequence):
    """A reply in progress. Its tokens are the prompt's and those picked so far."""

    sample: Sampler
    most_tokens: int
    alone: Callable[[], Steps[list[int]]]  # picks its next tokens without company
    unread: deque[int] = field(default_factory=deque)  # picked, and not yet taken by the caller

    def add(self, picked: Sequence[int]) -> None:
        self.tokens += picked
        self.unread += picked


class ContinuousBatcher:
    def __init__(self, model: Llama, cache: PrefixCache, scheduler: Scheduler) -> None:
        self._model, self._cache, self._scheduler = model, cache, scheduler
        self._waiting: dict[ReplySequence, None] = {}

    async def next_token(
        self, writing: ReplySequence, urgency: Priority, queued_s: float, *, may_join: bool
    ) -> int:
        """Only a reply that waits here is taken along, so none is written on for a slow reader."""

        def steps() -> Steps[None]:
            self._waiting.pop(writing, None)
            may_lead = may_join and urgency_now(urgency) >= Urgency.REQUEST  # company slows it
            if not (writing.unread or (may_lead and self._write(writing))):
                writing.add((yield from writing.alone()))

        if not writing.unread:
            if may_join:
                self._waiting[writing] = None
            try:
                await self._scheduler.run(steps(), urgency, queued_s)
            finally:
                self._waiting.pop(writing, None)
        return writing.unread.popleft()

    def _write(self, leader: ReplySequence) -> bool:
        """Pick its next token along with others' next ones, unless it is better off alone."""
        company, owners = [leader], Counter([leader.reader.owner])
        room = min(MAX_BATCHED_TOKENS, self._model.context_tokens // 2) - len(leader.tokens)
        for other in sorted(self._waiting.copy(), key=lambda w: not self._cache.holds(w.reader)):
            if len(company) == SEQUENCES:
                break
            # The leader's owner pays for the pass, so another owner's flood may not fill it.
            is_welcome = other.reader.owner == leader.reader.owner or not owners[other.reader.owner]
            if is_welcome and self._has_use_for_a_token(other, room):
                company.append(other)
                owners[other.reader.owner] += 1
                room -= len(other.tokens)
        if len(company) < TILE_TOKENS:  # two or three rows take as long together as apart
            return False
        rows = self._cache.read_together(company)
        for row, writing in enumerate(rows):
            writing.add([writing.sample(row)])
        return leader in rows

    def _has_use_for_a_token(self, writing: ReplySequence, room: int) -> bool:
        ended = len(writing.tokens) >= writing.most_tokens
        ended |= self._model.ends_reply(writing.tokens[-1])
        return not ended and len(writing.tokens) <= room and len(writing.unread) < BURST_TOKENS


CONFIDENCE_TOKENS = 8
OPENING_TOKENS = 4  # about what the voice needs for its first sound
# A program's next request comes within this, and would queue 45 ms behind the reading ahead.
FOLLOW_UP_PAUSE_S = 0.05
# A long prompt is read this much at a time, and never ahead of another caller's turn.
SHARE_TOKENS = 64
# No vocabulary packs real text tighter, so a longer prompt is refused without being tokenized.
MAX_CHARACTERS_PER_TOKEN = 16
# Shown a tool's result, SmolLM2 began half its answers with "I'm sorry, I don't have access".
REFUSING_OPENINGS = ("I", "As", "Sorry", "Unfortunately", '"')


class LocalChat:
    def __init__(
        self,
        path: Path,
        scheduler: Scheduler,
        context_tokens: int,
        threads: int,
        speculation: Speculation = "sampled",
        instructions: str = "",
    ) -> None:
        """`instructions` are the server's own, which are read once for all owners."""
        self._scheduler, self._speculation, self._odds = scheduler, speculation, AcceptanceRates()
        self._model = Llama(path, context_tokens, threads)
        self._template = ChatTemplate(self._model)
        opening = [Message("system", instructions), Message("user", "")]
        self._cache = PrefixCache(self._model, self._template.tokens(opening, unfinished=True))
        self._company = ContinuousBatcher(self._model, self._cache, scheduler)
        self._follow_up: asyncio.Task[None] | None = None
        self._replies = 0
        self.context_tokens = self._model.context_tokens
        self.calls_tools = self._template.has_tools

    def count_tokens(self, text: str) -> int:
        return len(self._model.tokenize(text[: MAX_CHARACTERS_PER_TOKEN * self.context_tokens]))

    async def prefill(
        self, messages: Sequence[Message], urgency: Urgency, tools: Tools = NO_TOOLS
    ) -> None:
        def steps(reader: CacheSlot) -> Steps[None]:
            with suppress(InputError), reader:  # `reply` will report it
                tokens = self._prompt(messages, tools, unfinished=True)
                yield from self._cache.read(tokens, reader, predict=False)

        await self._scheduler.run(steps(CacheSlot()), urgency)

    async def confidence(self, messages: Sequence[Message], urgency: Priority) -> float | None:
        def steps(reader: CacheSlot) -> Steps[float]:
            scores: list[float] = []
            with suppress(InputError), reader:
                tokens = self._prompt(messages, NO_TOOLS)
                while len(scores) < CONFIDENCE_TOKENS and len(tokens) < self.context_tokens:
                    yield from self._cache.read(tokens, reader, predict=True)
                    token, score = self._model.likeliest()
                    tokens.append(token)
                    scores.append(score)
                    if self._model.ends_reply(token):
                        break
                    yield
            return math.exp(sum(scores) / len(scores)) if scores else 0  # 0: it does not fit

        return await self._scheduler.run(steps(CacheSlot()), urgency)

    async def reply(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority = Urgency.REQUEST,
        tools: Tools = NO_TOOLS,
    ) -> AsyncGenerator[str | Finish]:
        self._replies += 1
        tokens = await self._scheduler.call(partial(self._prompt, messages, tools), urgency)
        prompt_tokens, reader, written = len(tokens), CacheSlot(), ""
        cached_tokens = self._cache.known(tokens[:-1], reader)
        limit = min(sampling.max_tokens or self.context_tokens, self.context_tokens - prompt_tokens)
        offered = bool(self.calls_tools and tools.specs)
        text = ReplyDecoder(sampling.stop, takes_calls=offered)
        if offered and tools.choice == "required":
            sampling = replace(sampling, grammar=call_grammar(tools.specs))
        sample = self._model.sampler(sampling)
        informed = not self.calls_tools and _follows_result(messages)
        lookup = PromptLookup(tokens, self._odds) if self._speculates(sampling, urgency) else None
        opening = [] if informed else self._drafted_opening(reader, sampling)[: limit - 1]

        def next_tokens() -> Steps[list[int]]:
            if lookup and len(tokens) > prompt_tokens:
                guess = lookup.guess(room=prompt_tokens + limit - len(tokens) - 1)
                yield from self._cache.read(tokens[:-1], reader, predict=False)
                started_s = time.monotonic()
                picked = yield from self._cache.verify(tokens, guess, reader, sample)
                self._odds.timed(len(guess), time.monotonic() - started_s)
                return picked
            if opening and len(tokens) == prompt_tokens:
                return (yield from self._cache.verify(tokens, opening, reader, sample))
            yield from self._cache.read(tokens, reader, predict=True)
            if informed and len(tokens) == prompt_tokens:
                self._model.rule_out([self._model.tokenize(w)[0] for w in REFUSING_OPENINGS])
            return [sample(-1)]

        writing = ReplySequence(tokens, reader, sample, prompt_tokens + limit, next_tokens)
        joins, ended = self._model.rewinds and not self._must_repeat(sampling), False
        with reader:
            for end in range(cached_tokens + SHARE_TOKENS, prompt_tokens, SHARE_TOKENS):
                share = self._cache.read(tokens[:end], reader, predict=False)
                await self._scheduler.run(share, max(urgency_now(urgency), Urgency.CALL))
            for index in range(limit):
                if index % BURST_TOKENS == 0:
                    queued_s = time.monotonic()
                may_join = joins and index > 0
                token = await self._company.next_token(
                    writing, urgency, queued_s, may_join=may_join
                )
                if lookup:
                    lookup.add(token)
                if reader.dialogue and urgency_now(urgency) is Urgency.DRAFT:
                    reader.dialogue.drafted = tokens[prompt_tokens:]
                piece = text.add(self._model.piece(token))
                ended = text.stopped or self._model.ends_reply(token)
                if piece := piece + (text.rest() if ended or index == limit - 1 else ""):
                    written += piece
                    yield piece
                if ended:
                    break
        calls = () if tools.choice == "none" else parse_calls(text.calls_text)
        if not (calls or sampling.grammar or messages[-1].unfinished):
            # The next prompt most likely goes on from here, so its opening is read now.
            following = [*messages, Message("assistant", written), Message("user", "")]
            ahead = self._read_on(following, tools, urgency, self._replies)
            self._follow_up = asyncio.create_task(ahead)
        yield Finish("stop" if ended else "length", prompt_tokens, index + 1, cached_tokens, calls)

    def close(self) -> None:
        self._model.close()

    async def _read_on(
        self, messages: Sequence[Message], tools: Tools, after: Priority, replies: int
    ) -> None:
        if after is Urgency.REQUEST:
            await asyncio.sleep(FOLLOW_UP_PAUSE_S)
            if replies != self._replies:
                return
        with suppress(RuntimeError):  # the engine has closed meanwhile
            await self.prefill(messages, Urgency.AHEAD, tools)

    def _drafted_opening(self, reader: CacheSlot, sampling: Sampling) -> list[int]:
        """How the turn's last draft began. It is verified in the pass that reads the prompt."""
        may_guess = self._model.rewinds and self._speculation != "off" and not sampling.grammar
        return reader.dialogue.drafted[:OPENING_TOKENS] if reader.dialogue and may_guess else []

    def _speculates(self, sampling: Sampling, urgency: Priority) -> bool:
        # A spoken reply, whose urgency is a function of its playback, is written faster than it is
        # said, and a wrong guess could hold up its first words.
        if callable(urgency) or urgency <= Urgency.TURN or not self._model.rewinds:
            return False
        return self._speculation != "off" and not self._must_repeat(sampling)

    def _must_repeat(self, sampling: Sampling) -> bool:
        """Then it is written a token at a time, alone. llama.cpp rounds attention differently for
        several, which moves logits by up to 0.7 and so can turn a close choice."""
        repeats = sampling.temperature == 0 or sampling.seed is not None or sampling.grammar
        return bool(repeats) and self._speculation != "always"

    def _prompt(
        self, messages: Sequence[Message], tools: Tools, *, unfinished: bool = False
    ) -> list[int]:
        limit = self.context_tokens
        calls = (len(call.name) + len(call.arguments) for m in messages for call in m.calls)
        if sum(calls) + sum(len(m.content) for m in messages) <= MAX_CHARACTERS_PER_TOKEN * limit:
            tokens = self._template.tokens(messages, tools.specs, unfinished=unfinished)
            if len(tokens) < limit:
                return tokens
        raise LimitError(
            f"The messages do not fit the model's context of {limit} tokens. "
            "Send fewer, or raise the context_tokens setting.",
            code="context_length_exceeded",
        )


def _follows_result(messages: Sequence[Message]) -> bool:
    """The result may stand before or after the user's words."""
    roles = [message.role for message in messages[-2:]]
    return roles[-1] == "tool" or roles == ["tool", "user"]
