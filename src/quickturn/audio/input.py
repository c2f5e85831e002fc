"""The microphone front end: echo removal, noise removal and mute detection."""

import asyncio
import math
import time
from collections.abc import Callable

from quickturn.audio.echo import EchoRemover
from quickturn.audio.noise import NoiseRemover
from quickturn.audio.samples import LISTENING_RATE, Samples, silence

MUTED_S = 0.5  # a microphone whose next packet is this late is muted
MAX_PACKET_S = 2.0
MUTED_FRAME_SAMPLES = 512  # a muted microphone's silence comes in the voice detector's frames


class AudioInput:
    """Cleans one microphone's 16 kHz audio. Give it what is played and what is heard.

    With `detect_mute`, the audio is taken to arrive in real time, so a microphone that sends
    nothing is muted. Without it the audio is the only clock, and may arrive at any pace.
    """

    def __init__(self, *, detect_mute: bool = False) -> None:
        self.cancel_echo = True
        self.heard_samples = 0
        self._detect_mute = detect_mute
        self._echo = EchoRemover()
        self._noise: NoiseRemover | None = None
        self._packet_at_s = -math.inf
        self._packet_length_s = 0.0
        self._silence_timer: asyncio.TimerHandle | None = None

    @property
    def suppress_noise(self) -> bool:
        """Whether steady noise is removed. It is off until it is set."""
        return self._noise is not None

    @suppress_noise.setter
    def suppress_noise(self, wanted: bool) -> None:
        if not wanted:
            self._noise = None
        elif self._noise is None:
            self._noise = NoiseRemover()

    @property
    def echoes_found(self) -> int:
        """How often an echo has been found where none was expected."""
        return self._echo.finds

    @property
    def is_muted(self) -> bool:
        """Whether the next packet is overdue."""
        # Timers may fire a little early.
        return self._detect_mute and time.monotonic() >= self._muted_at_s - 0.01

    def clean(self, samples: Samples) -> Samples:
        """Return the audio without echo or noise. A little may be held back for the next call."""
        self._note_packet(len(samples))
        samples = self._echo.clean(samples)
        if self._noise:
            samples = self._noise.clean(samples)
        return samples

    def note_played(self, samples: Samples, sample_rate: int) -> None:
        """Note audio that was queued for the loudspeaker, so that its echo can be removed."""
        if self.cancel_echo and not self.is_muted:
            self._echo.play(samples, sample_rate)

    def note_playback_stopped(self) -> None:
        """Note that the audio still queued for the loudspeaker will not be played."""
        self._echo.stop()

    def expect_audio(self, on_silence: Callable[[Samples], None]) -> None:
        """Call `on_silence` once, with silence to stand in, if the next audio does not come."""
        self.stop_expecting_audio()
        if self.is_muted:
            gap = silence(MUTED_FRAME_SAMPLES)
            due_s = MUTED_FRAME_SAMPLES / LISTENING_RATE
        else:
            # The first silence makes up for the time that it took to notice the mute.
            gap = silence(int(MUTED_S * LISTENING_RATE))
            due_s = self._muted_at_s - time.monotonic()
        self._silence_timer = asyncio.get_running_loop().call_later(due_s, on_silence, gap)

    def stop_expecting_audio(self) -> None:
        """Call off `expect_audio`."""
        if self._silence_timer:
            self._silence_timer.cancel()

    @property
    def _muted_at_s(self) -> float:
        return self._packet_at_s + self._packet_length_s + MUTED_S

    def _note_packet(self, sample_count: int) -> None:
        """Track the length of the latest packet, as the next one will take as long to come."""
        self.heard_samples += sample_count
        now_s = time.monotonic()
        length_s = sample_count / LISTENING_RATE
        # A long packet is passed on in pieces, one straight after another.
        is_same_packet = now_s - self._packet_at_s < self._packet_length_s / 16
        if is_same_packet:
            length_s += self._packet_length_s
        self._packet_at_s = now_s
        self._packet_length_s = min(length_s, MAX_PACKET_S)
