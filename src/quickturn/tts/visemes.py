"""Mouth shapes, from the phonemes that a voice speaks and how long it gives each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

SILENCE = "sil"
_SOUNDS = {
    SILENCE: ".,;:!?—…",
    "PP": "pbmɓʙɱ",
    "FF": "fvɸβʋⱱ",
    "TH": "θð",
    "DD": "tdʈɖɗɾ",
    "kk": "kɡgŋqɢxɣχcɟçʝɰɴ",
    "CH": "ʃʒʧʤʂʐɕʑʨʥꭧ",
    "SS": "szʦʣ",
    "nn": "nlɫɬɭɲɳʎ",
    "RR": "rɹɻʁʀɽɚɝ",
    "aa": "aɑɐæʌɶ",
    "E": "eɛəɜɘɤ",
    "ih": "iɪjɨᵻɯ",
    "oh": "oɔɒœøɵ",
    "ou": "uʊwyʏɥʉʍ",
}
NAMES = tuple(_SOUNDS)
_SHAPES = {sound: name for name, sounds in _SOUNDS.items() for sound in sounds}
# Stress is marked before its vowel, and an h or a glottal stop has the shape of what follows.
_ANTICIPATING = "ˈˌhɦʔʰ"
_GAP = " "
MIN_PAUSE_MS = 100  # a comma that gets less time than this is not heard as a pause


@dataclass(frozen=True)
class Viseme:
    """A mouth shape, and the stretch of audio for which it is held."""

    name: str  # sil, PP, FF, TH, DD, kk, CH, SS, nn, RR, aa, E, ih, oh or ou
    start_ms: float
    end_ms: float


def visemes(phonemes: Sequence[str], starts_ms: Sequence[float], end_ms: float) -> list[Viseme]:
    """Return a sentence's shapes, from 0 to `end_ms`.

    `starts_ms` has the start of each phoneme, and then the end of the last.
    """
    sounds = [(".", 0.0), *_sounds(phonemes, starts_ms), (".", starts_ms[-1])]
    changes: list[tuple[str, float]] = []  # each shape, with its start
    waiting_ms: float | None = None  # where the next shape starts, if ahead of its own sound
    for (sound, start_ms), (_, stop_ms) in pairwise([*sounds, ("", end_ms)]):
        if name := _SHAPES.get(sound):
            if waiting_ms is not None:
                start_ms = waiting_ms
                waiting_ms = None
            follows_pause = len(changes) > 1 and changes[-1][0] == SILENCE
            if follows_pause and name != SILENCE:
                start_ms = _without_short_pause(changes, start_ms)
            changes.append((name, start_ms))
        elif waiting_ms is None and sound in _ANTICIPATING:
            waiting_ms = start_ms
        elif waiting_ms is None and sound == _GAP and changes[-1][0] != SILENCE:
            waiting_ms = (start_ms + stop_ms) / 2
    ends_ms = [start_ms for _, start_ms in changes[1:]] + [end_ms]
    return merged(Viseme(*change, end) for change, end in zip(changes, ends_ms, strict=True))


def merged(shapes: Iterable[Viseme]) -> list[Viseme]:
    """Join neighbours that have one name, and drop the shapes that take no time."""
    lasting = (shape for shape in shapes if shape.end_ms > shape.start_ms)
    runs = (list(run) for _, run in groupby(lasting, lambda shape: shape.name))
    return [Viseme(run[0].name, run[0].start_ms, run[-1].end_ms) for run in runs]


def _without_short_pause(changes: list[tuple[str, float]], end_ms: float) -> float:
    """Return where the shape after a pause starts. A short pause goes to its two neighbours."""
    if end_ms - changes[-1][1] >= MIN_PAUSE_MS:
        return end_ms
    return (changes.pop()[1] + end_ms) / 2


def _sounds(phonemes: Sequence[str], starts_ms: Sequence[float]) -> Iterator[tuple[str, float]]:
    """Yield each sound with its start. Those of one phoneme, such as a final, share its time."""
    for phoneme, start_ms, end_ms in zip(phonemes, starts_ms, starts_ms[1:], strict=False):
        for index, sound in enumerate(phoneme):
            yield sound, start_ms + (end_ms - start_ms) * index / len(phoneme)
