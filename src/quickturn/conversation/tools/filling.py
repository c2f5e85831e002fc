"""Filling a form: which clauses of a turn give it values, and which are about something else.

"How about Saturday?" gives a day, and "Are you open on Saturday?" does not. With the day masked,
the rest of each is judged by its meaning.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import date
from itertools import groupby
from typing import Any

from quickturn.conversation.tools.answers import Answer, judge_answer, judge_clause
from quickturn.conversation.tools.arguments import (
    BIRTH_WORDS,
    ParameterKind,
    Reading,
    ToolParameter,
    find_arguments,
    parameters_of,
    says_only,
    starts_code,
    with_values_masked,
)
from quickturn.conversation.tools.dates import Calendar, find_dates
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.figures import in_figures
from quickturn.conversation.tools.forms import Form, Intent
from quickturn.conversation.tools.indirect import as_value
from quickturn.conversation.tools.matching import CLEAR_MARGIN, EXAMPLE_MARGIN, only_reads
from quickturn.conversation.tools.meaning import scores_of
from quickturn.conversation.tools.phrases import as_choice
from quickturn.conversation.tools.spelling import find_spellings
from quickturn.conversation.tools.wording import (
    content_words,
    corrects,
    is_polite_no,
    name_words,
    negates,
    split_clauses,
    words,
)
from quickturn.text.sentences import is_question

MAX_CLAUSES = 12
MAX_BARE_WORDS = 3
SURE_SCORE = 0.5
# Kinds of value that stand out in any sentence. Any words could be a place or a note.
EVIDENT_KINDS: tuple[ParameterKind, ...] = ("choice", "date", "time", "code", "person", "number")
_SWITCH_ON = "add|with|include|want|like"
_SWITCH_OFF = "no|without|remove|skip|drop"
_KIND_WORDS = {
    "date": words("day date día fecha tag datum jour 日期"),
    "time": words("time hora zeit uhrzeit heure 时间"),
    "person": words("name nombre nom 姓名字"),
    "code": words("number teléfono nummer numéro 电话号码"),
    "number": words("people personas personen personnes 人数"),
}


@dataclass(frozen=True)
class Filling:
    """What a turn has done to a form."""

    intent: Intent
    rest: list[str]  # the clauses that are neither values nor short answers
    digits: str = ""  # the start of a code, or a date of birth that lacks its year
    is_invalid: bool = False  # its digits are no code, and not the start of one


class FormFiller:
    """Reads one turn against one form."""

    def __init__(
        self,
        form: Form,
        embeddings: TextEmbeddings,
        today: date,
        other_tools_margin: Callable[[str], Awaitable[float]],
        in_evening: bool | None,
    ) -> None:
        """`other_tools_margin` says how well a clause matches any other tool.

        `in_evening` is what the caller's earlier words say of the time of day, if anything.
        """
        self._form = form
        self._tool = form.intent.tool
        self._embeddings = embeddings
        self._other_tools_margin = other_tools_margin
        kinds = {parameter.kind for parameter in parameters_of(self._tool)}
        self._is_read_back = form.stage in ("confirmation", "change")
        given = form.intent.arguments
        if form.asked and form.misheard:
            given = given | {form.asked.name: form.misheard}
        self._reading = Reading(
            embeddings,
            today,
            looks_ahead=not only_reads(self._tool),
            given=given,
            asked=form.asked.name if form.asked else None,
            expects_time=self._is_read_back and "number" not in kinds,
            in_evening=in_evening,
        )
        if not form.asked:
            self._reading = replace(self._reading, kinds=(*EVIDENT_KINDS, "name"))

    async def read(self, text: str) -> Filling:
        """Take the values that a turn gives or corrects, and drop those that it only refuses."""
        form = self._form
        intent = form.intent
        asked = form.asked
        if asked and asked.is_message and await self._is_message(text):
            arguments = intent.arguments | {asked.name: text.strip()}
            return Filling(replace(intent, arguments=arguments), [])
        if asked and asked.is_birth_date:
            text = f"{form.digits} {text}".strip()
        if asked:
            text = as_choice(text, asked, form.question)
            text = as_value(in_figures(text, self._embeddings.language), asked, intent) or text
        if asked and asked.kind == "switch":
            answer = await judge_answer(text, self._embeddings)
            if answer in ("yes", "no") or (answer == "cancel" and is_polite_no(text)):
                arguments = intent.arguments | {asked.name: answer == "yes"}
                return Filling(replace(intent, arguments=arguments), [])

        is_free_text = asked is not None and asked.kind not in EVIDENT_KINDS
        if asked and asked.kind in ("words", "request") and not corrects(text):
            # The 12 of "12 Baker Street" is not the count that was given before.
            self._reading = replace(self._reading, kinds=[asked.kind])

        giving: list[str] = []
        new: dict[str, Any] = {}
        rest: list[str] = []
        refused: list[str] = []
        named: list[str] = []
        has_no = False
        for clause in self._clauses(text)[-MAX_CLAUSES:]:
            answer = await judge_clause(clause, self._embeddings)
            has_no = has_no or answer == "no"
            if stated := await self._stated_text(clause) or self._stated_switch(clause):
                new |= stated
            elif await self._gives_value(clause, answer):
                giving.append(clause)
                refused += await self._refused_in(clause)
            elif parameter := await self._asks_to_change(clause):
                named.append(parameter.name)
            elif answer == "other":
                rest.append(clause)

        # A value may reach over a comma, and "in the morning" may follow it as a clause.
        kept = [each for each in rest if not is_question(each) and len(words(each)) <= 3]
        given_words = ", ".join(giving if is_free_text or not giving else giving + kept)
        found = await find_arguments(self._tool, given_words, self._reading) if giving else {}
        given = intent.arguments
        new |= {name: value for name, value in found.items() if value != given.get(name)}
        refused += [name for name in named if name not in found]
        if self._is_read_back and (has_no or named) and not new:  # a name was misheard the same way
            people = [each.name for each in parameters_of(self._tool) if each.kind == "person"]
            refused += [name for name in people if name in found]
        if not new and not refused:
            return await self._with_digits(text, Filling(intent, rest))

        intent = intent.without(refused)
        intent = replace(intent, arguments=intent.arguments | new)
        is_plain = not rest and await says_only(self._tool, given_words, self._reading)
        return Filling(intent.in_doubt(self._is_read_back or not is_plain), rest)

    async def _is_message(self, text: str) -> bool:
        """Whether a turn is a message to take down, rather than a short answer or a request."""
        if await judge_answer(text, self._embeddings) != "other" or corrects(text):
            return False
        return await self._other_tools_margin(text) < EXAMPLE_MARGIN

    def _clauses(self, text: str) -> list[str]:
        """Split a turn into clauses, but not between spelled letters."""
        text = in_figures(text, self._embeddings.language)
        for spelling in reversed(list(find_spellings(text))):
            start, end = spelling.span
            letters = [
                f" {letter}" if place in spelling.pauses else f"-{letter}"
                for place, letter in enumerate(spelling.letters.upper())
            ]
            text = text[:start] + "".join(letters)[1:] + text[end:]
        return split_clauses(text)

    async def _gives_value(self, clause: str, answer: Answer) -> bool:
        kinds = [kind for kind in EVIDENT_KINDS if kind in self._reading.kinds]
        evident = replace(self._reading, kinds=kinds)
        masked = await with_values_masked(self._tool, clause, evident)
        if answer == "wait":  # "give me 2 minutes"
            return False
        if answer != "other":  # "Sounds good" is no name, but "later" may be a choice
            asked = self._form.asked
            unasked = evident if asked and asked.kind != "person" else replace(evident, asked=None)
            return await with_values_masked(self._tool, clause, unasked) is not None
        if masked is None:
            return await self._is_free_text(clause)
        is_bare = len(words(masked)) <= MAX_BARE_WORDS  # "The 16th?"
        if set(content_words(masked)) <= {"x"} and (is_bare or not is_question(clause)):
            return True

        margin = await self._other_tools_margin(clause)
        scores = await scores_of(masked, "mentions", self._embeddings)
        offered = scores["value"] + max(scores["change"], 0) - scores["aside"]
        if is_question(clause):
            return offered > 0 and margin < (EXAMPLE_MARGIN if offered >= SURE_SCORE else 0)
        asked = self._form.asked
        if asked and asked.name in await find_arguments(self._tool, clause, evident):
            return offered > -SURE_SCORE or margin < 0
        return offered > (0 if margin >= CLEAR_MARGIN else -SURE_SCORE)

    async def _is_free_text(self, clause: str) -> bool:
        """Whether a clause with no evident value answers a question that any words could."""
        asked = self._form.asked
        if asked and asked.kind not in EVIDENT_KINDS:
            is_aside = is_question(clause) or await self._other_tools_margin(clause) >= CLEAR_MARGIN
            return asked.kind == "request" or not is_aside
        masked = await with_values_masked(self._tool, clause, self._reading)
        if not (self._is_read_back and masked):
            return False
        scores = await scores_of(masked, "mentions", self._embeddings)
        is_offered = scores["value"] >= SURE_SCORE and not is_question(clause)
        return is_offered or await says_only(self._tool, clause, self._reading)

    async def _stated_text(self, clause: str) -> dict[str, str]:
        """The free text that a clause gives by its parameter's name: "the note is ring twice"."""
        for parameter in parameters_of(self._tool):
            name = re.escape(name_words(parameter.name))
            stated = re.search(rf"\b{name}(?: is| should be| to) (.*\w)", clause, re.IGNORECASE)
            if parameter.kind == "words" and stated and not is_question(clause):
                is_value = await judge_clause(stated[1], self._embeddings) == "other"
                return {parameter.name: stated[1]} if is_value else {}  # and not "is wrong"
        return {}

    def _stated_switch(self, clause: str) -> dict[str, bool]:
        """The switch that a clause sets by its name: "add breakfast", "without breakfast"."""
        for parameter in parameters_of(self._tool):
            name = re.escape(name_words(parameter.name))
            pattern = rf"\b(?:{_SWITCH_ON}|(?P<off>{_SWITCH_OFF})) (?:the )?{name}\b"
            stated = re.search(pattern, clause, re.IGNORECASE)
            if parameter.kind == "switch" and stated:
                return {parameter.name: not (stated["off"] or negates(clause[: stated.start()]))}
        return {}

    async def _refused_in(self, clause: str) -> list[str]:
        """The parameters whose values a clause repeats to refuse: "Tuesday doesn't work"."""
        if not negates(clause):
            return []
        given = self._form.intent.arguments
        found = await find_arguments(self._tool, clause, self._reading)
        return [name for name, value in found.items() if given.get(name) == value]

    async def _asks_to_change(self, clause: str) -> ToolParameter | None:
        """The parameter that a clause names without a value: "the time is wrong"."""
        said = words(clause)
        for parameter in sorted(parameters_of(self._tool), key=lambda each: not each.is_birth_date):
            names = {*words(name_words(parameter.name)), *_KIND_WORDS.get(parameter.kind, ())}
            if parameter.is_birth_date:  # "the date" alone is another one
                names = set() if BIRTH_WORDS.isdisjoint(said) else {"date", "of", *BIRTH_WORDS}
            if parameter.name not in self._form.intent.arguments or names.isdisjoint(said):
                continue
            masked = " ".join(
                word for word, _ in groupby("X" if each in names else each for each in said)
            )
            is_bare = set(content_words(masked)) == {"x"} or len(said) <= 2
            if self._form.stage == "change" and is_bare:
                return parameter
            scores = await scores_of(masked, "mentions", self._embeddings)
            if scores["change"] >= SURE_SCORE:
                return parameter
        return None

    async def _with_digits(self, text: str, filling: Filling) -> Filling:
        """Add the turn's digits to those before, for a code that is given in pieces."""
        asked = self._form.asked
        figures = in_figures(text, self._embeddings.language)
        if asked and asked.is_birth_date and not self._form.digits:  # its year may follow
            days = find_dates(figures, Calendar(self._reading.today, self._embeddings.language))
            said = next((figures[start:end] for _, (start, end) in days), "")
            has_day = bool(re.search(r"\d", said)) and not is_question(text.strip())
            return replace(filling, digits=said) if has_day else filling
        digits = self._form.digits + re.sub(r"\D", "", figures)
        has_words = any(word.isalpha() for word in content_words(figures))
        if not (asked and asked.kind == "code") or digits == self._form.digits:
            return filling
        if has_words and (is_question(text.strip()) or len(digits) < 3):
            return filling
        found = await find_arguments(self._tool, digits, replace(self._reading, kinds=[asked.kind]))
        if asked.name in found:  # the caller may have started again, so it is read back
            arguments = filling.intent.arguments | {asked.name: found[asked.name]}
            return Filling(replace(filling.intent, arguments=arguments).in_doubt(), [])
        if starts_code(asked, digits):
            return Filling(filling.intent, [], digits)
        return Filling(filling.intent, [], is_invalid=True)
