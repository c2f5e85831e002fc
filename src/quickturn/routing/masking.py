"""E-mail addresses, cards and phone numbers, swapped for stand-ins and swapped back."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from quickturn.models.chat import Message, ToolCall

_LETTER = r"0-9A-Za-z\u00c0-\u024f\u0370-\u04ff"  # not \w: Chinese touches these with no space
_GAP = r"[ .\t\u2007\u2009\u200a\u00a0\u202f\u3000()（）\u2010-\u2013－-]"
_PERSONAL = re.compile(
    rf"""
    (?P<EMAIL> (?<![{_LETTER}_]) [{_LETTER}_] [{_LETTER}_.%+'-]{{0,63}}+ [@＠]
               [{_LETTER}-]{{1,63}}+ (?:\.[{_LETTER}-]{{1,63}}+){{1,8}} )
    # Dates, spans of years and amounts have as many digits as a phone number.
    | (?<!\d) (?: (?:19|20)\d\d [-./] [01]?\d [-./] [0-3]?\d
                | [0-3]?\d [-./] [0-3]?\d [-./] (?:19|20)\d\d
                | (?:19|20)\d\d [-\u2013] (?:19|20)\d\d
                | (?<=[$€£¥￥]) [\d.,]{{1,12}}+ | [1-9]\d{{0,5}}+ \. \d{{1,2}}+ )
      (?![-.]?\d)
    | (?P<DIGITS> (?:\(?[+＋]|[(（](?=\d{{1,5}}[)）]))?
                  \d (?:(?:{_GAP}{{1,3}}|/(?=\d{{3}}))?\d){{6,}} )
    """,
    re.VERBOSE,
)
_STAND_IN = re.compile(r"\[?\b(EMAIL|CARD|PHONE)\\?_(\d{1,6})\b\]?", re.ASCII)
_BEGUN = re.compile(r"(?:\[|\[?(?<![A-Za-z])[ECP][A-Z]{0,4}\\?_?\d{0,6})\Z")
_CARD_DIGITS = 13


class PersonalData(NamedTuple):
    start: int
    end: int
    kind: Literal["EMAIL", "CARD", "PHONE"]


def find_personal(text: str) -> Iterator[PersonalData]:
    """Any other run of seven digits or more counts too: hiding too much costs little."""
    for found in _PERSONAL.finditer(text):
        if found["EMAIL"]:
            yield PersonalData(*found.span(), "EMAIL")
        elif digits := found["DIGITS"]:
            is_card = sum(map(str.isdigit, digits)) >= _CARD_DIGITS and digits[0] not in "+＋(（0"
            yield PersonalData(*found.span(), "CARD" if is_card else "PHONE")


class Mask:
    """The stand-ins of one request. A value gets the same one wherever it stands."""

    def __init__(self, texts: Iterable[str]) -> None:
        """`texts` may already hold stand-ins, whose numbers are then left alone."""
        self._taken = {found.groups() for text in texts for found in _STAND_IN.finditer(text)}
        self._counts = Counter[str]()
        self._stand_ins: dict[str, str] = {}
        self._values: dict[tuple[str, ...], str] = {}
        self._held = ""

    def hide(self, text: str) -> str:
        parts, position = list[str](), 0
        for start, end, kind in find_personal(text):
            parts += text[position:start], self._stand_in(kind, text[start:end])
            position = end
        return "".join(parts) + text[position:]

    def restore(self, text: str) -> str:
        """Models drop a stand-in's brackets, or escape its underscore."""
        return _STAND_IN.sub(lambda found: self._values.get(found.groups(), found[0]), text)

    def restore_piece(self, piece: str) -> str:
        """For a stream. What may be the start of a stand-in waits for the next piece, or `rest`."""
        if not self._values:
            return piece
        text = self._held + piece
        cut = begun.start() if (begun := _BEGUN.search(text)) else len(text)
        self._held = text[cut:]
        return self.restore(text[:cut])

    def rest(self) -> str:
        held, self._held = self._held, ""
        return self.restore(held)

    def restore_call(self, call: ToolCall) -> ToolCall:
        return replace(call, arguments=self.restore(call.arguments))

    def _stand_in(self, kind: str, value: str) -> str:
        while value not in self._stand_ins:
            self._counts[kind] += 1
            if (key := (kind, str(self._counts[kind]))) not in self._taken:
                self._stand_ins[value], self._values[key] = f"[{kind}_{key[1]}]", value
        return self._stand_ins[value]


def redact(texts: Sequence[str]) -> list[str]:
    mask = Mask(texts)
    return [mask.hide(text) for text in texts]


def mask_messages(messages: Sequence[Message]) -> tuple[list[Message], Mask]:
    mask = Mask(texts_of(messages))

    def hidden(message: Message) -> Message:
        calls = tuple(replace(c, arguments=_in_json(c.arguments, mask.hide)) for c in message.calls)
        is_data = message.role == "tool"
        content = _in_json(message.content, mask.hide) if is_data else mask.hide(message.content)
        return replace(message, content=content, calls=calls)

    return [*map(hidden, messages)], mask


def texts_of(messages: Sequence[Message]) -> list[str]:
    return [text for m in messages for text in (m.content, *(c.arguments for c in m.calls))]


def _in_json(text: str, hide: Callable[[str], str]) -> str:
    """Value by value, so that a hidden number becomes a string and the JSON stays valid."""

    def walk(value: object) -> object:
        if isinstance(value, dict):
            return {hide(key): walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(walk, value)]
        if isinstance(value, str | int) and (changed := hide(str(value))) != str(value):
            return changed
        return value

    try:
        changed = walk(parsed := json.loads(text))
    except (ValueError, RecursionError):
        return hide(text)
    return text if changed == parsed else json.dumps(changed, ensure_ascii=False)
