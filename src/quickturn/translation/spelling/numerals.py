"""Writes the Chinese numerals of times and weights as digits, which the checks of meaning read."""

import re
from collections.abc import Sequence

from quickturn.text.han_numerals import han_values
from quickturn.translation.protection.spans import Edit, ProtectedSpan, blanked

# One exact number below 100. A lone 一 is mostly an idiom or "per", and 三四 is "three or four".
_NUMERAL = "(?:[二三四五六七八九]?十[一二三四五六七八九]?|[二两兩三四五六七八九])"
_TIME_OR_WEIGHT = re.compile(
    rf"(?:(?<=[上下中]午|[早晚]上|[今明昨]晚)|(?<=凌晨|傍晚)){_NUMERAL}"
    r"(?=[点點](?![零一二三四五六七八九十]))"
    rf"|(?<![零一二两兩三四五六七八九十百千万萬几幾点點]){_NUMERAL}(?=斤(?![半多两兩一二三四五六七八九]))"
)


def numeral_edits(text: str, spans: Sequence[ProtectedSpan]) -> list[Edit]:
    """Return the edits that make 下午3点 of 下午三点, and 2斤 of 两斤. None touches a span."""
    found = _TIME_OR_WEIGHT.finditer(blanked(text, spans, "\0"))
    return [Edit(*each.span(), str(han_values(each[0])[0])) for each in found]
