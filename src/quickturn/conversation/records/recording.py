"""Records a call as a WAV file, with the caller on the left and the assistant on the right."""

import asyncio
import logging
import time
import wave
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Resampler, Samples, silence
from quickturn.conversation import events
from quickturn.runtime.errors import describe_os_error

MAX_SAMPLES = 4 * 3600 * LISTENING_RATE  # 920 MB
BLOCK_SAMPLES = 5 * LISTENING_RATE  # written at a time
JITTER_SAMPLES = LISTENING_RATE // 2  # a packet that is any later follows a real gap

_log = logging.getLogger("quickturn")
_DISK = ThreadPoolExecutor(1, "quickturn-recordings")  # one thread keeps the blocks in order


class _Channel:
    """The sound of one side that has not been written yet. Positions count from the start."""

    def __init__(self) -> None:
        self.end = 0
        self._pieces: list[tuple[int, Samples]] = []

    def add(self, samples: Samples, start: int) -> None:
        self._pieces.append((start, samples))
        self.end = start + len(samples)

    def cut(self, end: int) -> None:
        """Drop whatever comes after a position."""
        self._pieces = [(at, piece[: end - at]) for at, piece in self._pieces if at < end]
        self.end = min(self.end, end)

    def take(self, end: int) -> list[tuple[int, Samples]]:
        """Remove and return what comes before a position."""
        taken = [(at, piece[: end - at]) for at, piece in self._pieces if at < end]
        self._pieces = [
            (max(at, end), piece[max(end - at, 0) :])
            for at, piece in self._pieces
            if at + len(piece) > end
        ]
        return taken


class Recorder:
    """Lays both sides on the call's clock, and writes them out every few seconds.

    The assistant's side is what was played: the rest of an interrupted reply is left out.
    """

    def __init__(self, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._file = _StereoFile(path)
        self._clock = clock
        self._started_s = clock()
        self._caller = _Channel()
        self._assistant = _Channel()
        self._resampler = Resampler(LISTENING_RATE, LISTENING_RATE)
        self._reply_id = ""
        self._written = 0

    def hear(self, samples: Samples) -> None:
        """Take the caller's audio, at 16 kHz."""
        due = self._now() - len(samples)
        start = due if due - self._caller.end > JITTER_SAMPLES else self._caller.end
        self._add(self._caller, samples.copy(), max(start, self._written))

    def note(self, event: events.Event) -> None:
        """Take the conversation's next event."""
        match event:
            case events.ReplyStarted(item, options=options):
                self._reply_id = item.id
                self._resampler = Resampler(options.sample_rate, LISTENING_RATE)
            case events.ReplyAudio(samples):
                start = max(self._assistant.end, self._now())
                self._add(self._assistant, self._resampler.push(samples), start)
            case events.ReplyEnded(outcome="barge_in" | "cancelled"):
                self._assistant.cut(self._now())
            case events.ItemTruncated(item) if item.id == self._reply_id:
                self._assistant.cut(self._now())

    async def close(self) -> None:
        """Write the rest. A call without any sound leaves no file."""
        self._assistant.cut(self._now())
        self._write_until(max(self._caller.end, self._assistant.end))
        await asyncio.wrap_future(_DISK.submit(self._file.close))

    def _now(self) -> int:
        """The present position. A sender that is faster than real time moves the clock on."""
        now = round((self._clock() - self._started_s) * LISTENING_RATE)
        if self._caller.end > now + JITTER_SAMPLES:
            self._started_s -= (self._caller.end - now) / LISTENING_RATE
            return self._caller.end
        return now

    def _add(self, channel: _Channel, samples: Samples, start: int) -> None:
        if start < MAX_SAMPLES:
            channel.add(samples, start)
        settled = min(self._now(), max(self._caller.end, self._assistant.end)) - 2 * JITTER_SAMPLES
        if settled - self._written >= BLOCK_SAMPLES:
            self._write_until(settled)

    def _write_until(self, end: int) -> None:
        if end > self._written:
            sides = [self._caller.take(end), self._assistant.take(end)]
            _DISK.submit(self._file.write, sides, self._written, end)
            self._written = end


class _StereoFile:
    """A WAV file that is whole after each write. If the disk fails, the call goes on without it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._wave: wave.Wave_write | None = None
        self._has_failed = False

    def write(self, sides: list[list[tuple[int, Samples]]], start: int, end: int) -> None:
        if self._has_failed:
            return
        try:
            self._wave = self._wave or self._open()
            for first in range(start, end, BLOCK_SAMPLES):  # a gap may be long
                block = range(first, min(first + BLOCK_SAMPLES, end))
                frames = np.stack([_laid_out(pieces, block) for pieces in sides], axis=1)
                self._wave.writeframes(wire.encode(frames.ravel(), "pcm16"))
        except OSError as error:
            self._has_failed = True
            _log.warning("Cannot record to %s: %s.", self._path, describe_os_error(error))

    def close(self) -> None:
        if self._wave:
            with suppress(OSError):
                self._wave.close()

    def _open(self) -> wave.Wave_write:
        self._path.touch(0o600)
        file = wave.open(str(self._path), "wb")  # noqa: SIM115 (it is open for the whole call)
        file.setparams((2, 2, LISTENING_RATE, 0, "NONE", ""))
        return file


def _laid_out(pieces: list[tuple[int, Samples]], block: range) -> Samples:
    """Return one side's sound within a block, with silence between its pieces."""
    samples = silence(len(block))
    for at, piece in pieces:
        start = max(at, block.start)
        stop = min(at + len(piece), block.stop)
        if start < stop:
            samples[start - block.start : stop - block.start] = piece[start - at : stop - at]
    return samples
