"""What keeps a task right: telling a yes, a false claim, and a question without an answer.

Each is measured on lines that were held out in development.
"""

import asyncio
import json
import re
import tomllib
import zlib
from collections.abc import Awaitable, Callable
from itertools import groupby, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.corpora import read_table
from benchmarks.processes import open_engine
from benchmarks.run import Run, percent
from quickturn import Assistant, Call, Engine, Faq
from quickturn.conversation.tools.answers import judge_answer
from quickturn.conversation.tools.claims import ClaimScreen
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.matching import embed_tool
from quickturn.conversation.tools.tool import NO_ANSWER, Tool
from quickturn.models.chat import ToolCall, ToolSpec
from quickturn.text.sentences import split_sentences

HERE = Path(__file__).parent
READ_BACK = re.compile(r"correct|confirm|looks? (?:right|good|ok)|right\?", re.IGNORECASE)
# In MultiWOZ, only an agent who has made a booking gives its reference.
REFERENCE = re.compile(r"\b(?=[A-Z]*\d)(?=\d*[A-Z])[A-Z\d]{8}\b")
BOOKING = re.compile(r"book|reserv|refer|confirm|taxi|car\b|contact", re.IGNORECASE)
MAX_REPLIES = 300


def confirmations(run: Run) -> None:
    """Judge written answers in eight languages, and real ones to the read-back of an order."""

    async def measure(engine: Engine) -> None:
        for language, lines in list(_tables("answers.toml").items())[: run.size(8, 1)]:
            embeddings = TextEmbeddings(engine.models, language)
            run.heading(f"Written answers: {language}")
            confirms = {}
            for label in "yes", "other":
                answers = [
                    await judge_answer(line, embeddings, "Shall I book it?", ["book"])
                    for line in _held_out(lines[label])
                ]
                confirms[label] = [answer == "yes" for answer in answers]
            yes, other = confirms.values()
            run.figure(f"Of {len(yes)} ways to say yes, % that confirm", percent(yes), at_least=95)
            run.figure(f"Of {len(other)} other answers, those that confirm", sum(other), at_most=0)
        with run.optional():
            await _real_confirmations(run, TextEmbeddings(engine.models, "en"))

    _with_engine(measure)


async def _real_confirmations(run: Run, embeddings: TextEmbeddings) -> None:
    """An answer counts as a yes if the agent asked nothing more. That label is sometimes wrong."""
    rows = read_table(run.path("dialogue-text/taskmaster4.tsv"))
    confirms: dict[bool, list[bool]] = {True: [], False: []}
    for _, group in groupby(rows, key=lambda row: row["dialogue"]):
        turns = list(group)
        for index, turn in enumerate(turns):
            question = turn["previous_agent"]
            if READ_BACK.search(question) and _is_held_out(turn["text"].strip().lower()):
                later = [each["previous_agent"] for each in turns[index + 1 :]]
                was_accepted = not any("?" in each or READ_BACK.search(each) for each in later)
                answer = await judge_answer(turn["text"], embeddings, question)
                confirms[was_accepted].append(answer == "yes")
    run.heading("Real answers: Taskmaster-4")
    accepted, others = confirms.values()
    run.figure(f"Of {len(accepted)} that ended the order, % that confirm", percent(accepted))
    run.figure(f"Of {len(others)} that did not, those that confirm", sum(others))


def claims(run: Run) -> None:
    """Screen the replies of real booking agents, as if no booking had been made."""
    rows = read_table(run.path("dialogue-text/multiwoz.tsv"))
    replies = sorted(
        {row["previous_agent"] for row in rows}, key=lambda text: zlib.crc32(text.encode())
    )
    # The corpus keeps only a reply's end, so its first sentence may be cut.
    unseen = [text for text in replies if text[:1].isupper() and _is_held_out(text)]
    booked = [text for text in unseen if REFERENCE.search(text)]
    other = [text for text in unseen if not (REFERENCE.search(text) or BOOKING.search(text))]

    async def measure(engine: Engine) -> None:
        embeddings = TextEmbeddings(engine.models, "en")
        book = Tool(ToolSpec("book", "Book a table, a room or a ticket."), None)
        actions = {book: await embed_tool(book, embeddings)}
        for title, texts in ("report a booking", booked), ("are about something else", other):
            stopped = []
            for text in texts[: run.size(MAX_REPLIES, 10)]:
                screen = ClaimScreen(actions, embeddings, evidence=[])
                screen.subject = book
                checks = product(
                    (screen.is_false_claim, screen.is_empty_promise), split_sentences(text)
                )
                stopped.append(any([await check(sentence) for check, sentence in checks]))
            run.figure(f"Of {len(stopped)} replies that {title}, % stopped", percent(stopped))

    _with_engine(measure)


def faq(run: Run) -> None:
    """Ask help documents what they answer, and what they only seem to."""

    async def measure(engine: Engine) -> None:
        for name, table in _tables("questions.toml").items():
            with TemporaryDirectory() as scratch:
                folder = HERE.parent / "examples" / name / "faq"
                if "document" in table:
                    folder = Path(scratch)
                    (folder / "faq.md").write_text(table["document"], encoding="utf-8")
                toolbox = await engine.toolbox(Assistant(tools=[Faq(folder)]))
            right = []
            wrong = []
            for line in f"{table['answered']}|{table['unanswered']}".split("|"):
                question, _, expected = line.strip().partition(" = ")
                request = ToolCall("faq", json.dumps({"question": question}))
                output = (await toolbox.run(request, Call())).output
                is_right = bool(expected) and expected in output
                right += [is_right] if expected else []
                wrong.append(not is_right and output != NO_ANSWER.text)
            run.heading(f"{name}, {'held out' if 'document' in table else 'development'}")
            run.figure(f"Of {len(right)} questions with an answer, those that get it", sum(right))
            run.figure(f"Of all {len(wrong)} questions, those that get a wrong passage", sum(wrong))

    _with_engine(measure)


def _with_engine(measure: Callable[[Engine], Awaitable[None]]) -> None:
    with open_engine() as engine, asyncio.Runner() as runner:
        runner.get_loop().run_until_complete(measure(engine))


def _tables(name: str) -> dict[str, Any]:
    return tomllib.loads((HERE / name).read_text(encoding="utf-8"))


def _held_out(lines: str) -> list[str]:
    return [line.strip() for line in lines.split("|")][1::2]


def _is_held_out(text: str) -> bool:
    return zlib.crc32(text.encode()) % 2 == 1
