"""Recordings that the user names, and the errors in their transcripts."""

import argparse
import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jiwer
import numpy as np
from opencc import OpenCC
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from quickturn.audio.files import read_audio
from quickturn.audio.samples import Samples

MANIFEST_HELP = "a TSV file with the columns file, text, and optionally language and speech_end_s"
_english, _basic, _simplify = EnglishTextNormalizer(), BasicTextNormalizer(), OpenCC("t2s").convert


@dataclass(frozen=True)
class Clip:
    path: Path
    text: str
    language: str
    speech_end_s: float | None

    def samples(self) -> Samples:
        return np.concatenate(list(read_audio(self.path)))


def read_manifest(path: Path) -> list[Clip]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [
        Clip(
            path.parent / row["file"],
            row["text"],
            row.get("language") or "en",
            float(row["speech_end_s"]) if row.get("speech_end_s") else None,
        )
        for row in rows
    ]


def clips_parser(description: str | None) -> argparse.ArgumentParser:
    """A command line that names recordings, for `chosen_clips`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("manifest", type=Path, help=MANIFEST_HELP)
    parser.add_argument("--every", type=int, default=1, help="take every Nth clip")
    return parser


def chosen_clips(args: argparse.Namespace) -> list[Clip]:
    return read_manifest(args.manifest)[:: args.every]


def error_rate(said: Sequence[tuple[str, str]], heard: Sequence[str]) -> float:
    """Percent of words wrong, or of characters in Chinese. `said` pairs text with its language."""
    pairs = [
        (_plain(text, language), _plain(transcript, language))
        for (text, language), transcript in zip(said, heard, strict=True)
        if text
    ]
    return 100 * float(jiwer.wer([text for text, _ in pairs], [heard for _, heard in pairs]))


def word_edits(one: str, other: str) -> int:
    """How many English words must change to make one text the other."""
    edits = jiwer.process_words(_plain(one, "en"), _plain(other, "en"))
    return edits.substitutions + edits.insertions + edits.deletions


def _plain(text: str, language: str) -> str:
    if language == "zh":
        return " ".join(_basic(_simplify(text)).replace(" ", ""))
    return str(_english(text) if language == "en" else _basic(text))
