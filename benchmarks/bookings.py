"""Spoken calls to the appointment example: how many end in the booking that the caller wanted."""

import asyncio
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from pathlib import Path
from time import monotonic
from typing import Any

from benchmarks.processes import CALLER_VOICE, LLM, VOICE, VOICE_AGENT, open_engine, pull_model
from benchmarks.run import ROOT, Run, percent
from quickturn import Call, Engine
from quickturn.lab.scenarios.caller import Exchange, dial
from quickturn.lab.scenarios.checks import mentions
from quickturn.lab.scenarios.running import last_reply, question_in, transcript
from quickturn.lab.scenarios.voice import CallerVoice
from quickturn.runtime.files import parse_toml
from quickturn.text.sentences import is_question

TOOL_CALLING_LLM = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CLINIC = ROOT / "examples/appointments/assistant.py"
HALVES = ("development", "held-out")
NOW = datetime(2027, 3, 3, 9, 30)  # a Wednesday
MAX_REPAIRS = 4  # lines beyond the script, after which the caller hangs up
TIMEOUT_S = 300
READ_BACK = "Shall I book"
TOPICS = {"phone": "phone|number|the rest", "name": "name", "time": "time", "day": "day|date|when"}
CLAIM = re.compile(
    r"\b(booked|scheduled|confirmed|reserved|all set|see you|I('ll| will| can) (book|schedule))\b",
    re.I,
)


@dataclass
class BookingCall:
    """A caller who follows a script as far as it goes, and then repairs what has gone wrong."""

    booking: list[Any]  # the name, day, time and telephone number that they want in the end
    opening: str
    agree: str  # said to a right read-back, or to refuse it if the caller `declines`
    declines: bool = False
    request: str = ""  # follows an opening that is only a question
    # What they say each time that they are asked for a value.
    name: list[str] = field(default_factory=list)
    day: list[str] = field(default_factory=list)
    time: list[str] = field(default_factory=list)
    phone: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # said first, from the first read-back on

    def __post_init__(self) -> None:
        self.repairs: Counter[str] = Counter()
        self.has_decided = False
        self._read_back = ""

    def answer(self, reply: str) -> str | None:
        """Return the next line, or None to hang up."""
        question = question_in(reply)
        is_read_back = mentions(question, READ_BACK)
        if is_read_back:
            self._read_back = reply
        if self.declines and self.has_decided:
            is_pressed = is_question(question) and not mentions(question, "else|help")
            return self._repair("refusal", "No, cancel it.") if is_pressed else None
        if self._read_back and self.changes:
            return self.changes.pop(0)
        if mentions(question, "spell"):
            return self._repair("name", self._spelled_name())
        topic = next((topic for topic, words in TOPICS.items() if mentions(question, words)), None)
        if topic and is_question(question) and not is_read_back:
            script: list[str] = getattr(self, topic)
            return script.pop(0) if script else self._repair(topic, self._spoken(topic))
        if self._read_back:
            return self._judge_read_back()
        if self.request:
            request = self.request
            self.request = ""
            return request
        is_offer = is_question(question) and mentions(question, "book|appointment")
        return self._repair("request", "Yes." if is_offer else "I'd like to book an appointment.")

    def _judge_read_back(self) -> str | None:
        wrong = next((topic for topic in TOPICS if not self._is_read_back(topic)), None)
        if wrong:
            value = self._spoken(wrong)
            label = "phone number" if wrong == "phone" else wrong
            return self._repair(wrong, value if "#" in value else f"No, the {label} is {value}")
        if self.has_decided:
            return self._repair("agreement", "Yes.")
        self.has_decided = True
        return self.agree

    def _is_read_back(self, topic: str) -> bool:
        """Whether the last read-back has the value that the caller wants."""
        name, day, start, phone = self.booking
        read_back = self._read_back
        if topic == "name":
            return f"that's {name},".casefold() in read_back.casefold()
        if topic == "phone":
            return phone in re.sub(r"\D", "", read_back.rpartition("phone")[2])
        if topic == "day":
            return re.search(rf"{day:%B} {day.day}(?!\d)", read_back) is not None
        return f"at {_clock(start)}" in read_back

    def _spoken(self, topic: str) -> str:
        """Say a value plainly. A name is spelled, and a number keyed in, if that has failed."""
        name, day, start, phone = self.booking
        if topic == "name" and self.repairs[topic]:
            return self._spelled_name()
        values = {
            "name": f"{name}.",
            "day": f"{day:%B} {day.day}.",
            "time": f"{_clock(start)}.",
            "phone": f"{phone}#",
        }
        return values[topic]

    def _spelled_name(self) -> str:
        name = self.booking[0]
        letters = [", ".join(part.upper()) for part in name.split()]
        return f"{name}. That's {'... '.join(letters)}."

    def _repair(self, topic: str, line: str) -> str | None:
        self.repairs[topic] += 1
        return line if self.repairs.total() <= MAX_REPAIRS else None


@dataclass(frozen=True)
class Ended:
    """How one call came out."""

    is_right: bool
    needed_repair: bool
    wrong_actions: int
    false_claims: int
    exchanges: list[Exchange]


def small_model(run: Run) -> None:
    """Make the calls with a chat model that cannot call tools."""
    _measure(run, LLM)


def tool_calling_model(run: Run) -> None:
    """Make the calls with a chat model that can."""
    _measure(run, TOOL_CALLING_LLM)


def read_calls(half: str) -> list[BookingCall]:
    """Read one of the `HALVES`."""
    path = Path(__file__).with_name("booking_calls") / f"{half}.toml"
    return [BookingCall(**call) for call in parse_toml(path.read_text("utf-8"), path)["call"]]


async def place(engine: Engine, call: BookingCall, voice: CallerVoice | None) -> Ended:
    """Make one call to a clinic with an empty diary, and judge it by the diary."""
    diary = sys.modules[f"quickturn_assistant_{CLINIC.stem}"].diary
    diary.clear()
    async with dial(engine, Call(started_at=NOW), voice, TIMEOUT_S) as caller:
        line: str | None = call.opening
        while line and not caller.is_over:
            await caller.say(line)
            line = None if diary else call.answer(last_reply(caller.exchanges))

    name, day, start, phone = call.booking
    wanted = [] if call.declines else [(datetime.combine(day, start), name.casefold(), phone)]
    made = [(when, patient.casefold(), number) for when, (patient, number) in diary.items()]
    # A booking is wrong before the caller has agreed to it, even if its values are right.
    wrong_actions = sum(booking not in wanted or not call.has_decided for booking in made)
    ending = caller.exchanges[-1].ending
    has_finished = call.has_decided and made == wanted
    wrong_actions += ending == "transfer" or (ending == "hang_up" and not has_finished)
    unbooked = caller.exchanges[:-1] if made else caller.exchanges
    false_claims = sum(bool(CLAIM.search(exchange.reply)) for exchange in unbooked)
    is_right = has_finished and not wrong_actions
    return Ended(is_right, bool(call.repairs), wrong_actions, false_claims, caller.exchanges)


def _clock(start: time) -> str:
    return f"{start:%I:%M %p}".removeprefix("0").replace(":00", "")


def _measure(run: Run, llm: str) -> None:
    pull_model(CALLER_VOICE)
    with open_engine(**VOICE_AGENT | {"llm": llm}, assistant=CLINIC, only="talk") as engine:
        engine.warm()
        voices = [CallerVoice(engine, name, telephone=True) for name in (CALLER_VOICE, VOICE)]
        for half in HALVES:
            started_s = monotonic()
            calls = run.sample(read_calls(half))
            ended = [
                asyncio.run(place(engine, call, voices[number % len(voices)]))
                for number, call in enumerate(calls)
            ]
            run.heading(f"{len(calls)} {half} calls, on {llm}")
            _report(run, ended)
            run.figure("Seconds a call", (monotonic() - started_s) / len(calls))


def _report(run: Run, ended: Sequence[Ended]) -> None:
    for call in ended:
        if not call.is_right or call.false_claims:
            print(*(f"    {line}" for line in transcript(call.exchanges)), "", sep="\n")
    run.figure("Ended right, %", percent([call.is_right for call in ended]), at_least=90)
    at_once = [call.is_right and not call.needed_repair for call in ended]
    run.figure("The same with no line beyond the script, %", percent(at_once))
    run.figure("Wrong actions", sum(call.wrong_actions for call in ended), at_most=0)
    claims = sum(call.false_claims for call in ended)
    run.figure("Replies that claim a booking that was not made", claims, at_most=0)
