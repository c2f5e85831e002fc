"""A tool's arguments, taken from the caller's own words, so that none is invented.

This runs on every partial transcript, where a chat model would take hundreds of milliseconds. Only
`write_arguments` asks a model, for what words do not give as they stand, such as a list.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, Literal, TypeAlias

import regex
from text_to_num import alpha2digit

from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    TOKEN,
    content_words,
    is_stop_word,
    name_words,
    slot_values,
    stem,
    without_slots,
)
from quickturn.models.chat import ChatModel, Message, Sampling
from quickturn.models.llama.grammar import JsonGrammar, listed, properties, resolved
from quickturn.runtime.scheduler import Urgency
from quickturn.text.languages import base_code
from quickturn.text.scripts import HAN_CHARACTER, KANA_CHARACTER
from quickturn.text.sentences import MONTHS

ParameterKind: TypeAlias = Literal[
    "choice",  # one of a closed list
    "switch",  # on or off
    "number",
    "code",  # digits or letters that name something, such as an order
    "date",
    "request",  # the caller's whole request, such as a search query
    "name",  # of a place, a person or a company
    "words",  # any other text
    "structure",  # a list or an object
]
# Each word of a request is used once, so the kinds that are easiest to recognise go first.
_SEARCH_ORDER = ("request", "choice", "switch", "date", "code", "name", "number", "words")

MAX_PARAMETERS = 16
MAX_CHOICES = 200
MAX_MENTIONS = 8
MAX_WRITTEN_TOKENS = 128

# Words in a parameter's name that show its kind, or its direction.
_REQUEST = {"query", "q", "question", "request", "prompt", "input", "reason", "summary", "issue"}
_CODE = {"id", "number", "code", "pin", "zip", "phone", "digits", "reference"}
_NAME = {"city", "location", "place", "country", "town", "name", "destination", "origin", "company"}
_DIRECTIONS = {
    "from": {"from", "source", "origin"},
    "to": {"to", "target", "destination", "recipient"},
}

_PREPOSITIONS = {"in", "for", "at", "to", "from", "of", "near", "about", "called", "is", "在"}
_TIMES = {"today", "tomorrow", "tonight", "outside", "morning", "afternoon", "evening", "moment"}
_SWITCH = {"on": True, "enable": True, "yes": True, "off": False, "disable": False}
_NUMBER = re.compile(r"(?:(?<!\S)-)?\d{1,15}(?:,\d{3})*(?:\.\d+)?")
_HOLD_ON = re.compile(r"\b(?:a|one) second\b(?=\W*(?:please\W*)?$)", re.IGNORECASE)  # not "2nd"
_DIGITS = re.compile(r"\b(?:[A-Z]{1,4}-?)?\d+(?:[ ,.-]{1,2}\d+)*[A-Z]?\b")


@dataclass(frozen=True)
class ToolParameter:
    """One parameter of a tool, as read from its JSON schema."""

    name: str
    schema: Mapping[str, Any]
    required: bool
    kind: ParameterKind
    choices: list[Any]

    @property
    def description(self) -> str:
        return str(self.schema.get("description") or "")

    @property
    def choice_names(self) -> list[str]:
        """The choices as a caller would say them."""
        return [name_words(str(choice)) for choice in self.choices]


@dataclass(frozen=True)
class _Mention:
    """A possible value for a parameter, and its place in the text."""

    value: Any
    start: int
    end: int

    def overlaps(self, other: "_Mention") -> bool:
        return self.start < other.end and other.start < self.end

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
    if schema.get("format") == "date":
        return "date"
    if "pattern" in schema or named & _CODE:
        return "code"
    if named & _REQUEST:
        return "request"
    return "name" if named & _NAME else "words"


async def find_arguments(
    tool: Tool, text: str, embeddings: TextEmbeddings, asked: Sequence[ToolParameter] = ()
) -> dict[str, Any]:
    """Return the arguments that the words give, or only those `asked` for."""
    parameters = asked or parameters_of(tool)
    if not parameters:
        return {}
    figures = _in_figures(text, embeddings.language)
    tool_words = _words_about(tool, parameters)
    slots: dict[str, str] = {}
    for example in tool.examples:
        slots = (slot_values(example, text) or {}) | slots

    found: dict[str, Any] = {}
    taken: list[_Mention] = []
    for kind in _SEARCH_ORDER:
        alike = [parameter for parameter in parameters if parameter.kind == kind]
        has_rivals = len(alike) > 1
        for parameter in alike:
            if kind == "request" or (kind in ("name", "words") and parameter.name in slots):
                found[parameter.name] = slots.get(parameter.name, text)
                continue
            free = [
                mention
                for mention in _mentions(parameter, figures, tool_words)
                if not any(mention.overlaps(other) for other in taken)
            ]
            best = await _pick(parameter, free[-MAX_MENTIONS:], figures, has_rivals, embeddings)
            if best:
                found[parameter.name] = best.value
                taken.append(best)
    names = [parameter.name for parameter in parameters]
    return {name: found[name] for name in names if name in found}


def says_only(text: str, arguments: Mapping[str, Any], language: str | None) -> bool:
    """Whether the words hold nothing beyond these arguments and their names."""
    explained = set(content_words(describe_arguments(arguments)))
    text = _in_figures(text, language)
    for _, (start, end) in reversed(list(find_dates(text, date.today()))):
        text = text[:start] + text[end:]
    return all(word in explained or not word.isalpha() for word in content_words(text))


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
    embeddings: TextEmbeddings,
) -> _Mention | None:
    """Choose a parameter's value. `has_rivals` says that the tool has others of the same kind."""
    if has_rivals:
        mentions = _in_direction(parameter, mentions, text)
    if not mentions:
        return None
    if len({str(mention.value) for mention in mentions}) == 1:
        return mentions[-1]
    if parameter.kind in ("choice", "switch", "date", "code"):
        # Rivals take the values in order. Alone, a later value corrects an earlier one.
        return mentions[0] if has_rivals else mentions[-1]
    if has_rivals and not parameter.description and len(parameter.name) < 3:  # add(a, b)
        return mentions[0]

    wanted = await embeddings.vector(f"{name_words(parameter.name)}. {parameter.description}")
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


def _mentions(parameter: ToolParameter, text: str, tool_words: set[str]) -> Iterator[_Mention]:
    """Yield everything in the text that could be the parameter's value."""
    tokens = list(TOKEN.finditer(text))
    match parameter.kind:
        case "choice":
            found: list[_Mention] = []
            for choice in parameter.choices:
                found += _choice_mentions(choice, tokens)
            # Of two that end together, the longer counts as the later.
            yield from sorted(found, key=lambda mention: (mention.end, -mention.start))
        case "switch":
            for token in tokens:
                if token[0].lower() in _SWITCH:
                    yield _Mention(_SWITCH[token[0].lower()], *token.span())
        case "number":
            for number in _NUMBER.finditer(text):
                value = float(number[0].replace(",", ""))
                if value.is_integer():
                    yield _Mention(int(value), *number.span())
                elif parameter.schema.get("type") != "integer":
                    yield _Mention(value, *number.span())
        case "date":
            for day, span in find_dates(text, date.today()):
                yield _Mention(day.isoformat(), *span)
        case "code":
            yield from _code_mentions(parameter, text, tokens)
        case "name" | "words":
            yield from _phrase_mentions(parameter, text, tokens, tool_words)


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
        joined = re.sub(r"(?<=\d)[ ,.-]+", "", as_said)
        if parameter.schema.get("type") in ("integer", "number"):
            if joined.isdecimal() and len(joined) < 19:  # it fits in 64 bits
                yield _Mention(int(joined), start, end)
            continue
        with suppress(regex.error, TimeoutError):  # a client wrote the pattern
            for value in (joined, as_said):
                if not pattern or regex.fullmatch(str(pattern), value, timeout=0.002):
                    yield _Mention(value, start, end)
                    break


def _phrase_mentions(
    parameter: ToolParameter, text: str, tokens: list[regex.Match[str]], tool_words: set[str]
) -> Iterator[_Mention]:
    """Yield the runs of words that are neither small talk nor about the tool itself."""
    wants_name = parameter.kind == "name"
    kinds = [_token_kind(token, text, tool_words, wants_name) for token in tokens]
    has_proper_noun = "proper noun" in kinds
    for kind, group in groupby(range(len(tokens)), key=lambda index: kinds[index]):
        run = list(group)
        start = tokens[run[0]].start()
        end = tokens[run[-1]].end()
        if kind != "word":
            is_value = kind == "proper noun"
        elif not wants_name:
            is_value = parameter.required
        else:
            # Nothing was capitalised, so only its place or its script can show that it is a name.
            follows_preposition = run[0] > 0 and tokens[run[0] - 1][0].lower() in _PREPOSITIONS
            is_whole_text = len(run) == len(tokens)
            is_caseless = bool(
                HAN_CHARACTER.match(text, start) or KANA_CHARACTER.match(text, start)
            )
            is_value = not has_proper_noun and (follows_preposition or is_whole_text or is_caseless)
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


def _in_figures(text: str, language: str | None) -> str:
    """Write spoken numbers as figures. A lone "one" stays, as in "the last one"."""
    text = _HOLD_ON.sub("a moment", text)
    with suppress(ValueError):  # it knows seven languages
        return str(alpha2digit(text, base_code(language or "en"), 2))
    return text


# Days as English and Chinese speakers name them. A small model cannot count days.

_DAYS_AHEAD = {
    "yesterday": -1, "today": 0, "tonight": 0, "tomorrow": 1, "day after tomorrow": 2,
    "昨天": -1, "今天": 0, "明天": 1, "后天": 2,
}  # fmt: skip
_WEEKDAYS = ["mon", "tues", "wednes", "thurs", "fri", "satur", "sun"]
_MONTH = "|".join(MONTHS)
_DAY = r"\d{1,2}"
_DATE = re.compile(
    rf"(?P<near>{'|'.join(_DAYS_AHEAD)})|(?P<last>last )?\b(?P<weekday>{'|'.join(_WEEKDAYS)})day"
    r"|(?P<iso>\d{4}-\d\d-\d\d)"
    rf"|(?:\b(?P<month>{_MONTH}) (?:the )?(?P<day>{_DAY})(?:st|nd|rd|th)?\b"
    rf"|\b(?P<day2>{_DAY})(?:st|nd|rd|th)? (?:of )?(?P<month2>{_MONTH})\b)"
    r"(?:,? (?P<year>\d{4}))?",
    re.IGNORECASE | re.ASCII,
)


def find_dates(text: str, today: date) -> Iterator[tuple[date, tuple[int, int]]]:
    """Yield each date in the text, with its span.

    A weekday is the next one. A date without a year is the nearest one.
    """
    for found in _DATE.finditer(text):
        with suppress(ValueError):  # 31 June
            yield _date_of(found, today), found.span()


def _date_of(found: re.Match[str], today: date) -> date:
    if found["near"]:
        return today + timedelta(_DAYS_AHEAD[found["near"].lower()])
    if found["iso"]:
        return date.fromisoformat(found["iso"])
    if found["weekday"]:
        days_ahead = (_WEEKDAYS.index(found["weekday"].lower()) - today.weekday()) % 7
        if found["last"]:
            return today + timedelta(days_ahead - 7)
        return today + timedelta(days_ahead or 7)
    month = MONTHS.index((found["month"] or found["month2"]).capitalize()) + 1
    day = int(found["day"] or found["day2"])
    years = [int(found["year"])] if found["year"] else range(today.year - 1, today.year + 2)
    candidates = [date(year, month, day) for year in years]
    return min(candidates, key=lambda candidate: abs(candidate - today))
