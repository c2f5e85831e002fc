"""Audio clips to probe or replay with: finding them, and where the speech in each one ends."""

import csv
import io
import math
import re
import wave
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from quickturn.audio import wire
from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.files import read_start
from quickturn.text.encoding import decode_text
from quickturn.text.tables import SEPARATORS, detect_separator

MAX_TURN_S = 120
MAX_FILE_BYTES = 100 << 20
_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".webm")
_FRAME = LISTENING_RATE // 100  # 10 ms
# Speech is within this much of the loudest frame, and this much above the noise.
_BELOW_PEAK_DB = 35
_ABOVE_NOISE_DB = 10
_SILENT_DB = -70


@dataclass(frozen=True)
class Clip:
    """A recording of one turn, with whatever its table says about it."""

    source: Path | bytes  # bytes are a WAV file
    speech_end_s: float | None = None
    language: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)  # of its table's row

    @property
    def name(self) -> str:
        """A file name for uploading it, with the real suffix because some servers go by that."""
        return f"clip{self.source.suffix if isinstance(self.source, Path) else '.wav'}"

    def data(self) -> bytes:
        """Return the audio file's bytes."""
        return self.source if isinstance(self.source, bytes) else read_file(self.source)

    def speech(self) -> tuple[Samples, float]:
        """Return its samples, and when the speech ends: as labelled, or else as detected."""
        samples = np.concatenate(list(read_audio(self.source, max_seconds=MAX_TURN_S)))
        end_s = self.speech_end_s or speech_end_s(samples)
        if end_s is None:
            raise InputError(f"There is no speech in {self._title}.")
        if end_s > len(samples) / LISTENING_RATE + 0.1:
            raise InputError(f"The speech_end_s of {self._title} is past its end.")
        return samples, end_s

    @property
    def _title(self) -> str:
        return str(self.source) if isinstance(self.source, Path) else "the clip"


def speech_end_s(samples: Samples) -> float | None:
    """Return the end of the last 30 ms that stand out from the room's noise, if any do."""
    frames = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME)
    levels_db = 10 * np.log10(frames.var(axis=1) + 1e-10)
    if len(levels_db) < 3 or levels_db.max() < _SILENT_DB:
        return None
    peak_db = levels_db.max()
    noise_db = min(np.percentile(levels_db, 10), peak_db - 2 * _ABOVE_NOISE_DB)
    loud = levels_db > max(peak_db - _BELOW_PEAK_DB, noise_db + _ABOVE_NOISE_DB)
    runs = np.flatnonzero(loud[2:] & loud[1:-1] & loud[:-2])
    return float(runs[-1] + 3) * _FRAME / LISTENING_RATE if len(runs) else None


def find_clips(paths: Sequence[Path]) -> list[Clip]:
    """Collect clips from audio files, folders of them, and tables with a `file` column."""
    clips: list[Clip] = []
    for path in paths:
        if path.is_dir():
            files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in _SUFFIXES]
            found = [Clip(file) for file in files if not file.name.startswith(".")]
        elif path.suffix.lower() in (".tsv", ".csv"):
            found = _clips_in_table(path)
        else:
            found = [Clip(path)]
        if not found:
            raise InputError(f"There are no clips in {path}.")
        clips += found
    return clips


def read_table(path: Path, column: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and cells of each row of a TSV or CSV file that fills `column`.

    Headings are lower-cased, and any lines above them are skipped.
    """
    lines = decode_text(read_file(path), str(path)).splitlines()
    first = _find_headings(lines, column)
    if first is None:
        raise InputError(f"{path} has no column called '{column}'.")
    headings = lines[first].lower()
    separator = detect_separator(headings.replace(" ", "").replace('"', ""), otherwise="\t")
    rows = csv.DictReader(
        [headings, *lines[first + 1 :]],
        delimiter=separator,
        quoting=csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL,
    )
    try:
        for row in rows:
            cells = {_unquoted(name): _unquoted(cell or "") for name, cell in row.items()}
            if cells.get(column):
                yield first + rows.line_num, cells
    except csv.Error as error:
        raise InputError(f"Cannot read line {first + rows.line_num} of {path}: {error}.") from None


def _find_headings(lines: Sequence[str], column: str) -> int | None:
    """Return the index of the first line in which `column` is a cell."""
    for index, line in enumerate(lines):
        cells = re.split(f"[{SEPARATORS}]", line.lower().replace('"', ""))
        if any(cell.strip() == column for cell in cells):
            return index
    return None


def _unquoted(cell: object) -> str:
    return str(cell).strip(' "')


def _clips_in_table(path: Path) -> list[Clip]:
    clips = []
    for number, cells in read_table(path, "file"):
        try:
            end_s = float(cells.get("speech_end_s", "").replace(",", ".") or 0)
        except ValueError:
            end_s = math.nan
        if not 0 <= end_s < math.inf:
            line = f"Line {number} of {path}"
            raise InputError(f"{line} needs a file, and a speech_end_s in seconds or none.")
        clips.append(Clip(path.parent / cells["file"], end_s or None, cells.get("language"), cells))
    return clips


def read_file(path: Path) -> bytes:
    """Read a whole file, unless it is over `MAX_FILE_BYTES`."""
    data = read_start(path, MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise LimitError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
    return data


def synthesise(texts: Sequence[str], language: str | None) -> list[Clip]:
    """Speak each text with the default voice."""
    from quickturn.engine import Engine  # most probes never need the models

    clips = []
    with Engine() as engine:
        for text in texts:
            speech = engine.speak(text, language=language, sample_rate=LISTENING_RATE)
            file = io.BytesIO()
            with wave.open(file, "wb") as writer:
                writer.setparams((1, 2, LISTENING_RATE, 0, "NONE", ""))
                writer.writeframes(wire.encode(speech.samples, "pcm16"))
            clips.append(Clip(file.getvalue(), language=language))
    return clips
