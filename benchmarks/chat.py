"""The local chat model: typed chat over HTTP, speculative decoding, and a distilled model."""

import asyncio
import json
import math
import random
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam

from benchmarks.caller import INSTRUCTIONS, REPLY_TOKENS
from benchmarks.corpora import NEWS, chat_messages, read_table, recordings
from benchmarks.processes import LLM, QUICKTURN, VOICE_AGENT, open_engine, serve
from benchmarks.run import Run, Unavailable, ms_since, percentile, timed
from quickturn import Engine
from tests.harness.realtime_client import RealtimeClient, over_socket

TURNS_PER_CONVERSATION = 10
TYPING_S = 0.5
# The gaps between keys, Enter included, are log-normal. This median is 70 words a minute.
KEY_GAP_S = 0.17
KEY_GAP_SIGMA = 0.5
TYPED_QUESTIONS = 30

PASSAGE_WORDS = 45
SPECULATION_TASKS = {
    "Correcting": "Fix the spelling of this text, and change nothing else:\n\n{}",
    "Commenting": "{}\n\nWhat do you think of this news?",
}

PROOFREADING_PROMPT = 'Add capitals and punctuation: "{}"'
PROOFREADING_EXAMPLES = {
    "hi can i pay by card": "Hi, can I pay by card?",
    "ok thanks see you on monday": "OK, thanks. See you on Monday.",
    "sure what size do you need": "Sure, what size do you need?",
}


def typed_chat(run: Run) -> None:
    """Time the tokens of replies in ongoing conversations. First turns are not counted."""
    questions = run.sample([clip.text for clip in recordings(run, "questions")], 3)
    replies = []
    with serve(**VOICE_AGENT) as server, OpenAI(base_url=f"{server.url}/v1", api_key="-") as client:
        for start in range(0, len(questions), TURNS_PER_CONVERSATION):
            replies += converse(client, questions[start : start + TURNS_PER_CONVERSATION])[1:]
    gaps_ms = [ms for reply in replies for ms in reply[1:]]
    run.percentiles("First token", [reply[0] for reply in replies], p95=200)
    run.figure("Tokens a second", 1000 * len(gaps_ms) / sum(gaps_ms), at_least=20)
    run.figure("Gap between tokens: p99, ms", percentile(gaps_ms, 99), at_most=50)


def converse(client: OpenAI, questions: Sequence[str]) -> list[list[float]]:
    """Ask the questions in one conversation. Return the milliseconds before each reply's tokens."""
    messages: list[ChatCompletionMessageParam] = [{"role": "system", "content": INSTRUCTIONS}]
    replies = []
    for question in questions:
        time.sleep(TYPING_S)
        messages.append({"role": "user", "content": question})
        moments_s = [time.perf_counter()]
        text = ""
        for chunk in client.chat.completions.create(
            model="local", messages=messages, max_tokens=REPLY_TOKENS, stream=True
        ):
            if piece := chunk.choices[0].delta.content:
                moments_s.append(time.perf_counter())
                text += piece
        messages.append({"role": "assistant", "content": text})
        replies.append((np.diff(moments_s) * 1000).tolist())
    return replies


def while_typing(run: Run) -> None:
    """Time the first token after Enter on a socket, with and without `quickturn.typing` events."""
    questions = [clip.text for clip in recordings(run, "questions")][: run.size(TYPED_QUESTIONS, 1)]
    # Half are typed as many people do, with no mark that shows their end.
    questions[1::2] = [question.lower().rstrip(".?!") for question in questions[1::2]]
    with serve(**VOICE_AGENT) as server:
        whole_ms = asyncio.run(_first_tokens_ms(server.realtime_url, questions, by_key=False))
    with serve(**VOICE_AGENT) as server:  # a new one, which has none of these prompts cached
        by_key_ms = asyncio.run(_first_tokens_ms(server.realtime_url, questions, by_key=True))
    run.percentiles("First token, sent whole", whole_ms)
    run.percentiles("First token, read while typed", by_key_ms, p95=80)


async def _first_tokens_ms(url: str, questions: Sequence[str], *, by_key: bool) -> list[float]:
    session = {"type": "realtime", "output_modalities": ["text"], "max_output_tokens": REPLY_TOKENS}
    chance = random.Random(0)
    waits_ms = []
    for start in range(0, len(questions), TURNS_PER_CONVERSATION):
        async with over_socket(url) as client:
            await client.send("session.update", session=session)
            for question in questions[start : start + TURNS_PER_CONVERSATION]:
                await asyncio.sleep(TYPING_S)
                if by_key:
                    await _type(client, question, chance)
                entered_s = time.perf_counter()
                await client.send_text(question)
                await client.send("response.create")
                await client.receive_until("response.output_text.delta")
                waits_ms.append(ms_since(entered_s))
                await client.receive_until("response.done")
    return waits_ms


async def _type(client: RealtimeClient, text: str, chance: random.Random) -> None:
    for length in range(1, len(text) + 1):
        await client.send("quickturn.typing", text=text[:length])
        await asyncio.sleep(chance.lognormvariate(math.log(KEY_GAP_S), KEY_GAP_SIGMA))


def speculation(run: Run) -> None:
    """Write replies that quote their prompt, and replies that do not, with and without guessing."""
    articles = defaultdict(list)
    for row in read_table(run.path(NEWS)):
        articles[row["document"]].append(row["en"])
    passages = []
    for _headline, *body in list(articles.values())[: run.size(8, 1)]:
        passages.append(" ".join(" ".join(body).split()[:PASSAGE_WORDS]))

    # Greedy, so that both write the same replies unless speculation changes one.
    with (
        open_engine(llm=LLM, temperature=0, speculation="off") as plain_engine,
        open_engine(llm=LLM, temperature=0, speculation="always") as guessing_engine,
    ):
        for task, template in SPECULATION_TASKS.items():
            plain = []
            guessed = []
            for passage in passages:
                plain.append(_timed_reply(plain_engine, template.format(passage)))
                guessed.append(_timed_reply(guessing_engine, template.format(passage)))
            same = sum(one[0] == other[0] for one, other in zip(plain, guessed, strict=True))
            run.heading(task)
            run.figure("Tokens a second, off", _token_rate(plain))
            run.figure("The same, always", _token_rate(guessed), at_least=0.95 * _token_rate(plain))
            run.figure(f"Replies that are the same, of {len(passages)}", same)


def _timed_reply(engine: Engine, question: str) -> tuple[list[str], float]:
    """Return a reply's pieces, and the milliseconds that all but the first took."""
    reply = engine.chat([{"role": "user", "content": question}], max_tokens=64)
    first = next(reply)
    rest, took_ms = timed(lambda: list(reply))
    time.sleep(0.5)  # the model reads the reply ahead of the next turn
    return [first, *rest], took_ms


def _token_rate(replies: Sequence[tuple[list[str], float]]) -> float:
    return 1000 * sum(len(pieces) - 1 for pieces, _ in replies) / sum(ms for _, ms in replies)


def distill(run: Run) -> None:
    """Run `quickturn distill` on a narrow task: tidying chat messages as the teacher does."""
    if not find_spec("torch"):
        raise Unavailable("it needs PyTorch, which is the distill extra")
    typed = (text.lower().replace(",", "").rstrip(".?!") for text in chat_messages(run))
    texts = [text for text in dict.fromkeys(typed) if 3 <= len(text.split()) <= 16]
    with TemporaryDirectory() as name:
        log = Path(name, "teacher.jsonl")
        folder = Path(name, "run")
        _write_teacher_log(log, texts[: run.size(500, 55)])
        arguments = [*QUICKTURN, "distill", str(folder), "--log", str(log), "--teacher", LLM]
        arguments += run.size([], ["--epochs", "1"])
        # The command prints the comparison. Its status is 1 if the model does not pass.
        _, took_ms = timed(subprocess.run, arguments)
        verdict = json.loads((folder / "verdict.json").read_bytes())
    sooner = verdict["teacher"]["wait_ms"]["p50"] / verdict["tuned"]["wait_ms"]["p50"]
    run.figure("The whole command, minutes", took_ms / 60_000, at_most=30)
    run.figure("Held-out gap closed, %", 100 * (verdict["gap_closed"] or 0), at_least=50)
    run.figure("First token, p50: times sooner than the teacher's", sooner, at_least=2)


def _write_teacher_log(log: Path, texts: Sequence[str]) -> None:
    """Write the teacher's replies, as a gateway would log them."""
    opening = [{"role": "system", "content": "You are a proofreader."}]
    for text, tidied in PROOFREADING_EXAMPLES.items():
        opening.append({"role": "user", "content": PROOFREADING_PROMPT.format(text)})
        opening.append({"role": "assistant", "content": tidied})
    with log.open("w", encoding="utf-8") as file, open_engine(llm=LLM, temperature=0) as engine:
        for text in texts:
            messages = [*opening, {"role": "user", "content": PROOFREADING_PROMPT.format(text)}]
            reply = {"role": "assistant", "content": "".join(engine.chat(messages, max_tokens=48))}
            choices = [{"message": reply}]
            line = {"request": {"messages": messages}, "response": {"choices": choices}}
            print(json.dumps(line), file=file)
