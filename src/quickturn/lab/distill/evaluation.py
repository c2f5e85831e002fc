"""Compares the tuned model with the untuned one and the teacher."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import SecretStr, ValidationError
from sacrebleu import CHRF

from quickturn.lab.distill.examples import Example
from quickturn.lab.statistics import Estimate, Summary, mean, summarise
from quickturn.models.chat import ChatModel, Sampling
from quickturn.models.loader import public_id
from quickturn.models.pairs import is_url
from quickturn.models.registry import ModelRegistry
from quickturn.models.translator import Pair, SourceSentence, Translator
from quickturn.routing.masking import Mask
from quickturn.routing.router import Router
from quickturn.runtime.errors import InputError
from quickturn.runtime.remotes import RemoteServer
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.settings import Settings


@dataclass(frozen=True)
class Answer:
    text: str
    wait_ms: float | None  # for the first token of a reply, or the whole of a translation
    total_ms: float | None = None


@dataclass(frozen=True)
class Answers:
    model: str
    answers: list[Answer]


@dataclass(frozen=True)
class ComparedModel:
    label: str  # it is shown and stored, so it holds no secret
    settings: Settings  # which name it as the chat model and as the translator, or as the remote
    is_remote: bool = False

    @classmethod
    def local(cls, label: str, name: str | Path, settings: Settings) -> Self:
        return cls(label, settings.model_copy(update={"llm": str(name), "translator": str(name)}))

    @classmethod
    def teacher(cls, name: str | None, model: str | None, settings: Settings) -> Self | None:
        """A key goes only to the server that it was set for."""
        update: dict[str, object] = {"rules": (), "record_remote": False}
        known = [r for r in settings.remote if name in (r.label, r.url.get_secret_value())]
        if name and is_url(name) and not known:
            key = settings.teacher_api_key
            if name == settings.llm:
                model, key = model or settings.llm_model, key or settings.llm_api_key
            try:
                known = [RemoteServer(url=SecretStr(name))]
            except ValidationError:
                raise InputError("Bad --teacher: it is not a valid address.") from None
            update |= {"remote_api_key": key, "remote_model": None}
        if known:
            server = known[0].model_copy(update={"model": model or known[0].model})
            label = f"{server.model} at {server.label}" if server.model else server.label
            return cls(label, settings.model_copy(update=update | {"remote": (server,)}), True)
        if model:
            raise InputError("--teacher-model needs a URL or a remote's name as --teacher.")
        return cls.local(public_id(name), name, settings) if name else None


def ask(
    model: ComparedModel,
    pair: Pair | None,
    warm_up: Example,
    examples: Sequence[Example],
    answered: Callable[[Answer], None],
) -> None:
    async def in_turn(answer: Callable[[Example], Awaitable[Answer]]) -> None:
        await answer(warm_up)
        for example in examples:
            answered(await answer(example))

    async def of_local(example: Example) -> Answer:
        if pair:
            return await _translation(await models.translator(*pair), example)
        return await _reply(await models.chat(), example)

    async def of_remote() -> None:
        (remote,) = Router(models).remotes

        async def answer(example: Example) -> Answer:
            mask = Mask(example.texts)
            example = example.rewritten(mask.hide) if remote.masks else example
            if pair:
                given = await _translation(remote.endpoint.translator(pair), example)
            else:
                given = await _reply(remote.endpoint.chat, example)
            return replace(given, text=mask.restore(given.text))

        try:
            await remote.endpoint.identify()
            if not (pair or remote.endpoint.chats):
                raise InputError(f"{model.label} only translates, so it cannot teach chat.")
            await in_turn(answer)
        finally:
            await remote.endpoint.connection.close()

    models = ModelRegistry(model.settings, scheduler := Scheduler())
    with closing(models), closing(scheduler):  # which stops first: a job may be using a model
        asyncio.run(of_remote() if model.is_remote else in_turn(of_local))


async def _reply(chat: ChatModel, example: Example) -> Answer:
    sampling = Sampling(max_tokens=32 + 2 * chat.count_tokens(example.reply))
    text, started_s, first_s = "", time.perf_counter(), None
    async with aclosing(chat.reply(example.messages, sampling)) as pieces:
        async for piece in pieces:
            first_s = first_s or time.perf_counter()
            text += piece if isinstance(piece, str) else ""
    ended_s = time.perf_counter()
    return Answer(
        text.strip(), 1000 * ((first_s or ended_s) - started_s), 1000 * (ended_s - started_s)
    )


async def _translation(translator: Translator, example: Example) -> Answer:
    started_s = time.perf_counter()
    (output,) = await translator.translate(
        [SourceSentence(example.messages[-1].content)], Urgency.REQUEST
    )
    took_ms = 1000 * (time.perf_counter() - started_s)
    return Answer(output.text, took_ms, took_ms)


MIN_GAP_CLOSED = 0.5


@dataclass(frozen=True)
class ModelScore:
    model: str
    chrf: float  # the mean over the held-out examples
    same: float  # the share of answers that equal the held-out reply
    wait_ms: Summary | None
    total_ms: Summary | None


@dataclass(frozen=True)
class DistillVerdict:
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
    scores = [_scores(answers, references) for answers in (teacher, untuned, tuned)]
    top, before, after = (
        _standing(answers, references, score)
        for answers, score in zip((teacher, untuned, tuned), scores, strict=True)
    )
    gain, gap, failures = mean(scores[2] - scores[1]), top.chrf - before.chrf, []
    closed = gain.value / gap if gap > 0 else None
    if gain.low <= 0:
        failures.append("it is not clearly better than the untuned model")
    if closed is not None and closed < MIN_GAP_CLOSED:
        failures.append(f"it closes less than {MIN_GAP_CLOSED:.0%} of the gap to its teacher")
    if top.wait_ms and after.wait_ms and after.wait_ms.p50 > top.wait_ms.p50 and gain.value < gap:
        failures.append("it is both worse and slower than its teacher")
    return DistillVerdict(top, before, after, gain, closed, failures)


def _scores(answers: Answers, references: Sequence[str]) -> NDArray[np.float64]:
    pairs, metric = zip(answers.answers, references, strict=True), CHRF()
    return np.array([metric.sentence_score(answer.text, [right]).score for answer, right in pairs])


def _standing(
    answers: Answers, references: Sequence[str], scores: NDArray[np.float64]
) -> ModelScore:
    given = answers.answers
    return ModelScore(
        answers.model,
        float(scores.mean()),
        float(np.mean([a.text == right for a, right in zip(given, references, strict=True)])),
        summarise([a.wait_ms for a in given if a.wait_ms is not None]),
        summarise([a.total_ms for a in given if a.total_ms is not None]),
    )
