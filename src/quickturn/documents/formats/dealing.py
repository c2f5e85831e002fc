"""Deals a sentence out to several lines, in the proportions that its source had."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from quickturn.documents.formats.inline import Piece
from quickturn.text.lines import unbreakable_chunks

_PULL_CHARACTERS = 8  # how far a cut moves to fall after punctuation
_PAUSES = tuple(",;:.!?…，、；：。！？")


def dealt(pieces: Sequence[Piece], weights: Sequence[float]) -> list[list[Piece]]:
    """One share for each weight. One that has weight is empty only if the words run out."""
    if len(weights) == 1:
        return [list(pieces)]
    shares: list[list[Piece]] = []
    waiting, position = list(reversed(pieces)), 0
    for cut in _cuts("".join(piece.text for piece in pieces), weights):
        shares.append([])
        while position < cut:
            piece, room = waiting.pop(), cut - position
            if len(piece.text) > room:
                waiting.append(piece._replace(text=piece.text[room:]))
            shares[-1].append(piece._replace(text=piece.text[:room]))
            position += len(shares[-1][-1].text)
    return shares


def _cuts(text: str, weights: Sequence[float]) -> list[int]:
    words = list(unbreakable_chunks(text))
    ends = [0, *accumulate(map(len, words))]
    total, hungry = sum(weights) or 1, sum(weight > 0 for weight in weights)
    cuts, taken = [], 0
    for weight, reached in zip(weights, accumulate(weights), strict=True):
        if weight > 0:
            hungry -= 1
            ideal = len(text) * reached / total
            least = min(taken + 1, len(words))
            most = max(len(words) - hungry, least)
            near = bisect_left(ends, ideal)
            options = {min(max(count, least), most) for count in range(near - 8, near + 8)}
            _, taken = min(
                (abs(ends[count] - ideal) - _pull(words[count - 1] if count else ""), count)
                for count in (options if hungry else {len(words)})
            )
        cuts.append(ends[taken])
    return cuts


def _pull(word: str) -> int:
    return _PULL_CHARACTERS * word.rstrip().endswith(_PAUSES)
