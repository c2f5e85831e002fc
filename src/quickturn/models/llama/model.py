"""Chat with a GGUF model in this process, one scheduler job for a token or a few.

`LocalChat` writes each reply. `ContinuousBatcher` lets replies that wait for the model at the same
time get their next tokens in one pass.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from quickturn.models.chat import NO_TOOLS, Finish, Message, Sampling, Tools
from quickturn.models.llama.contexts import ContextPool
from quickturn.models.llama.kv_cache import TILE_TOKENS, CacheSlot, PrefixCache, TokenSequence
from quickturn.models.llama.library import SEQUENCES, Llama, Sampler
from quickturn.models.llama.speculation import AcceptanceRates, PromptLookup
from quickturn.models.llama.template import ChatTemplate, ReplyDecoder, call_grammar, parse_calls
from quickturn.models.thoughts import ThoughtFilter
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.scheduler import Priority, Scheduler, Steps, Urgency, urgency_now
from quickturn.runtime.settings import Speculation

# Equally urgent replies take turns of this many tokens, since a switch copies a cache.
BURST_TOKENS = 8
# Each row of a batch attends to every sequence's tokens, which at this many cancels the gain.
MAX_JOINT_CONTEXT_TOKENS = 1536

CONFIDENCE_TOKENS = 8  # how much of a reply's opening its confidence is judged by
OPENING_TOKENS = 4  # about what the voice needs for its first sound
# A program's next request comes within this, and would queue 45 ms behind a prefill.
FOLLOW_UP_PAUSE_S = 0.05
# A long prompt is read this much at a time, and never ahead of another caller's turn.
PROMPT_CHUNK_TOKENS = 64
# No vocabulary packs real text tighter, so a longer prompt is refused without being tokenized.
MAX_CHARACTERS_PER_TOKEN = 16
# Shown a tool's result, SmolLM2 began half its answers with "I'm sorry, I don't have access".
REFUSING_OPENINGS = ("I", "As", "Sorry", "Unfortunately", '"')

# A reply is in a loop when its end is one stretch this many times over, and this long in all.
LOOP_REPEATS = 3
LOOP_TOKENS = 96
# What Qwen's makers advise without thinking, for the options that a request leaves alone.
QWEN3_SAMPLING = Sampling(top_p=0.8, top_k=20, presence_penalty=1.5)


@dataclass(eq=False)
class ReplySequence(TokenSequence):
    """A reply in progress. Its tokens are the prompt's and those picked so far."""

    sample: Sampler
    max_tokens: int  # with the prompt
    step_alone: Callable[[], Steps[list[int]]]  # picks its next tokens outside a batch
    pending: deque[int] = field(default_factory=deque)  # picked, and not yet taken by the caller

    def add(self, picked: Sequence[int]) -> None:
        self.tokens += picked
        self.pending += picked


class ContinuousBatcher:
    """Runs each reply's next step, and takes other waiting replies along when that is faster."""

    def __init__(self, model: Llama, cache: PrefixCache, contexts: ContextPool) -> None:
        self._model = model
        self._cache = cache
        self._contexts = contexts
        self._waiting: dict[ReplySequence, None] = {}  # an ordered set

    async def next_token(
        self, reply: ReplySequence, urgency: Priority, queued_s: float, *, may_batch: bool
    ) -> int:
        """Return the reply's next token.

        Only a reply that waits here joins a batch, so none runs on ahead of a slow client.
        """

        def steps() -> Steps[None]:
            self._waiting.pop(reply, None)
            if reply.pending:  # another's batch has picked it meanwhile
                return
            # A batch is slower for its leader, so an urgent reply does not start one.
            may_lead = may_batch and urgency_now(urgency) >= Urgency.REQUEST
            if may_lead and self._step_batch(reply):
                return
            picked = yield from reply.step_alone()
            reply.add(picked)

        if not reply.pending:
            if may_batch:
                self._waiting[reply] = None
            try:
                lent = self._contexts.lend(steps(), reply.tokens, reply.slot)
                await self._contexts.run(lent, reply.slot, urgency, queued_s)
            finally:
                self._waiting.pop(reply, None)
        return reply.pending.popleft()

    def _step_batch(self, leader: ReplySequence) -> bool:
        """Pick tokens for the leader and waiting replies. Return whether the leader got one."""
        batch = [leader]
        owners = {leader.slot.owner}
        room = min(MAX_JOINT_CONTEXT_TOKENS, self._model.context_tokens // 2) - len(leader.tokens)
        held_first = sorted(self._waiting.copy(), key=lambda each: not self._cache.holds(each.slot))
        for other in held_first:
            if len(batch) == SEQUENCES:
                break
            # The leader's owner pays for the pass, so each other owner gets one row at most.
            may_join = other.slot.owner == leader.slot.owner or other.slot.owner not in owners
            fits = may_join and len(other.tokens) <= room and self._wants_token(other)
            if fits and self._contexts.enlist(other.slot):
                batch.append(other)
                owners.add(other.slot.owner)
                room -= len(other.tokens)
        if len(batch) < TILE_TOKENS:  # two or three rows take as long together as apart
            return False
        rows = self._cache.read_batch(batch)
        for row, reply in enumerate(rows):
            reply.add([reply.sample(row)])
        return leader in rows

    def _wants_token(self, reply: ReplySequence) -> bool:
        ended = len(reply.tokens) >= reply.max_tokens or self._model.ends_reply(reply.tokens[-1])
        return not ended and len(reply.pending) < BURST_TOKENS


class LocalChat:
    """A `ChatModel` on llama.cpp."""

    is_local = True

    def __init__(
        self,
        path: Path,
        scheduler: Scheduler,
        context_tokens: int,
        threads: int,
        speculation: Speculation = "sampled",
        instructions: str = "",
    ) -> None:
        """Load the model. `instructions` are the server's own, which are cached for all owners."""
        self._scheduler = scheduler
        self._speculation = speculation
        self._rates = AcceptanceRates()
        self._model = Llama(path, context_tokens, threads)
        self._template = ChatTemplate(self._model)
        opening = [Message("system", instructions), Message("user", "")]
        public = self._template.tokens(opening, unfinished=True)
        self._cache = PrefixCache(self._model, public, scheduler.lanes.count)
        self._contexts = ContextPool(self._model, self._cache, scheduler, threads)
        self._batcher = ContinuousBatcher(self._model, self._cache, self._contexts)
        self._follow_up: asyncio.Task[None] | None = None
        self._reply_count = 0
        self.context_tokens = self._model.context_tokens
        self.calls_tools = self._template.has_tools

    def count_tokens(self, text: str) -> int:
        return len(self._model.tokenize(text[: MAX_CHARACTERS_PER_TOKEN * self.context_tokens]))

    async def prefill(
        self, messages: Sequence[Message], urgency: Urgency, tools: Tools = NO_TOOLS
    ) -> None:
        slot = CacheSlot()
        await self._contexts.run(self._prefill_steps(messages, tools, slot), slot, urgency)

    async def read_for_all(self, instructions: str, tools: Tools) -> None:
        """Cache the opening of one of the server's own assistants, which all owners then share."""
        opening = [Message("system", instructions)] if instructions else []
        opening.append(Message("user", ""))
        with suppress(InputError):  # `reply` will report it
            self._cache.make_public(self._prompt(opening, tools, unfinished=True))
        await self.prefill(opening, Urgency.AHEAD, tools)

    async def confidence(self, messages: Sequence[Message], urgency: Priority) -> float | None:
        def likeliest(tokens: list[int]) -> Steps[tuple[int, float]]:
            yield from self._cache.read(tokens, slot, predict=1)
            return self._model.likeliest()

        def steps() -> Steps[float]:
            scores: list[float] = []
            with suppress(InputError), slot:
                tokens = self._prompt(messages, NO_TOOLS)
                while len(scores) < CONFIDENCE_TOKENS and len(tokens) < self.context_tokens:
                    token, score = yield from self._contexts.lend(likeliest(tokens), tokens, slot)
                    tokens.append(token)
                    scores.append(score)
                    if self._model.ends_reply(token):
                        break
                    yield
            if not scores:  # the prompt does not fit
                return 0
            return math.exp(sum(scores) / len(scores))

        slot = CacheSlot()
        return await self._contexts.run(steps(), slot, urgency)

    def reply(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority = Urgency.REQUEST,
        tools: Tools = NO_TOOLS,
    ) -> AsyncGenerator[str | Finish]:
        if self._template.only_calls and tools.specs and tools.choice == "auto":
            return self._call_or_answer(messages, sampling, urgency, tools)
        return self._reply(messages, sampling, urgency, tools)

    async def _call_or_answer(
        self, messages: Sequence[Message], sampling: Sampling, urgency: Priority, tools: Tools
    ) -> AsyncGenerator[str | Finish]:
        """Let a model that only calls or refuses make its calls, or else ask it for an answer."""
        if not _follows_result(messages):
            async with aclosing(self._reply(messages, sampling, urgency, tools)) as calling:
                first = await anext(calling)
            if isinstance(first, Finish) and first.calls:
                yield first
                return
        answering = self._reply(messages, sampling, urgency, replace(tools, choice="none"))
        async with aclosing(answering):
            async for piece in answering:
                yield piece

    async def _reply(
        self, messages: Sequence[Message], sampling: Sampling, urgency: Priority, tools: Tools
    ) -> AsyncGenerator[str | Finish]:
        self._reply_count += 1
        sampling = self._as_advised(sampling)
        tokens = await self._scheduler.call(partial(self._prompt, messages, tools), urgency)
        prompt_tokens = len(tokens)
        slot = CacheSlot()
        cached_tokens = self._cache.cached_length(tokens[:-1], slot)
        limit = min(sampling.max_tokens or self.context_tokens, self.context_tokens - prompt_tokens)
        offers_tools = bool(self.calls_tools and tools.specs)
        if offers_tools and tools.choice == "required":
            sampling = replace(sampling, grammar=call_grammar(tools.specs))
        decoder = ReplyDecoder(sampling.stop, takes_calls=offers_tools)
        lookup = PromptLookup(tokens, self._rates) if self._speculates(sampling, urgency) else None
        no_refusal = not self.calls_tools and _follows_result(messages)
        sequence = self._start_sequence(tokens, slot, sampling, limit, lookup, no_refusal)
        batches = self._model.rewinds and not self._must_be_reproducible(sampling)

        thoughts = ThoughtFilter()
        stops_loops = not sampling.grammar and bool(slot.dialogue or not sampling.max_tokens)
        written = ""
        ended = False
        with slot:
            await self._read_long_prompt(tokens, cached_tokens, slot, urgency)
            for index in range(limit):
                if index % BURST_TOKENS == 0:
                    queued_s = time.monotonic()
                token = await self._batcher.next_token(
                    sequence, urgency, queued_s, may_batch=batches and index > 0
                )
                if lookup:
                    lookup.add(token)
                if slot.dialogue and urgency_now(urgency) is Urgency.DRAFT:
                    slot.dialogue.drafted = sequence.tokens[prompt_tokens:]
                piece = decoder.add(self._model.piece(token))
                ended = decoder.stopped or self._model.ends_reply(token)
                is_last = ended or index == limit - 1
                if stops_loops and index % BURST_TOKENS == 0 and not is_last:
                    is_last = is_looping(tokens[prompt_tokens : prompt_tokens + index])
                piece = thoughts.add(piece + decoder.rest() if is_last else piece)
                if is_last:
                    piece += thoughts.rest(is_whole=ended)
                if piece:
                    written += piece
                    yield piece
                if is_last:
                    break

        calls = () if tools.choice == "none" else parse_calls(decoder.calls_text)
        if not (calls or sampling.grammar or messages[-1].unfinished):
            # The next prompt most likely goes on from here, so its opening is read now.
            following = [*messages, Message("assistant", written), Message("user", "")]
            prefill = self._prefill_follow_up(following, tools, slot, urgency, self._reply_count)
            self._follow_up = asyncio.create_task(prefill)
        yield Finish("stop" if ended else "length", prompt_tokens, index + 1, cached_tokens, calls)

    def close(self) -> None:
        self._model.close()

    def _start_sequence(
        self,
        tokens: list[int],
        slot: CacheSlot,
        sampling: Sampling,
        limit: int,
        lookup: PromptLookup | None,
        no_refusal: bool,
    ) -> ReplySequence:
        """Set up a reply of up to `limit` tokens, which are appended to the prompt's `tokens`."""
        prompt_tokens = len(tokens)
        max_tokens = prompt_tokens + limit
        sample = self._model.sampler(sampling)
        opening = [] if no_refusal else self._drafted_opening(slot, sampling)[: limit - 1]

        def step_alone() -> Steps[list[int]]:
            is_first = len(tokens) == prompt_tokens
            if lookup and not is_first:
                guess = lookup.guess(room=max_tokens - len(tokens) - 1)
                yield from self._cache.read(tokens[:-1], slot, predict=0)
                started_s = time.monotonic()
                picked = yield from self._cache.verify(tokens, guess, slot, sample)
                self._rates.timed(len(guess), time.monotonic() - started_s)
                return picked
            if opening and is_first:
                return (yield from self._cache.verify(tokens, opening, slot, sample))
            yield from self._cache.read(tokens, slot, predict=1)
            if no_refusal and is_first:
                self._model.rule_out([self._model.tokenize(word)[0] for word in REFUSING_OPENINGS])
            return [sample(-1)]

        return ReplySequence(tokens, slot, sample, max_tokens, step_alone)

    async def _read_long_prompt(
        self, tokens: list[int], cached_tokens: int, slot: CacheSlot, urgency: Priority
    ) -> None:
        """Read all but a prompt's last chunk, each as a job that yields to other callers' turns."""
        for end in range(cached_tokens + PROMPT_CHUNK_TOKENS, len(tokens), PROMPT_CHUNK_TOKENS):
            steps = self._read_ahead(tokens[:end], slot)
            await self._contexts.run(steps, slot, max(urgency_now(urgency), Urgency.CALL))

    async def _prefill_follow_up(
        self,
        messages: Sequence[Message],
        tools: Tools,
        slot: CacheSlot,
        after: Priority,
        replies: int,
    ) -> None:
        """Prefill the likely next prompt, unless another follows at once or overtakes it."""

        def steps() -> Steps[None]:
            with closing(self._prefill_steps(messages, tools, slot)) as reading:
                while not slot.dialogue or slot.dialogue.cache_slot is slot:
                    try:
                        next(reading)
                    except StopIteration:
                        return
                    yield

        if after is Urgency.REQUEST:
            await asyncio.sleep(FOLLOW_UP_PAUSE_S)
            if replies != self._reply_count:
                return
        with suppress(RuntimeError):  # the engine has closed meanwhile
            await self._contexts.run(steps(), slot, Urgency.AHEAD)

    def _prefill_steps(
        self, messages: Sequence[Message], tools: Tools, slot: CacheSlot
    ) -> Steps[None]:
        # A reply reads its prompt's last token again, for which this model would start afresh.
        if messages[-1].role == "assistant" and not self._model.rewinds:
            return
        with suppress(InputError), slot:  # `reply` will report it
            tokens = self._prompt(messages, tools, unfinished=True)
            yield from self._read_ahead(tokens, slot)

    def _read_ahead(self, tokens: Sequence[int], slot: CacheSlot) -> Steps[None]:
        return self._contexts.lend(self._cache.read(tokens, slot, predict=0), tokens, slot)

    def _as_advised(self, sampling: Sampling) -> Sampling:
        """Fill in the options that the model's makers advise. Greedy replies stay greedy."""
        if not (self._model.architecture.startswith("qwen3") and sampling.temperature):
            return sampling
        defaults = vars(Sampling())
        given = {name: value for name, value in vars(sampling).items() if value != defaults[name]}
        return replace(QWEN3_SAMPLING, **given)

    def _drafted_opening(self, slot: CacheSlot, sampling: Sampling) -> list[int]:
        """Return how this turn's last draft began, to verify in the pass that reads the prompt."""
        may_guess = self._model.rewinds and self._speculation != "off" and not sampling.grammar
        return slot.dialogue.drafted[:OPENING_TOKENS] if slot.dialogue and may_guess else []

    def _speculates(self, sampling: Sampling, urgency: Priority) -> bool:
        # A spoken reply, whose urgency is a function of its playback, is written faster than it is
        # said, and a wrong guess could hold up its first words.
        if callable(urgency) or urgency <= Urgency.TURN or not self._model.rewinds:
            return False
        return self._speculation != "off" and not self._must_be_reproducible(sampling)

    def _must_be_reproducible(self, sampling: Sampling) -> bool:
        """Whether the reply must come out the same each time, and so a token at a time, alone.

        llama.cpp rounds attention differently for several tokens, which moves logits by up to 0.7
        and so can turn a close choice.
        """
        repeats = sampling.temperature == 0 or sampling.seed is not None or sampling.grammar
        return bool(repeats) and self._speculation != "always"

    def _prompt(
        self, messages: Sequence[Message], tools: Tools, *, unfinished: bool = False
    ) -> list[int]:
        """Tokenise the messages, or raise `LimitError` if they leave no room for a reply."""
        limit = self.context_tokens
        characters = 0
        for message in messages:
            characters += len(message.content)
            characters += sum(len(call.name) + len(call.arguments) for call in message.calls)
        if characters <= MAX_CHARACTERS_PER_TOKEN * limit:
            tokens = self._template.tokens(messages, tools, unfinished=unfinished)
            if len(tokens) < limit:
                return tokens
        raise LimitError(
            f"The messages do not fit the model's context of {limit} tokens. "
            "Send fewer, or raise the context_tokens setting.",
            code="context_length_exceeded",
        )


def is_looping(tokens: Sequence[int]) -> bool:
    """Whether a reply's tokens end in a loop."""
    for period in range(1, len(tokens) // LOOP_REPEATS + 1):
        length = max(LOOP_REPEATS * period, LOOP_TOKENS)
        is_candidate = length <= len(tokens) and tokens[-1] == tokens[-1 - period]
        if is_candidate and tokens[-length:-period] == tokens[period - length :]:
            return True
    return False


def _follows_result(messages: Sequence[Message]) -> bool:
    """Whether the last message is a tool's result, or the user's words just after one."""
    roles = [message.role for message in messages[-2:]]
    return roles[-1] == "tool" or roles == ["tool", "user"]
