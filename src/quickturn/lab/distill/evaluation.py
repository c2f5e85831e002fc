"""Asks the teacher, the untuned and the tuned model the held-out examples, and compares them.

Each model answers and is timed as it would be when served.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import SecretStr, ValidationError
from sacrebleu import CHRF

from quickturn.lab.distill.examples import Example
from quickturn.lab.statistics import Estimate, Summary, mean, summarise
from quickturn.models.chat import ChatModel, Sampling
from quickturn.models.masking import Mask
from quickturn.models.pairs import is_url
from quickturn.models.registry import ModelRegistry, public_id
from quickturn.models.translator import Pair, SourceSentence, Translator
from quickturn.routing.remote import Remote
from quickturn.routing.router import Router
from quickturn.runtime.errors import InputError
from quickturn.runtime.lanes import Lanes
from quickturn.runtime.remotes import RemoteServer
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.settings import Settings

MIN_GAP_CLOSED = 0.5


@dataclass(frozen=True)
class Answer:
    """One model's answer to one example, and how long it took."""

    text: str
    wait_ms: float | None  # for the first token of a reply, or the whole of a translation
    total_ms: float | None = None


@dataclass(frozen=True)
class Answers:
    """One model's answers so far, in the order of the held-out examples."""

    model: str
    answers: list[Answer]


@dataclass(frozen=True)
class ComparedModel:
    """A model to ask, local or remote."""

    label: str  # it is shown and stored, so it holds no secret
    settings: Settings  # which name it as the chat model and as the translator, or as the remote
    is_remote: bool = False

    @classmethod
    def local(cls, label: str, name: str | Path, settings: Settings) -> Self:
        """Use a model's id or file."""
        return cls(label, settings.model_copy(update={"llm": str(name), "translator": str(name)}))

    @classmethod
    def teacher(cls, name: str | None, model: str | None, settings: Settings) -> Self | None:
        """Use `--teacher`: a remote in the settings, a URL, a local model, or nothing.

        A key goes only to the server that it was set for.
        """
        for server in settings.remote:
            if name in (server.label, server.url.get_secret_value()):
                return cls._remote(server, model, settings)
        if name and is_url(name):
            key = settings.teacher_api_key
            if name == settings.llm:
                model = model or settings.llm_model
                key = key or settings.llm_api_key
            try:
                server = RemoteServer(url=SecretStr(name))
            except ValidationError:
                raise InputError("Bad --teacher: it is not a valid address.") from None
            settings = settings.model_copy(update={"remote_api_key": key, "remote_model": None})
            return cls._remote(server, model, settings)
        if model:
            raise InputError("--teacher-model needs a URL or a remote's name as --teacher.")
        return cls.local(public_id(name), name, settings) if name else None

    @classmethod
    def _remote(cls, server: RemoteServer, model: str | None, settings: Settings) -> Self:
        server = server.model_copy(update={"model": model or server.model})
        label = f"{server.model} at {server.label}" if server.model else server.label
        only_this = {"remote": (server,), "rules": (), "record_remote": False}
        return cls(label, settings.model_copy(update=only_this), is_remote=True)


def ask(
    model: ComparedModel,
    pair: Pair | None,
    warm_up: Example,
    examples: Sequence[Example],
    answered: Callable[[Answer], None],
) -> None:
    """Ask `warm_up` and then each example in turn, passing each example's answer to `answered`."""
    scheduler = Scheduler(Lanes.divide(model.settings.threads, count=1))
    models = ModelRegistry(model.settings, scheduler)

    async def ask_all() -> None:
        async with AsyncExitStack() as stack:
            answer = partial(_answer_locally, models, pair)
            if model.is_remote:
                (remote,) = Router(models).remotes
                stack.push_async_callback(remote.endpoint.connection.close)
                await remote.endpoint.identify()
                if not (pair or remote.endpoint.chats):
                    raise InputError(f"{model.label} only translates, so it cannot teach chat.")
                answer = partial(_answer_remotely, remote, pair)
            await answer(warm_up)
            for example in examples:
                answered(await answer(example))

    # The scheduler stops first, since one of its jobs may be using a model.
    with closing(models), closing(scheduler):
        asyncio.run(ask_all())


async def _answer_locally(models: ModelRegistry, pair: Pair | None, example: Example) -> Answer:
    if pair:
        return await _time_translation(await models.translator(*pair), example)
    return await _time_reply(await models.chat(), example)


async def _answer_remotely(remote: Remote, pair: Pair | None, example: Example) -> Answer:
    """Ask a remote, masking private details as a served request would."""
    mask = Mask(example.texts, remote.masking)
    example = example.rewritten(mask.hide)
    if pair:
        answer = await _time_translation(remote.endpoint.translator(pair), example)
    else:
        answer = await _time_reply(remote.endpoint.chat, example)
    return replace(answer, text=mask.restore(answer.text))


async def _time_reply(chat: ChatModel, example: Example) -> Answer:
    sampling = Sampling(max_tokens=32 + 2 * chat.count_tokens(example.reply))
    text = ""
    first_s = None
    started_s = time.perf_counter()
    async with aclosing(chat.reply(example.messages, sampling)) as pieces:
        async for piece in pieces:
            first_s = first_s or time.perf_counter()
            if isinstance(piece, str):
                text += piece
    ended_s = time.perf_counter()
    wait_ms = 1000 * ((first_s or ended_s) - started_s)
    return Answer(text.strip(), wait_ms, 1000 * (ended_s - started_s))


async def _time_translation(translator: Translator, example: Example) -> Answer:
    sentence = SourceSentence(example.messages[-1].content)
    started_s = time.perf_counter()
    (output,) = await translator.translate([sentence], Urgency.REQUEST)
    took_ms = 1000 * (time.perf_counter() - started_s)
    return Answer(output.text, took_ms, took_ms)


@dataclass(frozen=True)
class ModelScore:
    """One model's quality and speed on the held-out examples."""

    model: str
    chrf: float  # the mean over the examples
    same: float  # the share of answers that equal the held-out reply
    wait_ms: Summary | None
    total_ms: Summary | None


@dataclass(frozen=True)
class DistillVerdict:
    """Whether the tuned model has earned any traffic. It has if `failures` is empty."""

    teacher: ModelScore
    untuned: ModelScore
    tuned: ModelScore
    gain: Estimate  # in chrF, over the untuned model
    gap_closed: float | None  # None where the untuned model is as good as the teacher
    failures: list[str]
    version: Literal[1] = 1


def judge(
    references: Sequence[str], teacher: Answers, untuned: Answers, tuned: Answers
) -> DistillVerdict:
    """Score the three models' answers against the held-out replies."""
    teacher_score, _ = _score(teacher, references)
    untuned_score, untuned_chrf = _score(untuned, references)
    tuned_score, tuned_chrf = _score(tuned, references)
    gain = mean(tuned_chrf - untuned_chrf)
    gap = teacher_score.chrf - untuned_score.chrf
    gap_closed = gain.value / gap if gap > 0 else None
    failures = []
    if gain.low <= 0:
        failures.append("it is not clearly better than the untuned model")
    if gap_closed is not None and gap_closed < MIN_GAP_CLOSED:
        failures.append(f"it closes less than {MIN_GAP_CLOSED:.0%} of the gap to its teacher")
    if gain.value < gap and _is_slower(tuned_score, teacher_score):
        failures.append("it is both worse and slower than its teacher")
    return DistillVerdict(teacher_score, untuned_score, tuned_score, gain, gap_closed, failures)


def _is_slower(model: ModelScore, other: ModelScore) -> bool:
    return bool(model.wait_ms and other.wait_ms and model.wait_ms.p50 > other.wait_ms.p50)


def _score(given: Answers, references: Sequence[str]) -> tuple[ModelScore, NDArray[np.float64]]:
    """Return a model's score, and the chrF of each of its answers."""
    metric = CHRF()
    chrf = []
    is_same = []
    for answer, reference in zip(given.answers, references, strict=True):
        chrf.append(metric.sentence_score(answer.text, [reference]).score)
        is_same.append(answer.text == reference)
    score = ModelScore(
        model=given.model,
        chrf=float(np.mean(chrf)),
        same=float(np.mean(is_same)),
        wait_ms=summarise([each.wait_ms for each in given.answers if each.wait_ms is not None]),
        total_ms=summarise([each.total_ms for each in given.answers if each.total_ms is not None]),
    )
    return score, np.array(chrf)
