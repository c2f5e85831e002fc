"""Arguments."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, Literal

import regex

from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    HAN,
    WORD,
    content,
    is_filler,
    name_words,
    slot_values,
    stem,
    without_slots,
)
from quickturn.models.chat import ChatModel, Message, Sampling
from quickturn.models.llama.grammar import JsonGrammar, listed, properties, resolved
from quickturn.runtime.scheduler import Urgency
from quickturn.text.languages import base_code

_NEAR = {"yesterday": -1, "today": 0, "tonight": 0, "tomorrow": 1, "day after tomorrow": 2}
_NEAR |= {"昨天": -1, "今天": 0, "明天": 1, "后天": 2}
_WEEKDAYS = ["mon", "tues", "wednes", "thurs", "fri", "satur", "sun"]
_MONTHS = "january february march april may june july august september october november december"
_MONTH, _DAY = _MONTHS.replace(" ", "|"), r"\d{1,2}"
_DATE = re.compile(
    rf"(?P<near>{'|'.join(_NEAR)})|(?P<last>last )?\b(?P<weekday>{'|'.join(_WEEKDAYS)})day"
    r"|(?P<iso>\d{4}-\d\d-\d\d)"
    rf"|(?:\b(?P<month>{_MONTH}) (?:the )?(?P<day>{_DAY})(?:st|nd|rd|th)?\b"
    rf"|\b(?P<day2>{_DAY})(?:st|nd|rd|th)? (?:of )?(?P<month2>{_MONTH})\b)"
    r"(?:,? (?P<year>\d{4}))?",
    re.IGNORECASE | re.ASCII,
)


def find_dates(text: str, today: date) -> Iterator[tuple[date, tuple[int, int]]]:
    """A weekday is the next one. A date without a year is the nearest one."""
    for found in _DATE.finditer(text):
        with suppress(ValueError):  # 31 June
            yield _date({k: v.lower() for k, v in found.groupdict("").items()}, today), found.span()


def _date(parts: dict[str, str], today: date) -> date:
    if parts["near"]:
        return today + timedelta(_NEAR[parts["near"]])
    if parts["iso"]:
        return date.fromisoformat(parts["iso"])
    if parts["weekday"]:
        ahead = (_WEEKDAYS.index(parts["weekday"]) - today.weekday()) % 7
        return today + timedelta(ahead - 7 if parts["last"] else ahead or 7)
    month = _MONTHS.split().index(parts["month"] or parts["month2"]) + 1
    years = [int(parts["year"])] if parts["year"] else range(today.year - 1, today.year + 2)
    days = (date(year, month, int(parts["day"] or parts["day2"])) for year in years)
    return min(days, key=lambda day: abs(day - today))


# was: A tool's arguments, taken from the caller's own words, so that none is invented.
#
# This runs on every partial transcript, where a chat model would take hundreds of milliseconds.


Kind = Literal[
    "choice", "switch", "number", "code", "date", "request", "name", "words", "structure"
]

MAX_PARAMETERS, MAX_CHOICES, MAX_MENTIONS = 16, 200, 8
_REQUEST = {"query", "q", "question", "request", "prompt", "input", "reason", "summary", "issue"}
_CODE = {"id", "number", "code", "pin", "zip", "phone", "digits", "reference"}
_NAME = {"city", "location", "place", "country", "town", "name", "destination", "origin", "company"}
_LEADS = {"from": {"from", "source", "origin"}, "to": {"to", "target", "destination", "recipient"}}
_PREPOSITIONS = {"in", "for", "at", "to", "from", "of", "near", "about", "called", "is", "在"}
_TIMES = {"today", "tomorrow", "tonight", "outside", "morning", "afternoon", "evening", "moment"}
_SWITCH = {"on": True, "enable": True, "yes": True, "off": False, "disable": False}
_NUMBER = re.compile(r"(?:(?<!\S)-)?\d{1,15}(?:,\d{3})*(?:\.\d+)?")
_HOLD_ON = re.compile(r"\b(?:a|one) second\b(?=\W*(?:please\W*)?$)", re.IGNORECASE)  # not "2nd"
_DIGITS = re.compile(r"\b(?:[A-Z]{1,4}-?)?\d+(?:[ ,.-]{1,2}\d+)*[A-Z]?\b")


@dataclass(frozen=True)
class Parameter:
    name: str
    schema: Mapping[str, Any]
    required: bool
    kind: Kind
    choices: list[Any]

    @property
    def description(self) -> str:
        return str(self.schema.get("description") or "")


@dataclass(frozen=True)
class _Mention:
    value: Any
    start: int
    end: int


def parameters_of(tool: Tool) -> list[Parameter]:
    root, found = tool.spec.parameters, []
    for name, given in list(properties(root).items())[:MAX_PARAMETERS]:
        schema = resolved(given, root)
        options = [resolved(option, root) for option in listed(schema, "anyOf")]
        schema = {**next((o for o in options if o.get("type") != "null"), {}), **schema}
        choices = [schema["const"]] if "const" in schema else listed(schema, "enum")[:MAX_CHOICES]
        kind = "choice" if choices else _kind(name, schema)
        found.append(Parameter(name, schema, name in listed(root, "required"), kind, choices))
    return found


def _kind(name: str, schema: Mapping[str, Any]) -> Kind:
    types = listed(schema, "type") or [schema.get("type", "string")]
    named = set(name_words(name).split())
    if "boolean" in types:
        return "switch"
    if "string" not in types:
        numeric = "integer" in types or "number" in types
        return "structure" if not numeric else "code" if named & _CODE - {"number"} else "number"
    if schema.get("format") == "date":
        return "date"
    if "pattern" in schema or named & _CODE:
        return "code"
    return "request" if named & _REQUEST else "name" if named & _NAME else "words"


async def find_arguments(
    tool: Tool, text: str, meanings: TextEmbeddings, asked: Sequence[Parameter] = ()
) -> dict[str, Any]:
    """Those that the words give, or only those `asked` for. No word is used twice."""
    parameters, found = asked or parameters_of(tool), {}
    figures = _in_figures(text, meanings.language) if parameters else text
    own = set(content(name_words(" ".join([tool.name, *(p.name for p in parameters)]))))
    own |= set(content(re.split(r"e\.g\.|such as|for example", tool.spec.description)[0]))
    if len(tool.examples) > 1:  # a word that all the examples share is no value
        own |= set.intersection(*(set(content(example)) for example in tool.examples))
    slots: dict[str, str] = {}
    for example in tool.examples:
        slots = (slot_values(example, text) or {}) | slots
        own |= set(content(without_slots(example))) if "{" in example else set()
    order: list[Kind] = ["request", "choice", "switch", "date", "code", "name", "number", "words"]
    taken: list[_Mention] = []
    for kind in order:
        alike = [parameter for parameter in parameters if parameter.kind == kind]
        for parameter in alike:
            if kind == "request" or (kind in ("name", "words") and parameter.name in slots):
                found[parameter.name] = slots.get(parameter.name, text)
                continue
            mentions = [
                mention
                for mention in _mentions(parameter, figures, own)
                if all(mention.end <= t.start or t.end <= mention.start for t in taken)
            ][-MAX_MENTIONS:]
            if mention := await _pick(parameter, mentions, figures, len(alike) > 1, meanings):
                found[parameter.name] = mention.value
                taken.append(mention)
    return {p.name: found[p.name] for p in parameters if p.name in found}


def says_only(text: str, arguments: Mapping[str, Any], language: str | None) -> bool:
    """Whether the words hold nothing beyond these arguments and their names."""
    explained = set(content(spelled(arguments)))
    text = _in_figures(text, language)
    for _, (start, end) in reversed(list(find_dates(text, date.today()))):
        text = text[:start] + text[end:]
    said = content(text)
    return all(word in explained or not word.isalpha() for word in said)


def spelled(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{name_words(name)} {value}" for name, value in sorted(arguments.items()))


async def _pick(
    parameter: Parameter,
    mentions: list[_Mention],
    text: str,
    rivals: bool,
    meanings: TextEmbeddings,
) -> _Mention | None:
    named = set(name_words(parameter.name).split())
    leads = [(text[: m.start].lower().split() or [""])[-2:] for m in mentions]
    for lead, names in _LEADS.items():
        led = [m for m, before in zip(mentions, leads, strict=True) if lead in before]
        if rivals and led and named & names:
            return led[-1]
        if rivals and any(named & others for others in _LEADS.values()) and not named & names:
            kept = [(m, b) for m, b in zip(mentions, leads, strict=True) if m not in led]
            mentions, leads = [m for m, _ in kept], [b for _, b in kept]
    if len({str(mention.value) for mention in mentions}) < 2:
        return mentions[-1] if mentions else None
    if parameter.kind in ("choice", "switch", "date", "code"):
        return mentions[0 if rivals else -1]
    if rivals and not parameter.description and len(parameter.name) < 3:  # add(a, b)
        return mentions[0]
    wanted = await meanings.vector(f"{name_words(parameter.name)}. {parameter.description}")
    scores = []
    for mention, before in zip(mentions, leads, strict=True):
        phrase = str(mention.value)
        if parameter.kind == "number":
            phrase = " ".join([before[-1], phrase, *text[mention.end :].split()[:1]])
        scores.append(float(await meanings.vector(phrase) @ wanted))
    return mentions[scores.index(max(scores))]


def _mentions(parameter: Parameter, text: str, own: set[str]) -> Iterator[_Mention]:
    tokens = list(WORD.finditer(text))
    match parameter.kind:
        case "choice":
            found = (m for choice in parameter.choices for m in _choice_mentions(choice, tokens))
            yield from sorted(found, key=lambda mention: (mention.end, -mention.start))
        case "switch":
            switches = (token for token in tokens if token[0].lower() in _SWITCH)
            yield from (_Mention(_SWITCH[t[0].lower()], *t.span()) for t in switches)
        case "number":
            for number in _NUMBER.finditer(text):
                value = float(number[0].replace(",", ""))
                if value.is_integer() or parameter.schema.get("type") != "integer":
                    yield _Mention(int(value) if value.is_integer() else value, *number.span())
        case "date":
            days = find_dates(text, date.today())
            yield from (_Mention(day.isoformat(), *span) for day, span in days)
        case "code":
            yield from _codes(parameter, text, tokens)
        case "name" | "words":
            yield from _phrases(parameter, text, tokens, own)


def _choice_mentions(choice: object, tokens: list[re.Match[str]]) -> Iterator[_Mention]:
    wanted = [stem(word) for word in name_words(str(choice)).split()]
    for start in range(len(tokens) - len(wanted) + 1 if wanted else 0):
        run = tokens[start : start + len(wanted)]
        if all(map(_sounds_like, (stem(token[0].lower()) for token in run), wanted)):
            yield _Mention(choice, run[0].start(), run[-1].end())


def _sounds_like(heard: str, word: str) -> bool:
    """A letter may be misheard in a long word, but "unlocked" is not "locked"."""
    near = len(word) > 5 and heard[:2] == word[:2] and abs(len(heard) - len(word)) < 2
    return heard == word or (
        near and word.isalpha() and SequenceMatcher(None, heard, word).ratio() > 0.85
    )


def _codes(parameter: Parameter, text: str, tokens: list[re.Match[str]]) -> Iterator[_Mention]:
    pattern = parameter.schema.get("pattern")
    for code in [*_DIGITS.finditer(text), *(tokens if pattern else ())]:
        joined = re.sub(r"(?<=\d)[ ,.-]+", "", code[0])
        if parameter.schema.get("type") in ("integer", "number"):
            if joined.isdecimal() and len(joined) < 19:
                yield _Mention(int(joined), *code.span())
            continue
        with suppress(regex.error, TimeoutError):  # a client wrote the pattern
            for value in joined, code[0]:
                if not pattern or regex.fullmatch(str(pattern), value, timeout=0.002):
                    yield _Mention(value, *code.span())
                    break


def _phrases(
    parameter: Parameter, text: str, tokens: list[re.Match[str]], own: set[str]
) -> Iterator[_Mention]:
    """Runs of words that are neither small talk nor about the tool itself."""
    name = parameter.kind == "name"

    def sort(index: int) -> Literal["name", "word"] | None:
        word, opens = tokens[index][0], text[: tokens[index].start()].rstrip()[-1:] in ".?!"
        if word[0].isupper() and not opens and word.lower() != "i" and not word.startswith("I'"):
            return (
                "name" if stem(word.lower()) not in own or (name and not is_filler(word)) else None
            )
        if is_filler(word) or stem(word.lower()) in own or (name and word.lower() in _TIMES):
            return None
        return None if name and word[0].isdigit() else "word"

    runs = [(kind, list(run)) for kind, run in groupby(range(len(tokens)), sort) if kind]
    if name and any(kind == "name" for kind, _ in runs):
        runs = [(kind, run) for kind, run in runs if kind == "name"]
    for kind, run in runs:
        start, end = tokens[run[0]].start(), tokens[run[-1]].end()
        led = run[0] > 0 and tokens[run[0] - 1][0].lower() in _PREPOSITIONS
        alone = len(run) == len(tokens) or bool(re.match(f"[{HAN}]", text[start]))
        if kind == "name" or (led or alone if name else parameter.required):
            yield _Mention(text[start:end], start, end)


def _in_figures(text: str, language: str | None) -> str:
    """A lone "one" stays, as in "the last one"."""
    from text_to_num import alpha2digit

    text = _HOLD_ON.sub("a moment", text)
    with suppress(ValueError):  # it knows seven languages
        return str(alpha2digit(text, base_code(language or "en"), 2))
    return text


MAX_TOKENS = 128


async def write_arguments(
    chat: ChatModel, tool: Tool, wanted: Sequence[Parameter], text: str
) -> dict[str, Any]:
    """A grammar holds the model to the schema. It gives nothing if it does not come to an end."""
    schemas = {parameter.name: parameter.schema for parameter in wanted}
    grammar = JsonGrammar()
    schema = {**tool.spec.parameters, "type": "object", "properties": schemas}
    rules = grammar.text(grammar.value(schema | {"required": list(schemas)}))
    keys = "".join(f"\n{parameter.name}: {parameter.description[:200]}" for parameter in wanted)
    messages = [
        Message("system", f"Extract as JSON:{keys}"),
        Message("user", text),
    ]
    stream = chat.reply(messages, Sampling(max_tokens=MAX_TOKENS, grammar=rules), Urgency.TURN)
    try:
        return dict(json.loads("".join([p async for p in stream if isinstance(p, str)])))
    except (ValueError, TypeError):
        return {}
