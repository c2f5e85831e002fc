"""A tool's arguments, taken from the caller's own words, so that none is invented.

This runs on every partial transcript, where a chat model would take hundreds of milliseconds. Only
`write_arguments` asks a model, for what words do not give as they stand, such as a list.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, time
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, Literal, TypeAlias

import regex

from quickturn.conversation.tools.dates import Calendar, bare_date, find_birth_dates, find_dates
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.figures import in_figures
from quickturn.conversation.tools.meaning import scores_of
from quickturn.conversation.tools.names import find_name
from quickturn.conversation.tools.times import find_times, speaks_of_evening
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    TOKEN,
    content_words,
    is_stop_word,
    name_words,
    slot_values,
    stem,
    without_slots,
    words,
)
from quickturn.models.chat import ChatModel, Message, Sampling
from quickturn.models.llama.grammar import JsonGrammar, listed, properties, resolved
from quickturn.models.onnx.session import Tensor
from quickturn.runtime.scheduler import Urgency
from quickturn.text.scripts import HAN_CHARACTER, KANA_CHARACTER
from quickturn.text.sentences import is_question

ParameterKind: TypeAlias = Literal[
    "choice",  # one of a closed list
    "switch",  # on or off
    "number",
    "code",  # digits or letters that name something, such as an order
    "date",
    "time",  # of day
    "request",  # the caller's whole request, such as a search query
    "person",  # a name
    "name",  # of a place or a company
    "words",  # any other text
    "structure",  # a list or an object
]
# Each word of a request is used once, so the kinds that are easiest to recognise go first.
_SEARCH_ORDER: tuple[ParameterKind, ...] = (
    "request", "choice", "date", "switch", "time", "code", "person", "name", "number", "words",
)  # fmt: skip

MAX_PARAMETERS = 16
MAX_CHOICES = 200
MAX_MENTIONS = 8
MAX_WRITTEN_TOKENS = 128
PATTERN_LIMIT_S = 0.02
MIN_EVENING_SCORE = 0.4

# Words in a parameter's name that show its kind, or its direction.
_REQUEST = {"query", "q", "question", "request", "prompt", "input", "reason", "summary", "issue"}
_MESSAGE = {"message", "note", "notes", "comment", "comments", "instructions", "details", "text"}
BIRTH_WORDS = {
    "birth",
    "birthdate",
    "birthday",
    "born",
    "dob",
    "nacimiento",
    "naissance",
    "geburtsdatum",
}
_CODE = {
    "id", "number", "code", "pin", "zip", "phone", "digits", "reference", "telephone", "telefon",
    "telefono", "teléfono",
}  # fmt: skip
_NAME = {
    "city", "location", "place", "country", "town", "name", "destination", "origin", "company",
    "recipient", "payee",
}  # fmt: skip
_PERSON = {"patient", "caller", "customer", "guest", "client", "person", "user", "full", "your"}
_OWN_NAME = {"name", "surname", "nombre", "nom", "nome"}
_WHOSE_NAME = {"first", "last", "family", "contact", "booking", "reservation", "cliente"}
_DIRECTIONS = {
    "from": {"from", "source", "origin"},
    "to": {"to", "target", "destination", "recipient"},
}

_PREPOSITIONS = {"in", "for", "at", "to", "from", "of", "near", "about", "called", "is", "在"}
_TIMES = {"today", "tomorrow", "tonight", "outside", "morning", "afternoon", "evening", "moment"}
_SWITCH = {"on": True, "enable": True, "off": False, "disable": False}
_BLANK = "░"  # stands for words that a parameter has taken
_NUMBER = re.compile(r"(?:(?<!\S)-)?\d{1,15}(?:,\d{3})*(?:\.\d+)?")
_DIGITS = re.compile(r"\b(?:[A-Z]{1,4}-?)?\d+(?:[ ,.)-]{1,2}\d+)*[A-Z]?\b", re.ASCII)
# The words for 1 that are also articles, so that they count only in answer to "how many?".
_ONES = {"one", "un", "una", "uno", "une", "ein", "eine", "einen", "eins", "um", "uma", "一"}
_REFUSED = re.compile(
    r"(?:\b(?:not|instead of|rather than|nicht|pas)(?: (?:the|on|at|for))*|不是)\s*$", re.IGNORECASE
)


@dataclass(frozen=True)
class ToolParameter:
    """One parameter of a tool, as read from its JSON schema."""

    name: str
    schema: Mapping[str, Any]
    required: bool
    kind: ParameterKind
    choices: list[Any]
    part_of: str = ""  # the `datetime` parameter of which it is the date or the time

    @property
    def description(self) -> str:
        return str(self.schema.get("description") or "")

    @property
    def is_birth_date(self) -> bool:
        return self.kind == "date" and _is_about_birth(self.name)

    @property
    def is_message(self) -> bool:
        """Whether it is free text that is taken down word for word."""
        return self.kind == "words" and not _MESSAGE.isdisjoint(name_words(self.name).split())

    @property
    def choice_names(self) -> list[str]:
        """The choices as a caller would say them."""
        return [name_words(str(choice)) for choice in self.choices]


@dataclass(frozen=True)
class Reading:
    """What a caller's words are read against."""

    embeddings: TextEmbeddings
    today: date
    looks_ahead: bool = False  # "March 3" is the next one, as it is for an action
    given: Mapping[str, Any] = field(default_factory=dict)  # the values so far
    asked: str | None = None  # the parameter that the words answer a question about
    expects_time: bool = False  # a bare "4" can only be a time
    kinds: Collection[ParameterKind] = _SEARCH_ORDER  # of the parameters to look for
    in_evening: bool | None = None  # as the caller's earlier words have it, if they say


@dataclass(frozen=True)
class _Mention:
    """A possible value for a parameter, and its place in the text."""

    value: Any
    start: int
    end: int

    def blanked_in(self, text: str) -> str:
        """Return the text with blanks in its place, so that no other parameter takes its words."""
        return text[: self.start] + _BLANK * (self.end - self.start) + text[self.end :]

    def words_before(self, text: str) -> list[str]:
        """The last two words before it, or one empty word."""
        return text[: self.start].lower().split()[-2:] or [""]


def parameters_of(tool: Tool) -> list[ToolParameter]:
    """Read a tool's parameters from its schema, which a client may have written."""
    root = tool.spec.parameters
    parameters = []
    for name, given in list(properties(root).items())[:MAX_PARAMETERS]:
        schema = resolved(given, root)
        # An optional parameter is "any of" its type and null.
        options = [resolved(option, root) for option in listed(schema, "anyOf")]
        not_null = next((option for option in options if option.get("type") != "null"), {})
        schema = {**not_null, **schema}
        choices = [schema["const"]] if "const" in schema else listed(schema, "enum")[:MAX_CHOICES]
        kind = "choice" if choices else _kind_of(name, schema)
        required = name in listed(root, "required")
        if schema.get("format") == "date-time":  # callers give the two apart
            parameters.append(ToolParameter(f"{name} date", {}, required, "date", [], name))
            parameters.append(ToolParameter(f"{name} time", {}, required, "time", [], name))
        else:
            parameters.append(ToolParameter(name, schema, required, kind, choices))
    return parameters


def _kind_of(name: str, schema: Mapping[str, Any]) -> ParameterKind:
    types = listed(schema, "type") or [schema.get("type", "string")]
    named = set(name_words(name).split())
    if "boolean" in types:
        return "switch"
    if "string" not in types:
        if "integer" not in types and "number" not in types:
            return "structure"
        return "code" if named & (_CODE - {"number"}) else "number"
    if schema.get("format") == "date" or "date" in named or _is_about_birth(name):
        return "date"
    if schema.get("format") == "time" or name_words(name).split()[-1:] == ["time"]:
        return "time"
    if "pattern" in schema or named & _CODE:
        return "code"
    if named & _REQUEST and not is_question(str(schema.get("description"))):
        return "request"
    qualifiers = _PERSON | _WHOSE_NAME if named & _OWN_NAME else _PERSON
    if named and named <= qualifiers | _OWN_NAME:
        return "person"
    return "name" if named & _NAME else "words"


def _is_about_birth(name: str) -> bool:
    """Whether a name is that of a date of birth. `birth_place` and `birthday_cake` are not."""
    named = set(name_words(name).split()) - _PERSON - {"date", "of", "fecha", "de"}
    return bool(named) and named <= BIRTH_WORDS


async def find_arguments(tool: Tool, text: str, reading: Reading) -> dict[str, Any]:
    """Return the values that the words give, by parameter."""
    found, _ = await _find_mentions(tool, text, reading)
    return found


async def with_values_masked(tool: Tool, text: str, reading: Reading) -> str | None:
    """Return the words with an X in place of each value, or None if they give no value."""
    found, left = await _find_mentions(tool, text, reading)
    return re.sub(f"{_BLANK}+", " X ", left) if found else None


async def says_only(tool: Tool, text: str, reading: Reading) -> bool:
    """Whether the words hold values and the names of parameters, and nothing else."""
    masked = await with_values_masked(tool, text, reading)
    names = " ".join(name_words(parameter.name) for parameter in parameters_of(tool))
    values = " ".join(map(str, (await find_arguments(tool, text, reading)).values()))
    explained = {"x", *content_words(names), *content_words(values)}
    unexplained = set(content_words(masked or "")) - explained
    return masked is not None and not any(word.isalpha() for word in unexplained)


async def _find_mentions(tool: Tool, text: str, reading: Reading) -> tuple[dict[str, Any], str]:
    """Return each parameter's value, and the words that are left. The asked one chooses first."""
    parameters = [each for each in parameters_of(tool) if each.kind in reading.kinds]
    if not parameters:
        return {}, text
    left = in_figures(text, reading.embeddings.language)
    tool_words = _words_about(tool, parameters)
    slots: dict[str, str] = {}
    for example in tool.examples:
        slots = (slot_values(example, text) or {}) | slots
        if reading.looks_ahead and words(example) == words(text):  # it asks, and gives nothing
            tool_words.update(content_words(example))

    found: dict[str, Any] = {}
    for kind in _SEARCH_ORDER:
        alike = [parameter for parameter in parameters if parameter.kind == kind]
        if reading.asked and kind in ("request", "words", "name", "switch"):
            # Any words at all would pass for free text, so it must be what was asked for.
            alike = [parameter for parameter in alike if parameter.name == reading.asked]
        if any(each.is_birth_date and each.name == reading.asked for each in alike):
            alike = [each for each in alike if each.is_birth_date]  # "May 4" only lacks its year
        unfilled = [parameter for parameter in alike if parameter.name not in reading.given]
        has_rivals = len(alike) > 1
        alike.sort(key=lambda each: (each.name != reading.asked, each not in unfilled))
        if has_rivals and not unfilled and alike[0].name != reading.asked:
            alike = await _corrected_first(alike, left, tool_words, reading)
        alike.sort(key=lambda each: not each.is_birth_date)  # it takes no other kind of date
        for parameter in alike:
            best: _Mention | None
            if kind == "request":
                best = _Mention(slots.get(parameter.name, text), 0, 0)
            elif kind in ("name", "person", "words") and parameter.name in slots:
                best = _slot_mention(slots[parameter.name], left)
            else:
                if kind == "time":
                    reading = await _with_half_of_day(tool, parameter, text, left, reading)
                mentions = await _mentions(parameter, left, tool_words, reading)
                mentions = _without_refused(mentions, left, reading.given.get(parameter.name))
                best = await _pick(parameter, mentions[-MAX_MENTIONS:], left, has_rivals, reading)
            if best:
                found[parameter.name] = best.value
                left = best.blanked_in(left)
        if kind in ("date", "time") and alike:  # nor is a date that was taken back a name
            for mention in await _mentions(alike[-1], left, tool_words, reading):
                left = mention.blanked_in(left)
    return {each.name: found[each.name] for each in parameters if each.name in found}, left


async def _corrected_first(
    rivals: list[ToolParameter], text: str, tool_words: set[str], reading: Reading
) -> list[ToolParameter]:
    """Put first the parameter that a lone new value is meant for: "I leave on the 15th"."""
    if len(await _mentions(rivals[0], text, tool_words, reading)) != 1:
        return rivals
    said = await reading.embeddings.vector(text.replace(_BLANK, ""))
    likeness = {each.name: float(await _meaning_of(each, reading) @ said) for each in rivals}
    return sorted(rivals, key=lambda each: -likeness[each.name])


async def _meaning_of(parameter: ToolParameter, reading: Reading) -> Tensor:
    return await reading.embeddings.vector(f"{name_words(parameter.name)}. {parameter.description}")


async def _with_half_of_day(
    tool: Tool, parameter: ToolParameter, text: str, left: str, reading: Reading
) -> Reading:
    """Settle whether "at 7" is in the evening: by a validator, the words, or the kind of task."""
    readings = [replace(reading, in_evening=is_late) for is_late in (False, True)]
    early, late = (_time_mentions(parameter, left, each) for each in readings)
    if early == late:
        return reading
    if tool.check:
        is_refused = [bool(tool.check({parameter.name: each[-1].value})) for each in (early, late)]
        if is_refused[0] != is_refused[1]:
            return readings[is_refused[0]]
    in_evening = speaks_of_evening([text])
    if in_evening is None:
        in_evening = reading.in_evening
    if in_evening is None:
        task = " ".join([tool.spec.description or name_words(tool.name), *tool.examples[:1]])
        scores = await scores_of(without_slots(task), "hours", reading.embeddings)
        in_evening = scores["evening"] > max(scores["day"], MIN_EVENING_SCORE)
    return readings[in_evening]


def _slot_mention(value: str, text: str) -> _Mention:
    start = text.find(value)
    return _Mention(value, start, start + len(value)) if start >= 0 else _Mention(value, 0, 0)


def _without_refused(mentions: list[_Mention], text: str, given: object) -> list[_Mention]:
    """Drop what a correction only repeats: "not the 12th", and "4, instead of 3" after a 3."""
    kept = [mention for mention in mentions if not _REFUSED.search(text[: mention.start])]
    return [mention for mention in kept if mention.value != given] or kept


def starts_code(parameter: ToolParameter, digits: str) -> bool:
    """Whether more digits could make these fit a parameter's pattern."""
    with suppress(regex.error, TimeoutError):  # a client wrote the pattern
        pattern = str(parameter.schema.get("pattern"))
        return bool(regex.fullmatch(pattern, digits, partial=True, timeout=PATTERN_LIMIT_S))
    return False


def call_arguments(tool: Tool, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of a call. A date and a time that are one argument are joined."""
    arguments = dict(values)
    for parameter in parameters_of(tool):
        if parameter.part_of and parameter.kind == "date":
            day = arguments.pop(parameter.name, None)
            moment = arguments.pop(f"{parameter.part_of} time", None)
            if day and moment:
                arguments[parameter.part_of] = f"{day}T{moment}"
    return arguments


def values_of(tool: Tool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that a call's arguments hold, by parameter. It undoes `call_arguments`."""
    required = listed(tool.spec.parameters, "required")
    blank = [name for name in arguments if name in required and arguments[name] in (None, "")]
    values = {name: value for name, value in arguments.items() if name not in blank}
    for name in {parameter.part_of for parameter in parameters_of(tool)} & values.keys():
        day, _, moment = str(values.pop(name)).replace(" ", "T").partition("T")
        values |= {f"{name} date": day} | ({f"{name} time": moment} if moment else {})
    return values


def describe_arguments(arguments: Mapping[str, Any]) -> str:
    """Write arguments as they are read back: "amount 50, to account savings"."""
    return ", ".join(f"{name_words(name)} {value}" for name, value in sorted(arguments.items()))


async def write_arguments(
    chat: ChatModel, tool: Tool, wanted: Sequence[ToolParameter], text: str
) -> dict[str, Any]:
    """Have a local model write arguments, held to their schema by a grammar.

    There are none if it does not come to an end.
    """
    schemas = {parameter.name: parameter.schema for parameter in wanted}
    schema = {**tool.spec.parameters, "type": "object", "properties": schemas}
    schema["required"] = list(schemas)
    grammar = JsonGrammar()
    sampling = Sampling(max_tokens=MAX_WRITTEN_TOKENS, grammar=grammar.text(grammar.value(schema)))
    keys = "".join(f"\n{parameter.name}: {parameter.description[:200]}" for parameter in wanted)
    messages = [Message("system", f"Extract as JSON:{keys}"), Message("user", text)]
    stream = chat.reply(messages, sampling, Urgency.TURN)
    try:
        pieces = [piece async for piece in stream if isinstance(piece, str)]
        return dict(json.loads("".join(pieces)))
    except (ValueError, TypeError):
        return {}


def _words_about(tool: Tool, parameters: Sequence[ToolParameter]) -> set[str]:
    """The words that speak of the tool itself, and so are no value for an argument."""
    names = " ".join([tool.name, *(parameter.name for parameter in parameters)])
    found = set(content_words(name_words(names)))
    before_sample_values = re.split(r"e\.g\.|such as|for example", tool.spec.description)[0]
    found.update(content_words(before_sample_values))
    if len(tool.examples) > 1:
        found |= set.intersection(*(set(content_words(example)) for example in tool.examples))
    for example in tool.examples:
        if "{" in example:
            found.update(content_words(without_slots(example)))
    return found


async def _pick(
    parameter: ToolParameter,
    mentions: list[_Mention],
    text: str,
    has_rivals: bool,
    reading: Reading,
) -> _Mention | None:
    """Choose a parameter's value. `has_rivals` says that the tool has others of the same kind."""
    if has_rivals:
        mentions = _in_direction(parameter, mentions, text)
    if not mentions:
        return None
    if len({str(mention.value) for mention in mentions}) == 1:
        return mentions[-1]
    if parameter.kind in ("choice", "switch", "date", "time", "code"):
        # Rivals take the values in order. Alone, a later value corrects an earlier one.
        return mentions[0] if has_rivals else mentions[-1]
    if has_rivals and not parameter.description and len(parameter.name) < 3:  # add(a, b)
        return mentions[0]

    embeddings = reading.embeddings
    wanted = await _meaning_of(parameter, reading)
    scores = []
    for mention in mentions:
        phrase = str(mention.value)
        if parameter.kind == "number":  # it means something only with the words around it
            word_after = text[mention.end :].split()[:1]
            phrase = " ".join([mention.words_before(text)[-1], phrase, *word_after])
        scores.append(float(await embeddings.vector(phrase) @ wanted))
    return mentions[scores.index(max(scores))]


def _in_direction(parameter: ToolParameter, mentions: list[_Mention], text: str) -> list[_Mention]:
    """Narrow the mentions by "from" and "to", for a parameter such as `to_account`."""
    named = set(name_words(parameter.name).split())
    if not any(named & names for names in _DIRECTIONS.values()):
        return mentions
    for preposition, names in _DIRECTIONS.items():
        following = [mention for mention in mentions if preposition in mention.words_before(text)]
        if not named & names:
            mentions = [mention for mention in mentions if mention not in following]
        elif following:
            return following[-1:]
    return mentions


async def _mentions(
    parameter: ToolParameter, text: str, tool_words: set[str], reading: Reading
) -> list[_Mention]:
    """Return everything in the text that could be the parameter's value."""
    tokens = list(TOKEN.finditer(text))
    is_asked = parameter.name == reading.asked
    match parameter.kind:
        case "choice":
            found: list[_Mention] = []
            for choice in parameter.choices:
                found += _choice_mentions(choice, tokens)
            # Of two that end together, the longer counts as the later.
            return sorted(found, key=lambda mention: (mention.end, -mention.start))
        case "switch":
            if is_question(parameter.description) and not is_asked:  # the "on" of "on my bill"
                return []
            switches = [token for token in tokens if token[0].lower() in _SWITCH]
            switches = [each for each in switches if not _leads_to_date(each, text)]
            return [_Mention(_SWITCH[token[0].lower()], *token.span()) for token in switches]
        case "number":
            ones = [token for token in tokens if token[0].lower() in _ONES and is_asked]
            numbers = list(_number_mentions(parameter, text))
            return numbers or [_Mention(1, *token.span()) for token in ones]
        case "date":
            return _date_mentions(parameter, text, reading)
        case "time":
            return _time_mentions(parameter, text, reading)
        case "code":
            return list(_code_mentions(parameter, text, tokens))
        case "person":
            return await _person_mentions(parameter, text, reading)
    is_asked_first = reading.looks_ahead and is_question(parameter.description)
    if parameter.kind == "words" and is_asked_first and not is_asked:
        return []
    phrases = list(_phrase_mentions(parameter, text, tokens, tool_words, is_asked))
    if is_asked and phrases and parameter.kind == "words":  # "a cough and a sore throat"
        return [
            _Mention(text[phrases[0].start : phrases[-1].end], phrases[0].start, phrases[-1].end)
        ]
    if parameter.name in reading.given and not is_asked:  # only a proper noun corrects it
        return [phrase for phrase in phrases if not phrase.value.islower()]
    return phrases


def _leads_to_date(token: regex.Match[str], text: str) -> bool:
    return token[0].lower() == "on" and text.startswith(
        (f" {_BLANK}", f" the {_BLANK}"), token.end()
    )


def _number_mentions(parameter: ToolParameter, text: str) -> Iterator[_Mention]:
    for number in _NUMBER.finditer(text):
        value = float(number[0].replace(",", ""))
        if value.is_integer():
            yield _Mention(int(value), *number.span())
        elif parameter.schema.get("type") != "integer":
            yield _Mention(value, *number.span())


def _date_mentions(parameter: ToolParameter, text: str, reading: Reading) -> list[_Mention]:
    current = None
    with suppress(ValueError):
        current = date.fromisoformat(str(reading.given.get(parameter.name)))
    calendar = Calendar(reading.today, reading.embeddings.language, reading.looks_ahead, current)
    if parameter.is_birth_date:
        return [_Mention(day.isoformat(), *span) for day, span in find_birth_dates(text, calendar)]
    found = list(find_dates(text, calendar))
    if not found and parameter.name == reading.asked and _BLANK not in text:  # "Friday at 8"
        bare = bare_date(text, calendar)
        found = [(bare, (0, len(text)))] if bare else []
    return [_Mention(day.isoformat(), *span) for day, span in found]


def _time_mentions(parameter: ToolParameter, text: str, reading: Reading) -> list[_Mention]:
    current = None
    with suppress(ValueError):
        current = time.fromisoformat(str(reading.given.get(parameter.name)))
    is_expected = reading.asked == parameter.name or reading.expects_time
    in_evening = bool(reading.in_evening)
    found = find_times(text, loose=is_expected, current=current, in_evening=in_evening)
    return [_Mention(f"{moment:%H:%M}", *span) for moment, span in found]


async def _person_mentions(parameter: ToolParameter, text: str, reading: Reading) -> list[_Mention]:
    current = str(reading.given.get(parameter.name, ""))
    is_asked = parameter.name == reading.asked
    found = await find_name(text, reading.embeddings, asked=is_asked, current=current)
    return [_Mention(found[0], *found[1])] if found else []


def _choice_mentions(choice: object, tokens: list[regex.Match[str]]) -> Iterator[_Mention]:
    wanted = [stem(word) for word in name_words(str(choice)).split()]
    if not wanted:
        return
    for start in range(len(tokens) - len(wanted) + 1):
        run = tokens[start : start + len(wanted)]
        pairs = zip(run, wanted, strict=True)
        if all(_sounds_like(stem(token[0].lower()), word) for token, word in pairs):
            yield _Mention(choice, run[0].start(), run[-1].end())


def _sounds_like(heard: str, word: str) -> bool:
    """Whether it is the word. A long one may have a wrong letter, but "unlocked" is no "locked"."""
    if heard == word:
        return True
    is_near = len(word) > 5 and heard[:2] == word[:2] and abs(len(heard) - len(word)) < 2
    return is_near and word.isalpha() and SequenceMatcher(None, heard, word).ratio() > 0.85


def _code_mentions(
    parameter: ToolParameter, text: str, tokens: list[regex.Match[str]]
) -> Iterator[_Mention]:
    """Yield groups of digits, joined up, and any word that fits the schema's pattern."""
    pattern = parameter.schema.get("pattern")
    spans = [digits.span() for digits in _DIGITS.finditer(text)]
    if pattern:
        spans += [token.span() for token in tokens]
    for start, end in spans:
        as_said = text[start:end]
        joined = re.sub(r"(?<=\d)[ ,.)-]+", "", as_said)
        if parameter.schema.get("type") in ("integer", "number"):
            if joined.isdecimal() and len(joined) < 19:  # it fits in 64 bits
                yield _Mention(int(joined), start, end)
            continue
        with suppress(regex.error, TimeoutError):  # a client wrote the pattern
            for value in (joined, as_said):
                if not pattern or regex.fullmatch(str(pattern), value, timeout=PATTERN_LIMIT_S):
                    yield _Mention(value, start, end)
                    break


def _phrase_mentions(
    parameter: ToolParameter,
    text: str,
    tokens: list[regex.Match[str]],
    tool_words: set[str],
    is_asked: bool,
) -> Iterator[_Mention]:
    """Yield the runs of words that are neither small talk nor about the tool itself."""
    wants_name = parameter.kind == "name"
    kinds = [_token_kind(token, text, tool_words, wants_name) for token in tokens]
    if is_asked and kinds[:2] == ["word", "proper noun"]:  # "New York", which opens a sentence
        kinds[0] = "proper noun"
    has_proper_noun = "proper noun" in kinds
    for kind, group in groupby(range(len(tokens)), key=lambda index: kinds[index]):
        run = list(group)
        start = tokens[run[0]].start()
        end = tokens[run[-1]].end()
        if kind != "word":
            is_value = kind == "proper noun"
        elif not wants_name:
            is_value = parameter.required or is_asked
        else:
            # Nothing was capitalised, so only its place or its script can show that it is a name.
            follows_preposition = run[0] > 0 and tokens[run[0] - 1][0].lower() in _PREPOSITIONS
            is_whole_text = len(run) == len(tokens)
            is_caseless = bool(
                HAN_CHARACTER.match(text, start) or KANA_CHARACTER.match(text, start)
            )
            is_placed = is_asked or follows_preposition or is_whole_text
            is_value = not has_proper_noun and (is_placed or is_caseless)
        if is_value:
            yield _Mention(text[start:end], start, end)


def _token_kind(
    token: regex.Match[str], text: str, tool_words: set[str], wants_name: bool
) -> Literal["proper noun", "word"] | None:
    """Classify a word of the text. None is one that cannot be part of a value."""
    word = token[0]
    is_about_tool = stem(word.lower()) in tool_words
    opens_sentence = text[: token.start()].rstrip()[-1:] in ("", ".", "?", "!")
    is_pronoun_i = word.lower() == "i" or word.startswith("I'")
    if word[0].isupper() and not opens_sentence and not is_pronoun_i:
        if not is_about_tool or (wants_name and not is_stop_word(word)):
            return "proper noun"
        return None
    if is_stop_word(word) or is_about_tool:
        return None
    if wants_name and (word.lower() in _TIMES or word[0].isdigit()):
        return None
    return "word"
