"""The default microphone and loudspeaker through PortAudio, each at its own sample rate."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from typing import Any, Literal

from quickturn.audio.samples import LISTENING_RATE, Resampler, Samples
from quickturn.runtime.errors import InputError

# The callbacks are Python and may wait for the GIL, which PortAudio's lowest latency cannot absorb.
_BUFFER_S = 0.04
_STALLED_S = 5.0  # a Bluetooth headset takes a second or two to start its microphone


def open_stream(device: Literal["microphone", "loudspeaker"], advice: str, **options: Any) -> Any:
    """Open a mono stream, but do not start it.

    `advice` ends any error, and says what the user can do without the device.
    """
    try:
        import sounddevice
    except OSError:
        raise InputError(f"Sound needs PortAudio (libportaudio2 on Debian). {advice}") from None
    stream = sounddevice.InputStream if device == "microphone" else sounddevice.OutputStream
    try:
        return stream(channels=1, dtype="float32", **options)
    except sounddevice.PortAudioError:
        raise InputError(
            f"No {device} can be opened: connect one and make it the system's default. {advice}"
        ) from None


class Microphone:
    """The system's default microphone. `advice` is as for `open_stream`."""

    def __init__(self, advice: str) -> None:
        self._stream = open_stream("microphone", advice, latency=_BUFFER_S, callback=self._take)
        self._deliver: Callable[[Samples], object] = lambda _: None

    async def listen(self) -> AsyncGenerator[Samples]:
        """Yield audio at 16 kHz as it is recorded."""
        loop = asyncio.get_running_loop()
        blocks: asyncio.Queue[Samples] = asyncio.Queue()
        resampler = Resampler(int(self._stream.samplerate), LISTENING_RATE)
        self._deliver = lambda block: loop.call_soon_threadsafe(blocks.put_nowait, block)
        with self._stream:
            while True:
                try:
                    async with asyncio.timeout(_STALLED_S):
                        block = await blocks.get()
                except TimeoutError:
                    raise InputError("The microphone has stopped. Is it plugged in?") from None
                yield resampler.push(block)

    def _take(self, block: Samples, *_: object) -> None:
        self._deliver(block[:, 0].copy())  # PortAudio reuses the block


class Loudspeaker:
    """The system's default loudspeaker. It plays a queue without gaps, inside a `with` block."""

    def __init__(self, advice: str) -> None:
        self._stream = open_stream("loudspeaker", advice, latency=_BUFFER_S, callback=self._fill)
        self.sample_rate = int(self._stream.samplerate)
        self._delay_s = float(self._stream.latency)
        self._lock = threading.Lock()
        self._queue: deque[Samples] = deque()
        self._sent_samples = 0
        self._silent_at_s = 0.0

    def __enter__(self) -> None:
        self._stream.start()

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    def play(self, samples: Samples) -> None:
        """Queue audio, which must be at `sample_rate`."""
        with self._lock:
            self._queue.append(samples)

    def is_playing(self, *, tail_s: float = 0.0) -> bool:
        """Whether it has sound to play, or had within the last `tail_s`."""
        with self._lock:
            return bool(self._queue) or time.monotonic() < self._silent_at_s + tail_s

    def stop(self) -> float:
        """Drop the queue, and return the seconds sent to the device since the last stop."""
        with self._lock:
            self._queue.clear()
            sent_s = self._sent_samples / self.sample_rate
            self._sent_samples = 0
        return sent_s

    def _fill(self, block: Samples, *_: object) -> None:
        """Fill PortAudio's next block from the queue. This runs on PortAudio's thread."""
        filled = 0
        with self._lock:
            while self._queue and filled < len(block):
                samples = self._queue.popleft()
                count = min(len(samples), len(block) - filled)
                block[filled : filled + count, 0] = samples[:count]
                filled += count
                if count < len(samples):
                    self._queue.appendleft(samples[count:])
            if filled:
                self._sent_samples += filled
                self._silent_at_s = time.monotonic() + self._delay_s + filled / self.sample_rate
        block[filled:] = 0
