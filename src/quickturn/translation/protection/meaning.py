"""Checks what a translation does with each number: its half of the day, its unit and its place.

`numbers.match_numbers` has paired them by value. What can be put right in place comes back as an
edit, and the rest as a doubt.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import combinations

from quickturn.text.languages import base_code
from quickturn.translation.messages import Reason
from quickturn.translation.protection import times, units
from quickturn.translation.protection.numbers import Number, NumberPair, written_value
from quickturn.translation.protection.spans import Edit

# Their grammar often reverses the phrases of an English sentence.
_REORDERING = "az bn eu fa gu hi hu ja kn ko ml mr ta te tr ur yue zh".split()
_ON_24_HOURS = "de fr it nl pt ru".split()
_WORD_FOR_WORD = re.compile(r"[\d:]+ (?:morning|afternoon|evening|night)")
# A time with "pm", or the start of a range that ends with one.
_AM_OR_PM = re.compile(r"[\d:.]+(?:\D{1,5}[\d:.]+)?(?: d[ae])? ?[ap]\.?m\b", re.IGNORECASE)
_JOINED = re.compile(r"(?:\b(?:to|and|or|not)|[-–~,，、到至和或]|不是|[改换換变變][成为為])\s*$")
_DATE_PART = re.compile(r"[/年月日号號년월일]|st\b|nd\b|rd\b|th\b|[º.] ")
_YEARS = range(1900, 2100)
_SMALL_HOURS = range(1, 6)


@dataclass
class Findings:
    """What the checks found in one output."""

    edits: list[Edit] = field(default_factory=list)
    repairs: list[Reason] = field(default_factory=list)  # what those edits put right
    doubts: list[Reason] = field(default_factory=list)

    def repair(self, reason: Reason, edit: Edit) -> None:
        self.edits.append(edit)
        self.repairs.append(reason)


def check_numbers(
    numbers: Sequence[NumberPair], source: str, output: str, pair: tuple[str, str]
) -> Findings:
    """Check the paired numbers of a source and its output."""
    findings = Findings()
    for number, other in numbers:
        if number.half_of_day or other.half_of_day:
            _check_time(number, other, source, output, pair, findings)
        else:
            _check_unit(number, other, source, output, pair, findings)
    if _have_changed_places(numbers, source, pair):
        findings.doubts.append("order")
    return findings


def _check_time(
    number: Number,
    other: Number,
    source: str,
    output: str,
    pair: tuple[str, str],
    findings: Findings,
) -> None:
    if not number.clock or not other.clock:
        return
    hour, minute = number.clock
    written_hour = other.clock[0]
    half = number.half_of_day
    if not half and (hour > 12 or number.text.startswith("0")):  # on the 24-hour clock
        half = "p" if hour > 12 else "a"
    if half:
        hour = times.on_24_hours(hour, half)
        named = set() if other.half_of_day else times.halves_named(output, hour, pair[1])
        # Another time of the source may account for a part of the day elsewhere in the output.
        is_contradicted = bool(named) and half not in named and not _names_both(source, pair[0])
        if is_contradicted:
            findings.doubts.append("time")
            return
        if other.half_of_day == half and _is_foreign_notation(other, output, pair[1]):
            findings.edits.append(
                _time_edit(other, output, times.written_time(hour, minute, pair[1]))
            )
        if other.half_of_day == half or half in named:
            return
        if not other.half_of_day and written_hour == hour:
            return
        if not times.knows_parts_of_day(pair[1]):  # a wrong word for it might stay behind
            findings.doubts.append("time")
            return
        written = times.written_time(hour, minute, pair[1])
    else:
        named = times.halves_named(source, hour, pair[0])
        if other.half_of_day in named or (not named and _is_fair_guess(hour, other, pair[0])):
            return
        if len(named) == 1:
            written = times.written_time(times.on_24_hours(hour, named.pop()), minute, pair[1])
        else:
            written = f"{hour}:{minute:02}"
    findings.repair("time", _time_edit(other, output, written))


def _time_edit(time: Number, output: str, written: str) -> Edit:
    end = times.end_of_o_clock(output, time.end)
    if output.endswith(".") and end == len(output):  # the stop of "p.m." was the sentence's too
        written += "."
    return Edit(time.start, end, written)


def _is_foreign_notation(time: Number, output: str, language: str) -> bool:
    """Whether a time is right but not the language's own: "6 PM" in French, or "11 night"."""
    if base_code(language) == "en":
        return bool(_WORD_FOR_WORD.fullmatch(time.text))
    return base_code(language) in _ON_24_HOURS and bool(_AM_OR_PM.match(output, time.start))


def _names_both(text: str, language: str) -> bool:
    return bool(times.halves_named(text, 1, language)) and len(re.findall(r"\d+", text)) > 1


def _is_fair_guess(hour: int, other: Number, source_language: str) -> bool:
    """Whether a half of the day that the model added is the one that a reader would assume."""
    if other.half_of_day == "a":
        return hour not in _SMALL_HOURS and hour != 12
    return hour <= 6 or hour == 12 or base_code(source_language) == "en"


def _check_unit(
    number: Number,
    other: Number,
    source: str,
    output: str,
    pair: tuple[str, str],
    findings: Findings,
) -> None:
    own = None if number.currency else units.unit_after(source, number.end)
    if not own:
        return
    if source[own[1] - 1] in "码碼":  # far more often a size than yards
        return
    unit = own[0]
    written = units.unit_after(output, other.end)
    if not written:
        is_money = unit is units.POUND and "£" in output
        is_lost = unit.symbol and units.knows_units(pair[1]) and not units.names_unit(output, unit)
        if is_lost and not is_money and unit.symbol != "m":  # which is also "million"
            findings.doubts.append("unit")
        return
    written_unit, end = written
    if written_unit is unit:
        if unit is units.JIN and number.value != other.value:
            findings.doubts.append("unit")
    elif _is_converted(number, unit, other, written_unit):
        return
    elif unit is units.JIN and number.value is not None:
        kilograms = written_value(number.value / 2, pair[1])
        findings.repair("unit", Edit(other.start, end, f"{kilograms} kg"))
    elif unit.symbol:
        findings.repair("unit", Edit(other.end, end, f" {unit.symbol}"))
    else:
        findings.doubts.append("unit")


def _is_converted(number: Number, unit: units.Unit, other: Number, written: units.Unit) -> bool:
    """Whether jin became the same weight in a metric unit, or the other way round."""
    if units.JIN not in (unit, written) or not (unit.size and written.size):
        return False
    return (number.value or Decimal()) * unit.size == (other.value or Decimal()) * written.size


def _have_changed_places(numbers: Sequence[NumberPair], source: str, pair: tuple[str, str]) -> bool:
    """Whether two numbers of one kind, such as two prices, come in the other order."""
    is_reordering = any(base_code(language) in _REORDERING for language in pair)
    in_order = sorted(numbers, key=lambda paired: paired[0].start)
    for (first, first_written), (second, second_written) in combinations(in_order, 2):
        if first_written.start < second_written.start:
            continue
        if _kind(first, source) != _kind(second, source) or _is_in_date(first, second, source):
            continue
        repeats = [
            each for each, _ in numbers if each.readings & (first.readings | second.readings)
        ]
        if len(repeats) > 2 or first.readings & second.readings:  # the pairing itself is a guess
            continue
        if not is_reordering or _JOINED.search(source, first.end, second.start):
            return True
    return False


def _kind(number: Number, text: str) -> object:
    unit = units.unit_after(text, number.end)
    is_time = bool(number.half_of_day or ":" in number.text) or times.has_o_clock(text, number.end)
    return number.currency, is_time, unit and unit[0], text.startswith("%", number.end)


def _is_in_date(first: Number, second: Number, text: str) -> bool:
    return any(
        (number.digits.isdecimal() and int(number.digits[:5]) in _YEARS)
        or _DATE_PART.match(text, number.end)
        for number in (first, second)
    )
