"""Whether a translation has the numbers of its source, no more and no fewer."""

from decimal import Decimal

from quickturn.text.languages import base_code
from quickturn.translation.edits import Edit
from quickturn.translation.protection.currencies import BY_SIGN
from quickturn.translation.protection.number_words import spelled_readings
from quickturn.translation.protection.numbers import Number, find_numbers

_SCALED = {"de", "en", "es", "fr", "ja", "ko", "pt", "zh"}  # all their scale words are known


def number_edits(source: str, output: str, pair: tuple[str, str]) -> list[Edit] | None:
    """None if a number was lost, changed or added. The edits fix separators that would mislead."""
    added = find_numbers(output, pair[1])
    lost, edits = [], []
    # A number with few readings chooses first, so that "7 pm" does not take the match of a "7".
    for number in sorted(find_numbers(source, pair[0]), key=lambda number: len(number.readings)):
        same = [other for other in added if number.readings & other.readings]
        if not same and number.misleads(*pair):
            same = [other for other in added if other.digits == number.digits][:1]
            for other in same:
                start = output.index(other.digits, other.start)
                digits = find_numbers(number.digits, pair[0])[0].written(*pair)
                edits.append(Edit(start, start + len(digits), digits))
        if match := next((n for n in same if _agree(number, n, source, output, pair)), None):
            added.remove(match)
        else:
            lost.append(number)
    if lost and not _are_spelled(lost, source, output, pair[1], strict=True):
        return None
    if added and not _are_spelled(added, output, source, pair[0], strict=False):
        return None
    return edits


def _agree(number: Number, other: Number, source: str, output: str, pair: tuple[str, str]) -> bool:
    if {number.half, other.half} == {"a", "p"}:
        return False
    scales = {n.scaled for n in (number, other) if n.scaled is not None}
    if len(scales) == 2:
        return False
    if _SCALED.issuperset(map(base_code, pair)) and not scales <= number.readings & other.readings:
        return False
    if len({_named_currency(number, source), _named_currency(other, output)} - {""}) == 2:
        return False
    ours, theirs = (n.currency.removeprefix("US") for n in (number, other))
    if ours == theirs:
        return True
    if ours and theirs:
        return False
    sign, text = (ours, output) if ours else (theirs, source)
    return sign in text or bool(sign in BY_SIGN and BY_SIGN[sign].search(text))


def _named_currency(number: Number, text: str) -> str:
    """The sign of the currency whose name or code follows the number."""
    following = text[number.end : number.end + 12].lstrip()
    return next((sign for sign, name in BY_SIGN.items() if name.match(following)), "")


def _are_spelled(
    numbers: list[Number], own_text: str, text: str, language: str, *, strict: bool
) -> bool:
    """Whether `text` has these numbers as words.

    Without that language's words, a lost number is a fault, as a mask can put it back. An added
    round number passes, as it most likely was a word and nothing could take it out.
    """
    spelled = spelled_readings(text, language)
    for number in numbers:
        is_month = own_text[number.end :].lstrip().startswith(("月", "월"))
        if is_month and base_code(language) not in ("en", "zh", "ja", "ko"):
            continue
        if spelled is None:
            if strict or not any(map(_is_round, number.readings)):
                return False
        elif not number.readings & spelled:
            return False
    return True


def _is_round(reading: object) -> bool:
    return isinstance(reading, Decimal) and len(reading.normalize().as_tuple().digits) <= 2
