"""Masking: personal data becomes placeholders before it goes to a remote, and is put back."""

import json
import re
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Literal, NamedTuple

from quickturn.models.chat import Finish, Message, ToolCall
from quickturn.runtime.remotes import Masking

KEYPAD_PREFIX = "Keypad: "  # opens the user's message for keys pressed on a telephone
MENU_DIGITS = 2  # a keypad entry of no more is a choice or a count, which a model has to read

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
_PLACEHOLDER = re.compile(r"\[?\b(EMAIL|CARD|PHONE|KEYPAD)\\?_(\d{1,6})\b\]?", re.ASCII)
_PLACEHOLDER_START = re.compile(r"(?:\[|\[?(?<![A-Za-z])[ECKP][A-Z]{0,5}\\?_?\d{0,6})\Z")
_KEYPAD_ENTRY = re.compile(rf"{KEYPAD_PREFIX}[A-D*#]*+\d[\dA-D*#]*+")
_DIGITS = re.compile(r"\d+")
_DIGIT_GROUPS = re.compile(rf"\d++(?:(?:{_GAP}|[,，、*\n]){{1,3}}+\d++)*+")
_CARD_DIGITS = range(13, 20)
_DATE_AND_CODE_DIGITS = 7
_CARD_ISSUER = re.compile(r"2[2-7]|[3-6]|8[12]|9792")
_CARD_LAYOUTS = ((4, 4, 4, 4, 3), (4, 4, 4, 4), (4, 6, 5), (4, 6, 4), (4, 4, 4, 3), (6, 13))
_YEARS = re.compile(r"((19|20)\d\d)+")


class PersonalData(NamedTuple):
    """The place and the kind of one piece of personal data in a text."""

    start: int
    end: int
    kind: Literal["EMAIL", "CARD", "PHONE"]


def find_personal(text: str, masking: Masking = True) -> Iterator[PersonalData]:
    """Find e-mail addresses, card numbers and phone numbers, or as much as `masking` hides.

    Any other run of seven digits or more counts too, because hiding too much costs little.
    """
    if not masking:
        return
    position = 0
    for found in _PERSONAL.finditer(text) if masking is True else ():
        if not found.lastgroup:
            continue
        yield from _find_cards(text, position, found.start())
        position = found.end()
        if digits := found["DIGITS"]:
            is_long = sum(map(str.isdigit, digits)) >= _CARD_DIGITS.start
            is_card = is_long and digits[0] not in "+＋(（0"
            yield PersonalData(*found.span(), "CARD" if is_card else "PHONE")
        else:
            yield PersonalData(*found.span(), "EMAIL")
    yield from _find_cards(text, position, len(text))


def _find_cards(text: str, start: int, end: int) -> Iterator[PersonalData]:
    """Find the card numbers in a part of a text, even where an expiry date follows one."""
    for run in _DIGIT_GROUPS.finditer(text, start, end):
        if len(run[0]) < _CARD_DIGITS.start:
            continue
        found = list(_DIGITS.finditer(text, *run.span()))
        groups = ["".join(str(int(digit)) for digit in group[0]) for group in found]
        is_decimal = run[0].count(".") == 1 and text[found[0].end() : found[1].start()] == "."
        first = 2 if is_decimal and len(groups[0]) < _CARD_DIGITS.start else 0
        while first < len(groups):
            count = _groups_of_card(groups[first : first + len(_CARD_LAYOUTS[0])])
            if not (count or first):
                count = _dictated_groups(groups)
            if count:
                yield PersonalData(found[first].start(), found[first + count - 1].end(), "CARD")
            first += count or 1


def _groups_of_card(groups: Sequence[str]) -> int:
    """Return how many of the first groups of digits make a card number, or 0.

    Sixteen digits need no right check digit, since a mistyped number gives most of a card away.
    """
    sizes = tuple(map(len, groups))
    for layout in (sizes[:1], *_CARD_LAYOUTS):
        if sizes[: len(layout)] == layout and _is_valid_card("".join(groups[: len(layout)])):
            return len(layout)
    if sizes[:4] == (4, 4, 4, 4) and not _YEARS.fullmatch("".join(groups[:4])):
        return 4
    return 1 if sizes[0] == 16 and _CARD_ISSUER.match(groups[0]) else 0


def _dictated_groups(groups: Sequence[str]) -> int:
    """Return how many groups of any size make a card number, with at most a date and a code after.

    One in ten runs of digits passes the check, so a longer list of numbers is not searched.
    """
    if sum(map(len, groups)) <= _CARD_DIGITS.stop + _DATE_AND_CODE_DIGITS:
        for count in range(len(groups), 0, -1):
            digits = "".join(groups[:count])
            if (count == len(groups) or len(digits) in (15, 16)) and _is_valid_card(digits):
                return count
    return 0


def _is_valid_card(digits: str) -> bool:
    """Whether digits have a card's length and opening, and pass the Luhn check."""
    if not (len(digits) in _CARD_DIGITS and _CARD_ISSUER.match(digits)):
        return False
    doubled = "".join(str(2 * int(digit)) for digit in digits[-2::-2])
    return sum(map(int, digits[::-2] + doubled)) % 10 == 0


def _digits_of(text: str) -> str:
    return "".join(_DIGITS.findall(text))


class Mask:
    """The placeholders of one request, such as [EMAIL_1]. Equal values get the same one."""

    def __init__(self, texts: Iterable[str], masking: Masking = True) -> None:
        """`texts` may already hold placeholders, whose numbers are then not used."""
        self._masking = masking
        self._keyed: set[str] = set()  # the digits of each keypad entry so far
        self._taken = {found.groups() for text in texts for found in _PLACEHOLDER.finditer(text)}
        self._counts = Counter[str]()
        self._placeholders: dict[str, str] = {}
        self._values: dict[tuple[str, ...], str] = {}
        self._held = ""

    def hide(self, text: str) -> str:
        """Replace a text's personal data with placeholders.

        A keypad entry stays hidden in later texts, such as a tool call or a read-back.
        """
        if self._masking:
            text = _KEYPAD_ENTRY.sub(self._hide_entry, text)
        if self._keyed:
            text = _DIGIT_GROUPS.sub(self._hide_if_keyed, text)
        parts = []
        position = 0
        for start, end, kind in find_personal(text, self._masking):
            parts.append(text[position:start])
            parts.append(self._placeholder(kind, text[start:end]))
            position = end
        return "".join(parts) + text[position:]

    def hide_json(self, text: str) -> str:
        """Hide value by value, so that a hidden number becomes a string and JSON stays valid."""
        try:
            parsed = json.loads(text)
            changed = self.hide_values(parsed)
        except (ValueError, RecursionError):
            return self.hide(text)
        return text if changed == parsed else json.dumps(changed, ensure_ascii=False)

    def hide_values(self, value: object) -> object:
        """Hide the personal data anywhere in parsed JSON."""
        if isinstance(value, dict):
            return {self.hide(key): self.hide_values(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide_values(item) for item in value]
        if isinstance(value, str | int):
            hidden = self.hide(str(value))
            return value if hidden == str(value) else hidden
        return value

    def restore(self, text: str) -> str:
        """Put the data back, even where a model has dropped the brackets or escaped the `_`."""
        return _PLACEHOLDER.sub(lambda found: self._values.get(found.groups(), found[0]), text)

    def restore_piece(self, piece: str) -> str:
        """Restore a piece of a stream. What may start a placeholder waits for the next piece."""
        if not self._values:
            return piece
        text = self._held + piece
        started = _PLACEHOLDER_START.search(text)
        cut = started.start() if started else len(text)
        self._held = text[cut:]
        return self.restore(text[:cut])

    def rest(self) -> str:
        """Restore what `restore_piece` still holds, at the end of the stream."""
        held = self._held
        self._held = ""
        return self.restore(held)

    def restore_call(self, call: ToolCall) -> ToolCall:
        """Restore a tool call's arguments, which are JSON."""

        def escaped(found: re.Match[str]) -> str:
            return json.dumps(self._values.get(found.groups(), ""))[1:-1] or found[0]

        return replace(call, arguments=_PLACEHOLDER.sub(escaped, call.arguments))

    async def restore_reply(
        self, pieces: AsyncGenerator[str | Finish]
    ) -> AsyncGenerator[str | Finish]:
        """Restore a streamed reply and its tool calls."""
        async with aclosing(pieces):
            async for piece in pieces:
                if isinstance(piece, str):
                    yield self.restore_piece(piece)
                    continue
                if rest := self.rest():
                    yield rest
                yield replace(piece, calls=tuple(map(self.restore_call, piece.calls)))

    def _hide_entry(self, found: re.Match[str]) -> str:
        entry = found[0].removeprefix(KEYPAD_PREFIX)
        if len(_digits_of(entry)) <= MENU_DIGITS:
            return found[0]
        self._keyed.add(_digits_of(entry))
        return KEYPAD_PREFIX + self._placeholder("KEYPAD", entry)

    def _hide_if_keyed(self, found: re.Match[str]) -> str:
        is_ours = found.string.endswith("_", 0, found.start())  # the number of a placeholder
        if _digits_of(found[0]) in self._keyed and not is_ours:
            return self._placeholder("KEYPAD", found[0])
        return found[0] if found[0].isdecimal() else _DIGITS.sub(self._hide_if_keyed, found[0])

    def _placeholder(self, kind: str, value: str) -> str:
        while value not in self._placeholders:
            self._counts[kind] += 1
            number = str(self._counts[kind])
            if (kind, number) not in self._taken:
                self._placeholders[value] = f"[{kind}_{number}]"
                self._values[kind, number] = value
        return self._placeholders[value]


def redact(texts: Sequence[str], masking: Masking = True) -> list[str]:
    """Hide the personal data in texts that will never be restored."""
    mask = Mask(texts, masking)
    return [mask.hide(text) for text in texts]


def mask_messages(
    messages: Sequence[Message], masking: Masking = True
) -> tuple[list[Message], Mask]:
    """Return a chat with its personal data hidden, and the mask that restores the reply."""
    mask = Mask(texts_of(messages), masking)
    hidden = []
    for message in messages:
        calls = tuple(
            replace(call, arguments=mask.hide_json(call.arguments)) for call in message.calls
        )
        if message.role == "tool":
            content = mask.hide_json(message.content)
        else:
            content = mask.hide(message.content)
        hidden.append(replace(message, content=content, calls=calls))
    return hidden, mask


def texts_of(messages: Sequence[Message]) -> list[str]:
    """Return every text of a chat: its contents, and its tool calls' arguments."""
    texts = []
    for message in messages:
        texts.append(message.content)
        texts.extend(call.arguments for call in message.calls)
    return texts
