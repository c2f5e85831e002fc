"""Text translation: its speed beside other engines, what it keeps intact, and detection."""

import asyncio
import random
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import fxtranslate
import numpy as np

from benchmarks.corpora import CHAT, NEWS, chrf, news, short_messages
from benchmarks.processes import (
    LLM,
    T5,
    RunningServer,
    command,
    firefox_models,
    open_engine,
    pull_model,
    run_peer,
    serve,
    translation_only,
)
from benchmarks.run import Run, Unavailable, ms_since, percent, percentile, spread, timed
from quickturn import Engine
from quickturn.models.translator import SearchOptions, SourceSentence, TranslatorOutput
from quickturn.runtime.scheduler import Urgency
from tests.harness.parallel_text import ParallelTurn, read_turns
from tests.harness.seeded_text import SeededText, is_kept, seeded

# Takes English texts, and returns their translations and the milliseconds that they took.
TimedTranslator: TypeAlias = Callable[[list[str]], tuple[list[str], float]]

LONE_SENTENCES = 100
ROUNDS = 5
MESSAGE_PAUSE_S = 0.1
BULK_SENTENCES = 250
BULK_CLIENTS = 2  # so that work is always waiting
SHORT_WORDS = 3


@dataclass
class EngineTimes:
    """One engine's times for lone sentences, and its result for all the sentences at once."""

    lone_ms: list[float] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    sentences_per_s: float = 0.0


def t5(run: Run) -> None:
    """Translate with t5-small over HTTP, and with CTranslate2 in its own process."""
    sentences = run.sample(news(run), 10)
    references = run.sample(news(run, "de"), 10)
    with serve(**translation_only(T5, "de")) as server:
        engines: dict[str, TimedTranslator] = {
            "quickturn": lambda texts: timed(server.translate, texts, "de")
        }
        times = None
        with run.optional(), run_peer(run, "ctranslate2", model=T5, target="de") as peer:
            times = _time_engines(run, engines | {"CTranslate2": peer}, sentences)
        times = times or _time_engines(run, engines, sentences)
    scores = {name: chrf(each.outputs, references) for name, each in times.items()}
    for name, score in scores.items():
        run.figure(f"{name}: chrF", score)
    if "CTranslate2" in times:
        _report_speed_up(run, times["quickturn"], times["CTranslate2"], bulk_target=2)
        run.figure("chrF lost", scores["CTranslate2"] - scores["quickturn"], at_most=0.5)


def firefox(run: Run) -> None:
    """Translate with Firefox's tiny model through `Engine`, and with fxtranslate."""
    folder = firefox_models(run)
    peer = _load_fxtranslate(folder)
    with open_engine(**translation_only(folder, "pt")) as engine:

        def ours(texts: list[str]) -> list[str]:
            return [done.text for done in engine.translate(texts, source="en", to="pt")]

        def theirs(texts: list[str]) -> list[str]:
            return [peer.translate(text) for text in texts]

        engines: dict[str, TimedTranslator] = {
            "quickturn": lambda texts: timed(ours, texts),
            "fxtranslate": lambda texts: timed(theirs, texts),
        }
        times = _time_engines(run, engines, run.sample(news(run), 10))
    _report_speed_up(run, times["quickturn"], times["fxtranslate"], bulk_target=5)
    likeness = chrf(times["quickturn"].outputs, times["fxtranslate"].outputs)
    run.figure("chrF against fxtranslate's output", likeness, at_least=90)


def _load_fxtranslate(folder: Path) -> fxtranslate.Translator:
    model = next(folder.rglob("model.enpt.*.bin"), None)
    if not model:
        raise Unavailable(f"{folder} has no model from English to Portuguese")
    vocabulary = next(model.parent.glob("vocab.*.spm")).read_bytes()
    shortlist = next(model.parent.glob("lex.*.bin")).read_bytes()
    return fxtranslate.Translator(model.read_bytes(), vocabulary, vocabulary, shortlist)


def _time_engines(
    run: Run, engines: dict[str, TimedTranslator], sentences: list[str]
) -> dict[str, EngineTimes]:
    """Time and print lone sentences, and then all at once.

    The engines take turns, so that a drift in the machine's speed falls on all of them.
    """
    times = {name: EngineTimes() for name in engines}
    lone = spread(sentences, LONE_SENTENCES)
    for translate in engines.values():
        translate(sentences[:2])
    for first in range(ROUNDS):
        for name, translate in engines.items():
            times[name].lone_ms += [translate([text])[1] for text in lone[first::ROUNDS]]
    for name, translate in engines.items():
        times[name].outputs, bulk_ms = translate(sentences)
        times[name].sentences_per_s = 1000 * len(sentences) / bulk_ms
        run.figure(f"{name}: one sentence, p50, ms", percentile(times[name].lone_ms, 50))
        run.figure(f"{name}: sentences a second", times[name].sentences_per_s)
    return times


def _report_speed_up(run: Run, ours: EngineTimes, theirs: EngineTimes, bulk_target: int) -> None:
    lone = percentile(theirs.lone_ms, 50) / percentile(ours.lone_ms, 50)
    bulk = ours.sentences_per_s / theirs.sentences_per_s
    run.figure("Times faster for one sentence", lone, at_least=2)
    run.figure("Times faster for all at once", bulk, at_least=bulk_target)


def lanes(run: Run) -> None:
    """Time short messages over HTTP, on an idle server and while bulk requests fill it."""
    run.heading("t5-small")
    with run.optional():
        _measure_lanes(run, T5, "de")
    run.heading("Firefox tiny")
    _measure_lanes(run, firefox_models(run), "pt")


def message_latency_ms(server: RunningServer, message: str, target: str) -> float:
    """Pause as a person would between messages, and then time one translation."""
    time.sleep(MESSAGE_PAUSE_S)
    return timed(server.translate, message, target)[1]


def _measure_lanes(run: Run, model: str | Path, target: str) -> None:
    messages = spread(short_messages(run), run.size(100, 5))
    sentences = news(run)
    finished = threading.Event()
    with serve(**translation_only(model, target)) as server, ThreadPoolExecutor() as threads:

        def send_bulk(client: int) -> int:
            texts = sentences[client::BULK_CLIENTS][: run.size(BULK_SENTENCES, 10)]
            count = 0
            while not finished.is_set():
                count += len(server.translate(texts, target))
            return count

        server.translate(messages[:2], target)
        idle_ms = [message_latency_ms(server, message, target) for message in messages]
        started_s = time.perf_counter()
        counts = threads.map(send_bulk, range(BULK_CLIENTS))
        try:
            busy_ms = [message_latency_ms(server, message, target) for message in messages]
        finally:
            finished.set()
        bulk_rate = sum(counts) / (time.perf_counter() - started_s)
    run.percentiles("Idle", idle_ms)
    run.percentiles("Under bulk work", busy_ms, p95=2 * percentile(idle_ms, 95))
    run.figure("Bulk sentences a second", bulk_rate)


def int8(run: Run) -> None:
    """Print `quickturn models compare` for t5-small. It fails if int8 loses over 0.5 chrF."""
    pull_model(T5)
    lines = [f"{en}\t{de}" for en, de in zip(news(run), news(run, "de"), strict=True)]
    if run.quick:  # without references nothing is judged
        lines = news(run)[:10]
    with TemporaryDirectory() as folder:
        sample = Path(folder, "news.tsv")
        sample.write_text("\n".join(lines), encoding="utf-8")
        print(command("models", "compare", T5, sample, "--from", "en", "--to", "de"), flush=True)


def protection(run: Run) -> None:
    """Put numbers, links, ids, placeholders and emoji into chat turns, and count the survivors."""
    turns = run.sample(read_turns(run.path(CHAT)), 10)
    texts = [turn.texts["en"] for turn in turns]
    run.heading("t5-small, to German")
    with run.optional(), open_engine(only="translate", translator=T5) as engine:
        _measure_seeded(run, engine, texts, "de")
        _measure_untouched(run, engine, turns, "de")
    run.heading("Firefox tiny, to Portuguese")
    with (
        run.optional(),
        open_engine(only="translate", translator=str(firefox_models(run))) as engine,
    ):
        _measure_seeded(run, engine, texts, "pt")
        _measure_untouched(run, engine, turns, "pt")
    run.heading("SmolLM2-360M, to French")
    with open_engine(only="translate", translator=LLM) as engine:
        _measure_seeded(run, engine, texts[::60], "fr")


def _measure_seeded(run: Run, engine: Engine, texts: list[str], target: str) -> None:
    chance = random.Random(3)
    cases = [seeded(text, chance) for text in texts]
    sources = [case.text for case in cases]
    ours = engine.translate(sources, to=target, source="en", cache=False)
    outputs = [translation.text for translation in ours]
    kept = _kept_by_kind(cases, outputs)
    run.figure("Items put in", len(kept["all"]))
    run.figure("Kept by quickturn, %", percent(kept["all"]), at_least=100)
    for case, output in zip(cases, outputs, strict=True):
        if not all(_kept_by_kind([case], [output])["all"]):
            print(f"    Lost something: {case.text!r} -> {output!r}", flush=True)

    bare = [output.text for output in asyncio.run(bare_model(engine, sources, target))]
    for kind, flags in sorted(_kept_by_kind(cases, bare).items()):
        run.figure(f"Kept by the bare model, {kind}, %", percent(flags))
    unchanged = [output == source for output, source in zip(outputs, sources, strict=True)]
    run.figure("Seeded turns repaired, %", percent([each.repaired for each in ours]))
    run.figure("Seeded turns that came back unchanged, %", percent(unchanged))


def _kept_by_kind(cases: Sequence[SeededText], outputs: Sequence[str]) -> dict[str, list[bool]]:
    """Tell for each item whether it was kept, under its own kind and under "all"."""
    kept = defaultdict(list)
    for case, output in zip(cases, outputs, strict=True):
        for kind, item in case.items:
            survived = is_kept(kind, item, case.text, output)
            kept[kind].append(survived)
            kept["all"].append(survived)
    return kept


def _measure_untouched(run: Run, engine: Engine, turns: list[ParallelTurn], target: str) -> None:
    texts = [turn.texts["en"] for turn in turns]
    ours = engine.translate(texts, to=target, source="en", cache=False)
    run.figure("Untouched turns repaired, %", percent([each.repaired for each in ours]))
    if target not in turns[0].texts:
        return
    bare = asyncio.run(bare_model(engine, texts, target))
    # Splitting alone raises chrF, which could hide a loss. Turns of one sentence show the rest.
    single = [index for index, text in enumerate(texts) if not re.search(r"[.!?]\s", text)]
    for title, chosen in ("turns", range(len(texts))), ("turns of one sentence", single):
        references = [turns[index].texts[target] for index in chosen]
        bare_score = chrf([bare[index].text for index in chosen], references)
        our_score = chrf([ours[index].text for index in chosen], references)
        run.figure(f"chrF of the bare model, {len(chosen)} {title}", bare_score)
        run.figure("chrF of quickturn, the same", our_score, at_least=bare_score - 0.5)


async def bare_model(
    engine: Engine, texts: Sequence[str], target: str, *, source: str = "en", score: bool = False
) -> list[TranslatorOutput]:
    """Translate with no splitting, protection or repair."""
    model = await engine.models.translator(source, target)
    sources = [SourceSentence(text) for text in texts]
    return await model.translate(sources, Urgency.BULK, SearchOptions(score=score))


def detection(run: Run) -> None:
    """Detect the language of chat messages and news, alone and after the speaker's earlier ones."""

    async def measure(engine: Engine) -> None:
        started_s = time.perf_counter()
        await engine.translation.detect("the first call loads the model")
        run.figure("The first call, ms", ms_since(started_s))
        for corpus in CHAT, NEWS:
            turns = run.sample(read_turns(run.path(corpus)), 20)
            run.heading(f"{corpus}, alone")
            await _measure_detection(run, engine, turns, in_conversation=False)
            run.heading(f"{corpus}, with the speaker's earlier messages")
            await _measure_detection(run, engine, turns, in_conversation=True)

    with open_engine(translator=T5) as engine:  # its languages count as likelier
        asyncio.run(measure(engine))


async def _measure_detection(
    run: Run, engine: Engine, turns: list[ParallelTurn], *, in_conversation: bool
) -> None:
    right = []
    right_when_short = []
    started_s = time.perf_counter()
    for turn in turns:
        for language, text in turn.texts.items():
            # Each language is one speaker's side of the conversation.
            speaker = f"{turn.conversation} {language}" if in_conversation else None
            found = await engine.translation.detect(text, conversation=speaker)
            right.append(found[0].language.partition("-")[0] == language)
            if language != "zh" and len(text.split()) <= SHORT_WORDS:
                right_when_short.append(right[-1])
    run.figure("A detection, ms", ms_since(started_s) / len(right))
    run.figure(f"Right, % of {len(right)}", percent(right))
    if right_when_short:
        name = f"Right, % of the {len(right_when_short)} of {SHORT_WORDS} words or fewer"
        run.figure(name, percent(right_when_short))


def confidence(run: Run) -> None:
    """Score t5-small's sentences in quarters, from its least confident to its most."""
    count = run.size(200, 8)
    references = spread(news(run, "de"), count)
    with open_engine(translator=T5) as engine:
        outputs = asyncio.run(bare_model(engine, spread(news(run), count), "de", score=True))
    confidences = [output.confidence or 0 for output in outputs]
    for quarter in np.array_split(np.argsort(confidences), 4):
        score = chrf([outputs[i].text for i in quarter], [references[i] for i in quarter])
        run.figure(f"Confidence up to {confidences[quarter[-1]]:.2f}: chrF", score)
