"""Forms: calls that still lack an argument, a yes or a sign-in, and the question that each asks.

Forms are immutable. Each turn gives a new stack of them, so a draft that is dropped, or a turn that
is reopened, leaves the stack as it was.
"""

import json
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import takewhile
from typing import Any, Literal, TypeAlias

from quickturn.conversation.tools.arguments import (
    ToolParameter,
    call_arguments,
    parameters_of,
    values_of,
)
from quickturn.conversation.tools.matching import only_reads
from quickturn.conversation.tools.phrases import (
    confirmation,
    phrases_for,
    question_for,
    spoken,
    stock_confirmation,
)
from quickturn.conversation.tools.tool import Ask, Tool
from quickturn.models.chat import Message, ToolCall

Stage: TypeAlias = Literal[
    "offer",  # the caller has not asked for the action, and is asked whether they want it
    "argument",
    "confirmation",
    "change",  # the read-back got a no
    "waiting",  # the tool wants something else done first, such as a sign-in
]

MAX_FORMS = 4
LOGGED_TURNS = 8
KEY_TURNS = 3  # this many of the caller's last messages tell one point of a history from another


@dataclass(frozen=True)
class Intent:
    """A tool that the caller seems to want, with the values that they have given so far."""

    tool: Tool
    arguments: dict[str, Any]
    confidence: float = 1
    needs_confirmation: bool = False

    @property
    def call(self) -> ToolCall:
        """A call for it, with a new id each time."""
        arguments = call_arguments(self.tool, self.arguments)
        return ToolCall(self.tool.name, json.dumps(arguments, ensure_ascii=False))

    @property
    def quotes_request(self) -> bool:
        """Whether one of its arguments is the caller's whole request."""
        return any(parameter.kind == "request" for parameter in parameters_of(self.tool))

    @property
    def missing(self) -> list[ToolParameter]:
        """The required parameters that have no argument yet."""
        required = [parameter for parameter in parameters_of(self.tool) if parameter.required]
        return [parameter for parameter in required if parameter.name not in self.arguments]

    def without(self, names: Sequence[str]) -> "Intent":
        """Return it without these values, or the parts of these."""
        parts = [each.name for each in parameters_of(self.tool) if each.part_of in names]
        kept = {key: value for key, value in self.arguments.items() if key not in (*names, *parts)}
        return replace(self, arguments=kept)

    def in_doubt(self, is_doubtful: bool = True) -> "Intent":
        """Return it as one that is read back before it runs, if it is an action in doubt."""
        is_asked = (is_doubtful or bool(self.tool.confirm)) and not only_reads(self.tool)
        return replace(self, needs_confirmation=self.needs_confirmation or is_asked)


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Parse a call's arguments. There are none if the model did not write a JSON object."""
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def intent_of(call: ToolCall, tool: Tool) -> Intent:
    """Return the intent behind a call of a tool."""
    return Intent(tool, values_of(tool, arguments_of(call)))


@dataclass(frozen=True)
class Form:
    """An intent that cannot run yet."""

    intent: Intent
    stage: Stage
    question: str  # asked again after each detour
    asked: ToolParameter | None = None
    preface: str = ""  # said before the question this once: why a value was refused
    digits: str = ""  # the start of a code or a date of birth that is being given in pieces
    misheard: str = ""  # the name that is being spelled

    @property
    def words(self) -> str:
        """What is said when it is asked."""
        return f"{self.preface} {self.question}".strip()

    @property
    def outlasts_detours(self) -> bool:
        """Whether it stays open when the caller turns to something else. A guess does not."""
        intent = self.intent
        if only_reads(intent.tool) or self.stage == "offer":
            return False
        return self.stage != "confirmation" or bool(intent.arguments or intent.tool.confirm)


Forms: TypeAlias = tuple[Form, ...]  # the last is the one that is being filled


def pushed(forms: Forms, form: Form) -> Forms:
    """Put a form on top, in place of any other for its tool."""
    return (*closed(forms, form.intent.tool.name), form)[-MAX_FORMS:]


def closed(forms: Forms, *names: str) -> Forms:
    """Drop the forms for these tools."""
    return tuple(form for form in forms if form.intent.tool.name not in names)


def form_for(intent: Intent, today: date, language: str | None) -> Form | None:
    """Return the form that asks for what an intent lacks, or None if it can run."""
    phrases = phrases_for(language)
    tool = intent.tool
    problems = tool.check(call_arguments(tool, intent.arguments)) if tool.check else {}
    valid = intent.without(list(problems))
    for parameter in parameters_of(tool):
        problem = problems.get(parameter.part_of or parameter.name)
        if problem is not None:
            question = question_for(parameter, phrases)
            return Form(valid, "argument", question, parameter, problem or phrases.invalid)
    if missing := valid.missing:
        return Form(valid, "argument", question_for(missing[0], phrases), missing[0])
    if valid.needs_confirmation:
        values = spoken(tool, valid.arguments, today, language)
        return Form(valid, "confirmation", confirmation(tool, values, phrases))
    return None


def offer_of(intent: Intent, language: str | None) -> Form:
    """Return the form that asks whether the caller wants an action at all."""
    return Form(intent, "offer", stock_confirmation(intent.tool, {}, phrases_for(language)))


def form_after(intent: Intent, ask: Ask) -> Form:
    """Return the form of a call whose tool has answered with a question."""
    refused = intent.without(ask.parameters)
    for parameter in parameters_of(intent.tool):
        if {parameter.name, parameter.part_of} & set(ask.parameters):
            return Form(refused.in_doubt(False), "argument", ask.text, parameter)
    return Form(intent, "waiting", ask.text)


@dataclass
class LoggedTurn:
    """The forms that one turn has left open. Its tools may change them as they finish."""

    said: tuple[str, ...]  # the caller's last messages, ending with this turn's
    forms: Forms
    has_acted: bool = False  # one of its actions has succeeded


class FormLog:
    """The forms after each of a conversation's last turns.

    They are found by the messages, so they follow a history that is cut short at either end.
    """

    def __init__(self) -> None:
        self._turns: deque[LoggedTurn] = deque(maxlen=LOGGED_TURNS)

    def add(self, turn: LoggedTurn) -> None:
        self._turns.append(turn)

    def before(self, messages: Sequence[Message]) -> tuple[Forms, str]:
        """Return the forms that were open before the caller's unanswered words, and those words.

        The words are more than one message if the caller went on before any reply had begun.
        """
        said = [message.content for message in messages if message.role == "user"]
        is_users_turn = bool(messages) and messages[-1].role == "user"
        answered = len(said) - is_users_turn
        latest = takewhile(lambda message: message.role in ("user", "system"), reversed(messages))
        unanswered = sum(message.role == "user" for message in latest)
        for count in range(answered, max(answered - KEY_TURNS, 0), -1):
            key = tuple(said[:count][-KEY_TURNS:])
            for turn in reversed(self._turns):
                shared = min(len(key), len(turn.said))
                if turn.said[-shared:] == key[-shared:]:
                    return turn.forms, " ".join(said[max(count, len(said) - unanswered) :])
        return (), said[-1] if is_users_turn else ""


def logged_turn(messages: Sequence[Message], forms: Forms) -> LoggedTurn:
    """Return the entry for the reply to these messages."""
    said = [message.content for message in messages if message.role == "user"]
    return LoggedTurn(tuple(said[-KEY_TURNS:]), forms)
